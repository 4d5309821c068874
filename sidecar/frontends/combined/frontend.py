"""`/mcp`. A call loses its prefix and becomes a call to one server, with the same guards and limits."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from urllib.parse import unquote

from sidecar.backends.interface import McpRequest
from sidecar.frontends import intake, mcp_base, mcp_dispatch
from sidecar.frontends.account_changes import AccountChanges
from sidecar.frontends.account_offers import AccountOffers
from sidecar.frontends.combined.aggregator import Aggregator, Aggregators
from sidecar.frontends.combined.resolution import Resolution
from sidecar.frontends.sessions.client import Client
from sidecar.frontends.sessions.sessions import Sessions
from sidecar.pipeline.call import RequestBody
from sidecar.pipeline.catalog import METHODS, Catalog
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.load import charged
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.response import JSON
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.streamed_reply import Discarded
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_raw import Raw, pieces_of
from sidecar.protocol.jsonrpc import Message, Rpc
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

ALL_TARGETS = "(all)"  # The `target` of requests that no one server answers. No target can have this name.


class CombinedFrontend(mcp_base.McpFrontendBase):
    def __init__(self, pipeline: Pipeline, catalog: Catalog) -> None:
        super().__init__(pipeline)
        self.sessions = Sessions(pipeline, "combined", catalog)
        self._aggregators = Aggregators(pipeline, catalog, self.sessions.origins)
        self._account_changes = AccountChanges(catalog, self.sessions)
        self._offers = AccountOffers(self._account_changes)

    def target_label(self, snapshot: Snapshot, name: str = "", subpath: str = "") -> str:
        return ALL_TARGETS

    async def serve(self, exchange: Exchange, name: str = "", subpath: str = "") -> None:
        """`name` is a toolset's, as it stands in the path."""
        if subpath:
            raise Refusal(404, "unknown_route", "A toolset has no path beneath its own.")
        toolset = unquote(name)
        if exchange.request.method != "POST":
            open_view = partial(self._open, exchange, toolset)
            return await self.sessions.serve_bodiless(exchange, f"/mcp/{toolset}", open_view)
        return await self._serve_body(exchange, await mcp_base.read_body(exchange), toolset)

    def _open(self, exchange: Exchange, toolset: str, client: Client) -> Aggregator:
        return self._aggregators.open(exchange, toolset, client)

    def _serve_body(self, exchange: Exchange, body: RequestBody, toolset: str) -> Awaitable[None]:
        exchange.response.may_refuse_in_band = True
        if body.rpc and body.rpc.is_batch:
            return self._serve_batch(exchange, body, toolset)
        open_view = partial(self._open, exchange, toolset)
        pass_on = partial(self._pass_on, exchange, body, toolset)
        return self.sessions.serve(exchange, body, f"/mcp/{toolset}", open_view, pass_on)

    def _pass_on(
        self, exchange: Exchange, body: RequestBody, toolset: str, client: Client
    ) -> Awaitable[None]:
        answer = partial(self._answer, exchange, body, toolset, client)
        return self._offers.serve(exchange, body, client, answer)

    async def _answer(self, exchange: Exchange, body: RequestBody, toolset: str, client: Client) -> None:
        message, document = body.rpc and body.rpc.only, await body.document()
        aggregator = self._open(exchange, toolset, client)
        if aggregator.has_account_servers and exchange.record.method in METHODS.values():
            await self._account_changes.catch_up(self._pipeline.records)
        is_routed = message and message.expects_answer and not mcp_dispatch.is_unoffered(message.method)
        if message and is_routed and (resolution := await aggregator.resolve(document)):
            return await self._call_server(exchange, body, message, resolution, client)

        await self._pipeline.admit_local(exchange, mcp_base.count_exempt(body.rpc))
        template = McpRequest("", {}, Headers(), 0, reserve=exchange.reserve_reply, client=client.profile)
        template = template._replace(conversation=client.conversation)
        response, status, _ = await mcp_dispatch.answer(document, aggregator, template)
        if response is None:
            return exchange.response.send(202, Headers())
        await _send_in_steps(exchange, response, status)
        return exchange.response.note_answers(jsonrpc.responses_in(response))

    async def _call_server(
        self, exchange: Exchange, body: RequestBody, message: Message, resolution: Resolution, client: Client
    ) -> None:
        server, request = resolution.server, resolution.request
        exchange.record.target = server.name
        intake.check_access(exchange, server)

        params = request["params"]
        # A call through `call_tool` has other arguments, and the client has seen no schema for them.
        if client.profile.is_stateless and params.get("arguments") is (await body.document())["params"].get(
            "arguments"
        ):
            await self.sessions.check_parameter_headers(exchange, server, client, request)
        message.name, message.uri = params.get("name"), params.get("uri")
        body.rpc = Rpc([message], document=request)
        mcp_base.adopt_body(exchange, body)
        headers = exchange.request.headers
        exchange.response.hides_status = mcp.loses_session_on_http_error(headers)
        call = resolution.as_call(exchange.caller, headers, body, client)
        await self.sessions.call_server(exchange, call, server, client)

    async def _serve_batch(self, exchange: Exchange, body: RequestBody, toolset: str) -> None:
        """Each member may go to another server, so it is admitted, counted and logged as a request."""
        members, messages = await body.document(), body.messages
        mcp_dispatch.check_batch_size(len(members))
        answers = [b""] * len(members)

        async def serve_member(index: int) -> None:
            answers[index] = await self._answer_member(exchange, messages[index], members[index], toolset)
            try:
                exchange.reserve_reply(sum(map(len, answers)))
            except Refusal as refusal:
                answers[index] = jsonrpc.dump(refusal.answer(messages[index].id, self.kind))

        async with asyncio.TaskGroup() as group:
            for index in range(len(members)):
                group.create_task(charged(serve_member(index)))
        exchange.record.kind = ""  # Keeps the batch itself out of the metrics.
        if any(answers):
            await _send_in_steps(exchange, [Raw(answer) for answer in answers if answer], 200)
        else:
            exchange.response.send(202, Headers())

    async def _answer_member(
        self, batch: Exchange, message: Message, document: object, toolset: str
    ) -> bytes:
        if not mcp_dispatch.is_message(document):
            return jsonrpc.dump(mcp_dispatch.NOT_A_MESSAGE)
        headers, collector = Headers(batch.request.headers), _AnswerCollector()
        headers.update({"Accept": "application/json", "X-Request-Id": batch.record.request_id})
        request = batch.request._replace(headers=headers)
        exchange = Exchange(request, collector, self, batch.snapshot, self._pipeline.budget)
        exchange.caller, exchange.record.user = batch.caller, batch.record.user
        exchange.batch = batch
        exchange.record.target = ALL_TARGETS
        async with self._pipeline.running(exchange):
            body = RequestBody(b"", Rpc([message], document=document))
            mcp_base.adopt_body(exchange, body)
            await self._serve_body(exchange, body, toolset)
        return collector.answer


async def _send_in_steps(exchange: Exchange, document: object, status: int) -> None:
    """For a list or a batch, which may be as large as the memory budget allows."""
    exchange.response.send(status, Headers(JSON), await pacing.join(pieces_of(document)))


class _AnswerCollector(Discarded):
    """The downstream of one member of a batch. The member accepts only JSON, so its answer comes whole."""

    def __init__(self) -> None:
        self.answer = b""

    def reply(self, status: int, headers: Headers, body: bytes, phrase: str = "") -> None:
        self.write(body)
        self.end()

    def write(self, chunk: bytes) -> None:
        self.answer += chunk
        self.sent += len(chunk)

    def abort(self) -> None:
        self.answer = b""
