"""An MCP server and A2A agent that journals each call before it answers, and echoes the call's mark."""

import asyncio
import json
import secrets
import sys
import time
from contextlib import suppress

from aiohttp import web

SESSION = "Mcp-Session-Id"
USER = "X-Sidecar-User"
PRIVATE = "/private"
PROGRESS_SECONDS = 0.2
FORM = {"message": "Which call?", "requestedSchema": {"type": "object", "properties": {}}}


class Target:
    def __init__(self, journal, keeps_sessions):
        self._journal = journal
        self._keeps_sessions = keeps_sessions
        self._owners = {}
        self._questions = {}

    async def serve(self, request):
        message = await request.json() if request.method == "POST" else {}
        if request.path == PRIVATE and not _token_owner(request):
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        if message.get("method") == "initialize":
            return self._initialize(request, message)
        if self._keeps_sessions and request.headers.get(SESSION) not in self._owners:
            return web.Response(status=404, text="No such session")
        match request.method, message.get("method"):
            case "DELETE", _:
                del self._owners[request.headers[SESSION]]
            case "GET", _ if "X-Mark" not in request.headers:
                return web.Response(status=405)
            case "GET", _:
                return await self._stream(request, request.headers["X-Mark"], seconds=3600, token=None)
            case _, "tools/list":
                tools = [{"name": name, "inputSchema": {}} for name in ("work", "ask", "deploy")]
                return web.json_response(_result(message, {"tools": tools}))
            case _, "tools/call" if message["params"]["name"] == "ask":
                return await self._ask(request, message, **message["params"]["arguments"])
            case _, "tools/call":
                return await self._work(request, message, **message["params"]["arguments"])
            case _, "message/send" | "message/stream":
                return await self._work(request, message, **message["params"]["metadata"])
            case _, None if (waiter := self._questions.get(message.get("id"))) and not waiter.done():
                waiter.set_result(message.get("result", {}).get("content", {}).get("mark"))
            case _, str() if "id" in message:
                error = {"code": -32601, "message": "Method not found"}
                return web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": error})
        return web.Response(status=202)

    def _initialize(self, request, message):
        headers = {}
        if self._keeps_sessions:
            headers[SESSION] = secrets.token_hex(8)
            self._owners[headers[SESSION]] = request.headers[USER]
        description = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return web.json_response(_result(message, description), headers=headers)

    async def _work(self, request, message, mark, seconds, streamed):
        self._note(request, mark)
        if streamed:
            token = message["params"]["_meta"]["progressToken"]
            return await self._stream(request, mark, seconds, token, message)
        await asyncio.sleep(seconds)
        return web.json_response(_result(message, self._echo(request, mark)))

    async def _ask(self, request, message, mark):
        """The result echoes the mark in the client's answer, so another call's answer would show."""
        self._note(request, mark)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        key = secrets.token_hex(8)
        answer = self._questions[key] = asyncio.Future()
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write(_event({"id": key, "method": "elicitation/create", "params": FORM}))
                await response.write_eof(_event(_result(message, self._echo(request, await answer))))
        finally:
            del self._questions[key]
        return response

    def _note(self, request, mark):
        self._journal.write(f"{mark} {time.time()} {_token_owner(request)}\n")

    async def _stream(self, request, mark, seconds, token, question=None):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        steps = 1 + int(seconds / PROGRESS_SECONDS)
        with suppress(ConnectionError):
            await response.prepare(request)
            for step in range(steps):
                params = {"progressToken": token, "progress": step} | self._echo(request, mark)
                await response.write(_event({"method": "notifications/progress", "params": params}))
                await asyncio.sleep(seconds / steps)
            await response.write_eof(_event(_result(question, self._echo(request, mark))))
        return response

    def _echo(self, request, mark):
        user = request.headers[USER]
        owner = self._owners.get(request.headers.get(SESSION), user)
        return {"echo": {"mark": mark, "user": user, "sessionOwner": owner, "at": time.time()}}


def _token_owner(request):
    """The issuer's tokens are `USER:EXPIRY`. One that has expired is nobody's."""
    user, _, expiry = request.headers.get("Authorization", "").removeprefix("Bearer ").partition(":")
    return user if expiry and float(expiry) > time.time() else ""


def _result(question, value):
    return {"jsonrpc": "2.0", "id": question["id"], "result": value}


def _event(message):
    return f"data: {json.dumps({'jsonrpc': '2.0'} | message)}\n\n".encode()


if __name__ == "__main__":
    name, port, path = sys.argv[1:]
    # Each line reaches the kernel at once, so a kill cannot lose it.
    with open(path, "a", buffering=1) as journal:
        app = web.Application()
        app.router.add_route("*", "/{server}", Target(journal, keeps_sessions=name == "stateful").serve)
        web.run_app(app, host="127.0.0.1", port=int(port), handler_cancellation=True, access_log=None)
