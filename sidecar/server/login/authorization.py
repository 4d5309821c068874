"""What happens in the browser: consent, the visit to the provider, and the way back.

Nothing is stored until the provider has vouched for a user. Until then the request travels encrypted in
`state`, which opens only with a cookie that is set after consent. So it finishes on any replica, but in no
other browser.
"""

import re
import secrets
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from sidecar.auth.jws import Claims
from sidecar.auth.sign_ins import SignIn
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.server.login import clients, redirect_uris
from sidecar.server.login.client_documents import ClientDocuments
from sidecar.server.login.clients import SignInClient
from sidecar.server.login.errors import OAuthError, error_fields, store_refusals
from sidecar.server.login.outbound import OutboundLimit
from sidecar.server.login.provider import Provider, ProviderTokens, with_query
from sidecar.server.login.resources import route_for
from sidecar.server.pages import (
    Cookie,
    Pages,
    read_cookie,
    read_form,
    read_query,
    redirect,
    render,
    safe_next,
)
from sidecar.server.pages.sessions import admit

VISIT_SECONDS = 600
MAX_STATE_LENGTH = 2048
_PURPOSE = "login state 1"
_CHALLENGE = re.compile(r"[\w-]{43}", re.ASCII)
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")


class AuthorizationRequest(NamedTuple):
    """A client's authorization request. `client` is the digest of its id."""

    client: str
    redirect_uri: str
    state: str | None
    code_challenge: str = ""
    route: str = ""


class AuthorizationEndpoints:
    def __init__(
        self, provider: Provider, documents: ClientDocuments, pages: Pages, counts: Counter[str]
    ) -> None:
        self._provider = provider
        self._documents = documents
        self._pages = pages
        self._counts = counts
        self._limit = OutboundLimit()

    async def ask_consent(self, exchange: Exchange) -> None:
        """It asks every time. The provider knows only the gateway, so it would let any client through."""
        query = read_query(exchange)
        client, request = await self._addressed(exchange, query)
        try:
            request = _complete(exchange, request, query)
            scopes = await self._provider.scopes(offline=True)
        except Refusal as refusal:
            await self._fail(exchange, request, refusal)
            return
        await render(
            exchange,
            "login/consent.html",
            forms_leave_site=True,
            name=client.name,
            publisher=urlsplit(client.id).hostname if clients.has_document(client.id) else None,
            redirect_uri=request.redirect_uri,
            destination=redirect_uris.destination(request.redirect_uri),
            is_local=not redirect_uris.is_site(request.redirect_uri),
            resource=exchange.public_url + request.route,
            is_everything=not request.route,
            provider=urlsplit(self._provider.issuer.name).hostname,
            scopes=scopes,
            # The form names the URI that was shown, as a client's document may have another by then.
            query=urlencode(query | {"redirect_uri": request.redirect_uri}, errors="replace"),
        )

    async def decide(self, exchange: Exchange) -> None:
        form, query = await read_form(exchange), read_query(exchange)
        _, request = await self._addressed(exchange, query)
        request = _complete(exchange, request, query)
        denial = OAuthError("access_denied", "The client was not allowed, and has been given nothing.")
        if form.get("decision") == "allow":
            await self._visit_provider(exchange, request, "")
        elif redirect_uris.is_loopback(request.redirect_uri):  # No stranger's site, and it waits for this.
            redirect(exchange, _answer(exchange, request, error_fields(denial)))
        else:
            await self._fail(exchange, request, denial)

    async def sign_in_browser(self, exchange: Exchange) -> None:
        await self._visit_provider(exchange, None, safe_next(read_query(exchange).get("next")))

    async def callback(self, exchange: Exchange) -> None:
        query, controls = read_query(exchange), exchange.snapshot.controls
        state = query.get("state", "")
        verifier = read_cookie(exchange, _cookie_name(state))
        visit = controls.cipher.decrypt(state, _PURPOSE, self._provider.issuer.name, verifier)
        if visit is None or visit["until"] <= controls.sign_ins.now():
            message = (
                "This sign-in began in another browser, took too long, or is already finished. "
                "Start again from your client."
            )
            raise Refusal(400, "bad_state", message)
        await self._provider.check_iss(query.get("iss"))
        request = visit["request"] and AuthorizationRequest(*visit["request"])
        spent = Cookie(_cookie_name(state), "", 0)
        try:
            with self._limit.slot(exchange):
                tokens, id_claims = await self._provider.redeem(_code(query), verifier)
            claims = await self._provider.all_claims(id_claims, tokens.access)
            if request:
                location = await self._issue_code(exchange, request, tokens, id_claims, claims)
                cookies = [spent]
            else:
                location, cookies = visit["next"], [spent, await self._start_session(exchange, claims)]
                self._counts["signed_in"] += 1
        except Refusal as refusal:
            await self._fail(exchange, request, refusal, spent)
        else:
            redirect(exchange, location, cookies=cookies)

    async def _addressed(
        self, exchange: Exchange, query: dict[str, str]
    ) -> tuple[SignInClient, AuthorizationRequest]:
        """The client, and as much of its request as says where to answer."""
        id = query.get("client_id", "")
        try:
            has_document = clients.has_document(id)
            client = await self._documents.client(exchange, id) if has_document else clients.registered(id)
        except OAuthError as error:
            raise Refusal(400, error.reason, error.message) from None
        only = client.redirect_uris[0] if len(client.redirect_uris) == 1 else ""
        redirect_uri, state = query.get("redirect_uri") or only, query.get("state")
        if not client.may_redirect_to(redirect_uri):
            raise OAuthError("invalid_request", "The redirect_uri is not one that this client registered.")
        redirect_uris.check_allowed(redirect_uri, exchange.snapshot.config)
        if state and len(state.encode()) > MAX_STATE_LENGTH:
            raise OAuthError("invalid_request", f"The state is longer than {MAX_STATE_LENGTH} bytes.")
        return client, AuthorizationRequest(clients.digest(id), redirect_uri, state)

    async def _visit_provider(
        self, exchange: Exchange, request: AuthorizationRequest | None, next_page: str
    ) -> None:
        controls, verifier = exchange.snapshot.controls, secrets.token_urlsafe(32)
        until = int(controls.sign_ins.now()) + VISIT_SECONDS
        visit = {"request": request and list(request), "next": next_page, "until": until}
        state = controls.cipher.encrypt(visit, _PURPOSE, self._provider.issuer.name, verifier)
        try:
            url = await self._provider.authorization_url(state, verifier, offline=request is not None)
        except Refusal as refusal:
            await self._fail(exchange, request, refusal)
        else:
            redirect(exchange, url, cookies=[Cookie(_cookie_name(state), verifier, VISIT_SECONDS)])

    async def _start_session(self, exchange: Exchange, claims: Claims) -> Cookie:
        essentials = self._provider.issuer.essentials(claims)
        return await self._pages.sessions.start_with_claims(exchange, essentials)

    async def _issue_code(
        self,
        exchange: Exchange,
        request: AuthorizationRequest,
        tokens: ProviderTokens,
        id_claims: Claims,
        claims: Claims,
    ) -> str:
        """Returns the address that takes the code to the client."""
        caller, sign_ins = self._provider.issuer.caller(claims), exchange.snapshot.controls.sign_ins
        admit(exchange, caller)
        code, now = secrets.token_urlsafe(32), sign_ins.now()
        sign_in = SignIn(
            user=caller.id,
            issuer=caller.issuer,
            client=request.client,
            route=request.route,
            began_at=now,
            used_at=now,
            code_challenge=request.code_challenge,
            redirect_uri=request.redirect_uri,
            claims=claims,
            id_claims=id_claims,
            provider_access_token=tokens.access,
            provider_refresh_token=tokens.refresh,
            provider_expires_at=now + tokens.seconds,
        )
        with store_refusals():
            await sign_ins.add(clients.digest(code), sign_in)
        return _answer(exchange, request, {"code": code})

    async def _fail(
        self, exchange: Exchange, request: AuthorizationRequest | None, cause: Refusal, *cookies: Cookie
    ) -> None:
        """Clients seldom show why a sign-in failed, so this page does, and offers the way back.

        Anyone can register any address, so only the user may decide to go there (RFC 9700, 4.11.2).
        """
        self._counts["provider_failed"] += cause.reason in ("provider_unavailable", "keys_unavailable")
        self._counts["provider_refused"] += cause.reason in ("sign_in_refused", "invalid_grant")
        exchange.record.outcome, exchange.record.reason = cause.outcome, cause.reason
        await render(
            exchange,
            "login/failed.html",
            status=cause.status,
            cookies=cookies,
            refusal=cause,
            request_id=exchange.record.request_id,
            back=request and _answer(exchange, request, error_fields(cause)),
            destination=request and redirect_uris.destination(request.redirect_uri),
        )


def _complete(
    exchange: Exchange, request: AuthorizationRequest, query: dict[str, str]
) -> AuthorizationRequest:
    """`scope` is ignored: a user's groups decide what a token may do."""
    if query.get("response_type") != "code":
        raise OAuthError("unsupported_response_type", "The response_type must be code.")
    challenge = query.get("code_challenge", "")
    if query.get("code_challenge_method") != "S256" or not _CHALLENGE.fullmatch(challenge):
        raise OAuthError("invalid_request", "PKCE is required: send a code_challenge by the method S256.")
    route = route_for(query.get("resource") or exchange.public_url, exchange.public_url)
    return request._replace(code_challenge=challenge, route=route)


def _code(query: dict[str, str]) -> str:
    if query.get("code") and "error" not in query:
        return query["code"]
    error = query.get("error", "")
    cause = error if _ERROR_CODE.fullmatch(error) else "it sent no code"
    raise Refusal(403, "sign_in_refused", f"The provider did not sign you in ({cause}). Start again.")


def _answer(exchange: Exchange, request: AuthorizationRequest, fields: dict[str, str]) -> str:
    state = {} if request.state is None else {"state": request.state}
    return with_query(request.redirect_uri, {**fields, **state, "iss": exchange.public_url})


def _cookie_name(state: str) -> str:
    """Each visit has its own, since a client with several servers opens several at once."""
    return f"login-{clients.digest(state)[:12]}"
