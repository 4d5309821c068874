"""The real MCP servers from npm, as `command` entries."""

import shutil

import pytest

from tests.support.processes import CHECKOUT

PROGRAMS = CHECKOUT / ".tools/npm-servers/node_modules/.bin"


def npm_server(name, *arguments):
    """The configuration of `everything` or `filesystem`."""
    program = PROGRAMS / f"mcp-server-{name}"
    if not program.exists() or not shutil.which("node"):
        pytest.skip(f"needs Node and @modelcontextprotocol/server-{name}: run `make npm-servers`")
    return {"command": str(program), "args": [str(argument) for argument in arguments]}
