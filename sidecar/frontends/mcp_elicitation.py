"""Remembering that the client of a proxied session can be asked, where a rule has the action `confirm`.

Only `initialize` says so, and the gateway stores no session. So the session id that the client gets ends in
a mark. Where the server gives no id, the gateway makes one up, which the server never sees.
"""

import secrets

from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol import mcp, mcp_confirm
from sidecar.protocol.headers import Headers

MARK = "~asks"  # A seal has no tilde.
_MADE_UP = "~"


def read_mark(exchange: Exchange, call: Call) -> Call:
    """The call without the mark."""
    session = call.headers.get(mcp.SESSION_HEADER)
    if session and session.endswith(MARK):
        exchange.can_elicit, headers = True, Headers(call.headers)
        del headers[mcp.SESSION_HEADER]
        if not session.startswith(_MADE_UP):
            headers[mcp.SESSION_HEADER] = session.removesuffix(MARK)
        return call._replace(headers=headers)
    if exchange.record.method == "initialize" and call.body.rpc and not call.sse_stream:
        may_ask = "confirm" in exchange.snapshot.guards[call.target].holders
        if may_ask and mcp_confirm.declares_elicitation(call.body.rpc.document):
            exchange.can_elicit = True
    return call


def add_mark(exchange: Exchange, headers: Headers) -> None:
    """`headers` are a reply's, with the session id sealed."""
    if exchange.can_elicit:
        sealed = headers.get(mcp.SESSION_HEADER, "")
        if sealed or exchange.record.method == "initialize":
            headers[mcp.SESSION_HEADER] = (sealed or _MADE_UP + secrets.token_hex(12)) + MARK
