"""Running `sidecar check` in a thread, so that a server in the test's own loop can answer it."""

import asyncio
import json
from pathlib import Path

from click.testing import CliRunner

from sidecar.cli import main


async def check(*arguments, **variables):
    options = {"env": {"SIDECAR_CONFIG": None, "FORCE_COLOR": None} | variables, "catch_exceptions": False}
    return await asyncio.to_thread(CliRunner().invoke, main, ["check", *arguments], **options)


async def report(*arguments):
    result = await check(*arguments, "--json")
    printed = json.loads(result.stdout)
    assert result.exit_code == (0 if printed["ok"] else 1)
    return printed


def findings(part):
    return [(finding["level"], finding["rule"]) for finding in part["findings"]]


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines() if line]


def configured(server, **keys):
    """The arguments that check this block of a configuration."""
    Path("sidecar.json").write_text(json.dumps({"mcpServers": {"tools": server}} | keys))
    return "tools", "--config", "sidecar.json"


def calling(*calls):
    Path("calls.json").write_text(json.dumps(calls))
    return "--calls", "calls.json"


def evidence(name):
    return json.loads(Path("evidence", f"{name}.json").read_text())
