"""What a caller is told when the store is unavailable or a collection is full."""

from collections.abc import Iterator
from contextlib import contextmanager

from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull


class StoreUnavailable(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(503, "store_unavailable", message, retry_after=1)


@contextmanager
def as_refusals(*, down: str, full: str) -> Iterator[None]:
    """Turn StoreDown and CollectionFull into refusals with these messages."""
    try:
        yield
    except StoreDown:
        raise StoreUnavailable(down) from None
    except CollectionFull:
        raise Refusal(503, "records_full", full, retry_after=60) from None
