"""What `approve` and `confirm` share: reading a held call, its later rounds, and answering it."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping

from sidecar.auth import globs
from sidecar.config import Config
from sidecar.guards.arguments import members_of
from sidecar.pipeline.call import Call, Hold, ResponseFilter
from sidecar.protocol import json_skim, jsonrpc, mcp_compat, mcp_rounds, rejections, tool_arguments
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json, RequestId
from sidecar.protocol.refusal import Refusal

_MAX_STATE_BYTES = 8 * 2**20
_BYTES_PER_VALUE = 100  # About what a parsed value takes.


class AnsweredByGateway(Refusal):
    """Sent as each held call's result, which the model reads. Other members of a batch get an error."""

    always_in_band = True

    def __init__(
        self, status: int, reason: str, message: str, results: Mapping[RequestId, Json], rule: str
    ) -> None:
        super().__init__(status, reason, message)
        self.rule = rule
        self._results = results

    def answer(self, request_id: RequestId, kind: str) -> Json:
        if request_id in self._results:
            return jsonrpc.result(request_id, self._results[request_id])
        return Refusal(409, self.reason, f"Nothing in this batch was sent. {self.message}").answer(
            request_id, kind
        )


def tool_error(payload: Json) -> Json:
    result: Json = rejections.tool_error(None, payload)["result"]
    return result


def has_rule(config: Config, action: str, server: str) -> bool:
    return any(
        rule.action == action and any(globs.may_match_tools_of(glob, server) for glob in rule.tools)
        for rule in config.rules
    )


async def params_of(call: Call, hold: Hold) -> Json:
    """Refuses a call with no id, to which the gateway could give no outcome."""
    if not hold.message.expects_answer:
        message = f"{hold.rule_name} lets this tool run only once a person agrees, so its call needs an id."
        raise Refusal(400, "malformed", message)
    await call.body.document()
    params: Json = members_of(call)[id(hold.message)]["params"]
    return params


def canonical(arguments: Json) -> bytes:
    """Equal for arguments that differ only in the order of keys, in spacing or in escapes."""
    text = json.dumps(arguments, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def memory_of(arguments: bytes) -> int:
    """What waiting keeps beside the body: this text, and the values that it was written from."""
    return 2 * len(arguments) + _BYTES_PER_VALUE * min(
        json_skim.count_values(arguments), json_skim.MAX_LOADED_VALUES
    )


def is_stateless(params: Json) -> bool:
    return mcp_compat.VERSION_KEY in mcp_compat.meta(params)


def round_of(params: Json) -> str:
    """A digest of the `requestState` with which a retry answers a server. Empty for any other call."""
    if tool_arguments.is_ambiguous(params, "requestState") or not mcp_rounds.is_retry(params):
        return ""
    return _state_digest(params.get("requestState"))


def on_next_round(call: Call, params: Json, allow: Callable[[str], Awaitable[None]]) -> Call:
    """If the server answers by asking for input, give `allow` the `round_of` the retry to come.

    Not in a batch, where another member could have the same id.
    """
    if not is_stateless(params) or (call.body.rpc and call.body.rpc.is_batch):
        return call
    has_asked = False

    async def watch(message: Json, status: int) -> None:
        nonlocal has_asked
        if mcp_rounds.needs_input(message) and not has_asked:
            has_asked = True
            await allow(_state_digest(message["result"].get("requestState")))

    return call.with_filter(ResponseFilter(watch, is_required=False, markers=(b"input_required",)))


def _state_digest(state: object) -> str:
    if isinstance(state, json_skim.Raw) and len(state.text) > _MAX_STATE_BYTES:
        return ""
    try:
        text = json.dumps(json_skim.load_all(state)).encode()
    except TooManyValues:
        text = jsonrpc.dump(state)
    return hashlib.sha256(text).hexdigest()
