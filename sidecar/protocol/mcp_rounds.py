"""The rounds of a stateless call: its server asks for input, and its client retries with the answers."""

from sidecar.protocol.jsonrpc import Json

METHODS = ("tools/call", "prompts/get", "resources/read")  # Those in which a server may ask for input.
_KEYS = ("inputResponses", "requestState")


def needs_input(response: Json) -> bool:
    result = response.get("result")
    return isinstance(result, dict) and result.get("resultType") == "input_required"


def is_retry(params: Json) -> bool:
    return not params.keys().isdisjoint(_KEYS)


def without_round(params: Json) -> Json:
    return {key: value for key, value in params.items() if key not in _KEYS}


def input_required(questions: Json, state: str | None = None) -> Json:
    """The result that puts these questions, by their keys, to a client."""
    result: Json = {"resultType": "input_required", "inputRequests": questions}
    return result if state is None else result | {"requestState": state}
