"""Passing a target's HTTP reply to the client: as it comes, and unchanged unless a filter changes it."""

import io
from functools import partial
from typing import Any

from sidecar.pipeline.call import Call
from sidecar.pipeline.errors import check_reply_size, too_many_values
from sidecar.pipeline.event_stream import EventStream
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol import coding, jsonrpc, mcp, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.resources import pacing
from sidecar.upstream.event_reader import EventReader
from sidecar.upstream.interface import Reply

_QUOTED_BYTES = 2000
_NO_BODY = (204, 304)
_DESCRIBE_THE_ORIGINAL = ("Content-Length", "ETag", "Last-Modified", "Content-Digest", "Accept-Ranges")


async def relay(exchange: Exchange, call: Call, reply: Reply, headers: Headers) -> None:
    has_body = call.http_method != "HEAD" and reply.status not in _NO_BODY
    is_readable = "content-encoding" not in headers or not coding.declared(headers.getall("content-encoding"))
    if not is_readable and _must_filter(call):
        message = f"The {call.target.title} compressed its reply in a way that the gateway cannot read."
        raise BadGateway("bad_reply", message)

    if has_body and is_readable and sse.is_stream(headers.get("content-type", "")):
        await _EventRelay(exchange, call, reply).run(headers)
        return
    body = reply.take_whole()
    if call.filters and is_readable and (body is None or _concerns_a_filter(call, body)):
        await _relay_filtered(exchange, call, reply, headers, body)
    elif body is not None:
        exchange.response.send(reply.status, headers, body)
        await _note_answers(exchange, body)
    else:
        await _relay_chunks(exchange, reply, headers)


async def apply_filters(call: Call, document: Any, status: int) -> Any:
    """A message or a batch of them as the call's filters want it, or None if they change nothing."""
    members = list(document) if isinstance(document, list) else [document]
    is_changed = False
    for index in range(len(members)):
        if index:
            await pacing.checkpoint()
        for apply, _, _ in call.filters:
            try:
                new = await apply(members[index], status) if isinstance(members[index], dict) else None
            except TooManyValues:
                raise too_many_values(call.target) from None
            if new is not None:
                members[index], is_changed = new, True
    if not is_changed:
        return None
    return members if isinstance(document, list) else members[0]


def _must_filter(call: Call) -> bool:
    return any(each.is_required for each in call.filters)


def _concerns_a_filter(call: Call, text: bytes) -> bool:
    for each in call.filters:
        if not each.markers:
            return True
        for marker in each.markers:
            if marker in text:
                return True
    return False


async def _note_answers(exchange: Exchange, text: bytes) -> None:
    if text and exchange.response.unanswered:
        is_small = len(text) <= jsonrpc.SMALL_BYTES
        found = jsonrpc.small_responses(text) if is_small else await pacing.run(jsonrpc.responses(text))
        exchange.response.note_answers(found)


async def _filter_text(exchange: Exchange, call: Call, text: bytes, status: int) -> Any:
    """Run the filters on a body or on one event's data, and note what it answers."""
    if not _concerns_a_filter(call, text):
        return await _note_answers(exchange, text)
    try:
        original = document = await pacing.run(jsonrpc.parse(text))
    except TooManyValues:
        if _must_filter(call):
            raise too_many_values(call.target) from None
        return await _note_answers(exchange, text)
    readable = (dict, list) if call.body.rpc and call.body.rpc.is_batch else dict
    if status >= 400 and not isinstance(document, readable):
        document = {"message": text[:_QUOTED_BYTES].decode(errors="replace") or f"HTTP {status}"}
    del text  # Parsing may have copied it, and a filter makes another copy.
    filtered = await apply_filters(call, document, status)
    exchange.response.note_answers(jsonrpc.responses_in(original))
    return filtered


async def _relay_chunks(exchange: Exchange, reply: Reply, headers: Headers, chunk: bytes = b"") -> None:
    """`chunk` is the part of the body that has been read already."""
    response, downstream = exchange.response, exchange.response.downstream
    response.begin(reply.status, headers)
    observer = mcp.BodyObserver()
    chunk = chunk or await reply.read()
    while chunk:
        downstream.write(chunk)
        if response.unanswered:
            observer.feed(chunk)
        del chunk
        await exchange.drain()
        exchange.reserve_reply(0)
        chunk = await reply.read()
    downstream.end()
    await _note_answers(exchange, observer.summary())


async def _relay_filtered(
    exchange: Exchange, call: Call, reply: Reply, headers: Headers, chunk: bytes | None
) -> None:
    """`chunk` is the part of the body that has been read already."""
    body = io.BytesIO()
    while chunk := chunk or await reply.read():
        body.write(chunk)
        chunk = None
        try:
            check_reply_size(call.target, exchange.snapshot.config.max_body_bytes, body.tell())
            exchange.reserve_reply(body.tell())
        except Refusal:
            if _must_filter(call):
                raise
            return await _relay_chunks(exchange, reply, headers, _take(body))
    original = _take(body)
    filtered = await _filter_text(exchange, call, original, reply.status)
    if filtered or call.http_method == "HEAD":
        for name in _DESCRIBE_THE_ORIGINAL:
            headers.popall(name, None)
    if filtered and reply.status >= 400:  # A filter has turned the error into a JSON-RPC answer.
        headers["Content-Type"], exchange.response.hides_status = "application/json", True
    return exchange.response.send(reply.status, headers, jsonrpc.dump(filtered) if filtered else original)


def _take(buffer: io.BytesIO) -> bytes:
    with buffer:
        return buffer.getvalue()


class _EventRelay:
    def __init__(self, exchange: Exchange, call: Call, reply: Reply) -> None:
        self._exchange = exchange
        self._call = call
        self._status = reply.status
        self._has_event_id = False
        check_size = partial(check_reply_size, call.target, exchange.snapshot.config.max_body_bytes)
        self._reader = EventReader(reply, check_size, exchange.reserve_reply)

    async def run(self, headers: Headers) -> None:
        exchange, call, response = self._exchange, self._call, self._exchange.response
        stream = EventStream(exchange, self._status, headers)
        try:
            while events := await self._reader.read():
                if (
                    call.filters
                    or call.listens
                    or (response.unanswered and any(map(self._may_matter, events)))
                ):
                    for index in range(len(events)):  # One by one, so progress does not wait for a filter.
                        stream.write(await self._rewrite(events[index], index))
                else:
                    stream.write(b"".join(events))
                del events  # An idle stream should not keep its last event.
                await stream.drain()
        finally:
            stream.stop_keep_alive()

        is_resumable = self._has_event_id and exchange.frontend.resumes_streams
        if response.unanswered and not is_resumable and self._status < 300:
            raise BadGateway("no_answer", f"The {call.target.title} ended its stream without answering.")
        # Some clients read an event that lacks its blank line, so filters must see it too.
        if unfinished := self._reader.take_unfinished():
            stream.write(await self._rewrite(unfinished, 0))
        response.downstream.end()

    def _may_matter(self, raw: bytes) -> bool:
        """False only for an event that can be neither an answer nor the first with an id, as progress is."""
        if len(raw) > jsonrpc.SMALL_BYTES or b"result" in raw or b"error" in raw or b"\\u" in raw:
            return True
        return not self._has_event_id and b"id:" in raw

    async def _rewrite(self, raw: bytes, index: int) -> bytes:
        if index:
            await pacing.checkpoint()
        exchange, call, event = self._exchange, self._call, await pacing.run(sse.parse(raw))
        self._has_event_id |= bool(event.id)
        if call.listens and (rewritten := await exchange.frontend.rewrite_event(exchange, call, event)):
            return rewritten
        filtered = await _filter_text(exchange, call, event.take_data(), self._status)
        return sse.encode(filtered, event.other_lines) if filtered else raw
