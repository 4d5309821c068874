"""Matching a request to a row of the route table, and running that row in the pipeline."""

import re
from collections.abc import Awaitable, Callable, Container, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp.http import RawRequestMessage

from sidecar.auth.policy import Denial
from sidecar.pipeline.exchange import ClientRequest, Exchange, Frontend
from sidecar.pipeline.load import Meter
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.refusal import Refusal
from sidecar.server import access
from sidecar.server.client_address import client_address
from sidecar.server.downstream import HttpDownstream
from sidecar.server.shedding import Shedding

Check = Callable[[Exchange], Awaitable[None]]

_ROOTS = ("mcp", "a2a", "v1", "admin", ".well-known")
_PAGE_ROOTS = ("oauth", "connect", "console", "client-metadata.json")
_HTTP_METHODS = frozenset(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
_MAX_KNOWN_PATHS = 4096
_MAX_KNOWN_PATH_LENGTH = 200


class Route(NamedTuple):
    """`pattern` is a regular expression for the whole path. Its groups are passed to `handler`."""

    pattern: str
    handler: Callable[..., Awaitable[None]]
    checks: Sequence[Check] = ()
    methods: Sequence[str] = ("GET", "HEAD")  # Empty for any.
    frontend: Frontend = Frontend()
    names: Container[str] | None = None  # If set, the first group must be one of these once decoded.
    is_logged: bool = True
    may_be_shed: bool = True  # A request that fails the checks always may.


# A route, the groups of its pattern, and the labels of the method and the target.
_Match = tuple[Route, tuple[str, ...], str, str]


class Router:
    """The first row whose path and method match serves the request. `unmatched` serves any other path."""

    def __init__(
        self,
        pipeline: Pipeline,
        shedding: Shedding,
        snapshot: Snapshot,
        routes: Sequence[Route],
        unmatched: Route,
    ) -> None:
        self._pipeline = pipeline
        self._shedding = shedding
        self._snapshot = snapshot
        self._routes = [(re.compile(route.pattern, re.DOTALL).fullmatch, route) for route in routes]
        self._unmatched = unmatched
        self._trusted_proxies = snapshot.config.trusted_proxies
        self._known: dict[tuple[str, str], _Match] = {}  # By method and path. It is emptied when full.

    def serve(self, downstream: HttpDownstream) -> Awaitable[None]:
        meter = Meter(self._shedding.load)
        return meter.run(self._serve(downstream, meter))

    async def _serve(self, downstream: HttpDownstream, meter: Meter) -> None:
        shedding, connection = self._shedding, downstream.connection
        request = self._read_head(downstream.request_head, connection.peer)
        known = self._known.get((request.method, request.path))
        route, parameters, method, target = known or self._learn(request)
        exchange = Exchange(request, downstream, route.frontend, self._snapshot, self._pipeline.budget)
        exchange.record.method, exchange.record.target = method, target
        async with self._pipeline.running(exchange, is_logged=route.is_logged):
            try:
                for check in route.checks:
                    await check(exchange)
                    if exchange.response.has_begun:  # A CORS preflight.
                        await shedding.admit(exchange, meter, connection)
                        return
            except Refusal as refusal:
                await shedding.admit(exchange, meter, connection)
                if isinstance(refusal, Denial):
                    await access.read_for_refusal(exchange)
                raise
            admit = shedding.admit if route.may_be_shed else shedding.admit_always
            await admit(exchange, meter, connection)
            await route.handler(exchange, *parameters)

    def _read_head(self, head: RawRequestMessage, peer: str) -> ClientRequest:
        if not (path_qs := head.path).startswith("/"):
            path_qs = (head.url.relative() if head.url.absolute else head.url).raw_path_qs
        path, _, query = path_qs.partition("#")[0].partition("?")
        public_path = self._snapshot.public_path
        if public_path and path.startswith(f"{public_path}/"):  # An Ingress may not have stripped it.
            inner = path.removeprefix(public_path)
            root = inner.split("/")[1]
            if root in _ROOTS or (root in _PAGE_ROOTS and not self._names_target(path)):
                path = inner
        client = client_address(peer, head.headers, self._trusted_proxies)
        return ClientRequest(head.method, path, query, head.headers, peer, client)

    def _names_target(self, path: str) -> bool:
        """Under the prefix /mcp, a server that is named `console` keeps its path /mcp/console."""
        _, root, name, *_ = path.split("/")
        config = self._snapshot.config
        names = {"mcp": (config.mcp_servers, config.toolsets), "a2a": (config.agents,)}
        return any(unquote(name) in each for each in names.get(root, ()))

    def _learn(self, request: ClientRequest) -> _Match:
        route, parameters = self._match(request)
        method = request.method if request.method in _HTTP_METHODS else "other"
        match = route, parameters, method, route.frontend.target_label(self._snapshot, *parameters)
        if len(request.path) <= _MAX_KNOWN_PATH_LENGTH:
            if len(self._known) >= _MAX_KNOWN_PATHS:
                self._known.clear()
            self._known[request.method, request.path] = match
        return match

    def _match(self, request: ClientRequest) -> tuple[Route, tuple[str, ...]]:
        other_methods: list[Route] = []
        for matches, route in self._routes:
            match = matches(request.path)
            if match and (route.names is None or unquote(match[1]) in route.names):
                if not route.methods or request.method in route.methods:
                    return route, match.groups("")
                other_methods.append(route)
        if not other_methods:
            return self._unmatched, ()
        allowed = [method for route in other_methods for method in route.methods]
        return other_methods[0]._replace(handler=partial(_method_not_allowed, allowed)), ()


async def _method_not_allowed(allowed: list[str], exchange: Exchange) -> None:
    message = f"This route takes only {' and '.join(method for method in allowed if method != 'HEAD')}."
    raise Refusal(405, "method_not_allowed", message, headers={"Allow": ", ".join(allowed)})
