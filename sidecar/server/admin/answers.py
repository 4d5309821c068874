"""The forms of the admin API's answers."""

from collections.abc import AsyncIterator, Callable, Sequence
from urllib.parse import quote

import orjson

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol import jsonrpc
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import Raw
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing
from sidecar.server.admin.changes import Done
from sidecar.store.records import Record

_SAFE_IN_WARNING = " !#$&'()*+,/:;<=>?@[]^`{|}"  # A warning may quote the request.


def send_done(exchange: Exchange, done: Done) -> None:
    """201 with what was created, or else 204. A 204 has no body, so warnings go in a header too."""
    exchange.response.headers["Cache-Control"] = "no-store"
    warnings = warn(exchange, done.warnings)
    if done.created is None:
        return exchange.response.send(204, Headers())
    return exchange.response.send_json(done.created | warnings, 201)


def warn(exchange: Exchange, warnings: list[str]) -> Json:
    """Put any warnings in the header, and return what they add to the body."""
    if not warnings:
        return {}
    quoted = (f'299 sidecar "{quote(each, _SAFE_IN_WARNING)}"' for each in warnings)
    exchange.response.headers["Warning"] = ", ".join(quoted)
    return {"warnings": warnings}


async def listed(records: Sequence[Record], describe: Callable[[Record], Json]) -> Raw:
    """A JSON array, built in slices because a collection may hold thousands."""
    texts = []
    for record in records:
        texts.append(bytes(memoryview(orjson.dumps(describe(record)))))  # Not orjson's larger buffer.
        await pacing.checkpoint()
    return Raw(b"[" + b",".join(texts) + b"]")


async def array(prefix: bytes, slices: AsyncIterator[list[Json]]) -> AsyncIterator[bytes]:
    """One JSON array of the entries of all the slices."""
    yield prefix + b"["
    separator = b""
    async for entries in slices:
        yield separator + jsonrpc.dump(entries)[1:-1]
        separator = b","
    yield b"]"
