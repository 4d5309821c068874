import json
import os
import time
from http.client import HTTPException
from typing import TYPE_CHECKING, Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

import click
from dotenv import dotenv_values

if TYPE_CHECKING:
    from rich.table import Table

_KEY_VARIABLE = "SIDECAR_ADMIN_KEY"
_TIMEOUT_SECONDS = 10
_WATCH_SECONDS = 2
_WINDOWS = ("Minute", "Hour", "Day", "Month")
_COLOURS = {"healthy": "green", "closed": "green", "unhealthy": "red", "open": "red", "half_open": "yellow"}


@click.command()
@click.option("--url", default="http://127.0.0.1:8080", show_default=True, help="Any replica of the fleet.")
@click.option("--json", "as_json", is_flag=True, help="Print the admin API's answer as it is.")
@click.option("--watch", is_flag=True, help=f"Ask again every {_WATCH_SECONDS} s until interrupted.")
def status(url: str, as_json: bool, watch: bool) -> None:
    """Show the fleet's targets. The key comes from SIDECAR_ADMIN_KEY.

    Exits with 1 if the gateway cannot be asked, a target is unhealthy or a breaker is not closed.
    """
    from rich.console import Console

    key = (os.environ.get(_KEY_VARIABLE) or dotenv_values(".env").get(_KEY_VARIABLE) or "").strip()
    if not key or not key.isprintable():
        raise click.UsageError(f"Set {_KEY_VARIABLE} to the API key of a user who has admin: true.")
    if not url.startswith(("http://", "https://")):
        raise click.BadParameter("must start with http:// or https://", param_hint="--url")
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200  # A pipe has no edge to wrap at.

    def show(page: Any) -> None:
        if as_json:
            click.echo(json.dumps(page, indent=None if watch else 2))
        else:
            console.print(_table(page))

    if not watch:
        show(page := _fetch(url, key))
        raise SystemExit(any(map(_is_in_trouble, page["mcpServers"] + page["agents"])))
    try:
        while True:
            try:
                page = _fetch(url, key)
            except click.ClickException as error:  # A replica that restarts should not end the watch.
                error.show()
            else:
                if not as_json:
                    console.clear()
                show(page)
            time.sleep(_WATCH_SECONDS)
    except KeyboardInterrupt:
        pass


class _NoRedirects(HTTPRedirectHandler):
    """urllib would take the admin's key along to any host."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _fetch(url: str, key: str) -> Any:
    try:
        request = Request(f"{url.rstrip('/')}/admin/api/targets", headers={"Authorization": f"Bearer {key}"})
        with build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS) as response:
            body = response.read()
    except HTTPError as error:
        raise click.ClickException(
            f"{url} answered HTTP {error.code}. {_explanation(error)}".strip()
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        raise click.ClickException(f"Cannot reach {url}: {getattr(error, 'reason', error)}") from None
    try:
        page = json.loads(body)
        return {"mcpServers": list(page["mcpServers"]), "agents": list(page["agents"])}
    except (ValueError, LookupError, TypeError):
        raise click.ClickException(f"{url} answered, but not as a sidecar gateway does.") from None


def _explanation(error: HTTPError) -> str:
    try:
        return str(json.load(error)["error"]["message"])
    except (ValueError, LookupError, TypeError, OSError):
        return ""


def _is_in_trouble(target: Any) -> bool:
    return bool(target["health"]["state"] == "unhealthy" or target["breaker"]["state"] != "closed")


def _table(page: Any) -> "Table":
    from rich.table import Column, Table
    from rich.text import Text

    def coloured(state: str) -> Text:
        return Text(state, style=_COLOURS.get(state, "dim"))

    names = (Column(heading, no_wrap=True) for heading in ("Kind", "Target", "Health", "Breaker"))
    counts = (Column(window, justify="right", no_wrap=True) for window in _WINDOWS)
    table = Table(*names, *counts, "Last error", box=None, pad_edge=False)
    for kind, section in (("mcp", "mcpServers"), ("agent", "agents")):
        for target in page[section]:
            table.add_row(
                kind,
                target["name"],
                coloured(target["health"]["state"]),
                coloured(target["breaker"]["state"]),
                *(str(target["counters"][f"requestsPer{window}"]) for window in _WINDOWS),
                Text(target["health"]["lastError"]),
            )
    return table
