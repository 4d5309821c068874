"""The project works once installed, away from its checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import aiohttp
import pytest

from tests.support import rpc
from tests.support.processes import CHECKOUT, GatewayProcess


def run(*command, cwd):
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


def built_wheel(directory):
    # With no format named, `build` makes the wheel from the source distribution, which tests both.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, CHECKOUT, cwd=directory)
    return next(directory.glob("*.whl"))


def git_url(directory):
    """A repository of the working tree, so that uncommitted changes are what is tested."""
    if shutil.which("git") is None:
        pytest.skip("needs git on the PATH")
    repository = directory / "repository"
    run("git", "init", repository, cwd=directory)
    git = ["git", "--git-dir", repository / ".git", "--work-tree", CHECKOUT]
    run(*git, "add", "--all", cwd=CHECKOUT)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"]
    run(*git, *identity, "commit", "--no-verify", "--message", "Snapshot", cwd=CHECKOUT)
    return f"git+{repository.as_uri()}"


@pytest.fixture(params=[built_wheel, git_url])
def installed_command(request, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It may name the checkout.
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    # This lends the dependencies but not the editable install, whose own .pth file is not followed.
    packages = next(environment.glob("lib/python*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"]
    run(python, "-m", "pip", "install", "--no-compile", *offline, request.param(tmp_path), cwd=tmp_path)

    imported = run(python, "-c", "import sidecar; print(sidecar.__file__)", cwd=tmp_path)
    assert Path(imported).is_relative_to(packages)
    return environment / "bin/sidecar"


async def test_the_installed_command_serves_a_call_and_the_console(installed_command, target, shared_store):
    config = {
        "mcpServers": {"tools": {"url": target.url, "limits": {"requestsPerMonth": 1}}},
        "groups": {"all": {}},
        "users": {"anonymousGroup": "all", "inline": [{"name": "me", "group": "all", "apiKey": "my-key"}]},
        "redis": shared_store | {"keyPrefix": f"install-{target.port}"},
    }
    with GatewayProcess(config, program=[installed_command]) as gateway:
        async with aiohttp.ClientSession(gateway.url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
            assert await (await http.post("/mcp/tools", json=rpc.call())).json() == rpc.result()
            assert (await http.post("/mcp/tools", json=rpc.call())).status == 429
            form = await (await http.get("/console/sign-in")).text()
            fields = {"key": "my-key", "csrf": re.search(r'name="csrf" value="([^"]+)"', form)[1]}
            console = await http.post("/console/sign-in", data=fields)
            assert (console.status, console.url.path) == (200, "/console")
            page = await console.text()
            assert "/mcp/tools" in page and "Sign out" in page
        assert gateway.stop() == 0
