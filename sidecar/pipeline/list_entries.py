"""One server's list as `/mcp` shows it. Entries are JSON text, so a list is joined and not serialised."""

import logging
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from sidecar.pipeline.pinned_tools import PinnedTools
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_entries, mcp_links, mcp_names, output_schema
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_entries import Unusable
from sidecar.protocol.mcp_names import ServerNames

log = logging.getLogger(__name__)

TOOLS, PROMPTS, RESOURCES, TEMPLATES = "tools", "prompts", "resources", "resourceTemplates"
_ENTRY_OVERHEAD_BYTES = 300  # The objects around an entry's text.
_MAX_WARNINGS = 10  # For each list, so that a server cannot flood the log.
_NO_TRAITS: tuple[Json, bool] = ({}, False)


class Entry(NamedTuple):
    listed_name: str  # The name, URI or template that clients know.
    annotations: Json  # Only the boolean hints.
    text: bytes  # Empty for a tool that is left out. Rules still need its annotations.
    legacy_text: bytes  # For clients of the handshake revisions. Usually the same object as `text`.
    needs_task: bool = False


class Entries:
    """By the server's own name, URI or template for each.

    An `Entry` is made when it is asked for. Only its strings and bytes are kept, which the garbage collector
    skips: to visit an object for each of 100,000 tools, it would hold the event loop too long.
    """

    def __init__(self, names: ServerNames, pinned: PinnedTools | None = None) -> None:
        self.size = 0
        self.own_names: dict[str, str] = {}  # By listed name, where `maxToolNameLength` is set.
        self.app_uris: set[str] = set()  # The server's own URIs of the MCP Apps that its tools name.
        self.description: Json = {}  # `capabilities` and `instructions`, if `describe` was called.
        self.is_stateless = False  # The era in which the server gave the list.
        self.needs_tasks = False  # Whether any entry does.
        self.search_index: Any = None  # Kept here so that it lasts exactly as long as the list.
        self.changed: set[str] = set()  # The own names of the tools that the server's pin does not accept.
        self._names = names
        self._pinned = pinned
        self._warnings = 0
        self._listed_names: dict[str, str] = {}
        self._texts: dict[str, bytes] = {}
        self._legacy_texts: dict[str, bytes] = {}  # Only those that differ.
        self._traits: dict[str, tuple[Json, bool]] = {}  # `annotations` and `needs_task`. Values are shared.

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __contains__(self, own_name: object) -> bool:
        return own_name in self._texts

    def __getitem__(self, own_name: str) -> Entry:
        text = self._texts[own_name]
        annotations, needs_task = self._traits.get(own_name, _NO_TRAITS)
        legacy_text = self._legacy_texts.get(own_name, text)
        return Entry(self._listed_names[own_name], annotations, text, legacy_text, needs_task)

    def text(self, own_name: str) -> bytes:
        """Empty if the entry is left out, or if there is none."""
        return self._texts.get(own_name, b"")

    def texts(self, is_stateless: bool) -> list[bytes]:
        """Of every entry that is not left out, for a client of that era."""
        texts = self._texts if is_stateless or not self._legacy_texts else self._texts | self._legacy_texts
        return list(filter(None, texts.values()))

    def has(self, name: str) -> bool:
        """Whether this is an entry's own name, or the name that one was shortened to."""
        return name in self._texts or name in self.own_names

    def is_same(self, other: "Entries") -> bool:
        return self._contents() == other._contents()

    def describe(self, handshake: Json) -> None:
        self.description = {key: handshake.get(key) for key in ("capabilities", "instructions")}
        self.size = len(jsonrpc.dump(self.description)) + _ENTRY_OVERHEAD_BYTES

    def add(self, field: str, item: object) -> None:
        if self._pinned and field == TOOLS and mcp.has_name(item) and not self._pinned.accepts(item):
            self.changed.add(item["name"])
            self.size += len(item["name"]) + _ENTRY_OVERHEAD_BYTES
        try:
            own_name, entry = self._entry(self._names, field, item)
        except (Unusable, TooManyValues) as fault:
            name = item.get("name") if isinstance(item, dict) else None
            entry_name = repr(name[:80]) if isinstance(name, str) else "an entry"
            return self._warn(f"{entry_name} in its {field} is left out: it {str(fault) or 'is too large'}")
        return self._keep(own_name, entry)

    def _keep(self, own_name: str, entry: Entry) -> None:
        self._listed_names[own_name], self._texts[own_name] = entry.listed_name, entry.text
        self.size += len(entry.text) + len(own_name) + len(entry.listed_name) + _ENTRY_OVERHEAD_BYTES
        self._legacy_texts.pop(own_name, None)  # A server may list a name twice.
        self._traits.pop(own_name, None)
        if entry.legacy_text is not entry.text:
            self._legacy_texts[own_name] = entry.legacy_text
            self.size += len(entry.legacy_text)
        if entry.annotations or entry.needs_task:
            self._traits[own_name] = _shared_traits(entry.needs_task, *entry.annotations.items())

    def _contents(self) -> tuple[object, ...]:
        entries = list(self), self._listed_names, self._texts, self._legacy_texts, self._traits
        return self.description, self.is_stateless, self.changed, entries

    def _entry(self, names: ServerNames, field: str, item: object) -> tuple[str, Entry]:
        if field == TOOLS:
            return self._tool(names, mcp_entries.mend_tool(item))
        if field == PROMPTS:
            key, listed = "name", mcp_entries.mend_prompt(item)
        elif field == RESOURCES:
            key, listed = "uri", mcp_entries.mend_resource(item)
        else:
            key, listed = "uriTemplate", mcp_entries.mend_template(item)
        name = names.prefix + listed[key] if field == PROMPTS else names.uri(listed[key])
        text = _compact(listed | {key: name})
        return listed[key], Entry(name, {}, text, text)

    def _tool(self, names: ServerNames, tool: Json) -> tuple[str, Entry]:
        own_name = tool["name"]
        name = tool["name"] = names.tool(own_name)
        hints = dict(mcp_entries.hints(tool))
        if tool["inputSchema"]["type"] != "object":
            self._warn(
                f"{own_name[:80]!r} in its tools is left out: the type of its inputSchema is not object"
            )
            return own_name, Entry(name, hints, b"", b"")
        if names.max_length:
            self.own_names[name] = own_name
        if own_name in self.changed:
            return own_name, Entry(name, hints, b"", b"")
        if not names.max_length and not mcp_names.fits(name, mcp_names.PORTABLE_LENGTH):
            self._warn(
                f"some clients refuse the name {name[:200]!r}, which is longer than 64 characters or has one "
                "outside A-Z, a-z, 0-9, _ and -. Set maxToolNameLength: 64, or use rename"
            )
        if "_meta" in tool:
            if (app := mcp_links.app_uri(tool["_meta"])) is not None:
                self.app_uris.add(app)
            tool["_meta"] = mcp_links.rewrite_meta(tool["_meta"], names.uri)
        text = legacy_text = _compact(tool)
        if "outputSchema" in tool and not output_schema.suits_handshake_clients(tool.pop("outputSchema")):
            legacy_text = _compact(tool)
        needs_task = json_skim.load(tool.get("execution", {})).get("taskSupport") == "required"
        self.needs_tasks |= needs_task
        return own_name, Entry(name, hints, text, legacy_text, needs_task)

    def _warn(self, text: str) -> None:
        self._warnings += 1
        if self._warnings <= _MAX_WARNINGS:
            _warn_once(self._names.server, text)


@lru_cache(maxsize=16384)
def _warn_once(server: str, text: str) -> None:
    log.warning("MCP server %s, under /mcp: %s", server, text)


def _compact(document: Json) -> bytes:
    return bytes(memoryview(jsonrpc.dump(document)))  # orjson's own result keeps a buffer of 1 KB or more.


@cache
def _shared_traits(needs_task: bool, *hints: tuple[str, bool]) -> tuple[Json, bool]:
    return dict(hints), needs_task
