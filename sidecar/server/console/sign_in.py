"""Signing in to the pages with a key, and signing out."""

from urllib.parse import urlsplit

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.server.pages import Pages, read_form, read_query, redirect, render, safe_next
from sidecar.server.pages.routing import SIGN_IN
from sidecar.server.router import Route


class SignInPage:
    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def routes(self) -> list[Route]:
        return [
            self._pages.route(SIGN_IN, self._show, "anyone"),
            self._pages.route(SIGN_IN, self._sign_in, "anyone", ["POST"]),
            self._pages.route("/console/sign-out", self._sign_out, "anyone", ["POST"]),
        ]

    async def _show(self, exchange: Exchange) -> None:
        await _render(exchange, safe_next(read_query(exchange).get("next")))

    async def _sign_in(self, exchange: Exchange) -> None:
        form = await read_form(exchange)
        next = safe_next(form.get("next"))
        try:
            cookie = await self._pages.sessions.start_with_key(exchange, form.get("key", "").strip())
        except Refusal as refusal:
            exchange.record.outcome, exchange.record.reason = refusal.outcome, refusal.reason
            await _render(exchange, next, refusal)
        else:
            redirect(exchange, next, cookies=[cookie])

    async def _sign_out(self, exchange: Exchange) -> None:
        await read_form(exchange)
        redirect(exchange, SIGN_IN, cookies=[await self._pages.sessions.end(exchange)])


async def _render(exchange: Exchange, next: str, refusal: Refusal | None = None) -> None:
    login = exchange.snapshot.config.login
    await render(
        exchange,
        "console/sign_in.html",
        status=refusal.status if refusal else 200,
        forms_leave_site=next.startswith(("/connect", "/oauth")),
        me=None,  # A blocked user is known, but not signed in.
        next=next,
        error=refusal.message if refusal else "",
        provider=urlsplit(login.issuer).hostname if login else "",
    )
