"""Framing, parsing and encoding of server-sent events."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from multidict import MultiMapping

from sidecar.protocol.json_raw import dump
from sidecar.protocol.json_skim import Steps

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"

# Lines end in LF, CRLF or CR, so these three pairs are the only ways to begin a blank line.
_BLANK_LINE = re.compile(rb"(?:\n\n|\n\r|\r\r)[\r\n]*")
_BLANK_LINE_WITHOUT_CR = re.compile(rb"\n\n\n*")  # The usual case, and many times faster to search for.
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SMALL_BYTES = 16 * 1024
_LINES_PER_STEP = 1000


class Framer:
    """Splits a stream into events without changing a byte, in linear time whatever the chunk sizes."""

    __slots__ = ("_last_byte", "_unfinished", "buffered")

    def __init__(self) -> None:
        self._unfinished: io.BytesIO | None = None
        self._last_byte = b"\n"  # It may be the first half of a blank line.
        self.buffered = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes."""
        data = self._last_byte + chunk
        events = []
        start = 1
        for blank in (_BLANK_LINE if b"\r" in data else _BLANK_LINE_WITHOUT_CR).finditer(data):
            event = data[start : blank.end()]
            if self._unfinished:
                self._unfinished.write(event)
                event = self.take_unfinished()
            events.append(event)
            start = blank.end()
        if start < len(data):
            self._unfinished = self._unfinished or io.BytesIO()
            self.buffered += self._unfinished.write(data[start:])
            self._last_byte = data[-1:]
        return events

    def take_unfinished(self) -> bytes:
        unfinished = self._unfinished.getvalue() if self._unfinished else b""
        self._unfinished, self._last_byte, self.buffered = None, b"\n", 0
        return unfinished


@dataclass(slots=True)
class Event:
    name: bytes = b""
    data: bytes = b""
    id: bytes = b""
    other_lines: bytes = b""  # All but the data lines. With new data after them, they make the event again.

    def take_data(self) -> bytes:
        """The data, which the event then no longer keeps in memory."""
        data, self.data = self.data, b""
        return data


def parse(raw: bytes) -> Steps[Event]:
    event, data, other_lines, separator = Event(), io.BytesIO(), io.BytesIO(), b""
    for number, line in enumerate(_lines(raw), 1):
        start = bytes(line[: len(b"event: ")])
        field, _, value = start.partition(b":")
        value_at = len(field) + 1 + value.startswith(b" ")
        if field == b"data":
            data.writelines((separator, line[value_at:]))
            separator = b"\n"
        elif line:
            other_lines.writelines((line, b"\n"))
            if field == b"event":
                event.name = bytes(line[value_at:])
            elif field == b"id":
                event.id = bytes(line[value_at:])
        if number % _LINES_PER_STEP == 0:
            yield
    event.data, event.other_lines = data.getvalue(), other_lines.getvalue()
    return event


def _lines(raw: bytes) -> Iterable[bytes | memoryview]:
    """Blank lines may be added or left out, since an event has none inside it."""
    return raw.removeprefix(_BYTE_ORDER_MARK).splitlines() if len(raw) <= _SMALL_BYTES else _line_views(raw)


def _line_views(raw: bytes) -> Iterator[memoryview]:
    view, start = memoryview(raw), len(_BYTE_ORDER_MARK) * raw.startswith(_BYTE_ORDER_MARK)
    next_lf = next_cr = -1
    while start < len(raw):
        if next_lf < start:
            next_lf = raw.find(b"\n", start) % (len(raw) + 1)  # The end of `raw` if there is none.
        if next_cr < start:
            next_cr = raw.find(b"\r", start) % (len(raw) + 1)
        end = min(next_lf, next_cr)
        yield view[start:end]
        start = end + 1


def encode(document: object, other_lines: bytes = b"") -> bytes:
    """An event whose data is this JSON document."""
    return dump(document, other_lines + b"data: ", b"\n\n")


def encode_text(data: bytes, other_lines: bytes) -> bytes:
    """`data` must be one line."""
    return other_lines + b"data: " + data + b"\n\n"


def is_stream(content_type: str) -> bool:
    # Clients match the media type loosely. Whatever they would parse as events must be parsed here too.
    return MEDIA_TYPE in content_type.lower()


def is_accepted(request_headers: MultiMapping[str]) -> bool:
    return any(map(is_stream, request_headers.getall("accept", ())))
