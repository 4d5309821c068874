"""Telling `approvals.notifyUrl` of a new request, with a link and no arguments."""

import asyncio
import logging
import re

import orjson

from sidecar.auth.approval_lists import Approval
from sidecar.config.network import ProxySetting
from sidecar.upstream.fetch import Fetcher
from sidecar.upstream.interface import ConnectFailed, UpstreamError

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10.0
_PAUSES_SECONDS = (0.0, 2.0, 10.0)
_NOT_TAKEN = (429, 503)
_MAX_REPLY_BYTES = 64 * 1024
# A caller chooses the tool's name, and a chat would turn some names into a mention or a link.
_MARKUP = re.compile(r"[^\w.@+\- ]")
_NOT_IN_LINK = re.compile(r"[^\w.:/?=%~\[\]-]")


async def send(url: str, proxy: ProxySetting, approval: Approval, link: str) -> bool:
    """It is sent again only if it cannot have been shown. Some chats refuse any field but `text`."""
    user, tool = (f"`{_MARKUP.sub('?', name[:128])}`" for name in (approval.user, approval.tool))
    text = f"{user} asks to call {tool} of {approval.server}. Approve or deny: {_NOT_IN_LINK.sub('', link)}"
    body, headers = orjson.dumps({"text": text}), {"Content-Type": "application/json"}
    fetcher, cause = Fetcher(proxy, None, _TIMEOUT_SECONDS, _MAX_REPLY_BYTES), ""
    for pause in _PAUSES_SECONDS:
        await asyncio.sleep(pause)
        try:
            status = (await fetcher.request("POST", url, headers, body)).status
        except UpstreamError as error:
            cause, may_retry = str(error), isinstance(error, ConnectFailed)
        else:
            if 200 <= status < 300:
                return True
            cause, may_retry = f"answered HTTP {status}", status in _NOT_TAKEN
        if not may_retry:
            break
    log.warning("The approvers were not told of the request %s: approvals.notifyUrl %s", approval.id, cause)
    return False
