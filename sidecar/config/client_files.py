"""Finds the servers in a desktop client's file, and gives them the gateway's names and keys."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sidecar.config import dialects
from sidecar.config.document import block_at
from sidecar.config.normalize import entries, nearest_key, squashed
from sidecar.config.report import KeyPath, Report, dotted
from sidecar.config.schema import Config
from sidecar.config.shapes import keys_of
from sidecar.config.targets import COMMAND_KEYS, HTTP_KEYS, RESERVED_NAMES, ServerConfig
from sidecar.config.values import is_false, is_true, split_commas

_SERVER_BLOCKS = (("mcpServers",), ("servers",), ("mcp", "servers"))
# Gemini CLI and Claude Code can switch servers off by name.
_ONLY_THESE = (("mcp", "allowed"), ("allowMCPServers",))
_NOT_THESE = (
    ("mcp", "excluded"),
    ("excludeMCPServers",),
    ("disabledMcpServers",),
    ("disabledMcpjsonServers",),
)
_HIDDEN_TOOLS = (("excludeTools",), ("tools", "exclude"))
_IS_TOOL_FILTER = re.compile(
    r"tools|(allow|block|den|disable|enable|exclude|filter|hid|include)\w*tools?|tools?(filter|\w+list)\w*"
).fullmatch

# Where a file has two spellings of a key, as Cline's and Gemini CLI's can, the earlier one here wins.
_SPELLINGS = {"httpUrl": "url"} | {key: key for key in keys_of(ServerConfig).shapes}
_SPELLINGS |= dialects.SYNONYMS[ServerConfig]
_CLIENTS_KEYS = ("command", "args", "env", "cwd", "url", "headers", "type")
_TARGET_KEYS = {"command", "url", "httpurl", "serverurl"}


def is_client_file(path: Path, document: Any) -> bool:
    """Whether a config file is JSON with servers, and with no key that only a gateway has."""
    if path.suffix not in (".json", ".jsonc") or not isinstance(document, Mapping):
        return False
    top_level = {*keys_of(Config).shapes, *dialects.IGNORED[dialects.FROM_GO][Config], "http", "kind"}
    own = {key.lower() for key in top_level - {"mcpServers"}}
    own_in_server = {key.lower() for key in keys_of(ServerConfig).shapes if key not in _CLIENTS_KEYS}
    servers = [each for _, block in _server_blocks(document) for each in block_at(block).values()]
    return (
        bool(servers)
        and own.isdisjoint(map(str.lower, _without_namesakes(document)))
        and own_in_server.isdisjoint(key.lower() for each in servers for key in _without_namesakes(each))
    )


def _without_namesakes(block: Any) -> dict[str, Any]:
    """Leave out a client's `hooks` and `oauth`, which have the names of the gateway's keys and other shapes.

    A client's `hooks` is no list. Its `oauth` describes its own registration, and never has a `grant`.
    """
    return {
        key: value
        for key, value in block_at(block).items()
        if not (key == "hooks" and isinstance(value, Mapping))
        and not (key == "oauth" and value != {} and "grant" not in block_at(value))
    }


class ClientFile:
    """One file's servers, with their values as written. Problems are reported under `path`.

    A config file, which has no `path`, is also where the gateway's own keys go. So there a key that is
    nearly one of them is an error, not ignored.
    """

    def __init__(self, document: Mapping[str, Any], path: KeyPath, report: Report) -> None:
        self._document = document
        self._path = path
        self._report = report
        self._notes: dict[str, list[str]] = {}

    def servers(self) -> Iterator[tuple[str, KeyPath, Any]]:
        """Each server that is switched on: its name here, its place in the file, and its keys."""
        self._check_top_level()
        places: dict[str, KeyPath] = {}
        for where, block in _server_blocks(self._document):
            if not isinstance(block, Mapping):
                self._problem(where, "must be a block of servers by name")
                continue
            for written, server in entries(block, (*self._path, *where), self._report):
                place, name = (*where, written), _legal_name(written)
                if self._is_off(written, server, place):
                    self.note("left out disabled servers", dotted(place))
                elif places.setdefault(name, place) != place:
                    self._problem(place, f"is served as {name}, like {dotted(places[name])}; rename one")
                else:
                    if name != written:
                        self.note("renamed", f"{written!r} to {name}")
                    yield name, place, self._server(server, place) if isinstance(server, Mapping) else server

    def note(self, what: str, item: str) -> None:
        self._notes.setdefault(what, []).append(item)

    def warn(self, file: Path) -> None:
        """Add the one warning about everything that was ignored or changed."""
        if self._notes:
            notes = "; ".join(f"{what}: {', '.join(items)}" for what, items in self._notes.items())
            self._report.warn(self._path or ("config",), f"in {file}, {notes}")

    def _check_top_level(self) -> None:
        blocks = dict(_server_blocks(self._document))
        if not blocks and self._document:
            self._problem((), "names a file with no servers under mcpServers, servers or its top level")
        for where in _HIDDEN_TOOLS:
            if self._at(where):
                self._problem(where, dialects.TOOL_FILTER_PROBLEM)
        if "mcp__" in str(self._at(("permissions", "deny"))):
            self._problem(("permissions", "deny"), dialects.TOOL_FILTER_PROBLEM)
        used = {where[0].lower() for where in (*_SERVER_BLOCKS, *_ONLY_THESE, *_NOT_THESE)}
        for key, _ in entries(self._document, self._path, self._report):
            if key.lower() not in used and key not in blocks.get((), ()):
                is_known = key in ("tools", "hooks")
                self._ignore((key,), None if is_known else nearest_key(key, keys_of(Config).shapes))

    def _is_off(self, name: str, server: Any, place: KeyPath) -> bool:
        for key, value in block_at(server).items():
            if _is_switch(key) and not (value is None or is_true(value) or is_false(value)):
                self._problem((*place, key), "must be true or false")
        return (
            dialects.is_disabled_server(ServerConfig, server)
            or any(name in names for names in self._lists(_NOT_THESE))
            or any(name not in names for names in self._lists(_ONLY_THESE))
        )

    def _server(self, server: Mapping[str, Any], place: KeyPath) -> dict[str, Any]:
        given = dict(entries(server, (*self._path, *place), self._report))
        if isinstance(given.get("transport"), Mapping):  # Cline may nest the keys there.
            given = given.pop("transport") | given
        given = {
            key: value for key, value in given.items() if value not in (None, "") and not _is_switch(key)
        }
        kept, own = {}, _without_namesakes(given)
        for spelling, key in (_SPELLINGS | ({"envFile": "envFile"} if self._path else {})).items():
            for written in [each for each in given if each in own and each.lower() == spelling.lower()]:
                if key not in kept:
                    kept[key] = given.pop(written)
        if ("url" in kept) != ("command" in kept):
            for key in (*COMMAND_KEYS, "envFile") if "url" in kept else HTTP_KEYS:
                if kept.pop(key, None):
                    self._ignore((*place, key), None)
        for key, value in given.items():
            if _hides_tools(key, value):
                self._problem((*place, key), dialects.TOOL_FILTER_PROBLEM)
            else:
                is_known = key in _SPELLINGS or key in dialects.TOOL_FILTERS
                is_known = is_known or bool(dialects.reason_to_ignore(ServerConfig, key))
                self._ignore(
                    (*place, key),
                    None if is_known else nearest_key(key, [*_SPELLINGS, "disabled", "enabled"]),
                )
        return kept

    def _ignore(self, place: KeyPath, nearest: str | None) -> None:
        if nearest and not self._path:
            self._problem(place, f"unknown key; the nearest known key is {nearest}")
        else:
            self.note("ignored keys that mean nothing here", dotted(place))

    def _problem(self, place: KeyPath, message: str) -> None:
        self._report.problem((*self._path, *place), message)

    def _at(self, where: tuple[str, ...]) -> Any:
        return block_at(self._document, *where[:-1]).get(where[-1])

    def _lists(self, places: tuple[tuple[str, ...], ...]) -> list[list[str]]:
        found = (split_commas(self._at(where)) for where in places)
        return [names for names in found if isinstance(names, list)]


def _server_blocks(document: Mapping[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    """The blocks that hold servers by name. Without one, the servers are at the top level."""
    found = [
        ((*parents, key), {} if block is None else block)
        for *parents, name in _SERVER_BLOCKS
        for key, block in block_at(document, *parents).items()
        if key.lower() == name.lower()
    ]
    yield from found
    blocks = {key: value for key, value in document.items() if isinstance(value, Mapping)}
    if not found and any(key.lower() in _TARGET_KEYS for block in blocks.values() for key in block):
        yield (), blocks


def _is_switch(key: str) -> bool:
    return key.lower() in ("disabled", "enabled")


def _hides_tools(key: str, value: Any) -> bool:
    name = squashed(key)
    is_deny_list = re.search("block|black|den|disable|exclude|hid", name)
    return bool(_IS_TOOL_FILTER(name)) and split_commas(value) != ([] if is_deny_list else ["*"])


def _legal_name(name: str) -> str:
    """`io.example/notes` as `io.example-notes`. A legal name stays as it is."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    legal = "-".join(re.findall(r"[A-Za-z0-9._-]+", unaccented))
    if not legal.strip("."):
        return "server-" + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
    return f"{legal}-server" if legal in RESERVED_NAMES else legal
