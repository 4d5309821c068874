"""Mending the entries of a list. The official clients reject a whole list for one entry that is wrong.

An optional field of the wrong type is dropped. An entry that cannot be mended safely is `Unusable`.
"""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from sidecar.protocol import json_skim
from sidecar.protocol.json_skim import Raw, Shape
from sidecar.protocol.jsonrpc import Json

# What is read of an entry that is too large to parse whole.
_SCHEMA_SHAPE: Shape = {"properties": {}}
SHAPE: Shape = {
    **{key: {} for key in ("name", "uri", "uriTemplate", "annotations", "execution")},
    "inputSchema": _SCHEMA_SHAPE,
    "outputSchema": _SCHEMA_SHAPE,
    "_meta": {"ui": {"resourceUri": {}}, "ui/resourceUri": {}},
}

_Mend = Callable[[Any], Any]  # Returns the value, a mended copy, or None to drop it.
_has_time_form = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII).fullmatch
_has_uri_scheme = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:").match


class Unusable(Exception):
    """The message says why, and continues a sentence about the entry."""


def _text(value: Any) -> Any:
    return value if isinstance(value, str) or (isinstance(value, Raw) and value.text[:1] == b'"') else None


def _flag(value: Any) -> Any:
    return value if isinstance(value, bool) else None


def _any_object(value: Any) -> Any:
    return value if json_skim.is_object(value) else None


def _size(value: Any) -> Any:
    return value if type(value) is int else None


def _priority(value: Any) -> Any:
    return value if type(value) in (int, float) and 0 <= value <= 1 else None


def _time(value: Any) -> Any:
    try:
        return value if _has_time_form(value) and datetime.fromisoformat(value) else None
    except (TypeError, ValueError):
        return None


def _one_of(*allowed: str) -> _Mend:
    return lambda value: value if value in allowed else None


def _list_of(mend: _Mend) -> _Mend:
    def mend_list(value: Any) -> Any:
        if not isinstance(value, list):
            return value if json_skim.is_array(value) else None
        return [mended for item in value if (mended := mend(item)) is not None]

    return mend_list


def _object(fields: Mapping[str, _Mend], required: str = "") -> _Mend:
    def mend_object(value: Any) -> Any:
        if not isinstance(value, dict):
            return _any_object(value)
        mended = {}
        for key, member in value.items():
            if key not in fields or (member := fields[key](member)) is not None:
                mended[key] = member
        return mended if not required or required in mended else None

    return mend_object


def _properties(value: Any) -> Any:
    """Clients want each property's schema to be an object. `true` and `false` have such a form."""
    if not isinstance(value, dict):
        return _any_object(value)
    return {
        name: schema if json_skim.is_object(schema) else {"not": {}} if schema is False else {}
        for name, schema in value.items()
    }


HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_schema = _object({"$schema": _text, "properties": _properties, "required": _list_of(_text)})
_icon = _object(
    {"src": _text, "mimeType": _text, "sizes": _list_of(_text), "theme": _one_of("light", "dark")}, "src"
)
_COMMON = {"title": _text, "description": _text, "icons": _list_of(_icon), "_meta": _any_object}
_tool = _object(
    _COMMON
    | {
        "inputSchema": _schema,
        "outputSchema": _schema,
        "annotations": _object({"title": _text} | dict.fromkeys(HINTS, _flag)),
        "execution": _object({"taskSupport": _one_of("required", "optional", "forbidden")}),
    }
)
_argument = _object({"name": _text, "title": _text, "description": _text, "required": _flag}, "name")
_prompt = _object(_COMMON | {"arguments": _list_of(_argument)})
_audience = _list_of(_one_of("user", "assistant"))
_resource = _object(
    _COMMON
    | {
        "name": _text,
        "mimeType": _text,
        "size": _size,
        "annotations": _object({"audience": _audience, "priority": _priority, "lastModified": _time}),
    }
)


def mend_tool(entry: Any) -> Json:
    """Its `inputSchema` may still have another type than "object", which cannot be mended."""
    tool: Json = _tool(_with_key(entry, "name"))
    schema = tool.get("inputSchema", {})
    kind = json_skim.load(schema.get("type"))
    if kind is None or (isinstance(kind, list) and "object" in kind):
        tool["inputSchema"] = schema | {"type": "object"}
    return tool


def mend_prompt(entry: Any) -> Json:
    return dict(_prompt(_with_key(entry, "name")))


def mend_resource(entry: Any) -> Json:
    resource: Json = _resource(_with_key(entry, "uri"))
    if not _has_uri_scheme(resource["uri"]):
        raise Unusable("has a uri without a scheme")
    return {"name": resource["uri"]} | resource if "name" not in resource else resource


def mend_template(entry: Any) -> Json:
    template: Json = _resource(_with_key(entry, "uriTemplate"))
    return {"name": template["uriTemplate"]} | template if "name" not in template else template


def hints(tool: Json) -> tuple[tuple[str, bool], ...]:
    """The boolean annotations of a mended tool."""
    given = tool.get("annotations")
    return tuple((hint, given[hint]) for hint in HINTS if hint in given) if given else ()


def _with_key(entry: Any, key: str) -> Json:
    if not isinstance(entry, dict) or not isinstance(entry.get(key), str):
        raise Unusable(f"has no {key}")
    return entry
