"""Asking the caller's own user before a call runs.

A client of the handshake era is asked on the call's stream. A stateless one gets `input_required`, with a
sealed state that names the call, and its retry may land on any replica.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from sidecar.auth import seals
from sidecar.config import Config
from sidecar.guards import held_calls
from sidecar.guards.held_calls import AnsweredByGateway
from sidecar.pipeline.call import Call, Hold
from sidecar.pipeline.guard import Guard, GuardServices, Held
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp_compat, mcp_confirm, mcp_rounds
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.store.interface import Store, StoreDown
from sidecar.telemetry.series import Counter

ANSWER_SECONDS = 600.0
_PURPOSE = "confirmation"
_MAX_STATE = 256
_OPEN, _USED = b"open", b"used"


@dataclass
class Confirmation(Guard):
    store: Store
    results: Counter

    holds_for = "confirm"

    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        is_wanted = held_calls.has_rule(config, cls.holds_for, server.name)
        return cls(services.store, services.metrics.guards.confirmations) if is_wanted else None

    async def on_hold(self, call: Call, holds: Sequence[Hold], held: Held) -> Call:
        for hold in holds:
            params = await held_calls.params_of(call, hold)
            if held_calls.is_stateless(params):
                return await self._confirm_by_retry(call, hold, params, held)
            if cause := await held.why_not_askable():
                raise self._cannot_ask(hold, cause)
            held.reserve(held_calls.memory_of(held_calls.canonical(hold.arguments)))
            match await held.ask(_question(call, hold), ANSWER_SECONDS):
                case {"error": {"message": text}}:
                    raise self._cannot_ask(hold, f"The client did not ask: {text}")
                case answer:
                    self._require_accept(hold, answer and answer["result"])
        return call

    async def _confirm_by_retry(self, call: Call, hold: Hold, params: Json, held: Held) -> Call:
        declared = mcp_compat.meta(params).get(mcp_compat.CAPABILITIES_KEY)
        if not mcp_confirm.can_elicit(ClientProfile.of(True, declared)):
            raise self._cannot_ask(hold, "This client has not declared elicitation.")
        if call.body.rpc and call.body.rpc.is_batch:
            raise self._cannot_ask(hold, "A call in a batch cannot ask for input in this revision of MCP.")
        subject = json.dumps([call.caller.id, call.target.key, hold.message.tool]).encode()
        digest = hashlib.sha256(subject + held_calls.canonical(hold.arguments)).hexdigest()
        round, answer = held_calls.round_of(params), await _answer_in(params)
        if round and await self._is_open(_round_key(digest, round)):
            held.permits.append(_Once(self.store, _round_key(digest, round), _OPEN))
        elif answer is not None and (nonce := self._open_state(held, params.get("requestState"), digest)):
            self._require_accept(hold, answer)
            held.permits.append(_Once(self.store, f"confirmed:v1:{nonce}", b""))
            await _remove_round(call)
        else:
            raise self._ask(call, hold, held, digest)
        return held_calls.on_next_round(call, params, partial(self._allow_round, digest))

    def _ask(self, call: Call, hold: Hold, held: Held, digest: str) -> Refusal:
        value = json.dumps([secrets.token_hex(12), int(self.store.now() + ANSWER_SECONDS)])
        state = mcp_confirm.PREFIX + seals.seal(held.seal_keys, value, _PURPOSE, digest)
        result = mcp_rounds.input_required({mcp_confirm.KEY: _question(call, hold)}, state)
        message = "The user is asked to confirm this call."
        return AnsweredByGateway(
            202, "confirmation_asked", message, {hold.message.id: result}, hold.rule_name
        )

    def _open_state(self, held: Held, state: object, digest: str) -> str | None:
        """The state's nonce, if it was given for this call and has not expired."""
        if not (isinstance(state, str) and mcp_confirm.is_own(state) and len(state) <= _MAX_STATE):
            return None
        value = seals.unseal(held.seal_keys, state.removeprefix(mcp_confirm.PREFIX), _PURPOSE, digest)
        nonce, expires_at = json.loads(value) if value else (None, 0)
        return nonce if self.store.now() < expires_at else None

    async def _is_open(self, key: str) -> bool:
        with suppress(StoreDown):
            return await self.store.get(key) == _OPEN
        return False

    async def _allow_round(self, digest: str, round: str) -> None:
        """The server has a question of its own. Its answer is part of the call that was confirmed."""
        key = _round_key(digest, round)
        with suppress(StoreDown):  # Then the user is asked again.
            if await self.store.compare_and_set(key, b"", _OPEN, ANSWER_SECONDS) == _USED:
                await self.store.compare_and_set(key, _USED, _OPEN, ANSWER_SECONDS)

    def _require_accept(self, hold: Hold, answer: object) -> None:
        action = answer.get("action") if isinstance(answer, dict) else None
        self.results.add("accepted" if action == "accept" else "declined" if answer else "unanswered")
        if action != "accept":
            cause = "declined this call" if action == "decline" else "did not confirm this call"
            message = f"The user {cause}, so it did not run. Ask them before you try it again."
            result = held_calls.tool_error({"error": "confirmation_declined", "message": message})
            raise AnsweredByGateway(
                403, "confirmation_declined", message, {hold.message.id: result}, hold.rule_name
            )

    def _cannot_ask(self, hold: Hold, cause: str) -> Refusal:
        self.results.add("unavailable")
        message = (
            f"The gateway's {hold.rule_name} lets this tool run only once its user confirms. "
            f"{cause.rstrip('.')}. Connect again with a client that supports elicitation."
        )
        return Refusal(403, "confirmation_unavailable", message)


@dataclass
class _Once:
    """A `Permit` that makes a state good for one call, as long as the store can be reached."""

    store: Store
    key: str
    unused: bytes

    async def spend(self) -> None:
        with suppress(StoreDown):
            if await self.store.compare_and_set(self.key, self.unused, _USED, ANSWER_SECONDS) != self.unused:
                message = "This requestState has been used. Send the request again without requestState."
                raise Refusal(400, "bad_request_state", message, code=jsonrpc.INVALID_PARAMS)

    async def release(self) -> None:
        pass

    async def restore(self) -> None:
        with suppress(StoreDown):
            await self.store.compare_and_set(self.key, _USED, self.unused, ANSWER_SECONDS)


def _round_key(digest: str, round: str) -> str:
    return f"confirmed:v1:{hashlib.sha256(f'{digest} {round}'.encode()).hexdigest()}"


def _question(call: Call, hold: Hold) -> Json:
    return mcp_confirm.question(call.target.name, hold.message.tool or "", hold.arguments, hold.rule.message)


async def _answer_in(params: Json) -> object:
    with suppress(json_skim.TooManyValues):
        shape: json_skim.Shape = {mcp_confirm.KEY: {"action": {}}}
        answers = await pacing.run(json_skim.expand(params.get("inputResponses"), shape))
        return answers.get(mcp_confirm.KEY) if isinstance(answers, dict) else None
    return None


async def _remove_round(call: Call) -> None:
    """The server has asked nothing, and would refuse the gateway's state."""
    document = await call.body.document()
    params = mcp_rounds.without_round(document["params"])
    call.body.replace(document | {"params": params})
