"""`/console`: what a user may reach and how, their accounts, and their usage."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from sidecar.auth import globs
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.target import Target
from sidecar.resources import pacing
from sidecar.server.console import accounts, client_settings
from sidecar.server.console.usage import usage_of
from sidecar.server.pages import Page, read_query, render
from sidecar.server.pages.rendering import signed_in_caller
from sidecar.store.interface import Store

_TARGETS_PER_PAGE = 25
_ACCOUNTS_PER_PAGE = 10

_Target = TypeVar("_Target", bound=Target)


class TargetRow(NamedTuple):
    kind: str
    name: str
    route: str
    is_mcp: bool = True


async def show(store: Store, exchange: Exchange) -> None:
    query, caller = read_query(exchange), exchange.caller
    wanted = query.get("q", "").strip()
    servers, entries = await _reachable(exchange)
    chosen = next((each for each in entries if each.route == query.get("use") and each.is_mcp), None)
    url = exchange.public_url + (chosen.route if chosen else "/mcp")
    clients = client_settings.for_clients(chosen.name if chosen else "sidecar", url, _access(exchange))
    with_accounts = [each for each in servers if accounts.takes_accounts(each)]
    account_page = Page(
        exchange,
        [each for each in with_accounts if wanted.lower() in each.name.lower()],
        _ACCOUNTS_PER_PAGE,
        "accounts",
    )
    matching = [each for each in entries if wanted.lower() in f"{each.kind} {each.name}".lower()]
    await render(
        exchange,
        "console/home.html",
        query=query,
        wanted=wanted,
        public_url=exchange.public_url,
        groups=caller.group_names,
        page=Page(exchange, matching, _TARGETS_PER_PAGE),
        has_servers=bool(servers),
        chosen=chosen,
        url=url,
        clients=clients,
        settings=next((each for each in clients if each.client == query.get("client")), clients[0]),
        has_accounts=bool(with_accounts),
        account_page=account_page,
        accounts=await accounts.of(caller, account_page.items) if signed_in_caller(exchange) else [],
        usage=await usage_of(caller, store),
        is_store_up=store.up,
    )


async def _reachable(exchange: Exchange) -> tuple[list[McpServer], list[TargetRow]]:
    """The targets that the API lists for this caller, and the toolsets that draw on their servers."""
    snapshot, toolsets = exchange.snapshot, []
    servers = await _listed(exchange, snapshot.servers.values())
    agents = await _listed(exchange, snapshot.agents.values())
    for name, toolset in sorted(snapshot.config.toolsets.items()):
        is_named = globs.servers_of(toolset.tools)
        if any(is_named(server.name) for server in servers):
            toolsets.append(TargetRow("toolset", name, f"/mcp/{name}"))
        await pacing.checkpoint()
    return servers, [
        *toolsets,
        *(TargetRow("server", each.name, each.route) for each in servers),
        *(TargetRow("agent", each.name, f"{each.route}/", is_mcp=False) for each in agents),
    ]


async def _listed(exchange: Exchange, targets: Iterable[_Target]) -> list[_Target]:
    listed = []
    for target in targets:
        if exchange.snapshot.lists(target, exchange.caller):
            listed.append(target)
        await pacing.checkpoint()
    return listed


def _access(exchange: Exchange) -> client_settings.Access:
    caller, login = signed_in_caller(exchange), exchange.snapshot.config.login
    if caller is None:
        return "anonymous"
    return "sign-in" if login and caller.issuer == login.issuer else "key"
