"""A2A's JSON-RPC and REST bindings: telling what a request is for, and the form of a refusal."""

from sidecar.frontends import intake
from sidecar.frontends.a2a.cards import Cards, card_filter
from sidecar.frontends.a2a.tasks import TaskCall
from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange, Frontend
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.target import Agent
from sidecar.protocol import a2a, sse
from sidecar.protocol.a2a import Operation, TaskNotFound
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json, Rpc
from sidecar.protocol.refusal import Refusal


class A2aFrontend(Frontend):
    kind = Agent.kind

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._cards = Cards(pipeline)

    def target_label(self, snapshot: Snapshot, name: str = "", subpath: str = "") -> str:
        return intake.target_label(snapshot.agents, name)

    async def serve(self, exchange: Exchange, name: str, subpath: str) -> None:
        request = exchange.request
        agent = _find_agent(exchange, name)
        intake.check_access(exchange, agent)
        intake.check_proxyable(exchange, subpath)
        body = await intake.read_body(exchange)
        intake.adopt_body(exchange, body, a2a.METHODS)
        intake.check_unambiguous(exchange, body)

        path = a2a.normalize_path(subpath)
        is_rest_cancel = request.method == "POST" and not body.rpc and subpath.endswith(":cancel")
        call = Call(
            exchange.caller,
            agent,
            request.method,
            subpath,
            request.headers,
            body,
            exempt=request.method == "GET" and not body.data and path in agent.card_paths,
            cancels=is_rest_cancel or exchange.record.method in ("CancelTask", "tasks/cancel"),
            query=request.query,
        )
        is_private = exchange.snapshot.config.agents[agent.name].private_tasks
        has_records = is_private or not agent.endpoints.only
        route = a2a.rest_route(request.method, subpath) if has_records else None
        # By its ending, because an interface may lie under a tenant's path.
        is_card_path = not route and path.endswith(agent.card_paths)
        if is_card_path and request.method in ("GET", "HEAD"):
            return await self._cards.serve(exchange, agent, call, is_private=is_private)
        if is_card_path or any(
            a2a.METHODS.get(each.method or "") is Operation.CARD for each in body.messages
        ):
            call = call.with_filter(card_filter(exchange, agent))
        if has_records:
            return await TaskCall(self._pipeline, self._cards, exchange, agent).serve(call, route)
        return await self._pipeline.proxy(exchange, call)

    async def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        rpc = exchange.body and exchange.body.rpc
        if not (rpc and exchange.request.method == "POST"):
            exchange.response.send_refusal(refusal, refusal.status, _rest_error(exchange, refusal))
        elif isinstance(refusal, TaskNotFound):
            self._answer_as_the_agent(exchange, rpc, refusal)
        else:
            exchange.response.send_refusal(refusal, refusal.status, rpc.refused(refusal, self.kind))

    def _answer_as_the_agent(self, exchange: Exchange, rpc: Rpc, refusal: Refusal) -> None:
        """Clients raise their own error for a missing task only at status 200, and 0.3's only on a stream."""
        answer = rpc.refused(refusal, self.kind)
        if exchange.record.method in a2a.STREAMING_METHODS_03:
            exchange.response.send(200, Headers({"Content-Type": sse.MEDIA_TYPE}), sse.encode(answer))
        else:
            exchange.response.send_json(answer)

    def fail_stream(self, exchange: Exchange, refusal: Refusal) -> None:
        downstream = exchange.response.downstream
        if rpc := exchange.body and exchange.body.rpc:
            # An agent answers many times, so even a request that has had answers gets the error.
            for request_id in rpc.ids or [None]:
                downstream.write(sse.encode(refusal.answer(request_id, self.kind)))
        else:  # The form in which the REST binding reports an error.
            downstream.write(sse.encode(_rest_error(exchange, refusal), b"event: error\n"))
        downstream.end()


def _find_agent(exchange: Exchange, name: str) -> Agent:
    if name == ".well-known":
        message = "The agent's name is missing. Give the client a URL that ends in a slash: /a2a/NAME/."
        raise Refusal(404, "unknown_target", message)
    return intake.find_target(exchange.snapshot.agents, name, Agent)


def _rest_error(exchange: Exchange, refusal: Refusal) -> Json:
    """The body may not have been read, so a POST is of the REST binding if its path is."""
    request = exchange.request
    is_rest = request.method != "POST" or a2a.rest_route("POST", request.path)
    is_10 = is_rest and a2a.asks_for_10(request.headers, request.query)
    return refusal.status_body() if is_10 else refusal.http_body()
