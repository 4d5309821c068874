"""The packaged chart on a real Kubernetes API server, in namespaces with the restricted profile."""

import re

import pytest
import yaml

from tests.deploy.support.chart import CHART, EVERYTHING_ON, FULLNAME, RELEASE, helm, render
from tests.deploy.support.cluster import ApiServer, Etcd
from tests.deploy.support.programs import Failed, run
from tests.support.processes import running


@pytest.fixture(scope="module")
def cluster():
    with Etcd() as etcd, running(ApiServer(etcd)) as [cluster]:
        cluster.define("HTTPRoute", "gateway.networking.k8s.io")
        cluster.define("PrometheusRule", "monitoring.coreos.com")
        cluster.define("ServiceMonitor", "monitoring.coreos.com")
        yield cluster


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    directory = tmp_path_factory.mktemp("package")
    run("helm", "package", CHART, "--destination", directory)
    return next(directory.glob("*.tgz"))


class Release:
    def __init__(self, cluster, package, namespace):
        self._cluster = cluster
        self._package = package
        self.namespace = cluster.restricted_namespace(namespace)

    def apply(self, values=None):
        arguments = ["upgrade", "--install", RELEASE, self._package, "--namespace", self.namespace]
        # An upgrade that is given no values would otherwise keep the last ones.
        return helm(*arguments, "--reset-values", values=values, kubeconfig=self._cluster.kubeconfig)

    def get(self, plural, name=FULLNAME, api="api/v1"):
        return self._cluster.get(f"/{api}/namespaces/{self.namespace}/{plural}/{name}")

    def pod_templates(self):
        deployments = self.get("deployments", "", "apis/apps/v1")["items"]
        return {each["metadata"]["name"]: each["spec"]["template"] for each in deployments}


@pytest.fixture
def release(cluster, package, tmp_path):
    return Release(cluster, package, tmp_path.name.replace("_", "-").lower())


@pytest.mark.parametrize(
    ("first", "second"), [({}, EVERYTHING_ON), (EVERYTHING_ON, {})], ids=["turning-on", "turning-off"]
)
def test_it_installs_and_upgrades_with_no_warning_and_keeps_its_secrets(release, first, second):
    assert release.apply(first).stderr == ""
    generated = release.get("secrets")["data"]
    assert generated.keys() == {"admin-key", "redis-password", "session-secret"}
    assert len(set(generated.values())) == 3

    assert release.apply(second).stderr == ""
    assert release.get("secrets")["data"] == generated


def test_an_admin_key_that_an_upgrade_generates_rolls_the_gateways_once_and_is_then_kept(release):
    with_callers = {"config": {"users": {"anonymousGroup": "all"}}}
    release.apply(with_callers)
    assert "admin-key" not in release.get("secrets")["data"]
    without_key = release.pod_templates()

    release.apply()
    key, with_key = release.get("secrets")["data"]["admin-key"], release.pod_templates()
    assert with_key[FULLNAME] != without_key[FULLNAME]

    release.apply(with_callers)
    assert (release.get("secrets")["data"]["admin-key"], release.pod_templates()) == (key, with_key)


def test_an_upgrade_never_turns_the_encryption_key_on_unasked_and_never_drops_it(release):
    def keys_in_use():
        [container] = release.pod_templates()[FULLNAME]["spec"]["containers"]
        variables = {f"env:{each['name']}": each.get("valueFrom") for each in container["env"]}
        config = yaml.safe_load(release.get("configmaps")["data"]["sidecar.yaml"])
        return [variables[each]["secretKeyRef"]["name"] for each in config.get("encryptionKey", [])]

    approving = {"config": {"rules": [{"tools": ["*/*"], "action": "approve", "approvers": ["ops"]}]}}
    release.apply()
    with pytest.raises(Failed, match="This upgrade turns encryptionKey on"):
        release.apply(approving)
    assert keys_in_use() == []

    assert "Keep a copy" in release.apply(approving | {"encryptionKey": {"recordsAreSigned": True}}).stdout
    generated = release.get("secrets")["data"]["encryption-key"]
    assert keys_in_use() == [FULLNAME]

    release.apply({"encryptionKey": {"existingSecret": "mine"}})
    assert keys_in_use() == ["mine", FULLNAME]
    assert release.get("secrets")["data"]["encryption-key"] == generated


def test_a_first_install_with_sign_in_needs_no_more_values_and_names_the_hosts_to_allow(release):
    config = {
        "login": {"issuer": "https://id.test/tenant", "clientId": "gateway"},
        "hooks": [{"url": "http://scanner.tools:8000/check"}],
    }
    applied = release.apply(EVERYTHING_ON | {"config": config})
    assert applied.stderr == ""
    assert "encryption-key" in release.get("secrets")["data"]
    assert "must let the gateways reach https://id.test, http://scanner.tools:8000" in applied.stdout


def test_this_cluster_does_warn_of_a_pod_that_breaks_the_profile(release):
    assert "PodSecurity" in release.apply({"securityContext": {"allowPrivilegeEscalation": True}}).stderr


def test_the_pod_of_helm_test_is_admitted(cluster, release):
    release.apply()
    pod = render().get("Pod", f"{FULLNAME}-test")
    pod = pod | {"metadata": pod["metadata"] | {"namespace": release.namespace}}
    created = cluster.create(f"/api/v1/namespaces/{release.namespace}/pods?fieldValidation=Strict", pod)
    assert created["status"]["phase"] == "Pending"


def test_following_the_notes_finds_the_key_and_adds_a_server_with_no_restart(release):
    notes = release.apply().stdout
    secret, entry = re.search(r"KEY=.* get secret (\S+) .*\.data \"(.+?)\"", notes).groups()
    assert release.get("secrets", secret)["data"][entry]
    service, port = re.search(r"port-forward service/(\S+) 8080:(\d+)", notes).groups()
    assert release.get("services", service)["spec"]["ports"][0]["port"] == int(port)
    assert 'curl -H "Authorization: Bearer $KEY" http://localhost:8080/v1/mcp/servers' in notes

    before = release.pod_templates()
    notes = release.apply({"config": {"mcpServers": {"search": {"url": "http://search/mcp"}}}}).stdout
    assert "http://localhost:8080/mcp/search" in notes
    assert "http://search/mcp" in release.get("configmaps")["data"]["sidecar.yaml"]
    assert release.pod_templates() == before


def test_the_notes_warn_of_records_in_a_redis_with_no_volume(release):
    assert "kept in a Redis with no volume" in release.apply().stdout
    assert "WARNING" not in release.apply({"redis": {"persistence": {"enabled": True}}}).stdout


def test_the_package_carries_the_dashboards_and_the_alerts(package):
    packaged, unpacked = render(EVERYTHING_ON, chart=package), render(EVERYTHING_ON)
    for kind, name in (("ConfigMap", f"{FULLNAME}-dashboards"), ("PrometheusRule", FULLNAME)):
        assert packaged.get(kind, name) == unpacked.get(kind, name)
