"""A hook that replaces secrets in tool results with `[redacted]`. It needs only the standard library.

Run `python redact_secrets.py [PORT]`, and add this to the gateway's configuration:

    hooks:
      - {url: "http://127.0.0.1:9100/", phases: [response]}
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = re.compile(
    r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"  # AWS access key ids
    r"|\bgh[pousr]_[0-9A-Za-z]{36,}"  # GitHub tokens
    r"|\bsk-[\w-]{20,}"  # API keys of several vendors
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    re.DOTALL,
)


def redact(value):
    if isinstance(value, str):
        return SECRET.sub("[redacted]", value)
    if isinstance(value, list):
        return [redact(each) for each in value]
    if isinstance(value, dict):
        return {redact(key): redact(each) for key, each in value.items()}
    return value


def decide(question):
    result = redact(question["result"])
    return {"action": "allow"} if result == question["result"] else {"action": "replace", "result": result}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # So that the gateway can reuse its connections.
    disable_nagle_algorithm = True

    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = json.dumps(decide(question)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9100), Handler)
    print(f"Listening on http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
