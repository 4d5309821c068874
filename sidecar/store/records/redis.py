"""Records in Redis, on connections of their own so that they never wait behind admissions."""

import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from sidecar.config import RedisConfig
from sidecar.store.interface import Clock
from sidecar.store.records.storage import MAX_LOG_TRIM, PAGE_SIZE, Cursor, Page, Stored, Update
from sidecar.store.redis.client import RedisConnector
from sidecar.store.redis.deadlines import Deadline
from sidecar.store.redis.monitored import MonitoredConnection
from sidecar.store.redis.scripts import Script, ScriptRunner

_READ = Script("records_history", "records_read")
_WRITE = Script("records_history", "records_write")
_GET = Script("records_lookup", "records_get")
_SET = Script("records_lookup", "records_set")
_LIST = Script("records_list")
_COLLECTIONS = Script("records_collections")
_LOG = Script("records_log")

_REPLICATED_KEYS = ("replicated", "writes")


class RedisStorage:
    is_durable = True
    is_shared = True

    def __init__(
        self,
        config: RedisConfig,
        clock: Clock | None = None,
        *,
        connector: Callable[[RedisConfig], RedisConnector] = RedisConnector,
    ) -> None:
        own_connector = connector(config)
        self._scripts = ScriptRunner(config, clock, own_connector, lambda seconds: None)
        self._connection = MonitoredConnection(own_connector, config.timeout, self._probe)

    def now(self) -> float:
        return self._scripts.now()

    async def close(self) -> None:
        await self._connection.close()

    async def read(self, cursor: Cursor) -> Page:
        reply = await self._run(_READ, _REPLICATED_KEYS, (*cursor, PAGE_SIZE))
        entries, restarted, after, last_write, token, size = reply
        return Page(entries, Cursor(after, last_write, _text(token), size), bool(restarted))

    async def write(self, added: Sequence[bytes], removed: Sequence[bytes]) -> None:
        request = (_texts(added), list(map(_text_or_hex, removed)), secrets.token_hex(8))
        await self._run(_WRITE, _REPLICATED_KEYS, request)

    async def get(self, collection: str, ids: Sequence[str], keep_until: float = 0) -> list[Stored]:
        keys = [f"index:{collection}", *(f"lookup:{collection}:{id}" for id in ids)]
        found = await self._run(_GET, keys, (ids, _milliseconds(keep_until)))
        return [Stored(id, entry, at / 1000) for id, (entry, at) in zip(ids, found, strict=True) if entry]

    async def update(self, collection: str, updates: Sequence[Update], max_size: int) -> list[bytes]:
        keys = [f"index:{collection}", "collections", *(f"lookup:{collection}:{each.id}" for each in updates)]
        rows = [(id, _expected(old), new.decode(), _milliseconds(at)) for id, old, new, at in updates]
        found: list[bytes] = await self._run(_SET, keys, (collection, rows, max_size))
        return found

    async def scan(self, only: str = "") -> AsyncIterator[tuple[str, list[str]]]:
        names = [only] if only else map(_text, await self._run(_COLLECTIONS, ["collections"], ()))
        for collection in sorted(names):
            after = 0
            while True:
                ids, after = await self._run(_LIST, [f"index:{collection}"], (after, PAGE_SIZE))
                if not ids:
                    break
                for start in range(0, len(ids), PAGE_SIZE):
                    yield collection, list(map(_text, ids[start : start + PAGE_SIZE]))

    async def append_log(self, name: str, entries: Sequence[bytes], max_entries: int) -> None:
        await self._run(_LOG, [f"log:{name}"], ("append", _texts(entries), max_entries, MAX_LOG_TRIM))

    async def read_log(self, name: str, before: int, limit: int) -> list[tuple[int, bytes]]:
        members = await self._run(_LOG, [f"log:{name}"], ("read", before, limit))
        parts = (member.partition(b" ") for member in reversed(members))
        return [(int(number), entry) for number, _, entry in parts if number.isdigit()]

    async def _run(self, script: Script, names: Sequence[str], request: object) -> Any:
        return await self._connection.run(lambda deadline: self._evaluate(script, names, request, deadline))

    async def _probe(self, deadline: Deadline) -> None:
        """This also learns Redis's clock, on which the deadline of each later write depends."""
        await self._evaluate(_COLLECTIONS, ["collections"], (), deadline)

    async def _evaluate(self, script: Script, names: Sequence[str], request: object, until: Deadline) -> Any:
        keys = [self._scripts.key(f"records:v1:{name}") for name in names]
        # `joining` skips the check of the counters' epoch. Records detect a loss in their own way.
        _, result = await self._scripts.run(script, keys, request, until, joining=True)
        return result


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _texts(entries: Sequence[bytes]) -> list[str]:
    return [entry.decode() for entry in entries]


def _text_or_hex(entry: bytes) -> str | list[str]:
    try:
        return entry.decode()
    except UnicodeDecodeError:
        return [entry.hex()]


def _expected(entry: bytes | None) -> str | int | bool:
    """True matches any entry. A damaged one that is not text cannot be sent in JSON, so its length is."""
    try:
        return True if entry is None else entry.decode()
    except UnicodeDecodeError as error:
        return len(error.object)


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
