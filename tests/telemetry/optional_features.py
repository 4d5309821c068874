"""Settings under which a gateway serves the metrics of every optional feature."""

import json

from tests.support.processes import free_port


def optional_features(servers, hook_url, directory):
    """They add the server `tracker`, and put each call of `search` to the hook. Nothing else changes."""
    nowhere = f"http://127.0.0.1:{free_port()}"
    (pin := directory / "tracker.pin.json").write_text(json.dumps({"formatVersion": 1, "tools": []}))
    return {
        "mcpServers": servers | {"tracker": {"url": nowhere, "oauth": {}, "pin": str(pin)}},
        "publicUrl": nowhere,
        "encryptionKey": ["n" * 32, "o" * 32],
        "login": {"issuer": nowhere, "clientId": "gateway"},
        "hooks": [
            {"url": f"{hook_url}/check", "tools": ["search/*"], "phases": ["request"], "timeout": "10s"},
            {"url": f"{hook_url}/check", "tools": ["tracker/*"], "phases": ["response"]},
        ],
        "rules": [
            {"tools": ["tracker/delete"], "when": "args.force", "action": "deny"},
            {"tools": ["tracker/send"], "action": "confirm"},
            {"tools": ["tracker/deploy"], "action": "approve", "approvers": ["team"]},
        ],
    }
