"""Cutting a process's output into lines, in bounded memory."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

END_BYTES = 8192
# Serializers put a message's id before its content, or after it.
_find_leading_id = re.compile(rb'\s*\{\s*(?:"jsonrpc"[^,]*,\s*)?"id"\s*:\s*(\d{1,18})\s*,').match
_find_trailing_id = re.compile(rb',\s*"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"[^,}]*)?}\s*$').search
_begins_a_request = re.compile(rb'\s*\{(?:\s*"(?:jsonrpc|id)"[^,]*,){,2}\s*"(?:method|params)"').match


class LongLine(NamedTuple):
    """All that is kept of a line above the limit: `END_BYTES` of each end."""

    head: bytes
    tail: bytes

    @classmethod
    def of(cls, line: bytes) -> "LongLine":
        return cls(line[:END_BYTES], line[-END_BYTES:])

    @property
    def id(self) -> int | None:
        found = _find_leading_id(self.head) or _find_trailing_id(self.tail)
        return int(found[1]) if found else None

    @property
    def is_request(self) -> bool:
        return bool(_begins_a_request(self.head))


class LineSplitter:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._unfinished = io.BytesIO()
        self._long: LongLine | None = None

    @property
    def buffered(self) -> int:
        return self._unfinished.tell()

    def feed(self, data: bytes, containing: bytes = b"") -> Iterator[bytes | LongLine]:
        """The lines that `data` completes. Within `data`, those without `containing` are skipped cheaply.

        The caller may drop the iterator part way, and so skip the remaining lines at no cost.
        """
        first, last = data.find(b"\n"), data.rfind(b"\n")
        if first < 0:
            self._add(data)
            return iter(())
        self._add(data[:first])
        completed = self._long or self._unfinished.getvalue()
        self._unfinished, self._long = io.BytesIO(), None
        self._add(data[last + 1 :])
        return self._lines([completed], data[first + 1 : last + 1], containing)

    def truncate(self) -> None:
        """Treat the unfinished line as too long."""
        line, self._unfinished = self._unfinished.getvalue(), io.BytesIO()
        self._long = LongLine.of(line)

    def _add(self, piece: bytes) -> None:
        if self._long:
            self._long = LongLine(self._long.head, (self._long.tail + piece)[-END_BYTES:])
            return
        self._unfinished.write(piece)
        if self.buffered > self._max_bytes:
            self.truncate()

    def _lines(self, first: list[bytes | LongLine], text: bytes, wanted: bytes) -> Iterator[bytes | LongLine]:
        yield first.pop()  # From a list, so that this frame does not keep a large line alive.
        start = 0
        while start < len(text) and (found := text.find(wanted, start)) >= 0:
            end = text.index(b"\n", found)
            line = text[max(text.rfind(b"\n", start, found) + 1, start) : end]
            yield line if len(line) <= self._max_bytes else LongLine.of(line)
            start = end + 1
