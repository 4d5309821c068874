"""Telling when a tool's answer is a rejection, of what kind, and saying so in one form."""

from collections.abc import Iterator
from typing import NamedTuple

from sidecar.protocol import jsonrpc
from sidecar.protocol.jsonrpc import Json, RequestId

_REMEDIES = {
    "tracing_gap": "Supply the records or references that are missing, then call again.",
    "invalid_state": "Check the current state first. The same call will fail in the same way.",
    "not_authorized": "Do not call again. Ask for access, or choose another way.",
    "incomplete_input": "Correct the arguments, then call again.",
}
_KIND_OF_CODE = {
    "ACCESS_DENIED": "not_authorized",
    "INVALID_INPUT": "incomplete_input",
    "VALIDATION_ERROR": "incomplete_input",
    "INTERNAL_ERROR": "invalid_state",
}
_KIND_OF_STATUS = {403: "not_authorized", 422: "incomplete_input"}
_KIND_OF_RPC_CODE = {-32602: "incomplete_input", -32601: "invalid_state", -32603: "invalid_state"}
_LIFTED = ("task_id", "correlation_id")


class Rejection(NamedTuple):
    kind: str
    original: Json

    def normalized(self) -> Json:
        error = self.original.get("error")
        said = self.original | (error if isinstance(error, dict) else {})
        detail = _validation_detail(self.original)
        texts = (said.get("message"), said.get("detail"), error if error != self.kind else None)
        normal: Json = {
            "error": self.kind,
            "message": next((text for text in texts if isinstance(text, str)), "The call was rejected."),
            "remediate": said.get("remediate") or _REMEDIES[self.kind],
            "missing": said["missing"] if isinstance(said.get("missing"), list) else _missing_fields(detail),
        }
        return normal | ({"detail": detail} if detail else {}) | self.lifted()

    def as_open_circuit(self, tool: str, count: int, window: float) -> Json:
        return {
            "error": "circuit_open",
            "message": f"{tool} was rejected {count} times within {window:g} s, last as {self.kind}.",
            "remediate": "Stop repeating this call. Fix the cause given in inner and change the arguments, "
            "or report that you are blocked.",
            "missing": [],
            "inner": self.original,
            **self.lifted(),
        }

    def lifted(self) -> Json:
        places = (self.original.get("data"), self.original.get("error"), self.original)
        return {
            key: place[key] for place in places if isinstance(place, dict) for key in _LIFTED if key in place
        }


def tool_error(request_id: RequestId, payload: Json) -> Json:
    content = [{"type": "text", "text": jsonrpc.dump(payload).decode()}]
    return jsonrpc.result(request_id, {"resultType": "complete", "content": content, "isError": True})


def is_success(response: Json) -> bool:
    result = response.get("result")
    is_final = isinstance(result, dict) and result.get("resultType") != "input_required"
    return (
        is_final and not any(map(_is_exempt, _payloads(response))) and not response["result"].get("isError")
    )


def classify(response: Json, status: int) -> Rejection | None:
    """`response` is a JSON-RPC response or, with an HTTP error, whatever the target sent."""
    payloads = list(_payloads(response))
    if any(map(_is_exempt, (response, *payloads))):
        return None
    result, error = response.get("result"), response.get("error")
    rpc_error = error if isinstance(error, dict) and isinstance(error.get("code"), int) else None
    if status in _KIND_OF_STATUS:
        return Rejection(_KIND_OF_STATUS[status], rpc_error or response)
    if rpc_error and status not in (502, 503, 504):
        kind = _KIND_OF_RPC_CODE.get(rpc_error["code"])
        return Rejection(kind, rpc_error) if kind else None
    if not isinstance(result, dict):
        return None
    for payload in payloads:
        if kind := _kind_of(payload):
            return Rejection(kind, payload)
    if result.get("isError") is True:
        return Rejection("invalid_state", payloads[0] if payloads else {"message": "\n".join(_texts(result))})
    return None


def _payloads(response: Json) -> Iterator[Json]:
    """The JSON objects in which a tool may have explained itself."""
    result, error = response.get("result"), response.get("error")
    found: list[object] = []
    if isinstance(error, dict):
        found = [error.get("data"), _object_in(error.get("message"), after_words=True)]
    elif isinstance(result, dict):
        is_error = result.get("isError") is True
        found = [result.get("structuredContent")]
        found += (_object_in(text, after_words=is_error) for text in _texts(result))
    return (payload for payload in found if isinstance(payload, dict))


def _texts(result: Json) -> list[str]:
    content = result.get("content")
    blocks = content if isinstance(content, list) else ()
    return [
        block["text"] for block in blocks if isinstance(block, dict) and isinstance(block.get("text"), str)
    ]


def _object_in(text: object, *, after_words: bool) -> object:
    """SDKs put words such as "Error executing tool x:" before the text of an exception."""
    if not isinstance(text, str):
        return None
    start = text[text.find("{") :] if after_words else text.lstrip()
    return jsonrpc.load(start) if start.startswith("{") else None


def _code(payload: Json) -> str:
    error = payload.get("error")
    code = error.get("code") if isinstance(error, dict) else error
    return code if isinstance(code, str) else ""


def _is_exempt(payload: Json) -> bool:
    """Looking for something absent is no loop, and a consent error must reach the agent as it is."""
    code = _code(payload)
    return code.startswith("mcp_") or code.lower() == "not_found"


def _kind_of(payload: Json) -> str | None:
    code = _code(payload)
    if code in _REMEDIES:
        return code
    if isinstance(payload.get("error"), dict):
        for marker, kind in _KIND_OF_CODE.items():
            if marker in code:
                return kind
    return "incomplete_input" if _validation_detail(payload) else None


def _validation_detail(payload: Json) -> list[Json]:
    for place in (payload, payload.get("error"), payload.get("data")):
        detail = place.get("detail") if isinstance(place, dict) else None
        if isinstance(detail, list) and detail and all(map(_is_validation_entry, detail)):
            return detail
    return []


def _is_validation_entry(entry: object) -> bool:
    return isinstance(entry, dict) and ("loc" in entry or "msg" in entry)


def _missing_fields(detail: list[Json]) -> list[str]:
    places = (entry.get("loc") for entry in detail if "missing" in str(entry.get("type")))
    return [str(place[-1]) for place in places if isinstance(place, list) and place]
