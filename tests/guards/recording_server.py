"""An MCP server that writes each call to a file. It runs as a command, or answers for a `ToolServer`."""

import json
import sys

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "delete")]


def result_of(request, record):
    method, params = request["method"], request.get("params", {})
    content = {"content": [{"type": "text", "text": "the-secret"}]}
    if method == "initialize":
        capabilities = {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities}
    if method != "tools/call":
        return {"tools/list": {"tools": TOOLS}, "tasks/result": content}.get(method, {})
    with open(record, "a") as file:
        print(json.dumps([params["name"], params["arguments"]["env"]]), file=file)
    if "task" in params:
        return {"task": {"taskId": params["task"]["id"], "status": "working"}}
    if params["arguments"].get("asks") and "requestState" not in params:
        return {"resultType": "input_required", "requestState": "first round"}
    return content


def respond(request, record):
    return {"jsonrpc": "2.0", "id": request["id"], "result": result_of(request, record)}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if {"id", "method"} <= message.keys():
            print(json.dumps(respond(message, sys.argv[1])), flush=True)
