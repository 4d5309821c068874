"""The routes of pages, and who may open each."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal
from urllib.parse import urlencode

from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol.address import has_dot_segment
from sidecar.protocol.refusal import Refusal
from sidecar.server import access
from sidecar.server.pages.rendering import FRONTEND, redirect
from sidecar.server.pages.sessions import BrowserSessions, admit
from sidecar.server.router import Check, Route

Audience = Literal["anyone", "user or anonymous", "user", "admin", "admin: write"]

HOME = "/console"
SIGN_IN = "/console/sign-in"
_OWN_PAGE = re.compile(r"/(?:console|admin|connect|oauth)(?:/[\w%~@:+.-]+)*/?(?:\?[!-~]*)?", re.ASCII)
_MAX_NEXT = 4096


class Pages:
    """It keeps no state, so each group of pages makes its own."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.sessions = BrowserSessions(pipeline)
        self._checks: dict[Audience, tuple[Check, ...]] = {
            "anyone": (own_host,),
            "user or anonymous": (own_host, self._user_or_anonymous),
            "user": (own_host, self.user),
            "admin": (own_host, self.user, _admin),
            "admin: write": (own_host, self.user, access.can_write),
        }

    def route(
        self,
        pattern: str,
        handler: Callable[..., Awaitable[None]],
        audience: Audience,
        methods: Sequence[str] = ("GET", "HEAD"),
        *,
        may_be_shed: bool = True,
    ) -> Route:
        """The handler of a POST must begin with `read_form`."""
        return Route(pattern, handler, self._checks[audience], methods, FRONTEND, may_be_shed=may_be_shed)

    async def user(self, exchange: Exchange) -> None:
        """Sets `exchange.caller` from the session, or else answers with a redirect to the sign-in page."""
        if not await self.sessions.resume(exchange):
            redirect(exchange, f"{SIGN_IN}?{urlencode({'next': _page_to_return_to(exchange)})}")

    async def _user_or_anonymous(self, exchange: Exchange) -> None:
        anonymous = exchange.snapshot.authenticator.anonymous
        if anonymous is None:
            await self.user(exchange)
        elif not await self.sessions.resume(exchange):
            await exchange.snapshot.controls.records.settled()
            admit(exchange, anonymous)


def safe_next(path: str | None) -> str:
    """`path` if it is one of the gateway's own pages, without the prefix of `publicUrl`. Else the console."""
    if not path or len(path) > _MAX_NEXT or not _OWN_PAGE.fullmatch(path):
        return HOME
    return HOME if has_dot_segment(path.partition("?")[0]) else path


async def own_host(exchange: Exchange) -> None:
    """Unlike the API's check, it allows no other origin to read the reply."""
    exchange.snapshot.origins.check_host(exchange.request.headers.get("Host", "localhost"))


async def _admin(exchange: Exchange) -> None:
    if not exchange.caller.is_admin:
        raise Refusal(403, "forbidden", "This page is for admins. Sign in as a user who has admin: true.")


def _page_to_return_to(exchange: Exchange) -> str:
    request = exchange.request
    if request.method in ("GET", "HEAD"):
        return safe_next(f"{request.path}?{request.query}".removesuffix("?"))
    form_page = "/" + request.headers.get("Referer", "").partition("://")[2].partition("/")[2]
    return safe_next(form_page.removeprefix(exchange.snapshot.public_path))
