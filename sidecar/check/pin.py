"""The pin file: a saved copy of a server's tools, and the comparison with the current ones."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from sidecar.check import files
from sidecar.check.files import BadFile
from sidecar.check.lint import name_of
from sidecar.protocol import tool_pins
from sidecar.protocol.jsonrpc import Json

_ABSENT = object()


class Pin:
    """A pin file. It is read before connecting, so that a bad file is found before any tool is called."""

    def __init__(self, path: Path, update: bool) -> None:
        self._path = path
        self._update = update
        self._pinned: list[object] | None = None
        try:
            self._pinned = _read(path)
        except (BadFile, ValueError) as error:
            if not update or isinstance(error, tool_pins.NewerFormat):
                raise BadFile(str(error)) from None
            files.make_directory(path.parent)

    def compare(self, tools: list[object]) -> Json:
        """Return the report's `pin` section. When updating, also write the file."""
        current = _in_order(tools)
        changes = [] if self._pinned is None else list(_changes(self._pinned, current))
        if self._update:
            files.write_json(self._path, {"formatVersion": tool_pins.FORMAT_VERSION, "tools": current})
        return {"file": str(self._path), "updated": self._update, "changes": changes}


def _read(path: Path) -> list[object]:
    if not path.exists():
        raise BadFile(f"the pin file {path} does not exist; write it with --update-pin")
    return _in_order(tool_pins.parse(files.read_text(path), path))


def _in_order(tools: list[object]) -> list[object]:
    return sorted(map(tool_pins.canonical, tools), key=lambda tool: (name_of(tool), tool_pins.as_text(tool)))


def _changes(pinned: list[object], current: list[object]) -> Iterator[Json]:
    by_name: dict[str, tuple[list[object], list[object]]] = defaultdict(lambda: ([], []))
    for side, tools in enumerate((pinned, current)):
        for tool in tools:
            by_name[name_of(tool)][side].append(tool)
    for name in sorted(by_name):
        for before, after in zip_longest(*by_name[name], fillvalue=_ABSENT):
            if before is _ABSENT or after is _ABSENT:
                yield {"tool": name, "change": "added" if before is _ABSENT else "removed", "differences": []}
            elif differences := list(_differences(before, after, ())):
                yield {"tool": name, "change": "changed", "differences": differences}


def _differences(before: object, after: object, path: tuple[str, ...]) -> Iterator[Json]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            yield from _differences(before.get(key, _ABSENT), after.get(key, _ABSENT), (*path, key))
        return
    sides = {side: value for side, value in (("before", before), ("after", after)) if value is not _ABSENT}
    if len(sides) == 1 or tool_pins.as_text(before) != tool_pins.as_text(after):
        yield {"path": ".".join(path), **sides}
