"""What the chart adds for sign-in, accounts, approvals and pins."""

import contextlib
import json
import re

import pytest

from sidecar.config import load
from tests.deploy.support.chart import FULLNAME, GITOPS, Objects, manifest, render
from tests.deploy.support.pods import Pod
from tests.deploy.support.programs import Failed

LOGIN = {"issuer": "https://id.test", "clientId": "gateway", "clientSecret": "secret-of-login"}
SERVER = {"url": "https://tracker.test/mcp"}
PIN = '{\n  "formatVersion": 1,\n  "tools": [{"name": "a", "description": "<b> {{ x }} \\u00e9 é"}]\n}\n'
SIGN_IN = {
    "config": {
        "login": LOGIN,
        "mcpServers": {
            "billing": SERVER | {"oauth": {"clientId": "gateway", "clientSecret": "secret-of-billing"}},
            "tracker": SERVER | {"oauth": {}},
        },
    },
    "ingress": {"enabled": True, "host": "mcp.example.com", "path": "/gateway/"},
    "httpRoute": {"enabled": True, "parentRefs": [{"name": "a"}], "hostnames": ["a.test"], "path": "/tools"},
}


@pytest.fixture
def settings_in_pod(monkeypatch):
    def read(objects, secrets=None):
        with contextlib.closing(Pod(objects, objects.pod()["spec"], secrets=secrets)) as pod:
            for name, value in pod.env.items():
                monkeypatch.setenv(name, value)
            return load(pod.env["SIDECAR_CONFIG"]).config

    return read


def revealed(secrets):
    return [each.get_secret_value() for each in secrets]


def test_the_pod_gets_a_generated_key_and_the_client_secrets_from_secrets(settings_in_pod):
    objects = render(SIGN_IN)
    settings = settings_in_pod(objects)
    assert revealed(settings.encryption_key) == [objects.secret()["encryption-key"]]
    clients = [settings.login, settings.mcp_servers["billing"].oauth]
    assert revealed(each.client_secret for each in clients) == ["secret-of-login", "secret-of-billing"]
    assert settings.mcp_servers["tracker"].oauth is not None
    assert "secret-of" not in json.dumps(objects.all)
    assert "users" not in objects.config


@pytest.mark.parametrize(
    ("values", "generated"),
    [
        ({}, False),
        ({"encryptionKey": {"generate": True}}, True),
        ({"config": {"mcpServers": {"a": SERVER | {"oauth": {}}}}}, True),
        ({"config": {"mcpServers": {"a": SERVER | {"oauth": {"grant": "client_credentials"}}}}}, False),
        ({"config": {"login": LOGIN, "encryptionKey": "env:MINE"}}, False),
        ({"config": {"login": LOGIN}, "extraEnv": [{"name": "SIDECAR_ENCRYPTION_KEY"}]}, False),
    ],
    ids=["default", "asked-for", "accounts", "no-accounts", "in-config", "in-a-variable"],
)
def test_a_key_is_generated_only_when_it_is_asked_for_or_missing(values, generated):
    assert ("encryption-key" in render(values).secret()) is generated


def test_with_the_gitops_values_a_list_of_entries_gives_the_keys_in_order(settings_in_pod):
    own = {"existingSecret": "sidecar-credentials", "existingSecretKey": ["new", "first"]}
    objects = Objects(manifest(SIGN_IN | {"encryptionKey": own}, "--values", GITOPS))
    assert FULLNAME not in objects.names("Secret")
    entries = {"new": "n" * 32, "first": "f" * 32, "session-secret": "s" * 32, "redis-password": "p"}
    settings = settings_in_pod(objects, {"sidecar-credentials": entries})
    assert revealed(settings.encryption_key) == [entries["new"], entries["first"]]


def test_with_the_gitops_values_no_key_is_generated_that_each_sync_would_replace():
    with pytest.raises(Failed, match=r"config\.login needs an encryptionKey\. Set encryptionKey\.existing"):
        manifest(SIGN_IN, "--values", GITOPS)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"config": {"encryptionKey": "env:K"}, "encryptionKey": {"existingSecret": "s"}}, "Keep one"),
        ({"config": {"mcpServers": {"a": SERVER | {"pin": "a.json"}}}}, r"--set-file 'pinFiles.a\.json="),
    ],
    ids=["two-keys", "missing-pin"],
)
def test_values_that_cannot_work_are_refused_with_the_reason(values, reason):
    with pytest.raises(Failed, match=re.escape(reason)):
        render(values)


def test_a_pin_file_is_beside_the_configuration_and_does_not_roll_the_pods(tmp_path, settings_in_pod):
    (tmp_path / "pin").write_text(PIN)
    values = {"config": {"mcpServers": {"a": SERVER | {"pin": "./a.pin.json"}}}}
    objects = Objects(manifest(values, "--set-file", rf"pinFiles.a\.pin\.json={tmp_path / 'pin'}"))
    assert objects.get("ConfigMap")["data"]["a.pin.json"] == PIN
    assert settings_in_pod(objects).mcp_servers["a"].pin.name == "a.pin.json"  # Loading reads the file.
    assert objects.pod() == render().pod()


def test_under_a_path_the_metadata_at_the_hosts_root_is_routed_too():
    def expected(prefix):
        return [
            f"/.well-known/oauth-{each}{prefix}" for each in ("authorization-server", "protected-resource")
        ]

    objects = render(SIGN_IN)
    [rule] = objects.get("Ingress")["spec"]["rules"]
    assert [each["path"] for each in rule["http"]["paths"]] == ["/gateway/", *expected("/gateway")]
    [rule] = objects.get("HTTPRoute")["spec"]["rules"]
    assert [each["path"]["value"] for each in rule["matches"]] == ["/tools", *expected("/tools")]
