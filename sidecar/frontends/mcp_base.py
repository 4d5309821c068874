"""What the MCP frontends share: reading a body, telling which messages are exempt, and refusing."""

from sidecar.frontends import intake
from sidecar.pipeline.call import RequestBody
from sidecar.pipeline.exchange import Exchange, Frontend
from sidecar.pipeline.mcp_server import McpServer
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import mcp, sse
from sidecar.protocol.jsonrpc import Rpc
from sidecar.protocol.refusal import Refusal
from sidecar.telemetry.request_record import BatchRecord


class McpFrontendBase(Frontend):
    kind = McpServer.kind
    answers_once = True
    resumes_streams = True

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    async def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        request, response, body = exchange.request, exchange.response, exchange.body
        if request.method != "POST" or (body and not body.rpc):
            return await super().refuse(exchange, refusal)
        if body is None or body.rpc is None:  # A body that has not been read is taken to be JSON-RPC.
            return response.send_refusal(refusal, refusal.status, refusal.answer(None, self.kind))
        is_in_band = refusal.always_in_band or (
            exchange.snapshot.config.errors.in_band and mcp.loses_session_on_http_error(request.headers)
        )
        is_in_band &= refusal.reason != "unknown_session"  # Only a 404 makes a client start a new session.
        status = 200 if is_in_band and response.may_refuse_in_band and body.rpc.ids else refusal.status
        return response.send_refusal(refusal, status, body.rpc.refused(refusal, self.kind))

    def fail_stream(self, exchange: Exchange, refusal: Refusal) -> None:
        downstream = exchange.response.downstream
        if not (exchange.body and exchange.body.rpc):
            # There is no request to fail, and a lost connection is what makes a client resume.
            return downstream.abort()
        for request_id in exchange.response.unanswered or [None]:
            downstream.write(sse.encode(refusal.answer(request_id, self.kind)))
        return downstream.end()


async def read_body(exchange: Exchange) -> RequestBody:
    body = await intake.read_body(exchange)
    adopt_body(exchange, body)
    intake.check_unambiguous(exchange, body)
    if body.rpc:
        mcp.check_headers_agree(body.rpc, exchange.request.headers)
    return body


def adopt_body(exchange: Exchange, body: RequestBody) -> None:
    """`intake.adopt_body`, which also records the tools that are called."""
    intake.adopt_body(exchange, body, mcp.METHODS)
    record = exchange.record
    if body.rpc and body.rpc.is_batch:
        if calls := [(each.id, _loggable(each.tool)) for each in body.messages if each.tool]:
            record.batch = BatchRecord(calls)
            record.tool = record.batch.tools
    elif body.rpc and (tool := body.rpc.messages[0].tool):
        record.tool = _loggable(tool)


def count_exempt(rpc: Rpc | None) -> int:
    """How many of the messages of a POST use no quota."""
    if rpc is None:
        return 0
    if not rpc.is_batch:
        return int(mcp.is_exempt(rpc.messages[0]))
    # In a batch, a listening stream could not be told from a call.
    return sum(mcp.is_exempt(each) for each in rpc.messages if each.method != mcp.LISTEN)


def _loggable(tool: str) -> str:
    tool = tool[: mcp.MAX_TOOL_NAME]
    return tool if tool.isascii() else tool.encode(errors="replace").decode()
