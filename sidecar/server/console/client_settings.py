"""The settings to paste into common MCP clients, as `docs/clients.md` gives them. None holds a key."""

import json
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

Access = Literal["key", "sign-in", "anonymous"]

_VARIABLE = "Set the variable MY_KEY to your key where the client starts."
_PASTE = "Put your key in place of PASTE_KEY."
_WITHOUT_KEY = {"sign-in": "The client opens your browser to sign in.", "anonymous": "No key is needed."}


class ClientSettings(NamedTuple):
    client: str
    file: str
    text: str
    hint: str


def for_clients(name: str, url: str, access: Access) -> list[ClientSettings]:
    def if_key(**fields: object) -> dict[str, object]:
        return fields if access == "key" else {}

    def bearer(key: str) -> dict[str, object]:
        return if_key(headers={"Authorization": f"Bearer {key}"})

    def servers(entry: dict[str, object]) -> str:
        return json.dumps({"mcpServers": {name: entry}}, indent=2)

    remote = ["-y", "mcp-remote", url]
    if url.startswith("http:") and urlsplit(url).hostname not in ("localhost", "127.0.0.1"):
        remote.append("--allow-http")
    codex = f"[mcp_servers.{json.dumps(name)}]\nurl = {json.dumps(url)}"
    if access == "key":
        remote += ["--header", "x-api-key:${MY_KEY}"]
        codex += '\nbearer_token_env_var = "MY_KEY"'
    prompt = {"type": "promptString", "id": "sidecar-key", "description": "Gateway key", "password": True}
    vs_code = {"servers": {name: {"type": "http", "url": url} | bearer("${input:sidecar-key}")}}
    settings = [
        ClientSettings(
            "Claude Code", ".mcp.json", servers({"type": "http", "url": url} | bearer("${MY_KEY}")), _VARIABLE
        ),
        ClientSettings(
            "Claude Desktop",
            "claude_desktop_config.json",
            servers({"command": "npx", "args": remote} | if_key(env={"MY_KEY": "PASTE_KEY"})),
            _PASTE,
        ),
        ClientSettings("Codex", "~/.codex/config.toml", codex, _VARIABLE),
        ClientSettings(
            "Cursor", "~/.cursor/mcp.json", servers({"url": url} | bearer("${env:MY_KEY}")), _VARIABLE
        ),
        ClientSettings(
            "Gemini CLI", "~/.gemini/settings.json", servers({"httpUrl": url} | bearer("PASTE_KEY")), _PASTE
        ),
        ClientSettings(
            "VS Code",
            ".vscode/mcp.json",
            json.dumps(if_key(inputs=[prompt]) | vs_code, indent=2),
            "VS Code asks for your key once.",
        ),
        ClientSettings(
            "Windsurf",
            "~/.codeium/windsurf/mcp_config.json",
            servers({"serverUrl": url} | bearer("${env:MY_KEY}")),
            _VARIABLE,
        ),
    ]
    return [each._replace(hint=_WITHOUT_KEY.get(access, each.hint)) for each in settings]
