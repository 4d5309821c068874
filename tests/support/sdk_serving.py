"""Serves an SDK's application and keeps a record of the requests that reach it."""

import sys

import uvicorn
from starlette.responses import JSONResponse


def serve(build_app):
    """Run `build_app(address)` on the port that the command line gives."""
    port = int(sys.argv[1])
    app = build_app(f"127.0.0.1:{port}")
    requests = []

    async def recording_app(scope, receive, send):
        if scope.get("path") == "/_requests":
            record = JSONResponse(requests)
            requests.clear()
            await record(scope, receive, send)
            return
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            requests.append({"method": scope["method"], "path": scope["path"], "headers": headers})
        await app(scope, receive, send)

    uvicorn.run(recording_app, host="127.0.0.1", port=port, log_level="warning")
