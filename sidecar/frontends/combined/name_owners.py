"""Finding the server and the own name of a tool or a prompt that a client names."""

from collections.abc import Iterator

from sidecar.frontends.combined.directory import Reading
from sidecar.frontends.combined.resolution import Unknown
from sidecar.frontends.combined.view import APPS_EXTENSION, View
from sidecar.pipeline.list_entries import TOOLS
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol.mcp import MAX_TOOL_NAME
from sidecar.protocol.mcp_names import looks_shortened
from sidecar.protocol.refusal import Refusal

_MAX_REMEMBERED_NAMES = 4096  # For each toolset. They are all dropped when there are more.


async def find(view: View, field: str, name: str) -> tuple[McpServer, str]:
    """The server that a list would give this name to. It may be one that the caller may not reach.

    Lists are fetched only where the name alone does not tell.
    """
    readings = view.toolset.readings.get((field, name)) or _read(view, field, name)
    if len(readings) == 1:
        server, own_name, _, is_shortened = readings[0]
        if not (is_shortened or (field == TOOLS and _may_come_from_app(view, readings[0]))):
            return server, own_name
    return await _choose(view, field, name, readings)


async def _choose(view: View, field: str, name: str, readings: list[Reading]) -> tuple[McpServer, str]:
    candidates = [each for each in readings if each.server.is_open_to(view.caller)] or readings[:1]
    plain = [each for each in candidates if not each.is_shortened]
    default = max(plain, key=lambda each: each.prefix_length, default=None)
    may_be_apps = field == TOOLS and bool(name) and _may_come_from_app(view, default)
    failure = None
    for each in candidates:
        if not each.server.is_open_to(view.caller):
            return each.server, each.name
        if each is default and each is candidates[-1] and not may_be_apps:
            break  # It gets the call whether it lists the name or not.
        listed = await view.fetch(each.server, field, each.name)
        if isinstance(listed, Refusal):
            failure = failure or (listed if each.is_shortened else None)
            listed = view.last_known(each.server, field)
        own_name = listed.own_names.get(name) if each.is_shortened else each.name
        if own_name is not None and own_name in listed and _is_in_toolset(view, field, each.server, own_name):
            return each.server, own_name
    if failure:  # The server that is down may well have the tool.
        raise failure
    if may_be_apps and (server := await _server_of_app(view, name)):
        return server, name
    if default is None:
        where = f" in the toolset {view.toolset.name}" if view.toolset.name else ""
        lister = "find_tools" if view.toolset.search and field == TOOLS else f"{field}/list"
        hint = f"Use a name that {lister} gives, which by default is <server>_<name>."
        raise Unknown(f"Unknown {field[:-1]} {name[:80]!r}{where}. {hint}")
    return default.server, default.name


def _read(view: View, field: str, name: str) -> list[Reading]:
    """The readings depend only on the configuration, so those of a usual name are remembered."""
    readings, known = list(_readings(view, field, name)) if name else [], view.toolset.readings
    if len(readings) == 1 and len(name) <= MAX_TOOL_NAME:
        if len(known) >= _MAX_REMEMBERED_NAMES:
            known.clear()
        known[field, name] = readings
    return readings


def _readings(view: View, field: str, name: str) -> Iterator[Reading]:
    """In the order in which they win. The released `<server>_<name>` loses to every listed name."""
    released = []
    is_short = field == TOOLS and looks_shortened(name, view.exchange.snapshot.config.max_tool_name_length)
    for server in view.toolset.servers if is_short else view.toolset.with_prefix_of(name):
        names = server.names
        if is_short and names.may_have_shortened(name):
            yield Reading(server, name, 0, is_shortened=True)
        if name.startswith(names.prefix):
            rest = name.removeprefix(names.prefix)
            own_name = names.own_tool(rest) if field == TOOLS else rest
            if _is_in_toolset(view, field, server, own_name):
                yield Reading(server, own_name, len(names.prefix))
        if names.prefix != server.prefix and name.startswith(server.prefix):
            own_name = name.removeprefix(server.prefix)
            if _is_in_toolset(view, field, server, own_name):
                released.append(Reading(server, own_name, len(server.prefix)))
    yield from released


def _is_in_toolset(view: View, field: str, server: McpServer, own_name: str) -> bool:
    return field != TOOLS or view.toolset.has(server, own_name)


def _may_come_from_app(view: View, default: Reading | None) -> bool:
    """An MCP App calls tools by their own names, and such a name may happen to start with a prefix."""
    if default is None:
        return True
    if not default.prefix_length:
        return any(server.names.prefix for server in view.servers)
    return view.has_extension(APPS_EXTENSION) or bool(view.last_known(default.server, TOOLS).app_uris)


async def _server_of_app(view: View, own_name: str) -> McpServer | None:
    """The only server that has both an app and a tool of this name."""
    lists = await view.known(view.servers, TOOLS)
    owners = [
        server
        for server, tools in lists.items()
        if tools.app_uris and own_name in tools and view.toolset.has(server, own_name)
    ]
    if len(owners) > 1:
        choices = " or ".join(lists[server][own_name].listed_name for server in owners[:5])
        raise Unknown(f"Several servers have a tool {own_name[:80]!r}. Call {choices}.")
    return owners[0] if owners else None
