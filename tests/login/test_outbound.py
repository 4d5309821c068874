"""The bound on the requests that someone who has not signed in can cause."""

from types import SimpleNamespace

import pytest

from sidecar.protocol.refusal import Refusal
from sidecar.server.login import outbound


def test_the_addresses_of_one_ipv6_host_share_its_bound(monkeypatch):
    monkeypatch.setattr(outbound, "MAX_PER_ADDRESS", 1)
    limit = outbound.OutboundLimit()

    def slot(address):
        return limit.slot(SimpleNamespace(request=SimpleNamespace(client_address=address)))

    with (
        slot("2001:db8::1"),
        slot("2001:db8:0:1::1"),
        pytest.raises(Refusal, match="Too many sign-ins"),
        slot("2001:db8::2"),
    ):
        pass
