"""Giving the link that connects an account as a URL elicitation, to a client that takes one."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.frontends.sessions import input_rounds
from sidecar.pipeline.call import RequestBody
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol import json_skim, jsonrpc
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import StoreDown

WAIT_SECONDS = 25.0  # Below the 30 s after which some clients and proxies give up.
MAX_WAITING_PER_USER = 8
_KEY = "sidecar-connect:"  # With the server's name, the question's key in `inputRequests`.
_MAY_ASK = ("tools/call", "prompts/get", "resources/read")
_ELICIT = "elicitation/create"


class _UrlRequired(Refusal):
    """The handshake era's form. It keeps the consent error's message and data, for hosts that read those."""

    always_in_band = True

    def __init__(self, needed: ConsentNeeded, params: Json) -> None:
        super().__init__(needed.status, needed.reason, needed.message, code=input_rounds.URL_REQUIRED)
        self._own = needed.data | {"elicitations": [params | {"elicitationId": secrets.token_hex(8)}]}

    def _data(self, kind: str) -> object:
        return self._own


class AccountOffers:
    def __init__(self, catalog: Catalog) -> None:
        self._waiting: dict[str, dict[asyncio.Event, str]] = {}  # By user, with the server of each.
        catalog.on_account_change.append(self._wake)

    async def serve(
        self,
        exchange: Exchange,
        body: RequestBody,
        client: ClientProfile,
        send: Callable[[], Awaitable[None]],
    ) -> None:
        """Run `send`, and turn its ConsentNeeded into an elicitation where that is possible."""
        message = body.rpc and body.rpc.only
        if not (message and message.expects_answer and message.method in _MAY_ASK and takes_urls(client)):
            return await send()
        request_id = message.id
        may_ask = not client.is_stateless or await self._take_answer(exchange, body)
        try:
            return await send()
        except ConsentNeeded as needed:
            name = str(needed.data["error"]["server"])
            if not (may_ask and _account_credentials(exchange, name)):
                raise
            if not client.is_stateless:
                raise _UrlRequired(needed, _elicitation(name, needed)) from None
            if exchange.response.has_begun:
                raise
            question = {"method": _ELICIT, "params": _elicitation(name, needed)}
            result = {"resultType": "input_required", "inputRequests": {_KEY + name: question}}
            exchange.response.send_json(jsonrpc.result(request_id, result))
            exchange.record.outcome, exchange.record.reason = needed.outcome, needed.reason
            return None

    async def _take_answer(self, exchange: Exchange, body: RequestBody) -> bool:
        """Remove the answer to an offer from a stateless request. True if the request is in its first round.

        A later round gets the plain error, so that an offer is made once and replaces no other state.
        """
        document = await body.document()
        params = document["params"]
        if params.keys().isdisjoint(input_rounds.ROUND_KEYS):
            return True
        answers = await _members(params.get("inputResponses"))
        key = next(iter(answers), "")
        if len(answers) == 1 and key.startswith(_KEY):
            del params["inputResponses"]
            body.data = jsonrpc.dump(document)
            if (await _members(answers[key])).get("action") == "accept":
                await self._until_connected(exchange, key.removeprefix(_KEY))
        return False

    async def _until_connected(self, exchange: Exchange, name: str) -> None:
        """A client sends its answer when it opens the link, which is before the user has finished."""
        credentials, caller = _account_credentials(exchange, name), exchange.caller
        if credentials is None or len(self._waiting.get(caller.id, ())) >= MAX_WAITING_PER_USER:
            return
        waiting, changed = self._waiting.setdefault(caller.id, {}), asyncio.Event()
        waiting[changed] = name
        try:
            with suppress(TimeoutError, StoreDown):
                async with asyncio.timeout(WAIT_SECONDS):
                    while (await credentials.account(caller)).state != "connected":
                        await changed.wait()
                        changed.clear()
        finally:
            del waiting[changed]
            if not waiting:
                del self._waiting[caller.id]

    def _wake(self, user: str, server: str) -> None:
        for changed, name in self._waiting.get(user, {}).items():
            if name == server:
                changed.set()


def takes_urls(client: ClientProfile) -> bool:
    return client.can_be_asked and not client.lacks(_ELICIT, {"mode": "url"})


def _account_credentials(exchange: Exchange, name: str) -> AccountCredentials | None:
    server = exchange.snapshot.servers.get(name)
    if server and isinstance(server.credentials, AccountCredentials) and server.is_open_to(exchange.caller):
        return server.credentials
    return None


def _elicitation(name: str, needed: ConsentNeeded) -> Json:
    is_step_up = needed.reason == "mcp_insufficient_scope"
    text = (
        f"Allow more access to your account at {name}." if is_step_up else f"Connect your account at {name}."
    )
    return {"mode": "url", "url": needed.url, "message": text}


async def _members(value: object) -> Json:
    with suppress(json_skim.TooManyValues):
        if isinstance(opened := await pacing.run(json_skim.expand(value, {})), dict):
            return opened
    return {}
