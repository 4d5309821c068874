"""The command that the suite starts for a client scenario. It hands the scenario to `auth.py`.

Starting a gateway for each scenario would take most of the time.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    port, url = sys.argv[1:]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(
            json.dumps([os.environ["MCP_CONFORMANCE_SCENARIO"], url, context]).encode() + b"\n"
        )
        sys.exit(connection.makefile().read() or 0)
