"""The pin file's format, and what it means for a tool to differ."""

import json
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
# Schema keywords whose lists are sets, whose keys are names, and whose content is plain data.
_SETS = ("required", "enum", "type", "allOf", "anyOf", "oneOf")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("const", "default", "enum", "examples", "_meta")


class NewerFormat(ValueError):
    pass


def parse(text: str, path: Path) -> list[object]:
    """The tools of a pin file, each `canonical`. Raises ValueError."""

    def damaged(cause: str) -> ValueError:
        return ValueError(
            f"the pin file {path} is damaged: {cause}; restore it, or write it with --update-pin"
        )

    try:
        document = canonical(json.loads(text))
    except json.JSONDecodeError as error:
        raise damaged(f"line {error.lineno}, column {error.colno} is not valid JSON") from None
    except (ValueError, RecursionError):
        raise damaged("it is not valid JSON") from None
    version = document.get("formatVersion") if isinstance(document, dict) else None
    if type(version) not in (int, float) or not version >= FORMAT_VERSION:  # type: ignore[operator]
        raise damaged("it has no valid formatVersion")
    if version != FORMAT_VERSION:
        raise NewerFormat(
            f"the pin file {path} has format version {version}, from a newer sidecar; "
            f"this one reads version {FORMAT_VERSION}, so upgrade it"
        )
    if not isinstance(document.get("tools"), list):
        raise damaged("it has no list of tools")
    return list(document["tools"])


def canonical(value: Any, keyword: str = "", is_data: bool = False) -> Any:
    """Normalize a value for comparison: sort keys and sets, and write 1.0 as 1."""
    is_set = keyword in _SETS and not is_data
    is_data = is_data or keyword in _DATA
    if isinstance(value, dict):
        return {
            key: canonical(value[key], "" if keyword in _NAMED else key, is_data) for key in sorted(value)
        }
    if isinstance(value, list):
        members = [canonical(member, "", is_data) for member in value]
        return sorted(members, key=as_text) if is_set else members
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_text(value: object) -> str:
    """Canonical values differ if their texts do. The values themselves will not do: to Python, true is 1."""
    return json.dumps(value)
