"""Whether a client of the handshake revisions can take a tool's `outputSchema`.

Those revisions allow only an object's schema. The TypeScript client also compiles each one as it lists the
tools, and fails the list if one does not compile. Leaving a schema out only spares the client a check, so
in doubt the answer is no.
"""

import math
import re
from typing import Any
from urllib.parse import unquote

from sidecar.protocol import javascript_patterns, json_skim

_MAX_PATTERN_CHARACTERS = 10_000  # Of one schema, which is checked in one step.
_MAX_REFERENCES_IN_A_ROW = 8
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_ONE_SCHEMA = (
    "additionalProperties",
    "additionalItems",
    "contains",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
)
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAPS = ("properties", "patternProperties", "definitions", "$defs", "dependencies")
_LIMITS = ("imum", "Length", "Items", "Properties")
_NUMBERS = (
    "multipleOf",
    "exclusiveMinimum",
    "exclusiveMaximum",
    *(f"{a}{b}" for a in ("min", "max") for b in _LIMITS),
)
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_ONE_SCHEMA, (dict, bool)),
    **dict.fromkeys((*_SCHEMA_LISTS, "required", "enum"), (list,)),
    **dict.fromkeys(_SCHEMA_MAPS, (dict,)),
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys(("pattern", "format", "$ref", "$id"), (str,)),
    **dict.fromkeys(("uniqueItems", "nullable"), (bool,)),
    "items": (dict, bool, list),
    "id": (),  # Draft 4's spelling of `$id`, which the client refuses.
    # The client's own extensions, which compile only beside certain other keywords.
    **dict.fromkeys(("$async", "formatMinimum", "formatMaximum"), ()),
    **dict.fromkeys(("formatExclusiveMinimum", "formatExclusiveMaximum"), ()),
}
_NAMES_OF_PARTS = ("$id", "$anchor", "$dynamicAnchor")
_is_plain_id = re.compile(r"(?:https?://[a-z][a-z0-9.-]*/|(?!/))[\w./~-]*#?", re.ASCII).fullmatch
_has_surrogate = re.compile(r"[\ud800-\udfff]").search  # The client puts each name in a URI.
_is_pointer = re.compile(r"#(?:/(?:[^/#%\0- \ud800-\udfff]|%[2-7][0-9A-Fa-f])+)*").fullmatch


def suits_handshake_clients(root: Any) -> bool:
    if not isinstance(root, dict) or root.get("type") != "object":
        return False
    if _names_a_part(root):
        return False
    pending: list[Any] = [root]
    seen, patterns = set(), []
    targets: dict[int, Any] = {}  # Of each schema that has a reference, by its `id`.
    while pending:
        schema = pending.pop()
        if isinstance(schema, bool) or id(schema) in seen:
            continue
        seen.add(id(schema))
        if not isinstance(schema, dict) or not _has_valid_keywords(schema):
            return False
        if "$ref" in schema:
            target = targets[id(schema)] = _follow(root, schema["$ref"])
            pending.append(target)
        patterns += [*schema.get("patternProperties", ()), schema.get("pattern", "")]
        pending += _subschemas(schema)
    is_short = sum(map(len, patterns)) <= _MAX_PATTERN_CHARACTERS
    return is_short and _references_end(targets) and all(map(javascript_patterns.compiles, set(patterns)))


def _references_end(targets: dict[int, Any]) -> bool:
    """A reference may lead to another, as with a type's alias, but not in a circle."""
    ends = list(targets.values())
    for _ in range(_MAX_REFERENCES_IN_A_ROW):
        ends = [targets[id(each)] for each in ends if id(each) in targets]
    return not ends


def _names_a_part(root: dict[str, Any]) -> bool:
    """The client looks for such names even below unknown keywords, and refuses an odd or a repeated one."""
    pending = list(root.values())
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if any(key in value and not isinstance(value[key], dict) for key in _NAMES_OF_PARTS):
                return True
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        elif json_skim.is_object(value):  # Too large to look into.
            return True
    return False


def _has_valid_keywords(schema: dict[str, Any]) -> bool:
    if any(key in _VALUE_TYPES and type(value) not in _VALUE_TYPES[key] for key, value in schema.items()):
        return False
    if any(key in _NUMBERS and not abs(value) < math.inf for key, value in schema.items()):
        return False
    if any(_has_surrogate("".join(schema[key])) for key in _SCHEMA_MAPS if key in schema):
        return False
    if "$id" in schema and not _is_plain_id(schema["$id"]):
        return False
    kind = schema.get("type", [])
    kinds = kind if isinstance(kind, list) else [kind]
    if "nullable" in schema and (not kinds or ("null" in kinds and not schema["nullable"])):
        return False
    return schema.get("enum") != [] and all(each in _TYPES for each in kinds)


def _subschemas(schema: dict[str, Any]) -> list[Any]:
    found: list[Any] = []
    for key, value in schema.items():
        if key == "dependencies":  # One may also be a list of names.
            found += (each for each in value.values() if not isinstance(each, list))
        elif key in _SCHEMA_MAPS:
            found += value.values()
        elif key in _SCHEMA_LISTS or key in _ONE_SCHEMA or key == "items":
            found += value if isinstance(value, list) else [value]
    return found


def _follow(root: Any, reference: str) -> Any:
    """What a reference within the schema points to, or None."""
    found = root if _is_pointer(reference) else None
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(found, list) and re.fullmatch("0|[1-9][0-9]{0,4}", key) and int(key) < len(found):
            found = found[int(key)]
        else:
            found = found.get(key) if isinstance(found, dict) else None
    return found
