"""Giving the link that connects an account as a URL elicitation, to a client that takes one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.credentials.per_user import ConsentNeeded
from sidecar.frontends.account_changes import AccountChanges
from sidecar.frontends.sessions import input_rounds
from sidecar.frontends.sessions.client import Client
from sidecar.pipeline.call import RequestBody
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_rounds
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

WAIT_SECONDS = 25.0  # Below the 30 s after which some clients and proxies give up.
_KEY = "sidecar-connect:"  # With the server's name, the question's key in `inputRequests`.


class _UrlRequired(Refusal):
    """The handshake era's form. It keeps the consent error's message and data, for hosts that read those."""

    always_in_band = True

    def __init__(self, needed: ConsentNeeded, params: Json) -> None:
        super().__init__(needed.status, needed.reason, needed.message, code=input_rounds.URL_REQUIRED)
        self._own = needed.data | {"elicitations": [params]}

    def _data(self, kind: str) -> object:
        return self._own


class AccountOffers:
    def __init__(self, changes: AccountChanges) -> None:
        self._changes = changes

    async def serve(
        self,
        exchange: Exchange,
        body: RequestBody,
        client: Client,
        send: Callable[[], Awaitable[None]],
    ) -> None:
        """Run `send`, and turn its ConsentNeeded into an elicitation where that is possible."""
        message = body.rpc and body.rpc.only
        profile = client.profile
        if not (
            message
            and message.expects_answer
            and message.method in mcp_rounds.METHODS
            and takes_urls(profile)
        ):
            return await send()
        request_id = message.id
        may_ask = not profile.is_stateless or await self._take_answer(exchange, body)
        try:
            return await send()
        except ConsentNeeded as needed:
            name = needed.server
            if not (may_ask and (credentials := _account_credentials(exchange, name))):
                raise
            if not profile.is_stateless:
                id = self._changes.elicit(name, credentials, exchange.caller, client.conversation)
                raise _UrlRequired(needed, _elicitation(needed) | {"elicitationId": id}) from None
            if exchange.response.has_begun:
                raise
            question = {"method": mcp.ELICIT, "params": _elicitation(needed)}
            result = mcp_rounds.input_required({_KEY + name: question})
            exchange.response.send_json(jsonrpc.result(request_id, result))
            exchange.record.outcome, exchange.record.reason = needed.outcome, needed.reason
            return None

    async def _take_answer(self, exchange: Exchange, body: RequestBody) -> bool:
        """Remove the answer to an offer from a stateless request. True if the request is in its first round.

        A later round gets the plain error, so that an offer is made once and replaces no other state.
        """
        document = await body.document()
        params = document["params"]
        if not mcp_rounds.is_retry(params):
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
        if credentials := _account_credentials(exchange, name):
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    await self._changes.until_connected(name, credentials, exchange.caller)


def takes_urls(client: ClientProfile) -> bool:
    return client.can_be_asked and not client.lacks(mcp.ELICIT, {"mode": "url"})


def _account_credentials(exchange: Exchange, name: str) -> AccountCredentials | None:
    server = exchange.snapshot.servers.get(name)
    if server and isinstance(server.credentials, AccountCredentials) and server.is_open_to(exchange.caller):
        return server.credentials
    return None


def _elicitation(needed: ConsentNeeded) -> Json:
    action = "Allow more access to" if needed.is_step_up else "Connect"
    return {"mode": "url", "url": needed.url, "message": f"{action} your account at {needed.server}."}


async def _members(value: object) -> Json:
    with suppress(json_skim.TooManyValues):
        if isinstance(opened := await pacing.run(json_skim.expand(value, {})), dict):
            return opened
    return {}
