"""What must hold for anything that is found in the store, in an export or in a pin file."""

import json
from contextlib import suppress
from pathlib import Path

import orjson

from sidecar.auth.encryption import Cipher
from sidecar.protocol import tool_pins
from sidecar.store.records.record import Codec, unsigned
from sidecar.store.records.sqlite import SqliteStorage
from sidecar.store.records.transfer import TransferError, export_records, import_records

KEY = b"the fleet's key"
CIPHER = Cipher([KEY])
ROTATED = Cipher([b"a newer key", KEY])
BLOCK = Codec([KEY]).encode("replicated", "blocks", "b1", value={"user": "bob"}, createdAt=1.5)
TASK = Codec([KEY]).encode("lookup", "tasks", "t1", value={"owner": "ann"})
EXPORT = [
    {"format": "sidecar-records", "version": 1},
    {"record": json.loads(BLOCK)},
    {"record": json.loads(TASK), "expiresAt": 2000},
    {"count": 2, "damaged": 0},
]


def a_value_decrypts_only_as_it_was_encrypted(value, forged):
    text = CIPHER.encrypt([value], "grant", value)
    assert ROTATED.decrypt(text, "grant", value) == [value]
    assert CIPHER.decrypt(text, f"grant{value}") is None
    assert forged == value or CIPHER.decrypt(text, "grant", forged) is None
    cut = len(forged) % len(text)
    for attempt in (
        forged,
        text + forged,
        forged + text,
        text[:cut],
        text[:cut] + forged[:1] + text[cut + 1 :],
    ):
        assert attempt == text or CIPHER.decrypt(attempt, "grant", value) is None


def only_what_was_signed_is_a_record(entry):
    signing = Codec([KEY])
    if signing.record(entry):
        assert unsigned(orjson.loads(entry)) == unsigned(orjson.loads(BLOCK))
    assert signing.value(entry, "tasks", "t1") in (None, {"owner": "ann"})
    if (record := Codec().record(entry)) and len(entry) < 4000:
        record.has_expired(0)
        again = signing.record(signing.sign(orjson.loads(entry)))
        assert (again.id, again.value, again.is_tombstone) == (record.id, record.value, record.is_tombstone)


async def imported(lines):
    """The export of a new store that was given these lines, and whether it took them."""
    storage = SqliteStorage(None, lambda: 1000.0)
    try:
        is_taken = False
        with suppress(TransferError):
            await import_records(storage, lines, [KEY], unauthenticated="sign")
            is_taken = True
        return sorted([line async for line in export_records(storage)], key=place_in_export), is_taken
    finally:
        await storage.close()


def place_in_export(line):
    return [b'{"form', b'{"reco', b'{"coun'].index(line[:6]), line


async def an_import_is_all_or_nothing_and_exports_again(body):
    """A JSON array stands for its members, one on each line."""
    try:
        lines = [json.dumps(each).encode() for each in json.loads(body)]
    except (ValueError, TypeError, RecursionError):
        lines = body.splitlines()
    export, is_taken = await imported(lines)
    if is_taken:
        assert await imported(export) == (export, True)
    else:
        assert json.loads(export[-1]) == {"count": 0, "damaged": 0}


def a_pin_does_not_depend_on_how_it_is_written(text):
    try:
        tools = tool_pins.parse(text, Path("pin.json"))
    except ValueError as error:
        assert "pin.json" in str(error)
        return
    backwards = json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(dict(pairs).items())))
    for document in (backwards, {"formatVersion": 1, "tools": tools}):
        again = tool_pins.parse(json.dumps(document), Path("pin.json"))
        assert tool_pins.as_text(again) == tool_pins.as_text(tools)
