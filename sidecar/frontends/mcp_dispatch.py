"""The gateway as an MCP server in front of a backend.

It answers the handshake itself, passes other requests to the backend, and gives each response the id and
the revision of the client's request. Command servers and `/mcp` are served this way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

from sidecar.backends.interface import IDENTITY, HttpStatusError, McpBackend, McpRequest
from sidecar.pipeline import forward
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call, ResponseFilter
from sidecar.pipeline.errors import bad_gateway
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.guard import rewrite_tools
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.message_relay import MessageRelay
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import jsonrpc, mcp, mcp_compat, sse
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources.memory import OutOfMemory
from sidecar.upstream.interface import UpstreamError

MAX_BATCH = 100
NOT_A_MESSAGE = jsonrpc.error(
    None, jsonrpc.INVALID_REQUEST, "This member of the batch is not a JSON-RPC message."
)
# `sessions` serves these where it can. Passed on, they would change a session that several clients share.
_NOT_OFFERED = ("resources/subscribe", "resources/unsubscribe", "subscriptions/", "logging/")


class Answer(NamedTuple):
    """`document` is None where the body held no request. `error` is the server's HTTP error, if any."""

    document: Json | list[Json] | None
    status: int = 200
    error: HttpStatusError | None = None


async def call_backend(
    pipeline: Pipeline,
    exchange: Exchange,
    call: Call,
    server: McpServer,
    backend_of: Callable[[Attempt], McpBackend],
) -> None:
    """Admit a call, pass it to the backend for its attempt, and relay what comes back."""
    call, attempt = await pipeline.admit(exchange, call)
    document = await call.body.document()
    if _lists_tools_for_handshake_client(document):
        call = call.with_filter(ResponseFilter(_drop_non_object_outputs))
    relay = MessageRelay(exchange, call, attempt, pipeline.metrics, pipeline.stream_timer)
    headers = forward.request_headers(exchange, call)
    timeout, reserve = server.read_timeout, exchange.reserve_reply
    if isinstance(document, dict) and sse.is_accepted(call.headers):
        template = McpRequest("", {}, headers, timeout, relay.notify, relay.start_stream_soon, reserve)
    else:
        template = McpRequest("", {}, headers, timeout, reserve=reserve)
    backend = backend_of(attempt)
    try:
        response, status, error = await answer(document, backend, template)
        if relay.is_streaming and error and (status == 401 or status >= 500):
            raise error  # It is too late for the status to say so.
    except UpstreamError as failure:
        raise bad_gateway(server, failure, pipeline.metrics) from None
    finally:
        relay.close()

    if response is None:
        return exchange.response.send(202, Headers())
    headers = Headers()
    if error and not relay.is_streaming:
        server.credentials.check_challenge(status, error.headers)
        for name in ("WWW-Authenticate", "Retry-After"):
            headers.extend((name, value) for value in error.headers.getall(name, ()))
    return await relay.answer(response, status, headers)


async def answer(document: Any, backend: McpBackend, template: McpRequest) -> Answer:
    """Answer a message or a batch. `template` has all of a backend request but its method and params."""
    if not isinstance(document, list):
        if not is_message(document):
            raise jsonrpc.malformed()
        return await _answer_request(document, backend, template) if _is_request(document) else Answer(None)
    check_batch_size(len(document))
    responses: list[Any] = []
    sizes: list[int] = []

    def reserve(size: int) -> None:
        template.reserve(sum(sizes[:-1]) + size)
        sizes[-1] = size

    for member in document:
        if not is_message(member):
            responses.append(NOT_A_MESSAGE)
        elif _is_request(member):
            sizes.append(0)
            try:
                responses.append(
                    (await _answer_request(member, backend, template._replace(reserve=reserve)))[0]
                )
            except OutOfMemory as refusal:  # The earlier members have run, so their answers are kept.
                responses.append(refusal.answer(member["id"], McpServer.kind))
    return Answer(responses or None)


def check_batch_size(size: int) -> None:
    if not 0 < size <= MAX_BATCH:
        raise Refusal(400, "malformed", f"A batch here holds from 1 to {MAX_BATCH} messages.")


def is_unoffered(method: object) -> bool:
    return not isinstance(method, str) or method.startswith(_NOT_OFFERED)


def is_message(document: object) -> TypeGuard[Json]:
    return isinstance(document, dict) and not document.keys().isdisjoint(("method", "result", "error"))


def _is_request(message: Json) -> bool:
    return "method" in message and "id" in message


def _lists_tools_for_handshake_client(document: Any) -> bool:
    if isinstance(document, dict):
        return document.get("method") == "tools/list" and not mcp_compat.stateless_version(document)
    members = document if isinstance(document, list) else ()
    return any(isinstance(each, dict) and _lists_tools_for_handshake_client(each) for each in members)


async def _drop_non_object_outputs(response: Json, status: int) -> Json | None:
    return await rewrite_tools(response, mcp_compat.with_only_object_output)


async def _answer_request(message: Json, backend: McpBackend, template: McpRequest) -> Answer:
    params = mcp_compat.without_protocol_meta(message.get("params"))
    request = McpRequest(message["method"], params, *template[2:])
    try:
        response = await _answer_locally(message, backend, request)
        if response is None:
            response = await backend.send_request(request)
            if request.method == "ping":  # Any answer shows that the server is there, even an error.
                response = jsonrpc.result(None, {})
            response = mcp_compat.response_for(message, response)
    except HttpStatusError as error:
        return Answer(_as_response(message, error), error.status, error.with_traceback(None))
    return Answer(response, mcp_compat.http_status(message, response))


async def _answer_locally(message: Json, backend: McpBackend, request: McpRequest) -> Json | None:
    """The response to a request that is not passed on, or None for one that is."""
    method, request_id, version = message["method"], message["id"], mcp_compat.stateless_version(message)
    if version not in (None, mcp.STATELESS_VERSION):
        return mcp_compat.unsupported_version(request_id, version)
    if is_unoffered(method):
        return jsonrpc.method_not_found(request_id)
    if method not in mcp.HANDSHAKES and method != "prompts/list":
        return None

    description = await backend.describe(request)
    capabilities = mcp_compat.capabilities_for(description, method != "initialize")
    if method == "prompts/list":  # Some servers fail on it if they have no prompts.
        return None if "prompts" in capabilities else jsonrpc.method_not_found(request_id)
    result = mcp.handshake_result(message, mcp_compat.server_info(description) or IDENTITY, capabilities)
    if description.get("instructions"):
        result["instructions"] = description["instructions"]
    return jsonrpc.result(request_id, result)


def _as_response(message: Json, error: HttpStatusError) -> Json:
    """A server's HTTP error as a JSON-RPC error."""
    body = error.document
    if jsonrpc.error_code(body) is not None:
        return mcp_compat.response_for(message, body)
    match body:
        case {"error": {"code": str(code)}} if (
            code.startswith("mcp_") and len(error.body) <= jsonrpc.SMALL_BYTES
        ):
            text = jsonrpc.dump(body).decode()  # Hosts decode the message of a consent error.
        case _:
            text = f"The MCP server {error}."
    return jsonrpc.error(message["id"], -31000 - error.status, text, body if isinstance(body, dict) else None)
