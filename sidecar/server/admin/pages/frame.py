"""What every admin page has: the tabs, and the state of the store."""

from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.server.admin.status import Status
from sidecar.server.pages.forms import read_query
from sidecar.server.pages.rendering import render

_T = TypeVar("_T")

# The field by which a block names a target of each kind.
TARGET_FIELDS = {"mcp": "server", "agent": "agent"}


class Frame:
    def __init__(self, status: Status) -> None:
        self._status = status

    async def show(
        self, exchange: Exchange, template: str, /, *, refusal: Refusal | None = None, **values: Any
    ) -> None:
        """With a refusal, the page has its status, shows its message, and marks the fields that it names."""
        await pacing.checkpoint()
        await render(
            exchange,
            f"admin/{template}.html",
            status=refusal.status if refusal else 200,
            problem=refusal.message.removeprefix("body: ") if refusal else "",
            store=self._status.store(exchange.snapshot),
            link=partial(_link, exchange.snapshot.public_path),
            target_fields=TARGET_FIELDS,
            **values,
        )


def filled(fields: dict[str, str]) -> dict[str, str]:
    """A form sends its empty fields too, and pasted text often ends in a space."""
    return {name: value.strip() for name, value in fields.items() if value.strip()}


def search_text(exchange: Exchange) -> str:
    return read_query(exchange).get("q", "").strip()


async def containing(text: str, candidates: Iterable[tuple[_T, Iterable[object]]]) -> list[_T]:
    """Each item that has the text in one of its values, in any case."""
    wanted, found = text.casefold(), []
    for item, values in candidates:
        if not wanted or any(wanted in str(value).casefold() for value in values):
            found.append(item)
        await pacing.checkpoint()
    return found


def _link(base: str, page: str = "", /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{base}/admin/{page}".removesuffix("/") + (
        f"?{urlencode(given, errors='replace')}" if given else ""
    )
