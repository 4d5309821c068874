"""Finding the endpoint of a session that was sealed while its server had only one URL.

Such a seal names no endpoint. Each endpoint is sent a notification in that session, one which changes
nothing, and only the endpoint that has the session accepts it. The client's own request is sent once.
"""

import asyncio
import hashlib
import time
from contextlib import closing
from typing import NamedTuple

from sidecar.pipeline.call import Call
from sidecar.pipeline.endpoints import Endpoint, EndpointGone
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.headers import Headers
from sidecar.resources.bounded_dict import BoundedDict
from sidecar.upstream.interface import Request, UpstreamError
from sidecar.version import USER_AGENT

_MAX_SEARCHES = 10_000
_ANSWER_SECONDS = 3.0
_KEEP_SECONDS = 3600.0
_KEEP_GUESS_SECONDS = 5.0
_NO_SUCH_SESSION = (400, 404)  # Node's servers answer 400.
_HARMLESS = jsonrpc.dump(jsonrpc.notification(mcp.CANCELLED, {"requestId": "sidecar-session-search"}))


class _Result(NamedTuple):
    endpoint: str  # Empty if every endpoint denies having the session.
    expires_at: float


class SessionSearch:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._searches = BoundedDict[bytes, asyncio.Task[_Result]](_MAX_SEARCHES)

    async def endpoint_of(self, call: Call, session: str) -> str:
        """The id of the endpoint with this session, or with the HTTP+SSE stream that `call` posts to."""
        key = hashlib.sha256(
            ascii((call.target.key, call.caller.id, session, call.sse_stream)).encode()
        ).digest()
        search = self._searches.get(key)
        if search is None or (search.done() and _has_expired(search)):
            search = asyncio.create_task(self._search(call, session))
            self._searches.put(key, search)
        if endpoint := (await asyncio.shield(search)).endpoint:
            return endpoint
        raise EndpointGone(call.target.title)

    async def _search(self, call: Call, session: str) -> _Result:
        questions = [
            asyncio.create_task(self._ask(each, call, session)) for each in await call.target.endpoints.all()
        ]
        unsure = ""
        try:
            for question in asyncio.as_completed(questions):
                endpoint, status = await question
                if 200 <= status < 300:
                    return _Result(endpoint.id, time.monotonic() + _KEEP_SECONDS)
                if status not in _NO_SUCH_SESSION:
                    unsure = unsure or endpoint.id
        finally:
            for question in questions:
                question.cancel()
        # An endpoint that gave no clear answer may have the session. The call goes there, to fail as it does.
        return _Result(unsure, time.monotonic() + (_KEEP_GUESS_SECONDS if unsure else _KEEP_SECONDS))

    async def _ask(self, endpoint: Endpoint, call: Call, session: str) -> tuple[Endpoint, int]:
        """The status is 0 if there was no reply."""
        headers = Headers(mcp.CONTENT_HEADERS | {"User-Agent": USER_AGENT})
        if session:
            headers[mcp.SESSION_HEADER] = session
        path_qs = call.path_qs(endpoint.url) if call.path else endpoint.url.path_qs()
        attempt = self._pipeline.attempt(call.target, call.caller, "probe", endpoint.id)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await attempt.choose()
                request = Request("POST", path_qs, headers, _HARMLESS, _ANSWER_SECONDS)
                with closing(await attempt.send_unreported(request)) as reply:
                    return endpoint, reply.status
        except (UpstreamError, TimeoutError, EndpointGone):
            return endpoint, 0


def _has_expired(search: asyncio.Task[_Result]) -> bool:
    return bool(search.cancelled() or search.exception()) or search.result().expires_at < time.monotonic()
