"""`Raw`, a JSON value that is kept as its text, and writing a document that may hold such values."""

import json
import secrets

import orjson

_PLACEHOLDER = secrets.token_hex(16)


class Raw:
    """A JSON value that has not been parsed."""

    __slots__ = ("text",)

    def __init__(self, text: bytes | memoryview) -> None:
        self.text = text


def has_raw(document: object) -> bool:
    return len(pieces_of(document)) > 1


def dump(document: object, before: bytes = b"", after: bytes = b"") -> bytes:
    """Compact JSON. `before` and `after` spare the caller a second copy of a large document."""
    try:
        return b"".join((before, orjson.dumps(document), after)) if after else orjson.dumps(document)
    except orjson.JSONEncodeError:
        return b"".join((before, *pieces_of(document), after))


def pieces_of(document: object) -> list[bytes | memoryview]:
    """The text of a document, with each Raw as a piece of its own so that it is not copied."""
    raws: list[Raw] = []

    def placeholder(value: object) -> str:
        if not isinstance(value, Raw):
            raise TypeError(f"{type(value).__name__} is not JSON")
        raws.append(value)
        return _PLACEHOLDER

    try:
        text = orjson.dumps(document, placeholder)
    except orjson.JSONEncodeError:  # An integer past 64 bits, a lone surrogate or deep nesting.
        raws.clear()
        text = json.dumps(document, separators=(",", ":"), default=placeholder).encode()
    first, *others = text.split(f'"{_PLACEHOLDER}"'.encode())
    return [first, *(piece for raw, rest in zip(raws, others, strict=True) for piece in (raw.text, rest))]
