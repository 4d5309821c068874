"""The elicitation with which the gateway asks a user to confirm a call, in both eras."""

import json

from sidecar.protocol import mcp
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import ClientProfile

# It begins the id of the gateway's question, or its `requestState`, which no server must get.
PREFIX = "sidecar-confirm."
KEY = "confirm"  # In `inputRequests`.

_MAX_SHOWN = 16_000
_MIN_STRING = 100


def is_own(value: object) -> bool:
    return isinstance(value, str) and value.startswith(PREFIX)


def can_elicit(profile: ClientProfile) -> bool:
    return profile.lacks(mcp.ELICIT, None) is None


def declares_elicitation(initialize: object) -> bool:
    match initialize:
        case {"method": "initialize", "params": {"capabilities": declared}}:
            return can_elicit(ClientProfile.of(False, declared))
    return False


def question(server: str, tool: str, arguments: Json, note: str | None) -> Json:
    """A form with no fields, which the user accepts or declines."""
    lines = [f"Run the tool {_printable(tool[: mcp.MAX_TOOL_NAME])} of {server} with these arguments?"]
    message = "\n\n".join([*lines, *([note] if note else []), _shown(arguments)])
    schema = {"type": "object", "properties": {}}
    return {"method": mcp.ELICIT, "params": {"message": message, "requestedSchema": schema}}


def _shown(arguments: Json) -> str:
    """Long texts are shortened first, so that a long one does not hide the arguments after it."""
    text = json.dumps(arguments, ensure_ascii=False)
    if len(text) <= _MAX_SHOWN // 4:
        text = json.dumps(arguments, ensure_ascii=False, indent=2)
    for length in (_MAX_SHOWN // 4, _MIN_STRING):
        if len(text) > _MAX_SHOWN:
            text = json.dumps(_shortened(arguments, length), ensure_ascii=False)
    return "\n".join(map(_printable, _cut(text, _MAX_SHOWN).split("\n")))


def _shortened(value: object, length: int) -> object:
    if isinstance(value, dict):
        return {key: _shortened(each, length) for key, each in value.items()}
    if isinstance(value, list):
        return [_shortened(each, length) for each in value]
    return _cut(value, length) if isinstance(value, str) else value


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}... ({len(text) - length:,} more characters)"


def _printable(text: str) -> str:
    """Invisible characters, and those that reverse the text's direction, are written as escapes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
