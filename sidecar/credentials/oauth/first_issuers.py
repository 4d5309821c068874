"""The issuer that a configured client belongs to, where the configuration does not name one."""

import logging

from sidecar.credentials.oauth.digest import digest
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
        if self._first(client) is None:
            await self._records.refresh()
        if self._first(client) is None:
            await self._records.write(add=[self._issuers.new({"v": 1, "client": client, "issuer": named})])
            await self._records.refresh()
            log.warning(
                "The client %r is now tied to the issuer %s, on the word of the server. "
                "If that is right, put it in oauth.issuer",
                client_id,
                named,
            )
        return self._first(client) or named

    def _first(self, client: str) -> str | None:
        """Replicas that race each add a record."""
        own = [each for each in self._issuers if each.value.get("client") == client]
        return min(own, key=lambda each: (each.created_at, each.id)).value["issuer"] if own else None
