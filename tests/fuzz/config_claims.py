"""What must hold for anything in a desktop client's file."""

import json
import re
from pathlib import Path

from sidecar.config import ConfigError
from sidecar.config.client_values import ClientValues
from sidecar.config.document import block_at, parse
from sidecar.config.loader import _Loader
from sidecar.config.report import Report
from sidecar.config.resolver import Resolver

WORKSPACE = Path("/workspace")
VARIABLES = {"KEY": "SECRET", "EMPTY": "", "NESTED": "env:${KEY}$KEY"}
FILE = {
    "mcp": {"excluded": ["old"]},
    "mcpServers": {
        "My notes": {"type": "http", "url": "https://a.example/mcp", "headers": {"X-Key": "a ${env:KEY}"}},
        "build": {
            "command": "serve",
            "args": ["${workspaceFolder}", "${PORT:-80}"],
            "env": {"A": "${file:key}"},
            "envFile": "server.env",
            "cwd": "src",
            "disabled": False,
            "excludeTools": [],
        },
        "old": {"transport": {"command": "serve --old"}},
    },
}


class InMemory(Resolver):
    """So that no input can have a file or a variable of this machine read."""

    def __init__(self, text):
        super().__init__(WORKSPACE, VARIABLES)
        self._texts = {"mcp.json": text, "key": "SECRET\n", "server.env": "B=SECRET\n"}

    def read_text(self, path):
        if path.name not in self._texts:
            raise ValueError(f"cannot read {path}")
        return self._texts[path.name]

    def ca_file(self, raw):
        return self.locate(raw)


def loaded(text, *, is_imported):
    """Its servers, or None, and what the operator is told."""
    loader = _Loader(InMemory(text), reads_pins=False)
    try:
        if is_imported:
            result = loader.finish({"mcpServersFrom": ["mcp.json"]})
        else:
            result = loader.finish(loader.config_file(WORKSPACE / "mcp.json"))
    except ConfigError as error:
        assert error.problems
        return None, error.problems
    return result.config.mcp_servers, result.warnings


def a_clients_file_serves_only_what_the_client_would(text):
    loaded(text, is_imported=False)
    servers, told = loaded(text, is_imported=True)
    for line in told:  # A path is no secret, even if a variable is part of it.
        assert "SECRET" not in line or "SECRET" in text or "cannot read /" in line
    if servers is None:
        return
    document = parse(text)
    excluded = block_at(document, "mcp").get("excluded")
    for name, written in block_at(document, "mcpServers").items():
        if re.fullmatch(r"[a-z]{6,}|build|old", name) and block_at(written).get("disabled") is True:
            assert name not in servers
        elif name in servers:
            assert not (isinstance(excluded, list) and name in excluded)
            assert not block_at(written).get("excludeTools") or not written["excludeTools"].strip(", ")
    for name, server in servers.items():
        assert re.fullmatch(r"[\w.-]+", name, re.ASCII)
        assert bool(server.command) != bool(server.all_urls)
        for value in server.headers.values():
            assert not re.search(r"[\0\r\n]", value.get_secret_value())
        variables = [f"{key}={value.get_secret_value()}" for key, value in server.env.items()]
        for each in (server.command or "", str(server.cwd), *server.args, *variables):
            assert b"\0" not in each.encode(errors="surrogateescape")  # As a process is started.


def comments_change_nothing(text):
    try:
        plain = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
        commented = json.dumps([plain], indent=1).replace("\n", ' /* " */ // \\"\n')[:-1] + ",]"
    except (ValueError, RecursionError):
        return
    assert parse(text, only_json=True) == plain
    assert parse(commented, only_json=True) == [plain]


def a_value_is_expanded_once(value):
    """What a variable holds is text, whatever stands before it. So is a value with no `$`."""
    for directory in (".vscode", ".gemini"):
        report = Report()
        values = ClientValues(WORKSPACE / directory / "mcp.json", InMemory(""), report)
        server = values.server({"env": {"alone": value, "after": f"${{NESTED}}{value}"}}, ())
        alone, after = (each.get_secret_value() for each in server["env"].values())
        assert "SECRET" in value or "SECRET" not in str(report)
        assert "$" in value or (alone, report.problems) == (value, [])
        assert report.problems or after == VARIABLES["NESTED"] + alone
