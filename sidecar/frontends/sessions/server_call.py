"""One client's request to one server, with all that passes between the two until it is answered."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from sidecar.auth.authenticator import presented_key
from sidecar.backends import messages
from sidecar.backends.interface import Ask, McpRequest, ignore
from sidecar.frontends.sessions import input_rounds, request_state
from sidecar.frontends.sessions.background_calls import BackgroundCall, Follower, Subject
from sidecar.frontends.sessions.client import Client
from sidecar.frontends.sessions.origins import CallOrigin
from sidecar.frontends.sessions.request_state import RequestState, StateSeal
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.mcp_attempt import McpAttempt
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import jsonrpc, mcp, mcp_compat, mcp_confirm, mcp_rounds
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_client import is_logged
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing

if TYPE_CHECKING:
    from sidecar.frontends.sessions.sessions import Sessions


class ServerCall:
    """Call `prepare` before the call is admitted, and `attach` after. It is then the backend to use."""

    __slots__ = (
        "_attempt",
        "_backend",
        "_client",
        "_exchange",
        "_request",
        "_server",
        "_sessions",
        "_state",
        "_tool",
    )
    _attempt: Attempt
    _backend: McpAttempt

    def __init__(self, sessions: "Sessions", exchange: Exchange, client: Client, server: McpServer) -> None:
        self._sessions = sessions
        self._exchange = exchange
        self._client = client
        self._server = server
        self._request: Json = {}
        self._state: RequestState | None = None
        self._tool: str | None = None

    async def prepare(self, call: Call, document: object) -> Call:
        """The call, bound for the endpoint that its `requestState` or its session began on."""
        if self._client.profile.is_stateless and isinstance(document, dict):
            self._request, self._tool = document, next(iter(call.tools), None)
            if (
                document["method"] in mcp_rounds.METHODS
                and (sealed := document["params"].get("requestState")) is not None
                and not mcp_confirm.is_own(sealed)
            ):
                self._state = (await self._seal()).open(sealed, self._sessions.store.now())
                return call._replace(endpoint=self._state.endpoint or call.endpoint)
        elif self._client.session and not (self._server.endpoints.only or call.endpoint):
            return await self._sessions.affinity.route(self._client, call)
        return call

    def attach(self, attempt: Attempt) -> "ServerCall":
        self._attempt, self._backend = attempt, attempt.mcp(self._server)
        return self

    async def describe(self, request: McpRequest) -> Json:
        client = self._client
        return await self._backend.describe(
            request._replace(client=client.profile, conversation=client.conversation)
        )

    async def send_request(self, request: McpRequest) -> Json:
        client, sessions, server, caller = self._client, self._sessions, self._server, self._exchange.caller
        if client.session or client.profile.is_stateless:
            request = self._for_client(request)
            if request.method in mcp_rounds.METHODS and not self._state:
                if not server.endpoints.only:
                    self._attempt.prefer(server.session_endpoint(caller))
                endpoint = await self._attempt.choose()
                await sessions.listeners.watches.follow_call(server, caller, client, endpoint.id)
        if request.method in mcp.TASK_METHODS and (
            follower := await sessions.origins.start_at_task(server, caller, request)
        ):
            return await self._follow_to_end(follower, request)
        if client.profile.is_stateless:
            return await self._send_for_stateless(request)
        response = await self._send_here(request)
        if client.session and mcp_rounds.needs_input(response):
            return await input_rounds.answer_rounds(self._send_here, request, response, self._ask(request))
        return response

    async def _send_here(self, request: McpRequest) -> Json:
        server = self._server
        send = (
            self._send_and_bind
            if self._client.session and not server.endpoints.only
            else self._backend.send_request
        )
        response = await send(request)
        # Any replica can reach a stateless URL, and a user's own process.
        is_local = server.is_shared or not (request.client.is_stateless or server.config.isolation)
        if is_local and request.method == "tools/call" and (task := mcp.created_task(response)):
            await self._sessions.origins.record_task(self._origin(), task)
        return response

    async def _send_and_bind(self, request: McpRequest) -> Json:
        in_session = asyncio.Event()
        response = await self._backend.send_request(request._replace(in_session=in_session.set))
        if in_session.is_set():
            await self._sessions.affinity.bind(self._client, self._server.name, self._endpoint_id())
        return response

    def _origin(self) -> CallOrigin:
        client, caller = self._client, self._exchange.caller
        return CallOrigin(self._server.name, caller, client.profile, client.conversation, self._endpoint_id())

    def _ask(self, request: McpRequest) -> Ask:
        return request.ask or partial(self._sessions.answers.ask, self._client, _no_stream)

    def _for_client(self, request: McpRequest) -> McpRequest:
        client, ask, write = self._client, None, request.notify
        if client.conversation and write is not ignore:
            ask = partial(self._sessions.answers.ask, client, write)
        return request._replace(
            notify=partial(self._notify, write),
            client=client.profile,
            conversation=client.conversation,
            log_level=client.log_level,
            ask=ask,
            takes_logs=bool(client.session),
        )

    async def _notify(self, write: Callable[[Json], Awaitable[None]], message: Json) -> None:
        client, method = self._client, message.get("method")
        is_stateless = client.profile.is_stateless
        if method == mcp.LOG_MESSAGE:
            level = messages.params(message).get("level")
            if (client.log_level or not is_stateless) and is_logged(level, client.log_level):
                await write(message)
        elif method in mcp.LIST_FILTERS or (is_stateless and method == mcp.RESOURCE_UPDATED):
            user = self._exchange.caller.id
            await self._sessions.listeners.announce(self._server.name, user, client.conversation, message)
            if not is_stateless:  # It may have no listening stream.
                await write(message)
        elif not (is_stateless and method == mcp.ELICITATION_COMPLETE):
            await write(message)

    async def _send_for_stateless(self, request: McpRequest) -> Json:
        state, profile = self._state, self._client.profile
        if not state and mcp_confirm.is_own(request.params.get("requestState")):  # No guard has taken it.
            request = request._replace(params=mcp_rounds.without_round(request.params))
        if state and state.call:
            return await self._resume(state, request)
        if state and state.awaits_urls:
            if await input_rounds.has_refused_url(request.params):
                return jsonrpc.error(
                    None, -31403, "The server needs the user to open a URL, who has not agreed."
                )
            request = request._replace(params=mcp_rounds.without_round(request.params))
        elif state:
            request = request._replace(params=request.params | {"requestState": state.own})
            origins, caller = self._sessions.origins, self._exchange.caller
            if state.origin and (
                follower := await origins.start(state.replica, state.origin, caller, request)
            ):
                return await self._with_sealed_state(await self._follow_to_end(follower, request), state)
        if request.method in mcp_rounds.METHODS and profile.can_be_asked and not self._server.is_shared:
            return await self._send_parkable(request)
        return await self._with_sealed_state(await self._send_here(request))

    async def _send_parkable(self, request: McpRequest) -> Json:
        sessions, exchange = self._sessions, self._exchange
        call = BackgroundCall(exchange.caller.id, self._backend.send_request, request, sessions.budget)
        credential = presented_key(exchange.request.headers)
        call.subject = Subject(exchange.caller, self._server.key, self._tool, credential)
        try:
            event = await _next_question_or_response(call.next_event, request)
            if "method" in event:
                await sessions.peers.ready()
                call.request_memory.resize(len(exchange.body.data) if exchange.body else 0)
                state = RequestState(replica=sessions.peers.address, call=call.id, question=event["id"])
                response = input_rounds.input_required({event["id"]: event}, await self._sealed(state))
                sessions.background.park(call, event)
                self._attempt.got_reply(200)
                return response
        finally:
            if not call.parked_at:
                call.close()
        return await self._with_sealed_state(event)

    async def _resume(self, state: RequestState, request: McpRequest) -> Json:
        follower = Follower(
            self._sessions.peers, state.replica, self._exchange.caller.id, state.call, parks=True
        )
        if not await follower.resume(
            state.question, await input_rounds.answer_to(state.question, request.params)
        ):
            raise request_state.bad_state("This requestState has been used, or its call has ended.")
        event = await self._follow(follower, request)
        if "method" not in event:
            return await self._with_sealed_state(event)
        sealed = await self._sealed(state._replace(question=event["id"]))
        return input_rounds.input_required({event["id"]: event}, sealed)

    async def _follow_to_end(self, follower: Follower, request: McpRequest) -> Json:
        async def answer(question: Json) -> None:
            await follower.reply(question["id"], await self._ask(request)(question))

        asking: set[asyncio.Task[None]] = set()
        try:
            while "method" in (event := await self._follow(follower, request)):
                asking.add(task := asyncio.create_task(answer(event)))
                task.add_done_callback(asking.discard)
        finally:
            for task in asking:
                task.cancel()
        return event

    async def _follow(self, follower: Follower, request: McpRequest) -> Json:
        request.accepted()
        try:
            return await _next_question_or_response(follower.next_event, request)
        except BaseException:
            follower.drop()
            raise

    async def _with_sealed_state(self, response: Json, earlier: RequestState | None = None) -> Json:
        """`earlier` is given if the response came from the origin that it names."""
        if mcp_rounds.needs_input(response) and (own := response["result"].get("requestState")) is not None:
            if (text := request_state.as_text(own, 8 * request_state.MAX_BYTES)) is None:
                raise request_state.too_large()
            state = earlier or RequestState(self._endpoint_id())
            if self._server.is_shared and not earlier:
                origin = await self._sessions.origins.remember(self._origin())
                state = state._replace(replica=self._sessions.peers.address, origin=origin)
            sealed = await self._sealed(state._replace(own=text))
            return response | {"result": response["result"] | {"requestState": sealed}}
        if "error" in response and (urls := await input_rounds.urls_to_visit(response)):
            missing = self._client.profile.lacks(mcp.ELICIT, {"mode": "url"})
            if not missing and self._request["method"] in mcp_rounds.METHODS:
                state = RequestState(self._endpoint_id(), awaits_urls=True)
                return input_rounds.input_required(urls, await self._sealed(state))
        return response

    def _endpoint_id(self) -> str:
        is_known = self._attempt.has_sent and not self._server.endpoints.only
        return self._attempt.endpoint.id if is_known else ""

    async def _sealed(self, state: RequestState) -> str:
        return (await self._seal()).seal(state, self._sessions.store.now())

    async def _seal(self) -> StateSeal:
        digest = await pacing.run(request_state.digest_of(self._request))
        keys = self._exchange.snapshot.seal_keys
        return StateSeal(keys, self._exchange.caller.id, self._server.key, digest)


async def _next_question_or_response(next_event: Callable[[], Awaitable[Json]], request: McpRequest) -> Json:
    """Notifications go to `request`, whose progress token may not be the one that the call began with."""
    token = mcp_compat.meta(request.params).get("progressToken")
    while "method" in (event := await next_event()) and "id" not in event:
        if event["method"] != mcp.PROGRESS:
            await request.notify(event)
        elif token is not None:
            await request.notify(event | {"params": messages.params(event) | {"progressToken": token}})
    return event


async def _no_stream(message: Json) -> None:
    raise Refusal(406, "not_acceptable", "The server has a question, but this request takes no event stream.")
