"""`find_tools` and `call_tool`, which a toolset with `search` lists in place of its tools."""

import asyncio
import weakref
from typing import TYPE_CHECKING, Any

from sidecar.backends.interface import Reserve
from sidecar.frontends.combined import lists
from sidecar.frontends.combined.view import View
from sidecar.pipeline.list_entries import TOOLS, Entries, Entry
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import json_skim, jsonrpc, mcp_entries
from sidecar.protocol.json_skim import Raw, Steps
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing
from sidecar.resources.memory import MemoryBudget, Reservation

if TYPE_CHECKING:
    from sidecar.frontends.combined.search_index import Index

FIND, CALL = "find_tools", "call_tool"
_DEFAULT_LIMIT, _MAX_LIMIT = 5, 50
DEFINITIONS = [
    {
        "name": FIND,
        "description": (
            "Search the available tools by keywords. Returns the definitions of the best matches. "
            f"Use it before you conclude that something cannot be done, then run a tool with {CALL}."
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Words for what the tool should do, or its name"},
                "limit": {"type": "integer", "minimum": 1, "maximum": _MAX_LIMIT, "default": _DEFAULT_LIMIT},
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    },
    {
        "name": CALL,
        "description": f"Run a tool that {FIND} returned.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": f"The tool's name, as {FIND} gave it"},
                "arguments": {"type": "object", "description": "Arguments that fit the tool's inputSchema"},
            },
            "required": ["name"],
        },
    },
]


class Search:
    """An index lasts as long as its list. Together they take at most a quarter of `maxBufferedBytes`."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._building = asyncio.Lock()

    async def answer(self, view: View, params: Json, reserve: Reserve) -> Json:
        """The result of `find_tools`, or of a `call_tool` for which `inner_call` gave nothing."""
        if params.get("name") == CALL:
            return _failure(f"{CALL} needs `name`, a string from {FIND}, and takes `arguments`, an object.")
        arguments = await _arguments(params)
        query, limit = arguments.get("query"), arguments.get("limit")
        limit = _DEFAULT_LIMIT if limit is None else limit
        if not isinstance(query, str) or type(limit) is not int or limit < 1:
            return _failure(f"{FIND} needs `query`, a string, and takes `limit`, an integer of 1 or more.")

        fetched = await view.fetch_all(view.shown_servers, TOOLS)
        listed = {server: each for server, each in fetched.items() if isinstance(each, Entries)}
        unconnected = view.directory.connect_tools.in_place_of(fetched)
        listed |= unconnected
        indexes = [each.search_index or await self._index(each) for each in listed.values()]
        found = await pacing.run(_best(view, listed, indexes, query, min(limit, _MAX_LIMIT)))
        texts = [each.text if view.is_stateless else each.legacy_text for each in found]
        reserve(3 * sum(map(len, texts)))  # Once as structured content, and once as text with its escapes.
        unavailable = sorted(server.name for server in fetched if server not in listed)
        output: Json = {TOOLS: [Raw(text) for text in texts]} | (
            {"unavailable": unavailable} if unavailable else {}
        )
        if unconnected:  # No query can match their tools, so the model is told how to get them.
            output["connect"] = [tools[name].listed_name for tools in unconnected.values() for name in tools]
        content = [{"type": "text", "text": jsonrpc.dump(output).decode(errors="replace")}]
        return {"content": content, "structuredContent": output} | lists.missing(unavailable)

    async def _index(self, entries: Entries) -> "Index":
        async with self._building:
            if entries.search_index is None:
                memory = Reservation(self._budget, "(search)")
                try:
                    entries.search_index = await pacing.run(_build(entries, memory))
                except BaseException:
                    memory.resize(0)
                    raise
                weakref.finalize(entries, memory.resize, 0)
        index: Index = entries.search_index
        return index


async def inner_call(params: Json) -> Json | None:
    """The params of the call that a `call_tool` asks for, or None if its arguments are wrong."""
    given = await _arguments(params)
    name, arguments = given.get("name"), given.get("arguments")
    if not isinstance(name, str) or not (arguments is None or json_skim.is_object(arguments)):
        return None
    return params | {"name": name, "arguments": arguments or {}}


async def _arguments(params: Json) -> Json:
    """In a large message the inner arguments stay `Raw`, so that a guard sees a key that is given twice."""
    arguments: Any = params.get("arguments")
    if isinstance(arguments, Raw) and json_skim.is_object(arguments):
        arguments = await pacing.run(json_skim.Skimmer(arguments.text).document({"name": {}, "query": {}}))
    return arguments if isinstance(arguments, dict) else {}


def _build(entries: Entries, memory: Reservation) -> Steps["Index"]:
    from sidecar.frontends.combined.search_index import (
        Index,  # Only a toolset with `search` loads the stemmer.
    )

    index = Index()
    for own_name in entries:
        if text := entries.text(own_name):
            index.add(own_name, (yield from json_skim.expand(Raw(text), mcp_entries.SHAPE)))
            memory.resize(index.size)
        yield
    return index


def _best(
    view: View, listed: dict[McpServer, Entries], indexes: list["Index"], query: str, limit: int
) -> Steps[list[Entry]]:
    """The best matches that a list of this toolset would show, and that `call_tool` can call."""
    from sidecar.frontends.combined.search_index import rank

    servers, found = list(listed), []
    may_show: dict[McpServer, Any] = {}
    for number, (position, own_name) in enumerate((yield from rank(indexes, query))):
        server = servers[position]
        if listed[server] is view.directory.connect_tools.lists.get(server):
            may_show[server] = None, None
        elif server not in may_show:
            may_show[server] = view.offered_tools(server), view.usable_tools(server, listed[server])
        (is_offered, is_usable), entry = may_show[server], listed[server][own_name]
        if number % 100 == 0:
            yield
        if entry.needs_task or (is_offered and not is_offered(own_name)):
            continue
        if is_usable is None or is_usable(own_name, entry):
            yield
            if not _is_taken(view, server, entry.listed_name):
                found.append(entry)
            if len(found) == limit:
                break
    return found


def _is_taken(view: View, server: McpServer, name: str) -> bool:
    """Whether an earlier server lists the same name, and so would get the call."""
    for other in view.servers[: view.servers.index(server)]:
        names = other.names
        if name.startswith(names.prefix) or names.may_have_shortened(name):
            tools = view.last_known(other, TOOLS)
            own_name = tools.own_names.get(name) or names.own_tool(name.removeprefix(names.prefix))
            if (
                own_name in tools
                and tools[own_name].listed_name == name
                and view.toolset.has(other, own_name)
            ):
                return True
    return False


def _failure(message: str) -> Json:
    """A tool's own error and not the protocol's, so that the model sees it and can correct its call."""
    return {"content": [{"type": "text", "text": message}], "isError": True}
