"""A rule's `when`: a CEL condition that gives a boolean or raises, and whose cost is known before it runs."""

import re
import time
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from sidecar.protocol import cel_tree, json_skim
from sidecar.protocol.cel_analysis import Analysis, Place
from sidecar.protocol.json_skim import Raw, TooManyValues
from sidecar.protocol.tool_arguments import fold

MAX_MICROSECONDS = 1_000_000
_MAX_CHARACTERS = 2**20  # Of the strings that one evaluation reads.
_VALUE_SIZE = 16  # A value costs as much as this many characters.
_MICROSECONDS_PER_SIZE = 0.06  # To hand values to the library.
_MAX_REMEMBERED = 256  # Answers of one condition.
_MAX_REMEMBERED_TEXT = 256
_MAX_EXACT_INTEGER = 2**53
_TYPES = {type(None): "null", bool: "bool", int: "number", float: "number", list: "list", dict: "map"}
_first_fault = re.compile(r"<input>:(\d+):(\d+): (.*?)(?: \(in container ''\))?$", re.MULTILINE).search


class Undecided(Exception):
    """A condition has no answer for these values. The text says why, and quotes none of them."""


class Condition:
    """Raises ValueError, with the position, for an expression that is not valid."""

    def __init__(self, text: str) -> None:
        environment = _environment()
        if re.search("[\ud800-\udfff]", text):
            raise ValueError("is not valid CEL: it holds half of a surrogate pair")
        try:
            self._expression = environment.compile(text)
            result = self._expression.return_type().name()
        except (RuntimeError, UnicodeDecodeError) as error:  # The library's message may split a character.
            cause = str(error) if isinstance(error, RuntimeError) else error.object.decode(errors="replace")
            if fault := _first_fault(cause):
                cause = "line {}, column {}: {}".format(*fault.groups())
            raise ValueError(f"is not valid CEL: {cause}") from None
        if result not in ("BOOL", "DYN"):
            raise ValueError(f"must give a boolean, but gives {result.lower()}")
        analysis = Analysis(cel_tree.read(self._expression.serialize()), _microseconds_to_compile)
        self.variables = analysis.variables
        self._terms = analysis.terms
        self._answers: dict[str, bool] = {}

    def select(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
        """The parts of `values` that the condition reads, and the most microseconds that `holds` takes."""
        selection = _Selection()
        selected = {name: selection.take(place, values[name]) for name, place in self.variables.items()}
        cost = selection.size * _MICROSECONDS_PER_SIZE
        for product, factors in self._terms:
            for places, counts_items, total in factors:
                measures = selection.widths if counts_items else selection.sizes
                for place in places:
                    total += measures.get(place, 0)
                product *= total
            cost += product
        if cost > MAX_MICROSECONDS:
            raise _too_large()
        return selected, cost

    def holds_for_small(self, selected: dict[str, Any]) -> bool:
        """`holds`, for the event loop. It remembers its answers, because most short values recur."""
        if len(key := repr(selected)) > _MAX_REMEMBERED_TEXT:
            return self.holds(selected)
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _MAX_REMEMBERED:
                self._answers.clear()
            answer = self._answers[key] = self.holds(selected)
        return answer

    def holds(self, selected: dict[str, Any]) -> bool:
        """It may be called on any thread, and lets other threads run."""
        try:
            result = self._expression.eval(data=selected).value()  # An error is returned, as a string.
        except (RuntimeError, UnicodeDecodeError):
            raise Undecided("it loops more than 10,000 times, or reads text that is not valid") from None
        if not isinstance(result, bool):
            raise Undecided("a value that it reads is missing or has the wrong type")
        return result


@lru_cache(maxsize=4096)
def compiled(text: str) -> Condition:
    return Condition(text)


class _Selection:
    """Copies and measures what a condition reads. It refuses what a server could read differently."""

    __slots__ = ("_characters", "size", "sizes", "widths")

    def __init__(self) -> None:
        self.size = self._characters = 0
        self.sizes: dict[Place, int] = {}
        self.widths: dict[Place, int] = {}

    def take(self, place: Place | None, value: Any, is_read: bool = False) -> Any:
        start = self.size
        self.size += _VALUE_SIZE
        if place is not None:
            is_read = is_read or place.is_read
            if place.types:
                _check_type(place, value)
        if isinstance(value, dict):
            value = self._take_map(place, value, is_read)
        elif isinstance(value, list) and (is_read or (place and place.members)):
            value = self._take_list(place, value)
        else:
            value = self._take_scalar(value) if is_read else None
        if place is not None and is_read:  # The cost depends on no other.
            self.sizes[place] = self.sizes.get(place, 0) + self.size - start
            if isinstance(value, (dict, list)):
                self.widths[place] = max(self.widths.get(place, 0), len(value))
        return value

    def _take_map(self, place: Place | None, value: dict[str, Any], is_read: bool) -> dict[str, Any]:
        members, taken = place.members if place else {}, {}
        for key, member in members.items():
            if isinstance(key, str) and key in value:
                taken[key] = self.take(member, value[key], is_read)
            elif isinstance(key, str):
                self.size += len(value)
                if fold(key) in map(fold, value):
                    raise Undecided(f"{member.name} is given in another letter case")
        if is_read:
            start = self.size
            keys = [self._take_scalar(key) for key in value]
            if place and place.items:  # A loop over a map sees its keys.
                self.sizes[place.items] = self.sizes.get(place.items, 0) + self.size - start
            taken |= {key: self.take(None, value[key], True) for key in keys if key not in taken}
        return taken

    def _take_list(self, place: Place | None, value: list[Any]) -> list[Any]:
        for index, member in place.members.items() if place else ():
            if isinstance(index, int) and index < len(value):
                self.take(member, value[index])
        return [self.take(place and place.items, each, True) for each in value]

    def _take_scalar(self, value: Any) -> Any:
        if isinstance(value, Raw):
            try:
                value = json_skim.load(value)
            except TooManyValues:
                raise _too_large() from None
        if isinstance(value, str):
            self.size += len(value)
            self._characters += len(value)
            if self._characters > _MAX_CHARACTERS:
                raise _too_large()
            if "\0" in value:  # The library would read no further.
                raise Undecided("a string that it reads holds a NUL character")
        elif isinstance(value, int) and abs(value) >= _MAX_EXACT_INTEGER:
            raise Undecided("an integer that it reads is so large that some servers would round it")
        return value


def _microseconds_to_compile(pattern: str) -> float:
    """The library compiles a pattern at each use, which is slow if it repeats a Unicode class."""
    expression, times = _environment().compile("''.matches(tool)"), []
    for _ in range(2):  # A garbage collection may fall in one.
        began = time.thread_time()
        if not isinstance(expression.eval(data={"tool": pattern}).value(), bool):
            raise ValueError(f"is not valid CEL: {pattern!r} is not a regular expression in RE2's syntax")
        times.append((time.thread_time() - began) * 1e6)
    return min(times)


def _check_type(place: Place, value: object) -> None:
    is_expected = _TYPES.get(type(value), "string") in place.types
    if not (is_expected or place.has_type_test or place.types == {"null"}):
        raise Undecided(f"{place.name} is not a {' or '.join(sorted(place.types))}")


def _too_large() -> Undecided:
    return Undecided("the values that it reads are too large")


@cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped]
        from cel_expr_python.ext import ext_strings  # type: ignore[import-untyped]
    except ImportError:
        raise ValueError("needs the cel extra: pip install 'mcp-a2a-sidecar[cel]'") from None
    text, fields = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    variables = {"args": fields, "claims": fields, "groups": cel.Type.List(text)}
    variables |= {"tool": text, "server": text, "user": text}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])
