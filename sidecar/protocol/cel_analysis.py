"""What a CEL expression reads, which types it expects there, and how its cost grows with what it reads.

The library cannot be interrupted and has no cost limit, so the cost is estimated before it runs.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sidecar.protocol.cel_tree import Apply, Constant, Loop, Node, Select, Variable

# Microseconds, somewhat above the worst that was measured.
_PER_OPERATION = 2.0
_PER_CHARACTER = 0.1
_PER_PAIR_OF_CHARACTERS = 0.01
_PER_PATTERN = 200.0  # At least. It is compiled for each use.
_PER_CHARACTER_AND_STATE = 0.015

_EQUALITY = ("_==_", "_!=_")
_ORDER = ("_<_", "_<=_", "_>_", "_>=_")
_SMALL_RESULTS = (*_EQUALITY, *_ORDER, "@in", "size", "type", "matches", "contains", "startsWith", "endsWith")
_QUADRATIC = ("contains", "indexOf", "lastIndexOf", "replace", "split", "join", "format")
_STRINGS = ("tool", "server", "user")
_repeat_counts = re.compile(r"(\d{1,4}),?\}").findall  # RE2 allows at most 1,000.


@dataclass(eq=False, slots=True)
class Place:
    """A variable, or a value below one, that the expression names."""

    name: str
    members: dict[str | int, "Place"] = field(default_factory=dict)  # By key or index.
    items: "Place | None" = None  # Stands for each item of a list.
    is_read: bool = False  # As a whole, and not only for its members or its presence.
    types: set[str] = field(default_factory=set)  # Of what it is compared with.
    has_type_test: bool = False

    def member(self, key: str | int) -> "Place":
        name = f"{self.name}.{key}" if isinstance(key, str) else f"{self.name}[{key}]"
        return self.members.setdefault(key, Place(name))

    def item(self) -> "Place":
        self.items = self.items or Place(f"an item of {self.name}")
        return self.items


class Factor(NamedTuple):
    """`least`, plus the sizes of some places, or their numbers of items."""

    places: tuple[Place, ...]
    counts_items: bool = False
    least: int = 1


class Term(NamedTuple):
    microseconds: float
    factors: tuple[Factor, ...]


class _Operand(NamedTuple):
    sources: tuple[Place, ...] = ()  # What it is computed from.
    place: Place | None = None  # If it is that value itself.
    loops: frozenset[int] = frozenset()  # By depth, the loops whose turns each see only a part of `sources`.


class Analysis:
    """Raises ValueError for an expression whose cost has no bound."""

    def __init__(self, tree: Node, cost_to_compile: Callable[[str], float]) -> None:
        self.variables: dict[str, Place] = {}
        self.terms: list[Term] = []
        self._cost_to_compile = cost_to_compile
        self._loops: list[Factor] = []
        self._read(tree, {})

    def _read(self, node: Node, scope: Mapping[str, _Operand]) -> _Operand:
        operand = self._locate(node, scope)
        if operand.place:
            operand.place.is_read = True
        return operand

    def _locate(self, node: Node, scope: Mapping[str, _Operand]) -> _Operand:
        match node:
            case Variable(name) if name in scope:
                return scope[name]
            case Variable("args" | "claims" | "groups" | "tool" | "server" | "user" as name):
                place = self.variables.setdefault(name, Place(name))
                return _Operand((place,), place)
            case Select(operand, key, is_presence_test):
                member = _member(self._locate(operand, scope), key)
                return _Operand() if is_presence_test else member
            case Apply("_[_]", [operand, Constant(_, str() | int() as key)]):
                return _member(self._locate(operand, scope), key)
            case Apply():
                return self._apply(node, scope)
            case Loop():
                return self._loop(node, scope)
        return _Operand()  # A constant, a type, or a loop's result so far.

    def _loop(self, node: Loop, scope: Mapping[str, _Operand]) -> _Operand:
        over = self._read(node.over, scope)
        loops = over.loops | {len(self._loops)}
        item = over.place and over.place.item()
        literal_items = len(node.over.operands) if isinstance(node.over, Apply) else 1
        self._loops.append(Factor(over.sources, bool(over.place), literal_items))
        step = self._read(
            node.step, {**scope, node.variable: _Operand((item,) if item else over.sources, item, loops)}
        )
        self._loops.pop()
        return _Operand(tuple(dict.fromkeys(over.sources + step.sources)))

    def _apply(self, node: Apply, scope: Mapping[str, _Operand]) -> _Operand:
        operands = [self._read(each, scope) for each in node.operands]
        _note_types(node, [each.place for each in operands])
        varying = [each for each in operands if each.sources]
        fixed, linear = _PER_OPERATION, _PER_CHARACTER
        if node.function == "matches":
            pattern = _pattern(node.operands[1])
            fixed = max(_PER_PATTERN, self._cost_to_compile(pattern))
            linear += _PER_CHARACTER_AND_STATE * (len(pattern) + sum(map(int, _repeat_counts(pattern))))
        if self._loops or fixed > _PER_PATTERN:
            self._charge(fixed)
        for operand in varying:
            self._charge(linear, operand)
        if node.function in _QUADRATIC:
            for other in varying[1:]:
                self._charge(_PER_PAIR_OF_CHARACTERS, varying[0], other)
        if not varying or node.function in _SMALL_RESULTS:
            return _Operand()
        sources = tuple(place for each in varying for place in each.sources)
        return _Operand(sources, None, frozenset.intersection(*(each.loops for each in varying)))

    def _charge(self, microseconds: float, *operands: _Operand) -> None:
        shared = frozenset().union(*(each.loops for each in operands))
        repeats = [turns for depth, turns in enumerate(self._loops) if depth not in shared]
        self.terms.append(Term(microseconds, (*repeats, *(Factor(each.sources) for each in operands))))


def _pattern(node: Node) -> str:
    if not (isinstance(node, Constant) and isinstance(node.value, str)):
        raise ValueError("the pattern of matches() must be a string literal, or a caller could choose it")
    return node.value


def _member(parent: _Operand, key: str | int) -> _Operand:
    if parent.place is None:
        return parent
    place = parent.place.member(key)
    return _Operand((place,), place, parent.loops)


def _note_types(node: Apply, places: list[Place | None]) -> None:
    """In CEL, `["prod"] == "prod"` is simply false. A lenient server may still take one for the other."""
    if node.function == "type" and places[0]:
        places[0].has_type_test = True
    elif node.function in _EQUALITY:
        for place, other in zip(places, reversed(node.operands), strict=True):
            if place:
                place.types |= _types(other)
    elif node.function == "@in":
        (item, container), (item_place, container_place) = node.operands, places
        if item_place and isinstance(container, Apply) and container.function == "[]":
            item_place.types.update(*map(_types, container.operands))
        elif item_place and container == Variable("groups"):
            item_place.types.add("string")
        if container_place:
            container_place.item().types |= _types(item)
            if isinstance(item, Constant) and isinstance(item.value, str):
                container_place.member(item.value)


def _types(node: Node) -> set[str]:
    match node:
        case Constant(type):
            return {type}
        case Variable(name) if name in _STRINGS:
            return {"string"}
        case Apply("[]" | "{}" as literal):
            return {"list" if literal == "[]" else "map"}
    return set()
