"""The routes that connect and disconnect an account. A link names only the server, and never the user."""

import logging
import re
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import quote, unquote

from sidecar.auth.authenticator import presented_key
from sidecar.credentials.oauth import callback, registration
from sidecar.credentials.oauth.callback import Callback
from sidecar.credentials.oauth.discovery import DiscoveryError
from sidecar.credentials.oauth.token_endpoint import IssuerError
from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.frontends import intake
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.server import access, pages
from sidecar.server.connect.attempts import VALID_SECONDS, ConnectAttempt, ConnectAttempts, unknown_attempt
from sidecar.server.connect.authorization import CodeFlow, check_issuer
from sidecar.server.pages.routing import own_host
from sidecar.server.pages.sessions import admit
from sidecar.server.router import Route
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull
from sidecar.store.refusals import StoreUnavailable

log = logging.getLogger(__name__)

_LINK = "/connect/([^/]+)/?"
_COOKIE = "connect"
_is_browser_secret = re.compile(r"[\w-]{43}").fullmatch
_URL = re.compile(r"https?://[^\s']+[^\s'.,;]")
_bearer = partial(access.caller, allow_anonymous=False)


class Connect:
    def __init__(self, pipeline: Pipeline) -> None:
        self.outcomes = Counter[str]()  # "begun", "connected", "disconnected", or a refusal's reason.
        self._pipeline = pipeline
        self._pages = pages.Pages(pipeline)

    def routes(self, snapshot: Snapshot) -> list[Route]:
        if not snapshot.account_servers:
            return []
        routes = [
            Route(_LINK, self._begin, (own_host, self._identify), ["GET"], pages.FRONTEND),
            Route(_LINK, self._delete, (access.host_and_origin, _bearer), ["DELETE", "OPTIONS"]),
            self._pages.route("/connect/([^/]+)/disconnect", self._post_disconnect, "user", ["POST"]),
            self._pages.route(callback.PATH_PATTERN, self._finish, "anyone", ["GET"]),
        ]
        if (snapshot.config.public_url or "").startswith("https://"):
            routes.append(Route(callback.DOCUMENT_PATTERN, _serve_document, (own_host,)))
        return routes

    def _attempts(self, exchange: Exchange) -> ConnectAttempts:
        return ConnectAttempts(
            self._pipeline.records, exchange.snapshot.controls.cipher, self._pipeline.store.now
        )

    async def _identify(self, exchange: Exchange) -> None:
        await (_bearer if presented_key(exchange.request.headers) else self._pages.user)(exchange)

    async def _begin(self, exchange: Exchange, name: str) -> None:
        server, _ = _find(exchange, name)
        _check_may_connect(exchange, server)
        await self._pipeline.admit_local(exchange, 1)
        browser = pages.read_cookie(exchange, _COOKIE)
        if not _is_browser_secret(browser):  # Else it is kept, for the attempts of the browser's other tabs.
            browser = secrets.token_urlsafe(32)
        bearer = presented_key(exchange.request.headers) or ""
        with self._counted("begun"), _as_refusals(exchange):
            url = await _authorization(exchange, server).begin(
                self._attempts(exchange), exchange.caller, bearer, browser
            )
        pages.redirect(exchange, url, cookies=[pages.Cookie(_COOKIE, browser, VALID_SECONDS)])

    async def _finish(self, exchange: Exchange, label: str | None) -> None:
        response, browser = pages.read_query(exchange), pages.read_cookie(exchange, _COOKIE)
        with self._counted("connected"), _as_refusals(exchange):
            if not _is_browser_secret(browser):
                raise unknown_attempt()
            attempt = await self._attempts(exchange).take(response.get("state", ""), browser)
            check_issuer(attempt, Callback(exchange.public_url, unquote(label or "")), response)
            server, _ = _find(exchange, quote(attempt.server, safe=""))
            await self._identify_again(exchange, attempt)
            _check_may_connect(exchange, server)
            await _authorization(exchange, server).finish(attempt, response)
        await pages.render(exchange, "connect/connected.html", server=server.name)

    async def _identify_again(self, exchange: Exchange, attempt: ConnectAttempt) -> None:
        """Since it began, the user may have lost access, or left the browser to someone else."""
        if not await self._pages.sessions.resume(exchange):
            if not attempt.bearer:
                raise unknown_attempt()
            path = f"/connect/{quote(attempt.server, safe='')}"
            admit(exchange, await exchange.snapshot.authenticator.identify(attempt.bearer, path))
        if exchange.caller.id != attempt.user:
            raise unknown_attempt()

    async def _delete(self, exchange: Exchange, name: str) -> None:
        if exchange.request.method == "DELETE":
            await self._disconnect(exchange, name)
        exchange.response.send(204, Headers())

    async def _post_disconnect(self, exchange: Exchange, name: str) -> None:
        form = await pages.read_form(exchange)
        await self._disconnect(exchange, name)
        pages.redirect(exchange, pages.safe_next(form.get("next")))

    async def _disconnect(self, exchange: Exchange, name: str) -> None:
        """A user who may no longer reach the server can still have their grant forgotten."""
        server, credentials = _find(exchange, name)
        await self._pipeline.admit_local(exchange, 1)
        with _as_refusals(exchange):
            had_grant = await credentials.disconnect(exchange.caller.id)
        if had_grant:
            self.outcomes["disconnected"] += 1
        else:
            intake.check_access(exchange, server)

    @contextmanager
    def _counted(self, success: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.outcomes[refusal.reason] += 1
            raise
        self.outcomes[success] += 1


def _find(exchange: Exchange, name: str) -> tuple[McpServer, AccountCredentials]:
    server = intake.find_target(exchange.snapshot.servers, name, McpServer)
    if not isinstance(server.credentials, AccountCredentials):
        raise Refusal(404, "unknown_target", f"The {server.title} has no accounts to connect.")
    exchange.record.target = server.name
    return server, server.credentials


def _check_may_connect(exchange: Exchange, server: McpServer) -> None:
    intake.check_access(exchange, server)
    if blocks := exchange.snapshot.controls.blocks.on_call(exchange.caller, server.key):
        raise blocks[0].refusal()


def _authorization(exchange: Exchange, server: McpServer) -> CodeFlow:
    assert isinstance(server.credentials, AccountCredentials)
    is_only_server = len(exchange.snapshot.account_servers) == 1
    return CodeFlow(server.name, server.credentials, exchange.public_url, is_only_server)


@contextmanager
def _as_refusals(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except (DiscoveryError, IssuerError) as error:
        name = exchange.record.target
        cause = f"its issuer {error}" if isinstance(error, IssuerError) else str(error)
        log.warning("No account can be connected at MCP server %s: %s", name, cause)
        shown = cause if exchange.caller.is_admin else _URL.sub("(address in the log)", cause)
        message = (
            f"No account can be connected at {name}: {shown}. Try again, or tell the gateway's operator."
        )
        raise BadGateway("connect_failed", message) from None
    except StoreDown:
        message = "The gateway cannot reach its store, so no account can be changed. Try again shortly."
        raise StoreUnavailable(message) from None
    except CollectionFull as error:
        raise Refusal(503, "records_full", f"The collection {error}. Tell the gateway's operator.") from None


async def _serve_document(exchange: Exchange, label: str | None) -> None:
    exchange.response.headers["Cache-Control"] = "public, max-age=3600"
    exchange.response.send_json(registration.client_document(Callback(exchange.public_url, label or "")))
