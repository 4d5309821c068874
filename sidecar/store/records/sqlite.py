"""Records in SQLite, for a replica without Redis: in a file, or in memory if there is no `dataDir`."""

import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sidecar.store.interface import Clock, StoreDown
from sidecar.store.records.storage import MAX_LOG_TRIM, PAGE_SIZE, Cursor, Page, Stored, Update

FILE_NAME = "records.sqlite3"
SCHEMA_VERSION = 1
BUSY_SECONDS = 2.0  # How long to wait for another process, such as an import.
MAX_PENDING_CALLS = 1000

_SWEEP_ROWS = 100
_SCHEMA = (
    "CREATE TABLE replicated (serial INTEGER PRIMARY KEY AUTOINCREMENT, entry BLOB NOT NULL UNIQUE)",
    "CREATE TABLE lookup (collection TEXT, id TEXT, entry BLOB NOT NULL, expires_at REAL NOT NULL,"
    " PRIMARY KEY (collection, id))",
    "CREATE INDEX lookup_expiry ON lookup (collection, expires_at)",
    # Counting a collection's rows on each write would take time in proportion to its size.
    "CREATE TABLE sizes (collection TEXT PRIMARY KEY, size INTEGER NOT NULL)",
    "CREATE TRIGGER count_insert AFTER INSERT ON lookup BEGIN INSERT INTO sizes VALUES (new.collection, 1)"
    " ON CONFLICT (collection) DO UPDATE SET size = size + 1; END",
    "CREATE TRIGGER count_delete AFTER DELETE ON lookup BEGIN"
    " UPDATE sizes SET size = size - 1 WHERE collection = old.collection; END",
    "CREATE TABLE log (name TEXT, number INTEGER, entry BLOB NOT NULL, PRIMARY KEY (name, number))",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)

T = TypeVar("T")


class SqliteStorage:
    """One thread owns the database, so that the event loop never waits for the disk."""

    is_shared = False

    def __init__(self, data_dir: Path | None, clock: Clock | None = None) -> None:
        self.is_durable = data_dir is not None
        self._path = data_dir / FILE_NAME if data_dir else None
        self._clock = clock or time.time
        self._thread = ThreadPoolExecutor(1, "records")
        self._database: sqlite3.Connection | None = None
        self._is_used = False
        self._is_closed = False
        self._pending_calls = 0

    def now(self) -> float:
        return self._clock()

    async def close(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        if self._is_used and not was_closed:
            await asyncio.wrap_future(self._thread.submit(self._close_database))
        self._thread.shutdown(wait=False)

    async def read(self, cursor: Cursor) -> Page:
        if not (self.is_durable or self._is_used):  # Until records are used, they cost no thread.
            return Page([], cursor)
        rows = await self._select(
            "SELECT serial, CAST(entry AS BLOB) FROM replicated WHERE serial > ? ORDER BY serial LIMIT ?",
            cursor.after,
            PAGE_SIZE,
        )
        return Page([entry for _, entry in rows], Cursor(rows[-1][0]) if rows else cursor)

    async def write(self, added: Sequence[bytes], removed: Sequence[bytes]) -> None:
        def write(database: sqlite3.Connection) -> None:
            database.executemany(  # An entry that was edited by hand may have become text.
                "DELETE FROM replicated WHERE entry IN (?, CAST(? AS TEXT))",
                zip(removed, removed, strict=True),
            )
            database.executemany("REPLACE INTO replicated (entry) VALUES (?)", zip(added))

        await self._run(write, writes=True)

    async def get(self, collection: str, ids: Sequence[str], keep_until: float = 0) -> list[Stored]:
        now = self.now()

        def get(database: sqlite3.Connection) -> list[Stored]:
            found = [stored for id in ids if (stored := _load(database, collection, id, now))]
            for stored in found:
                if stored.expires_at < keep_until:
                    _save(database, collection, stored._replace(expires_at=keep_until))
            return [stored._replace(expires_at=max(stored.expires_at, keep_until)) for stored in found]

        return await self._run(get, writes=keep_until > 0)

    async def update(self, collection: str, updates: Sequence[Update], max_size: int) -> list[bytes]:
        now = self.now()

        def update(database: sqlite3.Connection) -> list[bytes]:
            database.execute(
                "DELETE FROM lookup WHERE rowid IN"
                " (SELECT rowid FROM lookup WHERE collection = ? AND expires_at <= ? LIMIT ?)",
                (collection, now, _SWEEP_ROWS),
            )
            found = []
            for id, expected, new, expires_at in updates:
                old = stored.entry if (stored := _load(database, collection, id, now)) else b""
                if expected in (None, old):
                    if not new:
                        database.execute(
                            "DELETE FROM lookup WHERE collection = ? AND id = ?", (collection, id)
                        )
                    elif not old and _size(database, collection) >= max_size:
                        break
                    else:
                        _save(database, collection, Stored(id, new, expires_at))
                found.append(old)
            return found

        return await self._run(update, writes=True)

    async def scan(self, only: str = "") -> AsyncIterator[tuple[str, list[str]]]:
        query = "SELECT id FROM lookup WHERE collection = ? AND id > ? ORDER BY id LIMIT ?"
        rows = [(only,)] if only else await self._select("SELECT collection FROM sizes ORDER BY collection")
        for (collection,) in rows:
            ids = [""]
            while ids := [id for (id,) in await self._select(query, collection, ids[-1], PAGE_SIZE)]:
                yield collection, ids

    async def append_log(self, name: str, entries: Sequence[bytes], max_entries: int) -> None:
        def append(database: sqlite3.Connection) -> None:
            oldest, newest = (
                database.execute(f"SELECT {end}(number) FROM log WHERE name = ?", (name,)).fetchone()[0] or 0
                for end in ("min", "max")
            )
            rows = [(name, number, entry) for number, entry in enumerate(entries, newest + 1)]
            database.executemany("INSERT INTO log VALUES (?, ?, ?)", rows)
            last_trimmed = min(newest + len(rows) - max_entries, oldest - 1 + MAX_LOG_TRIM)
            database.execute("DELETE FROM log WHERE name = ? AND number <= ?", (name, last_trimmed))

        await self._run(append, writes=True)

    async def read_log(self, name: str, before: int, limit: int) -> list[tuple[int, bytes]]:
        query = "SELECT number, entry FROM log WHERE name = ? AND number < ? ORDER BY number DESC LIMIT ?"
        return await self._select(query, name, before, limit)

    async def _select(self, query: str, *parameters: object) -> list[Any]:
        return await self._run(lambda database: database.execute(query, parameters).fetchall(), writes=False)

    async def _run(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        if self._is_closed:
            raise StoreDown("the database is closed")
        if self._pending_calls >= MAX_PENDING_CALLS:
            raise StoreDown(f"{MAX_PENDING_CALLS} calls are already waiting for the database")
        self._is_used = True
        self._pending_calls += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._in_transaction, work, writes))
        except (sqlite3.Error, OSError) as error:
            raise StoreDown(f"{self._path or 'SQLite'}: {error}") from None
        finally:
            self._pending_calls -= 1

    def _close_database(self) -> None:
        if self._database:
            self._database.close()

    def _in_transaction(self, work: Callable[[sqlite3.Connection], T], writes: bool) -> T:
        self._database = self._database or _open(self._path, self.now())
        with self._database as database:
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            return work(database)


def _open(path: Path | None, now: float) -> sqlite3.Connection:
    if path and not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # SQLite would let everyone read it.
    database = sqlite3.connect(path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None)
    try:
        if (version := _version(database)) > SCHEMA_VERSION:
            raise sqlite3.DatabaseError(
                f"a newer release wrote it in format {version}, and this one reads {SCHEMA_VERSION}"
            )
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        with database:
            database.execute("BEGIN IMMEDIATE")
            for statement in () if _version(database) else _SCHEMA:
                database.execute(statement)
            database.execute("DELETE FROM lookup WHERE expires_at <= ?", (now,))
    except BaseException:
        database.close()
        raise
    return database


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _size(database: sqlite3.Connection, collection: str) -> int:
    row = database.execute("SELECT size FROM sizes WHERE collection = ?", (collection,)).fetchone()
    return int(row[0]) if row else 0


def _load(database: sqlite3.Connection, collection: str, id: str, now: float) -> Stored | None:
    row = database.execute(
        "SELECT CAST(entry AS BLOB), expires_at FROM lookup"
        " WHERE collection = ? AND id = ? AND expires_at > ?",
        (collection, id, now),
    ).fetchone()
    return Stored(id, *row) if row else None


def _save(database: sqlite3.Connection, collection: str, stored: Stored) -> None:
    database.execute(
        "INSERT INTO lookup VALUES (?, ?, ?, ?) ON CONFLICT (collection, id)"
        " DO UPDATE SET entry = excluded.entry, expires_at = excluded.expires_at",
        (collection, *stored),
    )
