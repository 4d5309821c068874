"""Bring a document to one spelling: known keys only, blanks left out, and every scalar as text."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from os import PathLike
from typing import Any

from sidecar.config.addresses import Address
from sidecar.config.dialects import reason_to_ignore
from sidecar.config.document import Written
from sidecar.config.report import KeyPath, Report
from sidecar.config.shapes import Items, Keys, Named, Shape


def tidy(shape: Shape, value: Any, path: KeyPath, report: Report) -> Any:
    """A value of the wrong shape is passed on, for pydantic to report."""
    match shape, value:
        case Keys() as keys, Mapping():
            return _tidy_keys(keys, value, path, report)
        case Named(each), Mapping():
            return _tidy_named(each, value, path, report)
        case Items(each), list() | tuple():
            return [tidy(each, item, (*path, index), report) for index, item in enumerate(value)]
    return _as_text(value)


def _tidy_keys(keys: Keys, block: Mapping[Any, Any], path: KeyPath, report: Report) -> dict[str, Any]:
    # Go reads keys in any letter case.
    known = {key.lower(): key for key in keys.shapes}
    tidied: dict[str, Any] = {}
    for written, value in _entries(block, path, report):
        key = known.get(written.lower())
        if key is None:
            _set_aside(keys, written, path, report)
        elif key in tidied:
            report.problem((*path, key), "is given twice, in different letter case; keep one")
        elif value not in (None, ""):
            tidied[key] = tidy(keys.shapes[key], value, (*path, key), report)
        elif isinstance(keys.shapes[key], Items):
            # A list whose last item was commented out is empty, not absent: `allow:` allows nothing.
            tidied[key] = []
    return tidied


def _tidy_named(each: Shape, block: Mapping[Any, Any], path: KeyPath, report: Report) -> dict[str, Any]:
    return {name: tidy(each, value, (*path, name), report) for name, value in _entries(block, path, report)}


def _entries(block: Mapping[Any, Any], path: KeyPath, report: Report) -> Iterator[tuple[str, Any]]:
    for key in block.repeated if isinstance(block, Written) else ():
        report.problem((*path, key), "is a duplicate key; keep one")
    return ((str(key), value) for key, value in block.items())


def _set_aside(keys: Keys, key: str, path: KeyPath, report: Report) -> None:
    if not path and key.startswith("x-"):
        return  # A home for YAML anchors, as in Docker Compose.
    if reason := reason_to_ignore(keys.section, key):
        report.ignore((*path, key), reason)
    else:
        nearest = max(
            keys.shapes, key=lambda known: SequenceMatcher(None, key.lower(), known.lower()).ratio()
        )
        report.problem((*path, key), f"unknown key; the nearest known key is {nearest}")


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | PathLike | Address) else value
