"""Reading JSON of any size or shape in short steps, and building objects only for the parts that are needed.

Parsed whole, 30 MB of tiny values takes seconds and a gigabyte. Here the caller names the objects to open,
and every other value stays `Raw`: a view of the original bytes, which `json_raw.py` writes out unchanged.

Functions that return `Steps` are generators. They yield after each short step, and return their result.
"""

import codecs
import io
import json
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, TypeVar

from sidecar.protocol.json_raw import Raw as Raw
from sidecar.protocol.json_raw import pieces_of

_T = TypeVar("_T")
Steps = Generator[None, None, _T]
Shape = Mapping[str, "Shape"]
"""The keys whose values are needed. An object under such a key is opened by the inner shape."""

WINDOW_BYTES = 64 * 1024
MAX_OPENED_VALUES = 100_000
MAX_LOADED_BYTES = 2**20  # These two bound what is parsed whole, in one step.
MAX_LOADED_VALUES = 20_000
_MAX_DECODED_BYTES = 4 * 2**20  # Of all the long keys and long needed strings of one document.
_SHORT_BYTES = 128
_FIRST_WINDOW_BYTES = 256

# Escaped backslashes and quotes are masked with bytes that UTF-8 never uses, so every quote left is real.
MASKS = ((b"\\\\", b"\xfe\xfe"), (b'\\"', b"\xff\xff"))
_cut_token = re.compile(rb"(?:\\(?:u\w{0,3})?|-?I[a-z]{0,7}|-|Na?N?)\Z").search
_blanks = re.compile(rb"[ \t\r\n]*").match
_scalar = re.compile(rb"[\w.+-]*").match
_bracket_runs = re.compile(rb"[\[{]+|[\]}]+").findall
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ALL_BRACKETS_ALIKE = bytes.maketrans(b"]{}", b"[[[")
_JSON_OUTSIDE_STRINGS = b"[]{},: \t\r\n0123456789+-.EtruefalsenullNaNInfinity"
_parse = json.JSONDecoder(strict=False).decode


class InvalidJson(ValueError):
    pass


class TooManyValues(Exception):
    pass


class RepeatedKeys(dict[str, Any]):
    """An object in which some key is given twice. The last value wins, and `written` has every key."""

    written: list[str]


def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    repeated = RepeatedKeys(fields)
    repeated.written = [key for key, _ in pairs]
    return repeated


def finish(steps: Steps[_T]) -> _T:
    """Run all the steps at once, where the input is known to be small or no event loop is held up."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: _T = end.value
        return result


def is_object(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, Raw) and value.text[:1] == b"{")


def is_array(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, Raw) and value.text[:1] == b"[")


class Skimmer:
    """Reads one UTF-8 document. The inside of a `Raw` is checked only for balanced quotes and brackets."""

    def __init__(self, data: bytes | memoryview, max_depth: int = 500) -> None:
        self.values = 0  # How many were opened or kept as Raw.
        self.is_complete = True  # False once a value nests too deeply or never closes. Reading stops there.
        self.has_stray_text = False  # Such as a comment, in which another parser would not count quotes.
        self._data = memoryview(data)
        self._max_depth = max_depth
        self._position = 0
        self._decoded_bytes = 0

    def document(self, shape: Shape) -> Steps[Any]:
        """The first value. If it is an array, each member is opened by `shape`."""
        if (yield from self.peek()) != b"[":
            return (yield from self._value(shape, 0))
        members = []
        more = yield from self._enter(b"]")
        while more:
            members.append((yield from self._value(shape, 1)))
            more = yield from self._next_member(b"]")
        return members

    def each_item(self, shape: Shape, visit: Callable[[Any], None]) -> Steps[None]:
        """Visit the members of an array one at a time, parsed whole if small and else opened by `shape`."""
        more = yield from self._enter(b"]")
        while more:
            visit((yield from expand((yield from self._value(None, 1)), shape)))
            more = yield from self._next_member(b"]")

    def peek(self) -> Steps[bytes]:
        """Skip white space, and return the next byte, or b"" at the end."""
        while True:
            end = self._position + WINDOW_BYTES
            self._position = _blanks(self._data, self._position, end).end()  # type: ignore[union-attr]
            if self._position < end:
                return bytes(self._data[self._position : self._position + 1])
            yield

    def _value(self, shape: Shape | None, depth: int) -> Steps[Any]:
        self.values += 1
        if self.values > MAX_OPENED_VALUES:
            raise TooManyValues
        yield
        first = yield from self.peek()
        start = self._position
        if first == b"{" and shape is not None:
            return (yield from self._object(shape, depth + 1))
        if first in (b"{", b"["):
            yield from self._skip_container(self._max_depth - depth)
        elif first == b'"':
            yield from self._skip_string()
            if self._position - start <= (_SHORT_BYTES if shape is None else WINDOW_BYTES):
                return self._decode(start)
        else:
            self._position = _scalar(self._data, start, start + WINDOW_BYTES).end()  # type: ignore[union-attr]
            if self._position == start + WINDOW_BYTES:
                raise ValueError("a number is too long to read")
            return self._decode(start)
        text = self._data[start : self._position]
        return Raw(bytes(text) if len(text) <= _SHORT_BYTES else text)  # A view is larger than a short copy.

    def _object(self, shape: Shape, depth: int) -> Steps[dict[str, Any]]:
        pairs = []
        more = yield from self._enter(b"}")
        while more:
            if (yield from self.peek()) != b'"':
                raise InvalidJson
            start = self._position
            yield from self._skip_string()
            if self._position - start > WINDOW_BYTES:
                raise TooManyValues
            key = self._decode(start)
            if (yield from self.peek()) != b":":
                raise InvalidJson
            self._position += 1
            pairs.append((key, (yield from self._value(shape.get(key), depth))))
            more = yield from self._next_member(b"}")
        return make_object(pairs)

    def _enter(self, closer: bytes) -> Steps[bool]:
        """Pass an opening bracket. Returns whether a member follows."""
        self._position += 1
        is_empty = (yield from self.peek()) == closer
        self._position += is_empty
        return not is_empty

    def _next_member(self, closer: bytes) -> Steps[bool]:
        if not self.is_complete:
            return False
        mark = yield from self.peek()
        if mark not in (b",", closer):
            raise InvalidJson
        self._position += 1
        return mark == b","

    def _decode(self, start: int) -> Any:
        if self._position - start > _SHORT_BYTES:
            self._decoded_bytes += self._position - start
            if self._decoded_bytes > _MAX_DECODED_BYTES:
                raise TooManyValues
        try:
            return _parse(str(self._data[start : self._position], "utf-8", "replace"))
        except json.JSONDecodeError:
            raise InvalidJson from None

    def _skip_string(self) -> Steps[None]:
        for start, masked in windows(self._data, self._position + 1):
            if (quote := masked.find(b'"')) >= 0:
                self._position = start + quote + 1
                return
            yield
        raise InvalidJson

    def _skip_container(self, max_depth: int) -> Steps[None]:
        depth, in_string = 1, False
        for start, masked in windows(self._data, self._position + 1):
            parts = masked.split(b'"')
            outside = b"".join(parts[in_string::2])
            self.has_stray_text |= bool(outside.translate(None, _JSON_OUTSIDE_STRINGS))
            brackets = brackets_in(outside)
            # Most windows neither end the value nor come near the limit, which the unpaired brackets show.
            unpaired, levels_removed = without_pairs(brackets)
            new_depth, stopped_at = _follow(unpaired, depth, max_depth - levels_removed)
            if stopped_at is not None or depth + levels_removed > max_depth:
                new_depth, stopped_at = _follow(brackets, depth, max_depth)
            if stopped_at is not None:
                self.is_complete = new_depth == 0
                self._position = start + _offset_of_bracket(parts, in_string, stopped_at) + 1
                return
            depth, in_string = new_depth, in_string == bool(len(parts) % 2)
            yield
        self.is_complete = False


def windows(data: bytes | memoryview, start: int) -> Iterator[tuple[int, bytes]]:
    """Growing pieces of `data` with their offsets, masked. None ends within an escape, NaN or Infinity."""
    size = min(_FIRST_WINDOW_BYTES, WINDOW_BYTES)
    while start < len(data):
        masked = bytes(data[start : start + size])
        if b"\\" in masked:
            masked = masked.replace(*MASKS[0]).replace(*MASKS[1])
        if start + size < len(data) and (cut := _cut_token(masked, size - len("-Infinity"))):
            masked = masked[: cut.start()]
        yield start, masked
        start, size = start + len(masked), min(size * 4, WINDOW_BYTES)


def brackets_in(text: bytes) -> bytes:
    return text.translate(None, _NOT_BRACKETS)


def without_pairs(brackets: bytes) -> tuple[bytes, int]:
    """Remove `{}` and `[]` for as long as that pays. Also returns the most levels that this can hide."""
    levels = 0
    while True:
        before, brackets, levels = len(brackets), brackets.replace(b"{}", b"").replace(b"[]", b""), levels + 2
        if len(brackets) >= before * 0.75:
            return brackets, levels


def bracket_runs(brackets: bytes) -> list[bytes]:
    """Alternating runs of opening and of closing brackets."""
    return _bracket_runs(brackets)


def _follow(brackets: bytes, depth: int, max_depth: int) -> tuple[int, int | None]:
    """The depth after these brackets. It stops at 0 or past `max_depth`, and then also gives the index."""
    index = 0
    for run in _bracket_runs(brackets):
        if run[0] in b"[{":
            depth += len(run)
            if depth > max_depth:
                return depth, index
        elif len(run) >= depth:
            return 0, index + depth - 1
        else:
            depth -= len(run)
        index += len(run)
    return depth, None


def _offset_of_bracket(parts: list[bytes], in_string: bool, index: int) -> int:
    """Where the bracket with this index lies in a window that was split at its quotes."""
    strings = slice(not in_string, None, 2)
    parts[strings] = map(bytes, map(len, parts[strings]))  # Zeros, since brackets in strings do not count.
    return b'"'.join(parts).translate(_ALL_BRACKETS_ALIKE).replace(b"[", b" ", index).index(b"[")


def load(value: Any) -> Any:
    """A `Raw` parsed whole, in one step. Raises TooManyValues if that would take too long."""
    if not isinstance(value, Raw):
        return value
    if len(value.text) > MAX_LOADED_BYTES:
        raise TooManyValues
    text = bytes(value.text)
    if count_values(text) > MAX_LOADED_VALUES:  # Unless most of those commas are inside strings.
        outside = text.replace(*MASKS[0]).replace(*MASKS[1]).split(b'"', 4 * MAX_LOADED_VALUES)[::2]
        if count_values(b"".join(outside)) > MAX_LOADED_VALUES:
            raise TooManyValues
    try:
        return _parse(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise InvalidJson from None


def load_all(document: Any) -> Any:
    """A document with no Raw left in it, under the same bounds as `load`."""
    pieces = pieces_of(document)
    if len(pieces) > 1 and sum(map(len, pieces)) > MAX_LOADED_BYTES:
        raise TooManyValues
    return load(Raw(b"".join(pieces))) if len(pieces) > 1 else document


def count_values(text: bytes) -> int:
    """About how many values `text` holds. Punctuation inside strings makes it an overestimate."""
    return len(text) - len(text.translate(None, b",[{"))


def expand(value: Any, shape: Shape) -> Steps[Any]:
    """`load`, but an object that is too large for it is opened by `shape`, and anything else stays Raw."""
    try:
        return load(value)
    except TooManyValues:
        return (yield from Skimmer(value.text).document(shape)) if is_object(value) else value


def for_each(array: Any, shape: Shape, visit: Callable[[Any], None]) -> Steps[None]:
    """Visit each member of a list or a Raw array. At most MAX_OPENED_VALUES are allowed."""
    try:
        items = load(array)
    except TooManyValues:
        return (yield from Skimmer(array.text).each_item(shape, visit))
    for item in items:
        visit(item)
        yield
    return None


def rewrite_items(array: Any, shape: Shape, rewrite: Callable[[Any], Any]) -> Steps[Raw]:
    """An array of what `rewrite` returns for each member, leaving out None."""
    output = io.BytesIO()

    def visit(item: Any) -> None:
        if (new := rewrite(item)) is not None:
            output.writelines((b"," if output.tell() else b"[", *pieces_of(new)))

    yield from for_each(array, shape, visit)
    output.write(b"]" if output.tell() else b"[]")
    return Raw(output.getvalue())


def as_utf8(data: bytes, encoding: str) -> Steps[bytes]:
    """A copy in UTF-8, with a replacement character for whatever is not valid in `encoding`."""
    decoder, output = codecs.getincrementaldecoder(encoding)("replace"), io.BytesIO()
    for start in range(0, len(data), WINDOW_BYTES):
        end = start + WINDOW_BYTES
        output.write(decoder.decode(data[start:end], end >= len(data)).encode())
        check_growth(output, data)
        yield
    return output.getvalue()


def check_growth(output: io.BytesIO, original: bytes) -> None:
    """Text that is mostly invalid bytes would grow several times as it is repaired."""
    if output.tell() > 1.5 * len(original) + WINDOW_BYTES:
        raise TooManyValues
