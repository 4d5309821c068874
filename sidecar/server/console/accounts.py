"""A user's accounts at the servers that want each person's own token."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from sidecar.auth.callers import Caller
from sidecar.credentials.oauth.user_accounts import AccountCredentials
from sidecar.credentials.per_user import PerUserCredentials
from sidecar.pipeline.mcp_server import McpServer
from sidecar.store.interface import StoreDown


class AccountRow(NamedTuple):
    """`consent_url` is the operator's page, for a server whose tokens are in the configuration."""

    server: str
    state: str
    scopes: Sequence[str] = ()
    consent_url: str = ""


def takes_accounts(server: McpServer) -> bool:
    return isinstance(server.credentials, AccountCredentials | PerUserCredentials)


async def of(caller: Caller, servers: Sequence[McpServer]) -> list[AccountRow]:
    return await asyncio.gather(*(_row(caller, server) for server in servers))


async def _row(caller: Caller, server: McpServer) -> AccountRow:
    credentials = server.credentials
    if isinstance(credentials, AccountCredentials):
        try:
            account = await credentials.account(caller)
        except StoreDown:
            return AccountRow(server.name, "unknown")
        return AccountRow(server.name, account.state, account.scopes)
    if isinstance(credentials, PerUserCredentials) and (needed := credentials.missing(caller)):
        return AccountRow(server.name, "not_connected", consent_url=needed.url)
    return AccountRow(server.name, "configured")
