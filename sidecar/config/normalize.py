"""Normalizes a parsed document: canonical key names, no empty values, and every scalar as text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from os import PathLike
from typing import Any

from sidecar.config import dialects
from sidecar.config.addresses import Address
from sidecar.config.document import repeated_keys
from sidecar.config.report import KeyPath, Report
from sidecar.config.shapes import Items, Keys, Named, Shape, as_written
from sidecar.config.targets import ServerConfig

_PLACEHOLDER = re.compile(r"\$\{[^{}]+\}")
_NOT_EXPANDED = (
    "${...} is used as written, not expanded; a secret can be env:NAME instead, "
    "and a file in mcpServersFrom is expanded"
)


def normalize(shape: Shape, value: Any, path: KeyPath, report: Report) -> Any:
    """Normalize `value`. One of the wrong shape is returned unchanged, for pydantic to report."""
    match as_written(shape, value), value:
        case Keys() as keys, Mapping():
            return _normalize_keys(keys, value, path, report)
        case Named(each), Mapping():
            return _normalize_named(each, value, path, report)
        case Items(each), list() | tuple():
            return [normalize(each, item, (*path, index), report) for index, item in enumerate(value)]
        case _, bool():
            return str(value).lower()
        case _, int() | float() | PathLike() | Address():
            return str(value)
        case _, str() if _PLACEHOLDER.search(value) and not value.startswith("literal:"):
            report.warn(path, _NOT_EXPANDED)
    return value


def _normalize_keys(keys: Keys, block: Mapping[Any, Any], path: KeyPath, report: Report) -> dict[str, Any]:
    # Go reads keys in any letter case.
    spellings = {key: key for key in keys.shapes} | dialects.SYNONYMS.get(keys.section, {})
    known = {spelling.lower(): key for spelling, key in spellings.items()}
    normalized: dict[str, Any] = {}
    for raw, value in entries(block, path, report):
        key = known.get(raw.lower())
        if key is None:
            _report_unknown_key(keys, raw, value, path, report)
        elif key in normalized:
            report.problem((*path, raw), f"is a duplicate of {key} in another spelling; keep one")
        elif value is not None and (value != "" or key in keys.section.may_be_empty):
            normalized[key] = normalize(keys.shapes[key], value, (*path, key), report)
        elif isinstance(keys.shapes[key], Items):
            # A list whose last item was commented out is empty, not absent: `allow:` allows nothing.
            normalized[key] = []
    return normalized


def _normalize_named(each: Shape, block: Mapping[Any, Any], path: KeyPath, report: Report) -> dict[str, Any]:
    normalized = {}
    for name, value in entries(block, path, report):
        if isinstance(each, Keys) and dialects.is_disabled_server(each.section, value):
            report.ignore((*path, name), "disabled servers")
        else:
            normalized[name] = normalize(each, value, (*path, name), report)
    return normalized


def entries(block: Mapping[Any, Any], path: KeyPath, report: Report) -> Iterator[tuple[str, Any]]:
    for key in repeated_keys(block):
        report.problem((*path, key), "is a duplicate key; keep one")
    return ((str(key), value) for key, value in block.items())


def _report_unknown_key(keys: Keys, key: str, value: Any, path: KeyPath, report: Report) -> None:
    if not path and key.startswith("x-"):
        return  # Such keys hold YAML anchors, as in Docker Compose.
    if reason := dialects.reason_to_ignore(keys.section, key):
        report.ignore((*path, key), reason)
    elif keys.section is not ServerConfig or key not in dialects.TOOL_FILTERS:
        nearest = nearest_key(key, keys.shapes)
        hint = f"the nearest known key is {nearest}" if nearest else "`sidecar schema` lists the known ones"
        report.problem((*path, key), f"unknown key; {hint}")
    elif value == dialects.TOOL_FILTERS[key]:
        report.ignore((*path, key), dialects.FROM_A_CLIENT)
    else:
        report.problem((*path, key), dialects.TOOL_FILTER_PROBLEM)


def nearest_key(key: str, known: Iterable[str]) -> str | None:
    """The known key that `key` is probably a misspelling of, if there is one."""
    wanted, candidates = squashed(key), {squashed(each): each for each in known}
    near = get_close_matches(wanted, candidates, n=1, cutoff=0.75)
    near += [each for each in candidates if sorted(each) == sorted(wanted)]  # Swapped letters in a short key.
    return candidates[near[0]] if near else None


def squashed(key: str) -> str:
    """`CA_file` as `cafile`."""
    return re.sub(r"[\W_]", "", key.lower())
