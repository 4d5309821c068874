"""Export and import of all records, as JSON lines: a header, one line for each record, and their count."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from sidecar.store.records.record import (
    MAX_BYTES,
    BadRecord,
    Codec,
    Fields,
    Kind,
    Record,
    is_time,
    parse,
    to_record,
    unsigned,
)
from sidecar.store.records.record_set import Key
from sidecar.store.records.storage import PAGE_SIZE, Cursor, Storage, Stored, Update

FORMAT = "sidecar-records"
VERSION = 1

_ANY_SIZE = 1 << 40  # Only the feature that declares a collection knows its size.
_MAX_LINE_BYTES = 2 * max(MAX_BYTES.values())

Unauthenticated = Literal["refuse", "skip", "sign"]


class TransferError(Exception):
    """The records cannot be carried whole. The message says why."""


class ImportResult(NamedTuple):
    written: int
    unchanged: int  # Already in the store, deleted or changed there, or expired.
    skipped: int  # Not authenticated.


@dataclass
class _Contents:
    replicated: list[Record] = field(default_factory=list)
    lookups: dict[str, list[Stored]] = field(default_factory=lambda: defaultdict(list))
    count: int = 0
    skipped: int = 0


async def export_records(storage: Storage) -> AsyncIterator[bytes]:
    """The lines of an export. It needs no key: signatures are carried as they are, and `import` checks them.

    Damaged entries, which no replica reads, are left out and counted in the last line.
    """
    yield _line({"format": FORMAT, "version": VERSION})
    count = damaged = 0
    async for kind, entry, outside in _everything(storage):
        try:
            fields = parse(entry, kind)
        except BadRecord as error:
            if error.problem == "newer":
                raise TransferError(f"A stored record {error}. Export with the newer release") from None
            damaged += 1
        else:
            count += 1
            yield _line({"record": fields, **outside})
    yield _line({"count": count, "damaged": damaged})


async def import_records(
    storage: Storage,
    lines: Iterable[bytes],
    encryption_keys: Sequence[bytes] = (),
    *,
    unauthenticated: Unauthenticated = "refuse",
) -> ImportResult:
    """Merge an export into a store, and sign each record with the first key. Nothing deleted there returns.

    Every line is checked first, so TransferError means that nothing changed. After StoreDown, run it again.
    `unauthenticated` says what to do with a record that none of the keys signed.
    """
    codec = Codec(encryption_keys)
    contents = await _read_file(lines, codec, unauthenticated)
    written = await _import_replicated(storage, codec, contents.replicated, unauthenticated == "sign")
    for collection, records in contents.lookups.items():
        for start in range(0, len(records), PAGE_SIZE):
            written += await _import_lookups(storage, collection, records[start : start + PAGE_SIZE])
    return ImportResult(written, contents.count - contents.skipped - written, contents.skipped)


async def _everything(storage: Storage) -> AsyncIterator[tuple[Kind, bytes, Fields]]:
    async for entry in replicated_entries(storage):
        yield "replicated", entry, {}
    async for collection, ids in storage.scan():
        for stored in await storage.get(collection, ids):
            yield "lookup", stored.entry, {"expiresAt": stored.expires_at}


async def replicated_entries(storage: Storage) -> AsyncIterator[bytes]:
    page = await storage.read(Cursor())
    while True:
        for entry in page.entries:
            yield entry
        if len(page.entries) < PAGE_SIZE:
            return
        page = await storage.read(page.cursor)
        if page.restarted:
            raise TransferError("The store lost records while they were being read. Try again")


def _line(fields: Fields) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


async def _read_file(lines: Iterable[bytes], codec: Codec, unauthenticated: Unauthenticated) -> _Contents:
    numbered = ((number, _load_line(number, line)) for number, line in enumerate(lines, 1) if line.strip())
    _check_header(next(numbered, (1, {}))[1])
    contents = _Contents()
    for number, line in numbered:
        if "count" in line:
            if line["count"] != contents.count or next(numbered, None):
                raise TransferError(
                    f"Line {number} should be the last, and give the count of records: {contents.count}"
                )
            return contents
        try:
            _add_record(contents, line, codec, unauthenticated)
        except BadRecord as error:
            raise TransferError(f"The record on line {number} {error}") from None
        if contents.count % PAGE_SIZE == 0:
            await asyncio.sleep(0)
    raise TransferError("The file is cut short: its last line, with the count of records, is missing")


def _load_line(number: int, line: bytes) -> Fields:
    with suppress(orjson.JSONDecodeError):
        if len(line) <= _MAX_LINE_BYTES and isinstance(fields := orjson.loads(line), dict):
            return fields
    raise TransferError(
        f"Line {number} is damaged: it is not a JSON object of at most {_MAX_LINE_BYTES} bytes"
    )


def _check_header(header: Fields) -> None:
    version = header.get("version")
    if header.get("format") != FORMAT or type(version) is not int or version < 1:
        raise TransferError(f"This is not an export of records: its first line does not name {FORMAT}")
    if version > VERSION:
        raise TransferError(f"The file has format version {version}, and this release reads up to {VERSION}")


def _add_record(contents: _Contents, line: Fields, codec: Codec, unauthenticated: Unauthenticated) -> None:
    contents.count += 1
    kind: Kind = "lookup" if "expiresAt" in line else "replicated"
    fields = parse(_dump(line.get("record")), kind)
    if kind == "lookup" and not is_time(line["expiresAt"]):
        raise BadRecord("damaged")
    try:
        codec.verify(fields)
    except BadRecord:
        if unauthenticated == "skip":
            contents.skipped += 1
            return
        if unauthenticated != "sign":
            raise
    entry = codec.sign(fields)
    if len(entry) > MAX_BYTES[kind]:
        raise BadRecord("damaged")
    if kind == "lookup":
        contents.lookups[fields["collection"]].append(Stored(fields["id"], entry, line["expiresAt"]))
    else:
        contents.replicated.append(to_record(fields, entry, codec.signs or "mac" in fields))


def _dump(record: Any) -> bytes:
    try:
        return orjson.dumps(record)
    except orjson.JSONEncodeError:
        raise BadRecord("damaged") from None


async def _import_replicated(storage: Storage, codec: Codec, records: list[Record], trusts_all: bool) -> int:
    present: dict[Key, list[Record]] = defaultdict(list)
    async for entry in replicated_entries(storage):
        with suppress(BadRecord):
            fields = parse(entry, "replicated")
            if not trusts_all:  # A forged tombstone must not keep a block from being signed again.
                codec.verify(fields)
            present[fields["collection"], fields["id"]].append(to_record(fields, entry, "mac" in fields))

    written = 0
    records = sorted(records, key=lambda record: not record.is_tombstone)  # Tombstones first.
    for start in range(0, len(records), PAGE_SIZE):
        added: dict[bytes, None] = {}
        removed: list[bytes] = []
        for record in records[start : start + PAGE_SIZE]:
            others = present[record.collection, record.id]
            if not record.has_expired(storage.now()) and _is_news(record, others, codec):
                replaced = [other for other in others if _replaces(record, other)]
                others[:] = [record, *(other for other in others if other not in replaced)]
                for other in replaced:
                    added.pop(other.entry, None)
                    removed.append(other.entry)
                added[record.entry] = None
        if added:
            await storage.write(list(added), removed)
            written += len(added)
        await asyncio.sleep(0)
    return written


def _is_news(record: Record, others: list[Record], codec: Codec) -> bool:
    """Whether a record adds anything to the entries that the store has for its id."""
    for other in others:
        if other.entry == record.entry:
            return False
        if other.is_tombstone and not record.is_tombstone:
            return False
        if not codec.signs and other.has_current_signature and _same_content(other.entry, record.entry):
            return False  # Without the key, there is no telling which signature is good.
    return True


def _replaces(record: Record, other: Record) -> bool:
    return (record.is_tombstone and not other.is_tombstone) or _same_content(record.entry, other.entry)


async def _import_lookups(storage: Storage, collection: str, records: list[Stored]) -> int:
    """Add those that are absent, and replace those that differ only in their signature."""
    present = {each.id: each for each in await storage.get(collection, [record.id for record in records])}
    updates = []
    for id, entry, expires_at in records:
        if (old := present.get(id)) is None:
            if expires_at > storage.now():
                updates.append(Update(id, b"", entry, expires_at))
        elif old.entry != entry and "mac" in orjson.loads(entry) and _same_content(old.entry, entry):
            updates.append(Update(id, old.entry, entry, old.expires_at))
    found = await storage.update(collection, updates, _ANY_SIZE) if updates else []
    return sum(update.expected == entry for update, entry in zip(updates, found, strict=True))


def _same_content(one: bytes, other: bytes) -> bool:
    try:
        first, second = orjson.loads(one), orjson.loads(other)
        return isinstance(first, dict) and unsigned(first) == unsigned(second)
    except (ValueError, RecursionError):
        return False
