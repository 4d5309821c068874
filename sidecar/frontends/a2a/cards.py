"""Finding an agent's card, serving it with the gateway's URLs, and learning the agent's paths from it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from sidecar.frontends.a2a.fetch import AgentFetcher, AgentReply
from sidecar.frontends.a2a.paths import unknown_operation, with_one_path
from sidecar.pipeline.call import Call, RequestBody, ResponseFilter
from sidecar.pipeline.errors import too_many_values
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.target import Agent
from sidecar.protocol import a2a, a2a_cards, json_skim, jsonrpc
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import BadGateway, Refusal

_NOT_THERE = (404, 405)
_DESCRIBE_THE_ORIGINAL = ("Content-Length", "Last-Modified", "Content-Digest", "Accept-Ranges")
_FOR_SHARED_CACHES = ("Surrogate-Control", "CDN-Cache-Control")
_PATHS_SECONDS = 60


class _Found(NamedTuple):
    reply: AgentReply
    card: Json | None
    at_root: bool = False


class Cards:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        # For each agent and version, its interfaces' paths and when they were read. A reload drops them.
        self._paths: WeakKeyDictionary[Agent, dict[bool, tuple[set[str], float]]] = WeakKeyDictionary()

    async def serve(self, exchange: Exchange, agent: Agent, call: Call, *, is_private: bool) -> None:
        """Answer a GET or a HEAD. The card is always fetched whole, since the tag is of the rewritten one."""
        call, attempt = await self._pipeline.admit(exchange, call)
        if is_private:  # A path that only ends like a card's might be any other of the agent's.
            route = a2a.card_route(call.subpath, agent.card_paths)
            if route is None:
                raise unknown_operation(agent)
            await self.require_interface(exchange, agent, route.interfaces)
            call = with_one_path(call, route)
        (status, headers, body), card, at_root = await _find(
            AgentFetcher(self._pipeline, exchange, attempt), agent, call
        )
        if card is not None:
            body = jsonrpc.dump(_rewrite(exchange, agent, card, at_root=at_root))
            for name in (*_DESCRIBE_THE_ORIGINAL, *_FOR_SHARED_CACHES):
                headers.popall(name, None)
            headers["Cache-Control"] = a2a_cards.cache_control(headers.getall("Cache-Control", ()))
            headers["ETag"] = a2a_cards.entity_tag(body)
            if a2a_cards.is_current(headers["ETag"], exchange.request.headers.getall("If-None-Match", ())):
                status = 304
            else:
                headers["Content-Length"] = str(len(body))
        exchange.response.send(status, headers, body)

    async def require_interface(self, exchange: Exchange, agent: Agent, paths: set[str]) -> None:
        """Refuse unless one of these paths is the agent's URL itself, or an interface in its card."""
        if "/" in paths:
            return
        is_10 = a2a.asks_for_10(exchange.request.headers, exchange.request.query)
        known = self._paths.setdefault(agent, {})
        published, read_at = known.get(is_10, (set(), 0.0))
        if read_at <= (now := self._pipeline.store.now()) - _PATHS_SECONDS:
            try:
                published = await self._read_paths(exchange, agent, is_10=is_10)
            except Refusal:
                if published.isdisjoint(paths):
                    raise
            known[is_10] = (published, now)
        if published.isdisjoint(paths):
            raise unknown_operation(agent)

    async def _read_paths(self, exchange: Exchange, agent: Agent, *, is_10: bool) -> set[str]:
        # None of the caller's headers are sent, because the answer is kept for everyone.
        headers = Headers({a2a.VERSION_HEADER: "1.0"} if is_10 else {})
        call = Call(exchange.caller, agent, "GET", agent.card[1:], headers, RequestBody(b"", None))
        attempt = self._pipeline.attempt(agent, exchange.caller)
        try:
            found = await _find(AgentFetcher(self._pipeline, exchange, attempt), agent, call)
            attempt.report()
        finally:
            attempt.close()
        if found.card is None:
            message = (
                f"The {agent.title} answered HTTP {found.reply.status} with no card, and with private tasks "
                "only the paths in its card are served. Tell its operator."
            )
            raise BadGateway("bad_reply", message)
        return a2a_cards.interface_paths(found.card, attempt.endpoint.url)


def card_filter(exchange: Exchange, agent: Agent) -> ResponseFilter:
    """For a card that answers a POST, as the whole reply or as a JSON-RPC result."""

    async def apply(response: Json, status: int) -> Json | None:
        result = response.get("result")
        if isinstance(result, dict) and a2a_cards.is_card(result):
            return response | {"result": _rewrite(exchange, agent, json_skim.load_all(result))}
        if status < 300 and a2a_cards.is_card(response):
            return _rewrite(exchange, agent, json_skim.load_all(response))
        return None

    return ResponseFilter(apply)


async def _find(fetcher: AgentFetcher, agent: Agent, call: Call) -> _Found:
    """A card that is not at a well-known path under the URL may be at `card`, or at the root of the host."""
    call = call._replace(http_method="GET", body=RequestBody(b"", None))
    first = await fetcher.fetch(call)
    path, url = a2a.normalize_path(call.subpath), fetcher.attempt.endpoint.url
    if first.status not in _NOT_THERE or path not in a2a.WELL_KNOWN_PATHS:
        return _Found(first, await _card_in(agent, first))
    if path != agent.card_paths[0]:
        reply = await fetcher.try_fetch(call._replace(subpath=agent.card[1:]))
        if reply and (card := await _card_in(agent, reply)):
            return _Found(reply, card)
    if url.path != "/":
        reply = await fetcher.try_fetch(call._replace(path=path))
        # On a host with several agents, it may be the card of another.
        if reply and (card := await _card_in(agent, reply)) and a2a_cards.interface_paths(card, url):
            return _Found(reply, card, at_root=True)
    return _Found(first, None)


async def _card_in(agent: Agent, reply: AgentReply) -> Json | None:
    try:
        document = await reply.document()
        is_card = isinstance(document, dict) and a2a_cards.is_card(document)
        return json_skim.load_all(document) if is_card else None
    except TooManyValues:
        raise too_many_values(agent) from None


def _rewrite(exchange: Exchange, agent: Agent, card: Json, *, at_root: bool = False) -> Json:
    assert exchange.attempt
    url, public_url = exchange.attempt.endpoint.url, exchange.public_url + agent.route
    needs_key = not exchange.snapshot.authenticator.anonymous
    return a2a_cards.rewrite(card, url, public_url, needs_key=needs_key, at_root=at_root)
