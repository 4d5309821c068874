"""A real Kubernetes API server on its etcd. It has no nodes and no controllers, so no pod runs."""

import json
import secrets
import ssl
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from tests.deploy.support.programs import program
from tests.support.certificates import self_signed
from tests.support.processes import ServerProcess, free_port


class Etcd(ServerProcess):
    def __init__(self):
        self._program = program("etcd")
        super().__init__()

    def command(self):
        peer = f"http://127.0.0.1:{free_port()}"
        return [
            self._program,
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]


class ApiServer(ServerProcess):
    def __init__(self, etcd):
        self._program = program("kube-apiserver")
        super().__init__({"GOGC": "300"})  # More memory, for less CPU time.
        self.url = f"https://localhost:{self.port}"
        self._etcd = etcd
        self._token = secrets.token_hex()
        (self.directory / "tokens.csv").write_text(f"{self._token},tester,1,system:masters\n")
        _, certificate = self_signed(self.directory)
        trusting = HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
        self._opener = build_opener(ProxyHandler({}), trusting)

        self.kubeconfig = self.directory / "kubeconfig"
        self.kubeconfig.touch(mode=0o600)
        settings = {
            "clusters": [
                {"name": "test", "cluster": {"server": self.url, "certificate-authority": certificate}}
            ],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(settings))

    def command(self):
        return [
            self._program,
            f"--etcd-servers={self._etcd.url}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=ca.pem",
            "--tls-private-key-file=key.pem",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://localhost",
            "--service-account-key-file=ca.pem",
            "--service-account-signing-key-file=key.pem",
        ]

    def is_ready(self):
        try:
            return self._send("/readyz") == b"ok"
        except OSError:
            return False

    def get(self, path):
        return json.loads(self._send(path))

    def create(self, path, body):
        return json.loads(self._send(path, json.dumps(body).encode()))

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return name

    def define(self, kind, group):
        """A custom resource that takes any fields."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        approval = {"api-approved.kubernetes.io": "unapproved, for tests"}  # Needed in a k8s.io group.
        definition = {
            "metadata": {"name": f"{plural}.{group}", "annotations": approval},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
            },
        }
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

    def _send(self, path, body=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with self._opener.open(Request(self.url + path, body, headers), timeout=30) as reply:
            return reply.read()
