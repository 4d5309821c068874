"""The suite's `auth/` scenarios, with a fleet of two replicas as the OAuth client under test.

This file plays the operator, who writes `oauth: {}` and any client that the scenario has issued, and the
user, who calls a tool and opens every link that the gateway offers. Only the gateway talks to the server.
"""

import asyncio
import contextlib
import json
import logging
import re
import secrets
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import aiohttp
import yaml

from sidecar.config import from_mapping
from sidecar.server.replica import Replica
from tests.support import rpc
from tests.support.gateway import ALICE, RunningGateway, configuration
from tests.support.processes import CHECKOUT
from tests.support.visitor import Visitor

PACKAGE = CHECKOUT / ".tools/conformance/node_modules/@modelcontextprotocol/conformance"
WITH_SECRET = "auth/client-credentials-basic"
MAX_LINKS = 10  # More than the suite allows, so that the gateway has to stop by itself.
_FOLDER = re.compile(r"(.+)-\d{4}-\d\d-\d\dT.*")


async def use_server(redis, scenario, url, context):
    # The suite expects the client's metadata document at this host, which it does not visit.
    public_url = (
        "https://conformance-test.local" if scenario == "auth/basic-cimd" else "http://127.0.0.1:8080"
    )
    oauth = {"grant": "client_credentials"} if scenario == WITH_SECRET else {}
    if "client_id" in context:
        oauth |= {"clientId": context["client_id"], "clientSecret": context["client_secret"]}
    settings = configuration(
        url,
        mcpServers={"suite": {"url": url, "oauth": oauth}},
        agents={},
        publicUrl=public_url,
        encryptionKey=secrets.token_hex(32),
        redis={"address": redis.address, "keyPrefix": secrets.token_hex(4), "timeout": "10s"},
    )
    async with contextlib.AsyncExitStack() as stack:
        fleet = []
        for _ in range(2):
            await (replica := Replica(from_mapping(settings).config)).start()
            fleet.append(RunningGateway(replica))
            stack.push_async_callback(fleet[-1].close)
        issuer = await stack.enter_async_context(aiohttp.ClientSession())
        await call_and_consent(fleet[1], Visitor(fleet, public_url), issuer)


async def call_and_consent(gateway, visitor, issuer):
    """Returns after two calls have worked, or when the gateway refuses and offers no link."""
    worked = 0
    for _ in range(MAX_LINKS):
        answer = (await gateway.post("/mcp", rpc.call("suite_test-tool"))).json
        if (worked := worked + ("result" in answer)) == 2:
            return
        match answer:
            case {"error": {"data": {"error": {"consent_url": link}}}}:
                begun = await visitor.open(link, key=ALICE)
                if begun.status != 303:
                    return
                async with issuer.get(begun.headers["Location"], allow_redirects=False) as granted:
                    if (await visitor.open(granted.headers["Location"])).status != 200:
                        return
            case {"error": _}:
                return
    raise AssertionError("The gateway never stopped offering links")


async def serve_scenario(redis, wanted, turn, reader, writer):
    with contextlib.closing(writer):
        scenario, url, context = json.loads(await reader.readline())
        try:
            if scenario in wanted:
                async with turn:
                    await use_server(redis, scenario, url, context)
        except Exception:
            writer.write(traceback.format_exc().encode())
        await writer.drain()


async def run_suite(redis, revision, wanted):
    """What went wrong in each scenario. A warning counts too: it is a SHOULD that was not met.

    The suite's own status is of no use, as it also covers the client scenarios that are not about OAuth.
    """
    handler = partial(serve_scenario, redis, wanted, asyncio.Semaphore(4))
    async with await asyncio.start_server(handler, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        command = f"{sys.executable} -S -I {Path(__file__).with_name('ask_for_run.py')} {port}"
        with tempfile.TemporaryDirectory() as results:
            suite = await asyncio.create_subprocess_exec(
                *(PACKAGE / "dist/index.js", "client", "--requirements", revision, "--command", command),
                *("--timeout", "120000", "--output-dir", results),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
            )
            output, _ = await suite.communicate()
            faults = dict(map(_faults, Path(results).glob("auth/*/checks.json")))
    return faults or sys.exit(f"The suite did not run:\n{output.decode()}")


def _faults(file):
    checks = [each for each in json.loads(file.read_bytes()) if each["status"] in ("FAILURE", "WARNING")]
    crash = file.with_name("stderr.txt").read_text()
    found = [f"{check['id']}: {check['description']}" for check in checks]
    return f"auth/{_FOLDER.fullmatch(file.parent.name)[1]}", found + ([crash] if crash else [])


def report(revision, label, required, faults):
    failed = {name: faults.get(name, ["not run"]) for name in sorted(required) if faults.get(name) != []}
    print(f"{revision}  {'auth':9} {len(required) - len(failed)} of {len(required)} {label}")
    for name, found in failed.items():
        print(f"  failed: {name}: {'; '.join(found)}")
    return not failed


async def run(redis, revisions):
    """True if every scenario passed."""
    logging.getLogger("sidecar").setLevel(logging.ERROR)  # Several scenarios are meant to be refused.
    verdicts = []
    for revision in revisions:
        listed = yaml.safe_load((PACKAGE / f"requirements/{revision}.yaml").read_text())["client"]
        required = [name for name in listed if name.startswith("auth/")]
        faults = await run_suite(redis, revision, [*required, WITH_SECRET])
        verdicts.append(report(revision, "required client scenarios", required, faults))
        verdicts.append(report(revision, "with client credentials", [WITH_SECRET], faults))
    return all(verdicts)
