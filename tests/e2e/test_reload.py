"""Reloading a real process: a mounted ConfigMap, and SIGHUP."""

import asyncio
import json
import shutil
import signal

from tests.support.gateway import ALICE, BOB, configuration
from tests.support.served import served
from tests.support.waiting import wait_until

CAROL = "key-of-carol-0123456789"
PROMISED_SECONDS = 5


def publish(volume, version, config):
    """Update a volume as the kubelet does: a new directory, one swap of `..data`, the old one removed."""
    older = list(volume.glob("..version*"))
    directory = volume / f"..version{version}"
    directory.mkdir()
    (directory / "sidecar.json").write_text(json.dumps(config))
    (volume / "..data_tmp").symlink_to(directory.name)
    (volume / "..data_tmp").replace(volume / "..data")
    for each in older:
        shutil.rmtree(each)


async def test_a_symlink_swap_changes_keys_limits_and_targets_under_traffic(target, tmp_path):
    before = configuration(target.url, bob={"admin": True})
    carol = {"name": "carol", "apiKey": CAROL}
    after = configuration(
        target.url, alice=carol, bob={"admin": True}, agent={"limits": {"maxConcurrent": 1}}
    )
    after["mcpServers"]["added"] = {"url": f"{target.url}/added"}
    publish(tmp_path, 1, before)
    (tmp_path / "sidecar.json").symlink_to("..data/sidecar.json")

    async with served({}, "--config", tmp_path / "sidecar.json") as gateway:
        statuses = []

        async def has_reloaded():
            replies = await asyncio.gather(*(gateway.call(key=BOB) for _ in range(4)))
            statuses.extend(reply.status for reply in replies)
            return (await gateway.call(key=CAROL)).status == 200

        publish(tmp_path, 2, after)
        await wait_until(has_reloaded, PROMISED_SECONDS)
        assert set(statuses) == {200}
        counted = f'method="tools/call",outcome="ok",status="200",target="search"}} {len(statuses) + 1}.0'
        assert counted in (await gateway.get("/metrics", key=BOB)).text

        assert (await gateway.call(key=ALICE)).status == 401
        assert (await gateway.call("/mcp/added", key=CAROL)).status == 200
        assert target.last.path == "/added"
        target.hangs()
        holding = asyncio.create_task(gateway.call("/a2a/planner", key=BOB))
        await wait_until(lambda: target.last.path == "/planner")
        assert (await gateway.call("/a2a/planner", key=BOB)).status == 429
        holding.cancel()


async def test_sighup_reloads_and_a_bad_file_is_logged_and_counted(target):
    async with served(configuration(target.url)) as gateway:
        gateway.process.send_signal(signal.SIGHUP)  # No file has changed, so only the signal can do this.
        await gateway.logged("The configuration was reloaded")

        gateway.process.write_config(configuration(target.url, alice={"groups": ["nobody"]}))
        gateway.process.send_signal(signal.SIGHUP)
        await gateway.logged("users.inline[0].groups[0]: unknown group 'nobody'")
        assert (await gateway.call()).status == 200
        metrics = (await gateway.get("/metrics")).text
        assert 'sidecar_config_reloads_total{result="success"} 1.0' in metrics
        assert 'sidecar_config_reloads_total{result="failure"} 1.0' in metrics
        assert "needs a restart" not in gateway.process.stderr
