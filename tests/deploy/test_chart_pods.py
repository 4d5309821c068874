"""Gateways, Redis and the test hook, started from the manifests' own arguments, variables and files."""

import contextlib
import re
import shlex
import subprocess

import aiohttp
import pytest

from tests.deploy.support.chart import FULLNAME, GITOPS, NAMESPACE, Objects, manifest, render
from tests.deploy.support.pods import Pod
from tests.support import rpc
from tests.support.certificates import self_signed
from tests.support.forks import GATEWAY, forked
from tests.support.processes import CHECKOUT, COMMAND, running
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

# So that on a busy machine a slow answer does not turn into a local count.
PATIENT = {"timeout": "10s"}


@contextlib.contextmanager
def fleet_of(objects, secrets=None):
    redis = Pod(objects, objects.pod(f"{FULLNAME}-redis")["spec"], secrets=secrets)
    # In a pod, Redis has its network to itself.
    redis.container = redis.container | {"args": [*redis.container["args"], "--bind", "127.0.0.1"]}
    port = objects.get("Service", f"{FULLNAME}-redis")["spec"]["ports"][0]["port"]
    places = {"services": {f"{FULLNAME}-redis:{port}": redis.address}, "secrets": secrets}
    replicas = objects.get("Deployment")["spec"]["replicas"]
    with (
        redis,
        running(*(Pod(objects, objects.pod()["spec"], **places) for _ in range(replicas))) as gateways,
    ):
        yield redis, gateways


@pytest.fixture(scope="module")
def plain_install():
    with fleet_of(render()) as fleet:
        yield fleet


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def run_helm_test(objects, gateway, secrets=None):
    spec = objects.get("Pod", f"{FULLNAME}-test")["spec"]
    services = {f"{FULLNAME}:8080": gateway.address}
    with contextlib.closing(Pod(objects, spec, services=services, secrets=secrets)) as pod:
        return subprocess.run(pod.command(), env=pod.env, cwd=pod.directory, capture_output=True, text=True)


async def test_a_plain_install_answers_the_generated_key_and_no_other(plain_install, http):
    _, gateways = plain_install
    assert len(gateways) == 2
    for gateway in gateways:
        servers = await http.get(
            f"{gateway.url}/v1/mcp/servers", headers=bearer(render().secret()["admin-key"])
        )
        assert await servers.json() == {"servers": []}
        assert (await http.get(f"{gateway.url}/v1/mcp/servers")).status == 401


@pytest.mark.parametrize("probe", ["startupProbe", "livenessProbe", "readinessProbe"])
async def test_the_probes_answer(plain_install, http, probe):
    _, [gateway, _] = plain_install
    request = gateway.container[probe]["httpGet"]
    reply = await http.get(
        gateway.url_of(request["port"]) + request["path"], headers={"Host": "10.1.2.3:8080"}
    )
    assert reply.status == 200


async def test_the_service_monitor_finds_metrics_without_a_key(plain_install, http):
    _, [gateway, _] = plain_install
    objects = render({"serviceMonitor": {"enabled": True}})
    [endpoint] = objects.get("ServiceMonitor")["spec"]["endpoints"]
    [port] = objects.get("Service", f"{FULLNAME}-metrics")["spec"]["ports"]
    assert port["name"] == endpoint["port"]

    async def shares_state():
        url = gateway.url_of(port["targetPort"]) + endpoint["path"]
        reply = await http.get(url, headers={"X-Forwarded-For": "10.1.2.3"})  # Not trusted as loopback.
        return "sidecar_store_up 1" in await reply.text()

    await wait_until(shares_state)


def test_redis_is_ready_only_to_one_who_has_its_password(plain_install):
    redis, _ = plain_install
    probe = redis.words(redis.container["readinessProbe"]["exec"]["command"])
    assert subprocess.run(probe, env=redis.env, capture_output=True).stdout == b"PONG\n"
    assert subprocess.run(probe, env={}, capture_output=True).returncode != 0


def test_helm_test_passes(plain_install):
    _, [gateway, _] = plain_install
    finished = run_helm_test(render(), gateway)
    assert finished.returncode == 0, finished.stderr
    assert '{"servers":[]}' in finished.stdout


def test_helm_test_fails_on_a_configuration_that_the_gateways_would_not_reload(plain_install):
    _, [gateway, _] = plain_install
    finished = run_helm_test(render({"config": {"users": {"anonymousGroup": "nobody"}}}), gateway)
    assert finished.returncode != 0
    assert "unknown group 'nobody'" in finished.stderr


async def test_two_gateways_proxy_as_one_and_reload_an_upgrade(target, http):
    server = {"url": target.url, "authorizationToken": "literal-token", "limits": {"requestsPerMonth": 2}}
    config = {"mcpServers": {"tools": server}, "allowedHosts": ["mcp.internal"], "redis": PATIENT}
    values = {"config": config, "ingress": {"enabled": True, "host": "mcp.example.com", "path": "/gateway"}}
    installed = render(values)
    admin = bearer(installed.secret()["admin-key"])

    with fleet_of(installed) as (_, [first, second]):
        opened = await http.post(f"{first.url}/mcp/tools", json=rpc.initialize(), headers=admin)
        session = admin | {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        through_ingress = session | {"Host": "mcp.example.com"}
        reply = await http.post(f"{second.url}/gateway/mcp/tools", json=rpc.call(), headers=through_ingress)
        assert await reply.json() == rpc.result()
        assert target.last.headers["Authorization"] == "Bearer literal-token"
        calls = [await http.post(f"{first.url}/mcp/tools", json=rpc.call(), headers=admin) for _ in range(2)]
        assert [each.status for each in calls] == [200, 429]

        hosts = {
            FULLNAME: 200,
            f"{FULLNAME}.{NAMESPACE}:8080": 200,
            f"{FULLNAME}.{NAMESPACE}.svc.cluster.local": 200,
            "mcp.internal": 200,
            "elsewhere.example.com": 421,
        }
        for host, status in hosts.items():
            assert (await http.get(f"{first.url}/v1/agents", headers=admin | {"Host": host})).status == status

        users = {"inline": [{"name": "bot", "group": "all", "apiKey": "literal-key"}]}
        upgraded = render(values | {"config": config | {"groups": {"all": {}}, "users": users}})
        assert upgraded.pod() == installed.pod()
        first.sync_volumes(upgraded)

        async def knows_the_new_user():
            return (await http.get(f"{first.url}/v1/agents", headers=bearer("literal-key"))).ok

        await wait_until(knows_the_new_user)
        assert (await http.get(f"{first.url}/v1/agents", headers=admin)).status == 401


async def test_an_outside_redis_and_every_secret_can_come_from_existing_secrets(target, http):
    entries = {"admin-key": "my-key", "session-secret": "s" * 32, "redis": "my password", "token": "my-token"}
    with RedisServer("--requirepass", entries["redis"]) as redis:
        server = {"url": target.url, "authorizationToken": "file:/etc/sidecar/secrets/mine/token"}
        objects = render(
            {
                "config": {"mcpServers": {"tools": server}, "redis": {"address": redis.address, **PATIENT}},
                "adminUser": {"existingSecret": "mine"},
                "sessionSecret": {"existingSecret": "mine"},
                "redis": {"existingSecret": "mine", "existingSecretKey": "redis"},
                "secretMounts": ["mine"],
            }
        )
        assert objects.names("Secret") == []
        with Pod(objects, objects.pod()["spec"], secrets={"mine": entries}) as gateway:
            reply = await http.post(f"{gateway.url}/mcp/tools", json=rpc.call(), headers=bearer("my-key"))
            assert await reply.json() == rpc.result()
        assert target.last.headers["Authorization"] == "Bearer my-token"
        assert redis.client(password=entries["redis"]).hexists("sidecar:{v1}:counts", "mcp:tools")


async def test_the_gitops_values_serve_with_no_admin_key_in_the_secret(target, http):
    config = {
        "mcpServers": {"tools": {"url": target.url}},
        "groups": {"all": {}},
        "users": {"anonymousGroup": "all"},
        "redis": PATIENT,
    }
    objects = Objects(manifest({"config": config, "replicaCount": 1}, "--values", GITOPS))
    secrets = {"sidecar-credentials": {"session-secret": "s" * 32, "redis-password": "p"}}
    with fleet_of(objects, secrets) as (_, [gateway]):
        assert await (await http.post(f"{gateway.url}/mcp/tools", json=rpc.call())).json() == rpc.result()


async def test_after_the_manuals_steps_gateways_with_a_first_encryption_key_keep_the_stored_keys(http):
    values = {"config": {"redis": PATIENT}, "adminUser": {"write": True}, "replicaCount": 1}
    own = {"encryptionKey": {"existingSecret": "mine"}}
    installed, upgraded = render(values), render(values | own)
    secrets = {FULLNAME: installed.secret(), "mine": {"encryption-key": "k" * 64}}
    script = re.search(r"-- sh -c '(.*?)' < key", (CHECKOUT / "docs/deploying.md").read_text(), re.DOTALL)[1]

    with fleet_of(installed) as (redis, [old]):
        admin = bearer(installed.secret()["admin-key"])
        made = await http.post(f"{old.url}/admin/api/keys", json={"user": "admin"}, headers=admin)
        key = bearer((await made.json())["key"])

        sidecar = shlex.join(forked(COMMAND, GATEWAY))
        script = f'sidecar() {{ {sidecar} "$@"; }}; {script.replace("/tmp/", "")}'
        typed = f"{secrets['mine']['encryption-key']}\n".encode()
        subprocess.run(["sh", "-c", script], input=typed, env=old.env, cwd=old.directory, check=True)

        services = {f"{FULLNAME}-redis:6379": redis.address}
        with Pod(upgraded, upgraded.pod()["spec"], services=services, secrets=secrets) as new:
            assert "encryptionKey" in upgraded.config
            assert (await http.get(f"{new.url}/v1/agents", headers=key)).status == 200


async def test_under_a_path_sign_in_and_the_pages_answer_where_the_ingress_sends_them(http, dead_url):
    config = {
        "login": {"issuer": dead_url, "clientId": "gateway", "clientSecret": "a-literal"},
        "mcpServers": {"tracker": {"url": f"{dead_url}/mcp", "oauth": {}}},
        "groups": {"all": {}},
    }
    ingress = {"enabled": True, "host": "mcp.example.com", "path": "/gateway", "tls": {"enabled": True}}
    objects = render({"config": config, "ingress": ingress, "replicaCount": 1, "redis": {"enabled": False}})
    [rule] = objects.get("Ingress")["spec"]["rules"]
    prefix, of_issuer, of_resource = (each["path"] for each in rule["http"]["paths"])

    with Pod(objects, objects.pod()["spec"]) as gateway:

        async def get(path):
            return await http.get(gateway.url + path, headers={"Host": rule["host"]}, allow_redirects=False)

        public = "https://mcp.example.com/gateway"
        assert (await (await get(of_issuer)).json())["issuer"] == public
        assert (await (await get(f"{of_resource}/mcp")).json())["resource"] == f"{public}/mcp"
        for path in ("/oauth/authorize", "/connect/tracker", "/console", "/admin"):
            reply = await get(prefix + path)
            assert reply.status in (200, 303, 400, 401), path
            assert (
                reply.headers.get("Location", prefix)
                .removeprefix("https://mcp.example.com")
                .startswith(prefix)
            )


async def test_with_tls_the_probes_helm_test_and_a_scrape_all_get_through(tmp_path, http):
    self_signed(tmp_path, "mcp.example.com")
    secrets = {"tls": {name: (tmp_path / name).read_text() for name in ("ca.pem", "key.pem")}}
    tls = {"certFile": "/etc/sidecar/secrets/tls/ca.pem", "keyFile": "/etc/sidecar/secrets/tls/key.pem"}
    objects = render(
        {"config": {"tls": tls}, "secretMounts": ["tls"], "replicaCount": 1, "redis": {"enabled": False}}
    )
    with Pod(objects, objects.pod()["spec"], secrets=secrets) as gateway:
        probe = gateway.container["readinessProbe"]["httpGet"]
        url = f"{probe['scheme'].lower()}://127.0.0.1:{gateway.ports[probe['port']]}{probe['path']}"
        assert (await http.get(url, ssl=False)).status == 200
        assert (await http.get(f"{gateway.url_of('metrics')}/metrics")).status == 200
        finished = run_helm_test(objects, gateway, secrets)
    assert finished.returncode == 0, finished.stderr
