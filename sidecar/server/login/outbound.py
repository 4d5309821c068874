"""A bound on the requests that someone who has not signed in can make the gateway send."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.server.client_address import network_of

MAX_AT_ONCE = 256
MAX_PER_ADDRESS = 32  # For IPv6, for each /64.


class OutboundLimit:
    def __init__(self) -> None:
        self._by_address = Counter[str]()

    @contextmanager
    def slot(self, exchange: Exchange) -> Iterator[None]:
        address = network_of(exchange.request.client_address)
        if self._by_address[address] >= MAX_PER_ADDRESS or self._by_address.total() >= MAX_AT_ONCE:
            raise Refusal(
                503, "overloaded", "Too many sign-ins are under way. Try again shortly.", retry_after=5
            )
        self._by_address[address] += 1
        try:
            yield
        finally:
            self._by_address -= Counter([address])
