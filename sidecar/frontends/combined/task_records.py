"""The records of MCP tasks: whose each is, where it runs, and which ones a user has."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakValueDictionary

from sidecar.store.interface import StoreDown
from sidecar.store.records import Records
from sidecar.store.refusals import as_refusals

KEPT_AFTER_USE_SECONDS = 3600.0
MAX_KEPT_SECONDS = 7 * 86400.0
_MAX_RECORDS = 1_000_000  # Two for each task, and one for each user.
_MAX_LISTED_BYTES = 100_000  # About 1,000 tasks with the usual ids. The oldest leave the list.
_MAX_ATTEMPTS = 20


class TaskPlace(NamedTuple):
    server: str
    endpoint: str


class McpTaskRecords:
    """Every method refuses while the store is away."""

    def __init__(self, records: Records, now: Callable[[], float]) -> None:
        self._records = records.lookup("mcp-tasks", max_size=_MAX_RECORDS)
        self._now = now
        self._list_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def add(
        self, user: str, task_id: str, place: TaskPlace, seconds: float, *, is_listed: bool
    ) -> None:
        with _store_refusals():
            await self._records.put(_key("owner", *place, task_id), {"user": user}, seconds)
            await self._records.put(_key("place", user, task_id), place._asdict(), seconds)
            if is_listed:
                await self._add_to_list(user, task_id, seconds)

    async def place(self, user: str, task_id: str) -> TaskPlace | None:
        """Where this user's task runs, if there is one."""
        with _store_refusals():
            found = await self._records.get(_key("place", user, task_id), extend=KEPT_AFTER_USE_SECONDS)
        return TaskPlace(found["server"], found["endpoint"]) if found else None

    async def is_latest_owner(self, user: str, task_id: str, place: TaskPlace) -> bool:
        """A server that has restarted may have given the id to someone else."""
        with _store_refusals():
            found = await self._records.get(_key("owner", *place, task_id), extend=KEPT_AFTER_USE_SECONDS)
        return found is not None and found["user"] == user

    async def listed(self, user: str) -> list[tuple[int, str]]:
        """The user's task ids, oldest first, each with a rising number."""
        with _store_refusals():
            found = await self._records.get(_key("list", user))
        return [
            (number, id) for number, id, until in (found["tasks"] if found else ()) if until > self._now()
        ]

    async def _add_to_list(self, user: str, task_id: str, seconds: float) -> None:
        key, now = _key("list", user), self._now()
        async with self._list_locks.setdefault(user, asyncio.Lock()):
            old = await self._records.get(key)
            for _ in range(_MAX_ATTEMPTS):
                earlier = old["tasks"] if old else []
                tasks = [each for each in earlier if each[2] > now and each[1] != task_id]
                tasks.append([earlier[-1][0] + 1 if earlier else 1, task_id, int(now + seconds)])
                sizes = accumulate(len(json.dumps(each[1])) + 64 for each in reversed(tasks))
                kept = sum(size <= _MAX_LISTED_BYTES for size in sizes)
                found = await self._records.compare_and_set(
                    key, old, {"tasks": tasks[-kept:]}, MAX_KEPT_SECONDS
                )
                if found == old:
                    return
                old = found
        raise StoreDown("a user's list of tasks keeps changing")


def _key(kind: str, *parts: str) -> str:
    return f"{kind}:{hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]}"


def _store_refusals() -> AbstractContextManager[None]:
    return as_refusals(
        down="The gateway cannot reach the store that says where each task runs. Try again shortly.",
        full="The gateway keeps track of too many tasks. Try again later.",
    )
