"""A pytest plugin that makes the suite faster."""

import fcntl
import gc
import os
import sys
import tempfile

import pytest

from tests.support import forks

# Many container images set this. Each child process would then compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Their files start real processes and take longest. Run last, they would leave the other workers idle.
SLOW_DIRECTORIES = ("tests/e2e/", "tests/release/", "tests/deploy/", "tests/login/", "tests/accounts/")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # Nearly all that imports make stays alive.
    try:
        return (yield)
    finally:
        gc.set_threshold(10_000)
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """On a new checkout, one worker compiles each test file, and the others wait and read its result."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if "chromium" in item.fixturenames:
            item.add_marker("browser")
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_DIRECTORIES))


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        forks.session = config.workerinput["forks"]
    elif sys.platform == "linux":  # On macOS, system libraries may crash in a fork.
        directory = tempfile.TemporaryDirectory(prefix="sidecar-forks-")
        config.add_cleanup(directory.cleanup)
        forks.session = (directory.name, os.getpid())


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["forks"] = forks.session


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Leave what is alive before a file's first test out of garbage collections, which then stay short."""
    gc.collect()
    gc.freeze()
