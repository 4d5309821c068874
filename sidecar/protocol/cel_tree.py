"""The syntax tree of a compiled CEL expression, read from the protocol buffer that the library gives.

The field numbers are those of `cel.expr.CheckedExpr`. Reading the few that are needed here spares a
dependency on `protobuf`.
"""

from collections import defaultdict
from typing import Any, NamedTuple

_CONSTANT_TYPES = {1: "null", 2: "bool", 3: "number", 4: "number", 5: "number", 6: "string", 7: "bytes"}
_FIXED_SIZES = {1: 8, 5: 4}  # By wire type.


class Constant(NamedTuple):
    type: str
    value: str | int | None  # Only that of a string or an int.


class Variable(NamedTuple):
    name: str


class Select(NamedTuple):
    operand: "Node"
    field: str
    is_presence_test: bool


class Apply(NamedTuple):
    """A function or an operator. A method's object is its first operand, and a literal is `[]` or `{}`."""

    function: str
    operands: list["Node"]


class Loop(NamedTuple):
    """What `all`, `exists`, `exists_one`, `map` and `filter` expand to."""

    variable: str
    over: "Node"
    step: "Node"


Node = Constant | Variable | Select | Apply | Loop


def read(serialized: bytes) -> Node:
    checked = _fields(serialized)[2][0]  # It is wrapped in an `Any`.
    return _node(_fields(checked)[4][0])


def _node(message: bytes) -> Node:
    kind, (content,) = max(_fields(message).items())  # The other field is its id.
    fields = _fields(content)
    match kind:
        case 3:
            number, (value,) = fields.popitem()
            return Constant(
                _CONSTANT_TYPES[number], value.decode() if number == 6 else value if number == 3 else None
            )
        case 4:
            return Variable(fields[1][0].decode())
        case 5:
            return Select(_node(fields[1][0]), fields[2][0].decode(), any(fields[3]))
        case 6:
            return Apply(fields[2][0].decode(), [_node(each) for each in fields[1] + fields[3]])
        case 7:
            return Apply("[]", [_node(each) for each in fields[1]])
        case 8:
            return Apply(
                "{}", [_node(each) for entry in map(_fields, fields[2]) for each in entry[3] + entry[4]]
            )
    return Loop(fields[1][0].decode(), _node(fields[2][0]), _node(fields[6][0]))


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, position = _varint(message, position)
            fields[number].append(value)
            continue
        size, start = _varint(message, position) if wire_type == 2 else (_FIXED_SIZES[wire_type], position)
        position = start + size
        fields[number].append(message[start:position])
    return fields


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = message[position], position + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position
