"""The first steps of every frontend: finding the target, checking access, and reading the body."""

import io
from collections.abc import Callable, Container, Mapping
from typing import TypeVar
from urllib.parse import unquote

from sidecar.auth.policy import TargetDenied
from sidecar.pipeline.call import RequestBody
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.target import Target
from sidecar.protocol import address, coding, jsonrpc
from sidecar.protocol.json_skim import Steps
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

UNKNOWN_TARGET = "(unknown)"  # No target can have this name.
# In these charsets JSON's punctuation has one encoding. In UTF-7, for example, it has several.
_PLAIN_CHARSETS = ("utf-8", "utf8", "us-ascii", "iso-8859-1")
_BYTES_PER_VALUE = 200  # What a member of a message's outer levels takes as objects.
_COMPRESSED_PIECE_BYTES = 16 * 1024

_Target = TypeVar("_Target", bound=Target)


def target_label(targets: Container[str], name: str) -> str:
    name = unquote(name)
    return name if name in targets else UNKNOWN_TARGET


def find_target(targets: Mapping[str, _Target], name: str, kind: type[_Target]) -> _Target:
    """`name` is as it stands in the path."""
    name = unquote(name) if "%" in name else name
    if name not in targets:
        message = f"There is no {kind.noun} named {name[:80]!r}. GET {kind.listing} lists yours."
        raise Refusal(404, "unknown_target", message)
    return targets[name]


def check_access(exchange: Exchange, target: Target) -> None:
    if not target.is_open_to(exchange.caller):
        message = (
            f"No group of user {exchange.caller.name} may use {target.title}. Ask the operator for access."
        )
        raise TargetDenied(message, exchange.caller.group_names, target.kind)


def check_proxyable(exchange: Exchange, subpath: str) -> None:
    request = exchange.request
    if request.method in ("CONNECT", "TRACE"):
        allowed = {"Allow": "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"}
        message = f"The gateway does not carry {request.method} requests."
        raise Refusal(405, "method_not_allowed", message, headers=allowed)
    if "upgrade" in request.headers and "websocket" in ",".join(request.headers.getall("upgrade")).lower():
        raise Refusal(501, "websocket", "The gateway does not carry WebSockets. Use HTTP with event streams.")
    if subpath and address.escapes_root(subpath):
        raise Refusal(400, "bad_path", "The path has a '..' segment, which would lead out of the target.")


async def read_body(exchange: Exchange) -> RequestBody:
    data = await _read_bytes(exchange)
    rpc = (jsonrpc.read_compact(data) or await pacing.run(jsonrpc.read(data))) if data else None
    if rpc and rpc.skimmed_values > jsonrpc.SMALL_VALUES:
        exchange.reserve(len(data) + rpc.skimmed_values * _BYTES_PER_VALUE)
    return RequestBody(data, rpc)


def adopt_body(exchange: Exchange, body: RequestBody, known_methods: Container[str]) -> None:
    """Make this the exchange's body, so that a refusal carries its ids and the log has its method."""
    exchange.body = body
    if body.rpc is None:
        return
    exchange.response.unanswered = body.rpc.ids
    message = body.rpc.only
    if message is None:
        exchange.record.method = "batch"
    elif message.is_response:
        exchange.record.method = "response"
    else:
        exchange.record.method = method if (method := message.method or "") in known_methods else "other"


def check_unambiguous(exchange: Exchange, body: RequestBody) -> None:
    """Refuse JSON-RPC that a target could read differently from the gateway."""
    if body.rpc is None:
        return
    if body.rpc.ambiguity:
        raise jsonrpc.ambiguous(body.rpc.ambiguity)
    for content_type in exchange.request.headers.getall("content-type", ()):
        for charset in content_type.lower().split("charset")[1:]:
            if charset.partition(";")[0].strip("=\"' \t") not in _PLAIN_CHARSETS:
                raise jsonrpc.ambiguous("its charset is not UTF-8")


async def _read_bytes(exchange: Exchange) -> bytes:
    """The decoded body. It is also sent on decoded, so that the target reads what the gateway read."""
    headers, limit = exchange.request.headers, exchange.snapshot.config.max_body_bytes
    decoder = _decoder(headers.getall("content-encoding")) if "content-encoding" in headers else None
    if (length := int(headers.get("content-length", 0))) > limit:
        raise _too_large(limit)
    chunk = await exchange.response.downstream.read()
    if len(chunk) == length and not decoder:
        exchange.reserve(length)
        return chunk
    body = io.BytesIO()

    def add(piece: bytes) -> None:
        if body.tell() + len(piece) > limit:
            raise _too_large(limit)
        exchange.reserve(body.tell() + len(piece))
        body.write(piece)

    try:
        while chunk:
            if decoder:
                await pacing.run(_decompress(decoder, chunk, add))
            else:
                add(chunk)
            chunk = await exchange.response.downstream.read()
        if decoder:
            decoder.finish()
    except coding.CorruptBody:
        raise Refusal(400, "malformed", "The body is not compressed as its Content-Encoding says.") from None
    return body.getvalue()


def _decompress(decoder: coding.Decoder, chunk: bytes, add: Callable[[bytes], None]) -> Steps[None]:
    for start in range(0, len(chunk), _COMPRESSED_PIECE_BYTES):  # Empty gzip members cost time too.
        for piece in decoder.feed(chunk[start : start + _COMPRESSED_PIECE_BYTES]):
            add(piece)
            yield
        yield


def _decoder(encodings: list[str]) -> coding.Decoder | None:
    declared = coding.declared(encodings)
    if declared and declared not in coding.SUPPORTED:
        message = "The gateway cannot read this Content-Encoding. Send the body plain, or as gzip or deflate."
        raise Refusal(415, "unsupported_encoding", message)
    return coding.Decoder(declared) if declared else None


def _too_large(limit: int) -> Refusal:
    return Refusal(
        413, "too_large", f"The body is larger than the gateway's limit of {limit} bytes. Send less."
    )
