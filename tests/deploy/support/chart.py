"""Rendering the chart, and looking at the result."""

import json
import os
from base64 import b64decode
from functools import cache
from pathlib import Path

import yaml

from tests.deploy.support.programs import run
from tests.support.processes import CHECKOUT

CHART = CHECKOUT / "deploy/helm/sidecar"
GITOPS = CHART / "values-gitops.yaml"
EVERYTHING_ON = yaml.safe_load((Path(__file__).parents[1] / "everything-on.yaml").read_text())

RELEASE, NAMESPACE, FULLNAME = "edge", "tools", "edge-sidecar"


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Never with the developer's own cluster."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    environment["KUBECONFIG"] = str(kubeconfig)
    environment["GOGC"] = "off"  # It ends too soon to need its memory back.
    return run("helm", *arguments, "--values", "-", input=json.dumps(values or {}), env=environment)


def render(values=None, *, release=RELEASE, chart=CHART):
    return _rendered(json.dumps(values), release, chart)


@cache
def _rendered(values, release, chart):
    return Objects(manifest(json.loads(values), release=release, chart=chart))


def manifest(values, *flags, release=RELEASE, chart=CHART):
    """The text of a fresh render."""
    place = ["--namespace", NAMESPACE, "--kube-version", "1.30.0"]
    return helm("template", release, chart, *place, *flags, values=values).stdout


class Objects:
    """The Kubernetes objects of one release."""

    def __init__(self, manifest):
        self.all = [each for each in yaml.load_all(manifest, yaml.CSafeLoader) if each]

    def names(self, kind):
        return [each["metadata"]["name"] for each in self.all if each["kind"] == kind]

    def get(self, kind, name=FULLNAME):
        [found] = [each for each in self.all if (each["kind"], each["metadata"]["name"]) == (kind, name)]
        return found

    def secret(self, name=FULLNAME):
        return {key: b64decode(value).decode() for key, value in self.get("Secret", name)["data"].items()}

    def pod(self, deployment=FULLNAME):
        return self.get("Deployment", deployment)["spec"]["template"]

    @property
    def config(self):
        return yaml.safe_load(self.get("ConfigMap")["data"]["sidecar.yaml"])
