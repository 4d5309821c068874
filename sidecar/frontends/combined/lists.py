"""Merging the servers' lists into one."""

import io
import logging
from functools import lru_cache

from sidecar.backends.interface import Reserve
from sidecar.frontends.combined.view import View
from sidecar.pipeline.list_entries import TOOLS, Entries
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol.json_skim import Raw, Steps
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing

log = logging.getLogger(__name__)

UNAVAILABLE = "sidecar/unavailable"
_ENTRIES_PER_STEP = 200
_UNCHECKED_PER_STEP = 10_000


async def merged(view: View, field: str, reserve: Reserve) -> Json:
    """The result of a list request, in one page."""
    owners: dict[str, str] = {}
    shown: dict[str, list[bytes]] = {}
    unavailable = []
    fetched = await view.fetch_all(view.shown_servers, field)
    unconnected = view.directory.connect_tools.in_place_of(fetched) if field == TOOLS else {}
    for server, tools in unconnected.items():
        owners |= {tools[name].listed_name: server.name for name in tools}
        shown[server.name] = tools.texts(view.is_stateless)
    for server in view.servers:
        if isinstance(entries := fetched.get(server), Entries):
            shown[server.name] = await pacing.run(_shown(view, server, field, entries, owners))
        else:  # Down, blocked or not connected. It keeps its names, or its calls could reach another server.
            await pacing.run(_shown(view, server, field, view.last_known(server, field), owners))
            unavailable += [server.name] if server in fetched and server not in unconnected else []

    array = await pacing.run(_array([shown[name] for name in sorted(shown)], reserve))
    return {field: Raw(array), "cacheScope": "private"} | missing(unavailable)


def missing(servers: list[str]) -> Json:
    """The member of a result that names the servers that gave no list."""
    return {"_meta": {UNAVAILABLE: sorted(servers)}} if servers else {}


def _array(lists: list[list[bytes]], reserve: Reserve) -> Steps[bytes]:
    """One JSON array of the texts of all the lists."""
    size = 0
    for texts in lists:
        size += sum(map(len, texts)) + len(texts)
        yield
    reserve(size)
    output = io.BytesIO(bytes(size + 1))  # At its full size, so that it is never copied.
    for texts in lists:
        for start in range(0, len(texts), _ENTRIES_PER_STEP):
            separator = b"," if output.tell() else b"["
            output.writelines((separator, b",".join(texts[start : start + _ENTRIES_PER_STEP])))
            yield
    output.write(b"]" if size else b"[]")
    return output.getvalue()


def _shown(
    view: View, server: McpServer, field: str, entries: Entries, owners: dict[str, str]
) -> Steps[list[bytes]]:
    """The text of each entry that the caller may see, and whose name no earlier server has taken."""
    is_offered = view.offered_tools(server) if field == TOOLS else None
    is_usable = view.usable_tools(server, entries) if field == TOOLS else None
    texts, is_stateless = [], view.is_stateless
    if (
        not (is_offered or is_usable or server in view.directory.may_clash)
        and len(entries) <= _UNCHECKED_PER_STEP
    ):
        yield
        return entries.texts(is_stateless)
    for number, own_name in enumerate(entries):
        if number % _ENTRIES_PER_STEP == 0:
            yield
        if is_offered and not is_offered(own_name):
            continue
        entry = entries[own_name]
        if owners.setdefault(entry.listed_name, server.name) != server.name:
            _log_clash_once(entry.listed_name[:200], owners[entry.listed_name], server.name)
        elif entry.text and (is_usable is None or is_usable(own_name, entry)):
            texts.append(entry.text if is_stateless else entry.legacy_text)
    return texts


@lru_cache(maxsize=1024)
def _log_clash_once(name: str, winner: str, loser: str) -> None:
    log.warning("Under /mcp, %r belongs to MCP server %s, so the one of %s is hidden", name, winner, loser)
