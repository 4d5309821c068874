"""JSON-RPC messages, as dicts."""

# The header of a client that cannot survive an HTTP error, and of one that can.
OLD_CLIENT = {"MCP-Protocol-Version": "2025-06-18"}
NEW_CLIENT = {"MCP-Protocol-Version": "2026-07-28"}


def notification(method, params=None):
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def request(method, params=None, id=1):
    return notification(method, params) | {"id": id}


def call(tool="echo", arguments=None, id=1):
    return request("tools/call", {"name": tool, "arguments": arguments or {}}, id)


def initialize(id=0):
    client = {"name": "test", "version": "1"}
    return request(
        "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}, id
    )


def progress(step=1):
    return notification("notifications/progress", {"progressToken": "t", "progress": step})


def result(value=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "result": value or {}}


def error(code, message, id=1):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}
