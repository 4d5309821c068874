"""One page of a long list, so that no render grows with the configuration."""

from collections.abc import Sequence
from typing import Generic, TypeVar
from urllib.parse import urlencode

from sidecar.pipeline.exchange import Exchange
from sidecar.server.pages.forms import read_query

_T = TypeVar("_T")


class Page(Generic[_T]):
    """The part of `items` that the query's `parameter` asks for. The macro `pager` shows its links."""

    def __init__(
        self, exchange: Exchange, items: Sequence[_T], size: int = 50, parameter: str = "page"
    ) -> None:
        self._query = read_query(exchange)
        self._parameter = parameter
        asked = self._query.get(parameter, "")[:9]
        self.total = len(items)
        self.count = max(1, -(-self.total // size))
        self.number = min(max(1, int(asked) if asked.isdecimal() else 1), self.count)
        self.start = (self.number - 1) * size
        self.items = items[self.start : self.start + size]

    def link(self, number: int) -> str:
        return "?" + urlencode(self._query | {self._parameter: str(number)}, errors="replace")
