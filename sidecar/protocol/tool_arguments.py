"""Reading a tool call's arguments strictly, so that a guard judges what any server would read."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from sidecar.protocol import json_skim, jsonrpc
from sidecar.protocol.json_normalize import normalize
from sidecar.protocol.json_skim import Raw, RepeatedKeys, Shape, Skimmer, Steps, TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal

MAX_VALUES = 50_000  # In the arguments of all the calls of one request.
_VALUES_PER_STEP = 1000
_BYTES_PER_VALUE = 100
_parse = json.JSONDecoder(object_pairs_hook=json_skim.make_object, strict=False).decode
# Parsers in C end a key at NUL, and others replace half a surrogate pair, so two such keys can become one.
_has_unsafe_character = re.compile("[\0\ud800-\udfff]").search


def read(all_params: Iterable[Json], reserve: Callable[[int], None]) -> Steps[list[Json]]:
    """The arguments in the `params` of each call. Raises a Refusal.

    In arguments too large to parse in one step, long strings stay `Raw`. Nothing else does.
    `reserve` is told how much memory the values take, once they are many.
    """
    found, count = [], 0
    for params in all_params:
        for key in params:
            if key != "arguments" and len(key) <= len("arguments") and key.casefold() == "arguments":
                raise jsonrpc.ambiguous('"arguments" is given in another letter case')
        arguments = params.get("arguments")
        if isinstance(arguments, Raw):
            arguments = yield from _opened(arguments, count, reserve)
        if arguments is None:
            arguments = {}
        if not isinstance(arguments, dict):
            raise jsonrpc.ambiguous("its arguments are not an object", jsonrpc.INVALID_PARAMS)
        count = yield from _check(arguments, count, reserve)
        found.append(arguments)
    return found


def _check(arguments: Json, count: int, reserve: Callable[[int], None]) -> Steps[int]:
    """Returns `count` with these values added."""
    unchecked: list[Any] = [arguments]
    while unchecked:
        value = unchecked.pop()
        count += 1
        if count > MAX_VALUES:
            raise _too_many_values()
        kind = type(value)  # Cheaper than `isinstance`, and every judged call pays for this loop.
        if kind is dict or kind is RepeatedKeys:
            _check_keys(value)
            unchecked += value.values()
        elif kind is list:
            unchecked += value
        elif kind is float and not math.isfinite(value):
            raise jsonrpc.ambiguous("its arguments hold NaN, or a number too large for a double")
        elif kind is int and not -(2**63) <= value < 2**64:
            raise jsonrpc.ambiguous("its arguments hold an integer of over 64 bits; send that as a string")
        if not count % _VALUES_PER_STEP:
            reserve(count * _BYTES_PER_VALUE)
            yield
    return count


def _check_keys(fields: Json) -> None:
    if type(fields) is dict and (text := "".join(fields)).isascii() and text.islower() and "\0" not in text:
        return  # As for nearly all.
    seen = set()
    for key in fields.written if isinstance(fields, RepeatedKeys) else fields:
        if (folded := fold(key)) in seen:
            raise jsonrpc.ambiguous(f"the key {key[:80]!a} is in its arguments twice, or in two letter cases")
        if _has_unsafe_character(key):
            raise jsonrpc.ambiguous(f"the key {key[:80]!a} in its arguments is not plain text")
        seen.add(folded)


def is_ambiguous(fields: Json, name: str) -> bool:
    """Whether this key is given twice, or in another letter case."""
    keys = fields.written if isinstance(fields, RepeatedKeys) else fields
    return [key for key in keys if len(key) <= len(name) and fold(key) == name.lower()] not in ([], [name])


def fold(key: str) -> str:
    """The same for all keys that a parser which ignores letter case may take for one."""
    return key.lower() if key.isascii() else key.replace("\u0130", "i").upper().casefold()


def _opened(raw: Raw, count: int, reserve: Callable[[int], None]) -> Steps[Any]:
    yield
    try:
        if len(raw.text) <= json_skim.MAX_LOADED_BYTES:
            text = bytes(raw.text)
            if json_skim.count_values(text) <= json_skim.MAX_LOADED_VALUES:
                return _parse(text.decode(errors="replace"))
        return (yield from _Opener(raw.text, count, reserve).document({}))
    except ValueError:
        raise jsonrpc.malformed() from None
    except TooManyValues:
        raise _too_many_values() from None


class _Opener(Skimmer):
    """Opens every object and array, and checks the strings that it leaves `Raw`."""

    def __init__(self, data: bytes | memoryview, count: int, reserve: Callable[[int], None]) -> None:
        super().__init__(data)
        self.values = count
        self._reserve = reserve

    def _value(self, shape: Shape | None, depth: int) -> Steps[Any]:
        if self.values > MAX_VALUES:
            raise TooManyValues
        if not self.values % _VALUES_PER_STEP:
            self._reserve(self.values * _BYTES_PER_VALUE)
        first = yield from self.peek()
        if first == b"[":
            self.values += 1
            yield
            return (yield from self.document({}))
        value = yield from super()._value({} if first == b"{" else None, depth)
        if isinstance(value, Raw):
            text = bytes(value.text)
            if (normal := (yield from normalize(text))) is not text:
                return Raw(normal)
        return value


def _too_many_values() -> Refusal:
    message = f"The arguments have more than {MAX_VALUES:,} values, which is too many to check. Send less."
    return Refusal(413, "too_large", message)
