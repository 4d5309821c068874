"""The calls file: a YAML or JSON list of `{tool, arguments, isError}`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import yaml

from sidecar.check import files
from sidecar.check.files import BadFile
from sidecar.config import document
from sidecar.protocol.jsonrpc import Json

_KEYS = ("tool", "arguments", "isError")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class PlannedCall(NamedTuple):
    tool: str
    arguments: Json
    expects_error: bool


class _JsonScalars(yaml.SafeLoader):
    """PyYAML would send `NO` as false, `12:30` as 750 and `0123` as 83. Here they stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"({form})\Z")) for tag, form in _SCALARS.items()]
    }


def read(path: Path) -> list[PlannedCall]:
    text = files.read_text(path)
    try:
        # The configuration's parser explains a syntax error well, but it reads every value as text.
        raw = document.parse(text)
        if not isinstance(raw, list) or not raw:
            raise ValueError("must be a list of calls, such as: - {tool: add, arguments: {a: 1, b: 2}}")
        problems = [
            f"call {number}: {problem}" for number, each in enumerate(raw, 1) for problem in _problems(each)
        ]
        if problems:
            raise ValueError("; ".join(problems))
        return [
            PlannedCall(as_text["tool"], typed.get("arguments") or {}, _expects_error(as_text) is True)
            for as_text, typed in zip(raw, _typed(text), strict=True)
        ]
    except ValueError as error:
        raise BadFile(f"{path}: {error}") from None


def _typed(text: str) -> Any:
    with suppress(json.JSONDecodeError):
        return json.loads(text)
    try:
        (calls,) = filter(None, yaml.load_all(text, _JsonScalars))
        return json.loads(json.dumps(calls, allow_nan=False))  # A key such as 1 becomes text.
    except (yaml.YAMLError, TypeError, ValueError):
        raise ValueError("must be plain YAML or plain JSON, with no !!tag and no // comment") from None


def _problems(entry: object) -> Iterator[str]:
    if not isinstance(entry, dict):
        yield "must be a block with tool, and perhaps arguments and isError"
        return
    for key in entry:
        if key not in _KEYS:
            nearest = get_close_matches(key, _KEYS, n=1, cutoff=0.5)
            hint = f"did you mean {nearest[0]}?" if nearest else f"the keys are {', '.join(_KEYS)}"
            yield f"unknown key {key!r} ({hint})"
    yield from (f"the key {key!r} is given twice" for key in _repeated_keys(entry))
    if not isinstance(entry.get("tool"), str) or not entry["tool"]:
        yield "tool must be the name of a tool"
    if not isinstance(entry.get("arguments"), dict | None):
        yield "arguments must be a block of names and values"
    if _expects_error(entry) is None:
        yield "isError must be true or false"


def _expects_error(entry: Json) -> bool | None:
    raw = entry.get("isError")
    return False if raw is None else _BOOLEANS.get(str(raw).lower())


def _repeated_keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from document.repeated_keys(value)
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _repeated_keys(member)
