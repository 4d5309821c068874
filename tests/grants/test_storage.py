"""What the store holds of a grant, and how it moves to a new key or a new store."""

import json
import logging

from sidecar.store.records import export_records, import_records
from sidecar.store.records.record import Codec
from tests.grants.rig import CLIENT, HOUR, KEY, connect, credentials, outcome, reaches, refreshes, settings
from tests.support.gateway import BOB
from tests.support.waiting import wait_until

NEW_KEY = "the-next-key-0123456789-0123456789"


async def test_neither_redis_nor_the_debug_log_holds_a_token(
    start_replicas, provider, redis, target, clock, caplog
):
    caplog.set_level(logging.DEBUG, "sidecar")
    redis.client().config_set("rdbcompression", "no")
    (gateway,) = await start_replicas(1)
    await connect(gateway, provider)
    await connect(gateway, provider, "bob")
    provider.revoke("bob")
    clock.advance(HOUR)
    assert (await outcome(gateway), await outcome(gateway, key=BOB)) == ("alice", "mcp_consent_required")
    redis.client().save()
    dump = (redis.directory / "dump.rdb").read_bytes().decode("latin-1")
    await credentials(gateway).disconnect("user:alice")
    assert "lookup:grants:" in dump
    assert "must connect search again" in caplog.text
    secrets = [*provider.issued_tokens(), CLIENT["clientSecret"], KEY]
    assert len(secrets) == 8
    assert [secret for secret in secrets if secret in dump + caplog.text] == []


async def test_a_grant_copied_to_another_users_record_is_refused(
    start_replicas, provider, redis, shared, target
):
    (gateway,) = await start_replicas(1)
    await connect(gateway, provider)
    client, bob = redis.client(), credentials(gateway)._owner("user:bob").record_id
    (key,) = client.keys(f"{shared['keyPrefix']}:*:lookup:grants:*")
    expiry, entry = client.get(key).split(" ", 1)
    # The second has a good signature, so only the encryption stands in its way.
    for copy in (entry, Codec([KEY.encode()]).sign(json.loads(entry) | {"id": bob}).decode()):
        client.set(f"{key.rpartition(':')[0]}:{bob}", f"{expiry} {copy}")
        (fresh,) = await start_replicas(1)
        assert await outcome(fresh, key=BOB) == "mcp_consent_required"
    assert target.seen == []


async def test_the_key_rotates_with_no_idle_grant_or_registration_lost(
    start_replicas, provider, redis, shared, clock
):
    def expiries():
        client = redis.client()
        return client.zrange(client.keys(f"{shared['keyPrefix']}:*:index:grants")[0], 0, -1, withscores=True)

    (old,) = await start_replicas(1, oauth={})
    await connect(old, provider)
    await old.replica.close()
    before = expiries()
    clock.advance(HOUR)
    (both,) = await start_replicas(1, oauth={}, encryptionKey=[NEW_KEY, KEY])
    reencryption, storage = both.replica.reencryption, both.replica._records.storage
    assert await wait_until(lambda: reencryption.outdated) == 1  # The notice, which is replicated.
    assert expiries() == before
    await import_records(
        storage, [line async for line in export_records(storage)], [NEW_KEY.encode(), KEY.encode()]
    )
    await reencryption.run_pass()
    assert reencryption.outdated == 0

    (new,) = await start_replicas(1, oauth={}, encryptionKey=NEW_KEY)
    assert (await outcome(new), refreshes(provider)) == ("alice", [200])
    await connect(new, provider, "bob")
    assert new.replica.oauth.clients.registered == 0


async def test_grants_move_to_another_store_by_export_and_import(gateway, start_replicas, provider, clock):
    await connect(gateway, provider)
    exported = b"".join([part async for part in export_records(gateway.replica._records.storage)])
    assert [token for token in provider.issued_tokens() if token.encode() in exported] == []
    (other,) = await start_replicas(1)
    await import_records(other.replica._records.storage, exported.splitlines(), [KEY.encode()])
    clock.advance(HOUR)
    await reaches(other, "alice")


async def test_grants_outlast_a_restart_without_redis(start_gateway, provider, tmp_path):
    first = await start_gateway(**settings(dataDir=str(tmp_path)))
    await connect(first, provider)
    await first.replica.close()
    assert await outcome(await start_gateway(**settings(dataDir=str(tmp_path)))) == "alice"
