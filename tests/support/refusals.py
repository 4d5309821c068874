"""The two forms that the gateway's own errors take."""


def error_type(status):
    if status >= 500:
        return "server_error"
    return {401: "authentication_error", 429: "rate_limit_error"}.get(status, "invalid_request_error")


def assert_envelope(reply, status):
    assert reply.status == status
    assert reply.headers["Content-Type"].startswith("application/json")
    assert reply.json == {
        "error": {"code": str(status), "type": error_type(status), "message": reply.error["message"]}
    }
    assert reply.error["message"]


def assert_rpc_error(message, status, id):
    assert message.keys() == {"jsonrpc", "id", "error"}
    assert (message["jsonrpc"], message["id"], type(message["id"])) == ("2.0", id, type(id))
    assert message["error"]["code"] == -31000 - status
    assert message["error"]["type"] == error_type(status)
    assert message["error"]["message"]


def assert_rpc_refusal(reply, status, id, in_band=False):
    assert reply.status == (200 if in_band else status)
    assert reply.headers["Content-Type"].startswith("application/json")
    assert_rpc_error(reply.json, status, id)
