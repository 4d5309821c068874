"""The endpoints of a target with `discovery: dns`: one for each address of its host name."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from sidecar.network import dns
from sidecar.network.dns import WatchedName
from sidecar.pipeline.endpoints import Endpoint, Endpoints, endpoint_id
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull, Records
from sidecar.upstream.interface import ConnectFailed, Reply, Request

_FIRST_LOOKUP_SECONDS = 5.0
_LATER_LOOKUP_SECONDS = 1.0
_MAX_SHARED_ADDRESSES = 100_000


class WatchedNames:
    """Targets on one host share its lookups, and a reload keeps the answers that are still in use."""

    def __init__(self) -> None:
        self._names: WeakValueDictionary[str, WatchedName] = WeakValueDictionary()
        self._lock = threading.Lock()  # A reload builds its targets on a thread.

    def for_host(self, host: str) -> WatchedName:
        with self._lock:
            return self._names.setdefault(host, WatchedName(host))

    def close(self) -> None:
        with self._lock:
            names = list(self._names.values())
        for name in names:
            name.close()


class SharedAddresses:
    """The addresses that any replica has seen in the last minute.

    DNS caches give replicas different answers for a while, and a new replica never saw those that have left.
    """

    def __init__(self, records: Records) -> None:
        self._seen = records.lookup("addresses", max_size=_MAX_SHARED_ADDRESSES)

    async def publish(self, host: str, addresses: Sequence[str]) -> None:
        seconds = dns.LEAVING_SECONDS + dns.REFRESH_SECONDS
        by_key = {f"{host} {endpoint_id(address)}": address for address in addresses}
        with suppress(StoreDown, CollectionFull):  # Each replica then goes by its own lookups.
            for key in by_key.keys() - await self._seen.get_many(by_key, extend=seconds):
                await self._seen.put(key, {"address": by_key[key]}, seconds)

    async def find(self, host: str, id: str) -> str | None:
        with suppress(StoreDown):
            address = (await self._seen.get(f"{host} {id}") or {}).get("address")
            if isinstance(address, str) and endpoint_id(address) == id:
                return address
        return None


class Unresolved:
    """The upstream of a name that has never resolved. It fails as any unreachable endpoint does."""

    async def send(self, request: Request) -> Reply:
        raise ConnectFailed("has a host name that does not resolve")


class DiscoveredEndpoints(Endpoints):
    """`at` makes the endpoint of an address. `unresolved` stands in until there is one."""

    def __init__(
        self, title: str, name: WatchedName, at: Callable[[str], Endpoint], unresolved: Endpoint
    ) -> None:
        super().__init__(title, [unresolved])
        self.only = None
        self._name = name
        self._at = at
        self._addresses: Sequence[str] = ()
        self._shared: SharedAddresses | None = None

    @property
    def leaving(self) -> Sequence[Endpoint]:
        return [self._at(address) for address in self._name.leaving]

    def share(self, shared: SharedAddresses) -> None:
        self._shared, self._name.on_answer = shared, shared.publish

    def keep_fresh(self) -> None:
        self._name.refresh_if_due()
        self._follow_answer()

    async def ready(self) -> None:
        name = self._name
        if not name.addresses:
            await name.refresh(_LATER_LOOKUP_SECONDS if name.has_tried else _FIRST_LOOKUP_SECONDS)
        self._follow_answer()

    async def find(self, id: str) -> Endpoint:
        await self.ready()
        if endpoint := self.get(id):
            return endpoint
        address = next((each for each in self._name.leaving if endpoint_id(each) == id), None)
        if address is None and self._shared:
            address = await self._shared.find(self._name.host, id)
        if address:
            return self._at(address)
        await self._name.refresh(_LATER_LOOKUP_SECONDS)  # It may be newer than this replica's answer.
        self._follow_answer()
        if not self._addresses:  # With no answer at all, it is only unreachable.
            return self.current[0]
        return await super().find(id)

    def _follow_answer(self) -> None:
        addresses = self._name.addresses
        if addresses is not self._addresses and addresses:
            self._addresses = addresses
            self._replace([self.get(endpoint_id(each)) or self._at(each) for each in addresses])
