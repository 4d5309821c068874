"""The capabilities and instructions of `/mcp`, merged from those of the caller's servers."""

import asyncio

from sidecar.backends.interface import IDENTITY
from sidecar.frontends.combined.view import APPS_EXTENSION, View
from sidecar.pipeline.catalog import DESCRIPTION
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import mcp
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import TASKS_EXTENSION

WAIT_SECONDS = 3.0
_MAX_INSTRUCTIONS = 256 * 1024  # Characters. The 2.x Python client takes no event above 1 MiB.
_TASKS: Json = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
# A client cannot be told of a capability later, so a server that has not answered is taken to have these.
_ASSUMED: Json = {
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
    "tasks": _TASKS,
    "extensions": {TASKS_EXTENSION: {}, APPS_EXTENSION: {}},
}


async def describe(view: View) -> Json:
    descriptions = await _descriptions(view)
    offers = [mcp.capabilities(each) if each else _ASSUMED for each in descriptions.values()]
    result = {"serverInfo": IDENTITY, "capabilities": _capabilities(offers, view.is_stateless)}
    instructions = _instructions(descriptions)
    return result | {"instructions": instructions} if instructions else result


async def _descriptions(view: View) -> dict[McpServer, Json]:
    """What each server last said of itself, or {}. Only a server that has never been asked is waited for."""
    lookups = await view.look_up(view.shown_servers, DESCRIPTION)
    awaited = [
        found
        for server, found in lookups.items()
        if isinstance(found, asyncio.Future) and not view.catalog.has_answered(view.key(server, DESCRIPTION))
    ]
    if awaited:
        await asyncio.wait(awaited, timeout=WAIT_SECONDS)
    return {server: view.last_known(server, DESCRIPTION).description for server in view.shown_servers}


def _capabilities(offers: list[Json], is_stateless: bool) -> Json:
    def declared(feature: str) -> list[Json]:
        return [each[feature] for each in offers if isinstance(each.get(feature), dict)]

    merged: Json = {"tools": {"listChanged": True}, "prompts": {"listChanged": True}}
    if resources := declared("resources"):
        subscribe = any(each.get("subscribe") is True for each in resources)
        merged["resources"] = {"listChanged": True} | ({"subscribe": True} if subscribe else {})
    merged |= {feature: {} for feature in ("completions", "logging") if declared(feature)}
    if not is_stateless and (tasks := declared("tasks")):
        merged["tasks"] = {key: value for key, value in _TASKS.items() if any(key in each for each in tasks)}
    # The gateway can route no other extension's requests.
    routed = (APPS_EXTENSION, TASKS_EXTENSION) if is_stateless else (APPS_EXTENSION,)
    extensions = {
        name: each[name]
        for each in reversed(declared("extensions"))
        for name in routed
        if isinstance(each.get(name), dict)
    }
    return merged | {"extensions": extensions} if extensions else merged


def _instructions(descriptions: dict[McpServer, Json]) -> str:
    sections, room = [], _MAX_INSTRUCTIONS
    for server in sorted(descriptions, key=lambda each: each.name):
        text, prefix = descriptions[server].get("instructions"), server.names.prefix
        if isinstance(text, str) and 0 < len(text) <= room:
            note = (
                f"The names of this server's tools and prompts start with `{prefix}`.\n\n" if prefix else ""
            )
            sections.append(f"# {server.name}\n\n{note}{text}")
            room -= len(text)
    return "\n\n".join(sections)
