"""Finding the replicated entries that a replica ignores. A tombstone would not remove them."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from sidecar.store.records.record import BadRecord, Codec, Fields, Problem, parse
from sidecar.store.records.storage import PAGE_SIZE, Cursor, Storage


class Ignored(NamedTuple):
    entry: bytes
    problem: Problem
    fields: Fields  # Empty if it is damaged. Nothing vouches for them.

    @property
    def id(self) -> str:
        """Of these bytes, so that it never names the real record whose id the entry claims."""
        return hashlib.sha256(self.entry).hexdigest()[:16]


async def find_ignored(storage: Storage, keys: Sequence[bytes]) -> AsyncIterator[list[Ignored]]:
    """Those of each page. An entry in a newer format is another release's, and is left out."""
    codec, cursor = Codec(keys), Cursor()
    while True:
        page, found = await storage.read(cursor), []
        for entry in page.entries:
            fields: Fields = {}
            try:
                fields = parse(entry, "replicated")
                codec.verify(fields)
            except BadRecord as error:
                if error.problem != "newer":
                    found.append(Ignored(entry, error.problem, fields))
        yield found
        if len(page.entries) < PAGE_SIZE:
            return
        cursor = page.cursor
