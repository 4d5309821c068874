"""The first issuer seen with a configured client that names none, and at the shared redirect URI."""

import logging
from collections.abc import Container, Iterable

from sidecar.config import ServerConfig
from sidecar.credentials.oauth.digest import digest
from sidecar.credentials.oauth.discovery import is_same_issuer
from sidecar.store.records import Records

log = logging.getLogger(__name__)

_MAX_RECORDS = 4096  # Only a change of the configuration adds one.


class FirstIssuers:
    """The records are replicated, so they hold while the store is away, and are put back after a flush."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._issuers = records.replicated("oauth-issuers", max_size=_MAX_RECORDS, drop_oldest=True)

    async def of(self, server_url: str, client_id: str, named: str) -> str:
        """The first issuer that the server has named to any replica. Raises StoreDown."""
        client = digest(server_url, client_id)
        if await self._note(client, named):
            log.warning(
                "The client %r is now tied to the issuer %s, on the word of the server. "
                "If that is right, put it in oauth.issuer",
                client_id,
                named,
            )
        return self._first({client}) or named

    async def at_shared_callback(self, own: ServerConfig, servers: Iterable[ServerConfig], named: str) -> str:
        """The first issuer with no `iss` to use it, of the clients that are still configured to do so.

        Raises StoreDown.
        """
        sharing = {_callback_key(each) for each in servers if each.oauth and not each.oauth.own_callback}
        await self._records.refresh()
        if is_same_issuer(self._first(sharing) or named, named):
            await self._note(_callback_key(own), named)
        return self._first(sharing) or named

    async def _note(self, client: str, issuer: str) -> bool:
        """False if the client already has a record."""
        if self._first({client}) is None:
            await self._records.refresh()
        if self._first({client}) is not None:
            return False
        await self._records.write(add=[self._issuers.new({"v": 1, "client": client, "issuer": issuer})])
        await self._records.refresh()
        return True

    def _first(self, clients: Container[str]) -> str | None:
        """Replicas that race each add a record."""
        own = [each for each in self._issuers if each.value.get("client") in clients]
        return min(own, key=lambda each: (each.created_at, each.id)).value["issuer"] if own else None


def _callback_key(server: ServerConfig) -> str:
    assert server.oauth
    return digest("callback", server.all_urls[0], server.oauth.client_id, server.oauth.issuer)
