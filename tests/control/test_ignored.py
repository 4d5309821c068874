"""Stored records that are damaged or not signed can be listed and removed, and no others."""

import asyncio
import json
import secrets
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.store.records.record import Codec
from tests.control import admin_client as api
from tests.control.test_pages import signed_in
from tests.support.gateway import ALICE, BOB
from tests.support.waiting import wait_until

NEWER = b'{"v":2}'


@pytest.fixture
async def spoiled(start_gateway, redis):
    """A replica with a real block, and in Redis an unsigned deletion of it and three unreadable entries."""
    prefix = secrets.token_hex(4)
    gateway = await start_gateway(
        redis={"address": redis.address, "keyPrefix": prefix, "timeout": "10s"},
        encryptionKey=secrets.token_hex(32),
        alice={"admin": True},
    )
    block = await api.block(gateway, server="search")
    unsigned = Codec().encode("replicated", "blocks", block, createdAt=1.9e9, deleted=True)
    key, client = f"{prefix}:{{v1}}:records:v1:replicated", redis.client(decode_responses=False)
    client.zadd(key, {unsigned: 100, b"{cut": 101, b"\xff\x00\n": 102, NEWER: 103})
    return gateway, lambda: client.zrange(key, 0, -1)


async def test_the_api_removes_each_and_notes_it(spoiled):
    gateway, stored = spoiled
    [block], found = await api.listed(gateway, "blocks"), await api.listed(gateway, "ignored")
    assert [(each["problem"], each["recordId"], each["isDeletion"]) for each in found] == [
        ("unauthenticated", block["id"], True),
        *[("damaged", None, False)] * 2,
    ]
    path = f"{api.API}/ignored/"
    assert (await gateway.request("DELETE", path + found[0]["id"], key=ALICE)).status == 403
    assert (await gateway.request("DELETE", path + block["id"], key=BOB)).status == 404
    for each in found:
        await api.delete(gateway, "ignored", each["id"])
    assert [entry for entry in stored() if b'"mac"' not in entry] == [NEWER]
    assert (await gateway.call()).status == 403
    assert [each["details"] for each in await api.listed(gateway, "changes")][2::-1] == found


async def test_a_record_that_was_edited_in_sqlite_is_removed(start_gateway, tmp_path):
    gateway = await start_gateway(dataDir=str(tmp_path))
    await api.block(gateway, user="mallory")
    with closing(sqlite3.connect(tmp_path / "records.sqlite3")) as database, database:
        database.execute("UPDATE replicated SET entry = 'cut' WHERE serial = 1")
    [found] = await api.listed(gateway, "ignored")
    await api.delete(gateway, "ignored", found["id"])
    assert await api.listed(gateway, "ignored") == []


async def test_the_overview_warns_until_the_last_is_removed(spoiled):
    bob = await signed_in(spoiled[0])

    async def warns():
        return "/admin/ignored" in await bob.text("/admin")

    await wait_until(warns)
    while link := await bob.link("/admin/ignored", r"Remove: \w+"):
        assert await warns()
        assert (await bob.submit(link)).status == 200
    assert not await warns()


async def test_the_command_lists_and_removes(spoiled):
    gateway, _ = spoiled

    async def run(*options):
        arguments, env = ["ignored", "--url", gateway.url, *options], {"SIDECAR_ADMIN_KEY": BOB}
        result = await asyncio.to_thread(CliRunner().invoke, main, arguments, env=env)
        assert result.exit_code == 0, result.output
        return result.stdout

    first, second, _ = (each["id"] for each in json.loads(await run("--json"))["ignored"])
    await run("--remove", first)
    table = await run()
    assert second in table and first not in table
