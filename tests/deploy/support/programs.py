"""Finding and running the outside programs that these tests need."""

import os
import shutil
import subprocess

import pytest

from tests.support.processes import CHECKOUT

_SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), str(CHECKOUT / ".tools/conda/bin")])
_PACKAGES = {
    "etcd": "conda-forge's etcd",
    "helm": "conda-forge's kubernetes-helm",
    "kube-apiserver": "conda-forge's kubernetes-server",
    "prometheus": "Debian's prometheus",
    "promtool": "Debian's prometheus",
    "redis-cli": "Debian's redis-server",
    "redis-server": "Debian's redis-server",
}


def program(name):
    if path := shutil.which(name, path=_SEARCH_PATH):
        return path
    pytest.skip(f"needs {name} on the PATH or under .tools/conda: install {_PACKAGES[name]}, or run .ci/run")


class Failed(AssertionError):
    """A program's exit status was not 0. The message is its output."""


def run(name, *arguments, **options):
    finished = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    if finished.returncode:
        raise Failed(finished.stdout + finished.stderr)
    return finished
