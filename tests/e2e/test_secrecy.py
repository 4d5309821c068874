"""Every secret is a marker, every failure happens, and the marker must show nowhere."""

import asyncio
import base64
import json
import signal

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import rpc
from tests.support.collector import Collector
from tests.support.gateway import wire
from tests.support.processes import GatewayProcess
from tests.support.raw_target import RawTarget
from tests.support.redis_server import RedisServer
from tests.support.served import serving
from tests.support.waiting import forever, wait_until

MARKER = "marker7secret"
ADMIN, LIMITED, OUTSIDER = (f"{MARKER}-key-of-{name}" for name in ("admin", "limited", "outsider"))
LOGIN = f"gateway:{MARKER}-in-a-url"
CALL = rpc.call(arguments={"password": f"{MARKER}-argument"})
QUERY = f"?token={MARKER}-query"
CRASH = 'echo "cannot log in with $TOKEN" >&2; exit 3'
FAILURES = {
    *("unauthenticated", "keys_unavailable", "forbidden", "unknown_target", "unknown_session", "bad_path"),
    *("malformed", "too_large", "ambiguous_request", "rate_limited", "mcp_consent_required", "breaker_open"),
    *("upstream_failed", "upstream_timeout", "upstream_unauthorized", "no_answer", "shutting_down"),
}


def guarded(url, **keys):
    """A target with a credential in every place that can hold one."""
    return {
        "url": f"{url.replace('://', f'://{LOGIN}@')}/mcp?key={MARKER}-configured-query",
        "headers": {"X-Tenant-Key": f"{MARKER}-header"},
        "authorizationToken": "env:TARGET_TOKEN",
        **keys,
    }


def secretive_configuration(target, raw_target, dead_url, redis):
    users = [
        {"name": "admin", "group": "all", "apiKey": "file:key", "admin": True},
        {"name": "outsider", "group": "none", "apiKey": OUTSIDER},
        {
            "name": "limited",
            "group": "all",
            "apiKey": LIMITED,
            "limits": {"requestsPerMonth": 1},
            "credentials": {"personal": f"{MARKER}-personal"},
        },
    ]
    return {
        "sessionSecret": f"{MARKER}-session-secret-long-enough",
        "maxBodyBytes": 4096,
        "mcpServers": {
            "search": guarded(target.url),
            "slow": guarded(target.url, requestTimeout="100ms"),
            "raw": guarded(raw_target.url),
            "dead": guarded(dead_url),
            "tls": guarded(target.url.replace("http", "https")),
            "crashing": {"command": "sh", "args": ["-c", CRASH], "env": {"TOKEN": f"{MARKER}-variable"}},
            "personal": {"url": target.url, "perUserAuth": {"consentUrl": "https://portal.example.com"}},
        },
        "agents": {"planner": guarded(raw_target.url)},
        "groups": {"all": {}, "none": {"mcpServers": False}},
        "users": {"inline": users},
        "jwt": {"issuer": "https://id.example.com", "audience": "a", "jwksUrl": f"{dead_url}/keys{QUERY}"},
        "redis": {"url": f"redis://:{MARKER}-redis@{redis.address}", "timeout": "5s"},
        "targetBreaker": {"failureThreshold": 2, "openDuration": "1m"},
        "targetHealth": {"enabled": True},
    }


class Witness:
    """Makes requests with secrets in them, and keeps all that comes back."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.seen = []

    async def ask(self, path, body=CALL, *, method="POST", key=ADMIN, headers=None):
        carried = {"Cookie": MARKER, "baggage": f"{MARKER} =", "tracestate": f"{MARKER} is no pair"}
        parent = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
        await self.send(wire(method, path + QUERY, body, key=key, headers=carried | parent | (headers or {})))

    async def send(self, request):
        client = await self.gateway.connect()
        client.send(request.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        self.seen.append((await client.read_until_closed()).decode(errors="replace"))


async def be_refused(witness):
    token = jwt.encode({"sub": MARKER}, ec.generate_private_key(ec.SECP256R1()), "ES256")
    for key in (f"{MARKER}-wrong", f"{MARKER}.{MARKER}.{MARKER}", token, OUTSIDER):
        await witness.ask("/mcp/search", key=key)
    await witness.ask("/mcp/search", headers={"Authorization": f"Basic {MARKER}"})
    await witness.ask("/mcp/search", headers={"Mcp-Session-Id": MARKER})
    await witness.ask("/mcp/search", headers={"Content-Encoding": "gzip"})
    await witness.ask("/mcp/search", MARKER.encode() * 1000)
    await witness.ask("/mcp/search", json.dumps(CALL).replace('"id"', '"method": "ping", "id"').encode())
    await witness.ask("/mcp/search/../admin")
    await witness.ask("/mcp/missing")
    await witness.ask("/mcp/personal")
    await witness.send(f"POST /mcp/search{QUERY} HTTP/1.1\r\nAuthorization : {MARKER}\r\n\r\n".encode())
    await witness.send(
        wire(body=f"{MARKER}\r\n".encode(), key=ADMIN, headers={"Transfer-Encoding": "chunked"})
    )


async def be_failed_by_targets(witness, target, raw_target):
    target.answers(MARKER.encode(), 401, {"WWW-Authenticate": f'Bearer error="{MARKER}"'})
    await witness.ask("/mcp/search")
    for _ in range(2):
        await witness.ask("/mcp/personal", key=LIMITED)
    target.streams(rpc.progress())
    await witness.ask("/mcp/search")
    target.hangs()
    await witness.ask("/mcp/slow")
    await witness.ask("/mcp/tls")
    raw_target.plays([f"{MARKER} is not HTTP\r\n\r\n".encode()])
    await witness.ask("/mcp/raw")
    await witness.ask("/a2a/planner/.well-known/agent-card.json", None, method="GET")
    await witness.ask("/mcp/crashing")
    await witness.gateway.logged("cannot log in")
    target.answers(MARKER.encode(), 401)
    await witness.ask("/mcp", rpc.request("tools/list"))
    for server in ("search", "raw", "dead", "crashing"):
        await witness.ask("/mcp", rpc.call(f"{server}_echo", {"password": MARKER}))
    for _ in range(3):
        await witness.ask("/mcp/dead")


async def reload_badly(gateway, config):
    texts = [
        f"users: {{inline: [{{name: a, apiKey: '{MARKER}",
        f"users: {{inline: [{{name: a, apiKey:{MARKER}}}]}}",
        json.dumps(config | {"sessionSecret": [MARKER], "redis": {"url": f"nonsense://{LOGIN}@host"}}),
        json.dumps(config | {"agents": {"a": guarded("ftp://host:port")}}).replace(OUTSIDER, LIMITED),
    ]
    for count, text in enumerate(texts, 1):
        gateway.process.config_file.write_text(text)
        gateway.process.send_signal(signal.SIGHUP)
        await gateway.logged("was not reloaded", count)
    gateway.process.write_config(config | {"redis": {"address": "redis:6379", "password": MARKER}})
    gateway.process.send_signal(signal.SIGHUP)
    await gateway.logged("needs a restart")


@pytest.fixture
def redis():
    with RedisServer("--requirepass", f"{MARKER}-redis") as server:
        yield server


async def test_no_secret_shows_in_a_log_metric_span_error_or_admin_reply(
    target, start_target, dead_url, redis
):
    collector, raw_target = await start_target(Collector), await start_target(RawTarget)
    config = secretive_configuration(target, raw_target, dead_url, redis)
    variables = {"TARGET_TOKEN": f"{MARKER}-token", "OTEL_EXPORTER_OTLP_HEADERS": f"a={MARKER},b: {MARKER}"}
    process = GatewayProcess(
        config, "--log-level=debug", "--shutdown-timeout=0", env=collector.variables | variables
    )
    (process.directory / "key").write_text(ADMIN)

    async with serving(process) as gateway:
        witness = Witness(gateway)
        target.answers(rpc.result({"content": f"{MARKER}-result"}))
        assert MARKER in (await gateway.post("/mcp/search", CALL, key=ADMIN)).text
        assert target.last.headers["Authorization"] == f"Bearer {MARKER}-token"

        await be_refused(witness)
        await be_failed_by_targets(witness, target, raw_target)
        await reload_badly(gateway, config)
        with redis.client(password=f"{MARKER}-redis") as operator:
            operator.config_set("requirepass", "changed")
            operator.client_kill_filter(_type="normal")
        await gateway.logged("Redis is unavailable")
        for page in ("/metrics", "/admin/api/targets", "/admin/api/usage", "/v1/mcp/servers", "/v1/agents"):
            await witness.ask(page, None, method="GET")
            assert witness.seen[-1].startswith("HTTP/1.1 200")

        target.streams(forever)
        cut_short = asyncio.create_task(witness.ask("/mcp/search", rpc.call("last")))
        await wait_until(lambda: b'"last"' in target.last.body)
        assert await gateway.stop() == 0
        await cut_short
        reasons = {line["reason"] for line in gateway.access_log}
        places = {"stdout": process.stdout, "stderr": process.stderr, "replies": "\n".join(witness.seen)}

    assert reasons >= FAILURES
    assert len(collector.spans) >= len(reasons)
    places["spans"] = str(collector.batches)
    disguises = (MARKER, base64.b64encode(LOGIN.encode()).decode())
    leaks = [
        f"{place}: {line}"
        for place, text in places.items()
        for line in text.splitlines()
        if any(form in line for form in disguises)
    ]
    assert leaks == []
