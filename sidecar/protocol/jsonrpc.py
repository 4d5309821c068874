"""Reading JSON-RPC so that the gateway and a target cannot understand one body in two ways."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from sidecar.protocol import json_skim
from sidecar.protocol.json_normalize import normalize
from sidecar.protocol.json_raw import dump as dump
from sidecar.protocol.json_skim import InvalidJson, Raw, Shape, Skimmer, Steps, TooManyValues
from sidecar.protocol.refusal import Refusal

MAX_DEPTH = 128
MAX_BATCH = 1000  # Each member costs memory and, when refused, an answer of its own.

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = str | int | float | None
Json = dict[str, Any]

# A message is parsed whole if it is this small. In any other, what `_SHAPE` does not name stays Raw.
SMALL_BYTES = 64 * 1024
SMALL_VALUES = 1000
_META: Shape = {"_meta": {"progressToken": {}}}
_SHAPE: Shape = {
    "id": {},
    "method": {},
    "params": {"name": {}, "uri": {}, "cursor": {}, "progressToken": {}, **_META},
    "result": {"nextCursor": {}, "capabilities": {}, "serverInfo": {}, "task": {}, **_META},
    "error": {"message": {}},
}
_MAX_REQUEST_VALUES = 1_000_000  # Where the gateway writes a request out again.
_MAX_ID = 4096  # An id is kept for as long as its stream lasts.
_MAX_DECISIVE_KEY = len("method")  # Folding never shortens a key, and takes 12 bytes a character.
_USUAL_KEYS = frozenset(["jsonrpc", "id", "method", "params", "name", "arguments", "uri", "_meta"])
_BLANK = " \t\r\n"
_starts_compactly = re.compile(rb'\{"\w+":[^ ]').match
# Like the most lenient target, this reads NaN and raw control characters.
_parse_request = json.JSONDecoder(object_pairs_hook=json_skim.make_object, strict=False).raw_decode
_parse_leniently = json.JSONDecoder(strict=False).decode


@dataclass(slots=True)
class Message:
    """What the gateway needs to know of one JSON-RPC message."""

    method: str | None = None
    id: RequestId = None
    has_id: bool = False
    is_response: bool = False
    name: object = None
    uri: object = None
    repeats_arguments: bool = False  # Which matters only to a guard that reads them.

    @property
    def expects_answer(self) -> bool:
        return self.has_id and not self.is_response

    @property
    def tool(self) -> str | None:
        return self.name if self.method == "tools/call" and isinstance(self.name, str) else None


@dataclass(slots=True)
class Rpc:
    """A JSON-RPC body. `ambiguity` says why a target might read it differently, if it might."""

    messages: list[Message]
    is_batch: bool = False
    ambiguity: str | None = None
    document: Any = None
    skimmed_values: int = 0  # If not 0, the document may hold Raw values, which have not been checked.

    @property
    def ids(self) -> list[RequestId]:
        return [message.id for message in self.messages if message.expects_answer]

    @property
    def only(self) -> Message | None:
        return None if self.is_batch else self.messages[0]

    def refused(self, refusal: Refusal, kind: str) -> Json | list[Json]:
        """The reply that refuses this body: an error for each request in it."""
        ids = self.ids
        answers = [refusal.answer(request_id, kind) for request_id in ids or [None]]
        return answers if ids and self.is_batch else answers[0]

    def release(self) -> None:
        """Drop everything but the ids."""
        self.document = None
        for message in self.messages:
            message.method = message.name = message.uri = None


def ambiguous(cause: str, code: int | None = None) -> Refusal:
    return Refusal(400, "ambiguous_request", f"The request is ambiguous: {cause}.", code=code)


def too_wide() -> Refusal:
    return Refusal(413, "too_large", "The JSON has too many values in its outer levels. Send less.")


def malformed() -> Refusal:
    return Refusal(400, "malformed", "The body is not a JSON-RPC message.", code=PARSE_ERROR)


def read_compact(body: bytes) -> Rpc | None:
    """What `read` gives, but sooner, for one small message without blanks, as the SDKs send it. Else None."""
    document = load_compact(body)
    if not (isinstance(document, dict) and "jsonrpc" in document):
        return None
    rpc = Rpc([], False, None, document)
    rpc.messages.append(_read_message(document, rpc))
    return rpc


def read(body: bytes) -> Steps[Rpc | None]:
    """The JSON-RPC in a request's body, whatever its media type, or None if it holds none."""
    try:
        if _is_small(body) and _is_shallow(body):
            text = _text(body).strip(_BLANK)
            if not text.startswith(("{", "[")):
                return None
            document, end = _parse_request(text)
            return _read_document(document, "more text follows the JSON" if end < len(text) else None)
        return (yield from _skim_request(body))
    except (json.JSONDecodeError, InvalidJson):
        return None
    except ValueError:
        return Rpc([Message()], ambiguity="it holds a number too long to read")
    except TooManyValues:
        raise too_wide() from None


def _skim_request(body: bytes) -> Steps[Rpc | None]:
    if (encoding := json.detect_encoding(body)) != "utf-8":
        body = yield from json_skim.as_utf8(body, encoding)
    skimmer = Skimmer(body, MAX_DEPTH)
    if (yield from skimmer.peek()) not in (b"{", b"["):
        return None
    document = yield from skimmer.document(_SHAPE)
    if skimmer.is_complete:
        rpc = _read_document(document, "more text follows the JSON" if (yield from skimmer.peek()) else None)
    else:  # The method may lie in the part that could not be read.
        ambiguity = f"it nests deeper than {MAX_DEPTH} levels, or leaves a bracket open"
        rpc = _read_document(document, ambiguity) or Rpc([Message()], ambiguity=ambiguity)
    if rpc:
        rpc.skimmed_values = skimmer.values
        if skimmer.has_stray_text:
            rpc.ambiguity = rpc.ambiguity or "it holds text that is not JSON"
    return rpc


def _read_document(document: Any, ambiguity: str | None) -> Rpc | None:
    is_batch = isinstance(document, list)
    members = document if is_batch else (document,)
    if not any(map(_looks_like_message, members)):
        return None
    if len(members) > MAX_BATCH:
        raise Refusal(413, "too_large", f"The batch has more than {MAX_BATCH} messages. Split it.")
    rpc = Rpc([], is_batch, document=document)
    for member in members:
        rpc.messages.append(_read_message(member, rpc))
    rpc.ambiguity = ambiguity or rpc.ambiguity
    return rpc


def _looks_like_message(member: object) -> bool:
    if isinstance(member, dict):
        for key in member:
            if key == "jsonrpc" or (len(key) <= _MAX_DECISIVE_KEY and key.casefold() == "method"):
                return True
    return False


def _read_message(fields: object, rpc: Rpc) -> Message:
    if not isinstance(fields, dict):
        return Message()
    _check_keys(fields, ("method", "params"), rpc)
    method, params, request_id = fields.get("method"), fields.get("params"), fields.get("id")
    message = Message(method if isinstance(method, str) else None, None, "id" in fields)
    if isinstance(request_id, (int, str)) or (isinstance(request_id, float) and math.isfinite(request_id)):
        message.id = request_id
    if isinstance(request_id, (str, Raw)) and not _is_short_id(request_id):
        raise Refusal(413, "too_large", f"The id is longer than {_MAX_ID} characters.")
    if "method" not in fields:
        message.is_response = "result" in fields or "error" in fields
    if isinstance(params, dict):
        _check_keys(params, ("name",), rpc)
        message.name, message.uri = params.get("name"), params.get("uri")
        if isinstance(params, json_skim.RepeatedKeys):
            message.repeats_arguments = params.written.count("arguments") > 1
    return message


def _check_keys(fields: Json, decisive: tuple[str, ...], rpc: Rpc) -> None:
    """Parsers differ on which of two equal keys wins, and Go's matches a key in any letter case."""
    if type(fields) is dict and _USUAL_KEYS.issuperset(fields):
        return
    seen = set()
    for key in fields.written if isinstance(fields, json_skim.RepeatedKeys) else fields:
        if len(key) <= _MAX_DECISIVE_KEY and (folded := key.casefold()) in decisive:
            if key != folded or key in seen:
                rpc.ambiguity = f'"{folded}" is given twice or in another letter case'
            seen.add(key)


def _is_short_id(request_id: Raw | str) -> bool:
    return len(request_id) <= _MAX_ID if isinstance(request_id, str) else request_id.text[:1] != b'"'


def checked_document(body: bytes, rpc: Rpc | None) -> Steps[Any]:
    """A request's JSON, fit to be written out again. `rpc` is what `read` returned for `body`."""
    if rpc and not rpc.skimmed_values:
        return rpc.document
    try:
        normal = yield from normalize(body, _MAX_REQUEST_VALUES)
        return rpc.document if rpc and normal is body else (yield from Skimmer(normal).document(_SHAPE))
    except ValueError:
        raise malformed() from None
    except TooManyValues:
        message = f"The JSON has more than {_MAX_REQUEST_VALUES:,} values. Send less."
        raise Refusal(413, "too_large", message) from None


def parse(text: bytes) -> Steps[Any]:
    """A target's message, fit to be written out again, or None if it is not JSON. May raise TooManyValues."""
    if _is_small(text):
        return load_compact(text) or load(text)
    try:
        skimmer = Skimmer((yield from normalize(text)))
        document = yield from skimmer.document(_SHAPE)
    except InvalidJson:
        return None
    except ValueError:  # A very long number is valid JSON, so a filter must not pass it unread.
        raise TooManyValues from None
    if not skimmer.is_complete:
        raise TooManyValues
    return document


def load(text: bytes | str) -> Any:
    """A small document parsed whole, with every integer exact. None if it is not JSON."""
    try:
        return _parse_leniently(_text(text) if isinstance(text, bytes) else text)
    except (ValueError, RecursionError):
        return None


def load_compact(text: bytes) -> Any:
    """A small object, by the fast parser, or None.

    It takes only a text that is written back byte for byte, and so has no repeated key or rounded number.
    """
    if not (_starts_compactly(text) and _is_small(text) and _is_shallow(text)):
        return None
    try:
        document = orjson.loads(text)
        return document if orjson.dumps(document) == text else None
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None


def _is_shallow(text: bytes) -> bool:
    return len(text) <= MAX_DEPTH or text.count(b"{") + text.count(b"[") <= MAX_DEPTH


def _is_small(text: bytes) -> bool:
    size = len(text)
    return size <= SMALL_VALUES or (size <= SMALL_BYTES and json_skim.count_values(text) <= SMALL_VALUES)


def _text(body: bytes) -> str:
    return body.decode("utf-8" if body.startswith(b'{"') else json.detect_encoding(body), "replace")


def request(request_id: RequestId, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def error(request_id: RequestId, code: int, message: str, data: object = None) -> Json:
    details = {} if data is None else {"data": data}
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message, **details}}


def method_not_found(request_id: RequestId) -> Json:
    return error(request_id, METHOD_NOT_FOUND, "Method not found")


def error_code(response: object) -> int | None:
    failure = response.get("error") if isinstance(response, dict) else None
    code = failure.get("code") if isinstance(failure, dict) else None
    return code if isinstance(code, int) else None


def result(request_id: RequestId, value: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": value}


def responses(text: bytes) -> Steps[list[Json]]:
    """The responses in a reply, for their ids and outcomes only: other huge integers may be rounded."""
    if len(text) > SMALL_BYTES:
        for shape in (_SHAPE, {"id": {}}):  # The second does for a result with too many keys to open.
            with suppress(ValueError, TooManyValues):
                return responses_in((yield from Skimmer(text).document(shape)))
        return []
    return small_responses(text)


def small_responses(text: bytes) -> list[Json]:
    """The same for a text of at most SMALL_BYTES."""
    try:
        found = responses_in(orjson.loads(text))
    except orjson.JSONDecodeError:
        return responses_in(load(text))
    for response in found:
        if isinstance(response.get("id"), float):  # It may have been rounded.
            return responses_in(load(text))
    return found


def responses_in(document: object) -> list[Json]:
    if isinstance(document, dict):
        return [document] if "result" in document or "error" in document else []
    members = document if isinstance(document, list) else ()
    return [each for each in members if isinstance(each, dict) and ("result" in each or "error" in each)]
