"""A client of a gateway's admin API, and the options that every command which uses it has."""

import json
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

import click
from dotenv import dotenv_values

from sidecar.cli import terminal
from sidecar.cli.options import BadInput
from sidecar.network import tls
from sidecar.version import USER_AGENT

_KEY_VARIABLE = "SIDECAR_ADMIN_KEY"
_TIMEOUT_SECONDS = 10
_WARNING = re.compile(r'299 sidecar "([^"]*)"')
_NO_SUCH_ROUTE = "Check that --url is the gateway's own address, and that admin.enabled is true."


class KeyRefused(click.ClickException):
    """The admin key was refused, so retrying will not help."""


class AdminClient:
    """Every failure is a ClickException: status 2 for what the gateway calls bad input, and otherwise 1."""

    def __init__(self, url: str, ca_file: Path | None) -> None:
        if not _is_plain_http_url(url):
            raise click.BadParameter("must look like http://HOST:PORT or https://HOST", param_hint="--url")
        self.url = url
        self._ca_file = ca_file
        self._warned: set[str] = set()

    def ask(self, method: str, route: str, body: Mapping[str, Any] | None = None, **query: Any) -> Any:
        """The JSON answer of a route under /admin/api, or {} if it has none. Nothing is sent for a None."""
        given = {name: value for name, value in (body or {}).items() if value is not None}
        with self.open(method, route, None if body is None else json.dumps(given).encode(), query) as reply:
            if method != "GET" and reply.status == 200:  # A gateway confirms a change with 201 or 204.
                raise self._not_a_gateway()
            return self.read(reply)

    def delete(self, route: str, id: str) -> Any:
        return self.ask("DELETE", f"{route}/{quote(id, safe='', errors='replace')}")

    @contextmanager
    def open(
        self,
        method: str,
        route: str,
        body: bytes | None = None,
        query: Mapping[str, Any] | None = None,
        *,
        media_type: str = "application/json",
        timeout: float = _TIMEOUT_SECONDS,
    ) -> Iterator[HTTPResponse]:
        headers = {"Authorization": f"Bearer {_key()}".encode().decode("latin-1")}  # urllib sends Latin-1.
        if body is not None:
            headers["Content-Type"] = media_type
        given = {name: value for name, value in (query or {}).items() if value is not None}
        address = f"{self.url.rstrip('/')}/admin/api/{route}?{urlencode(given, errors='replace')}"
        try:
            request = Request(address.removesuffix("?"), body, headers, method=method)
            with _opener(self._ca_file).open(request, timeout=timeout) as reply:
                yield reply
        except HTTPError as error:
            raise self._failure(error, had_input=body is not None or bool(given)) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = terminal.visible(str(getattr(error, "reason", error)))
            raise click.ClickException(f"Cannot reach {self.url}: {cause}") from None

    def read(self, reply: HTTPResponse) -> Any:
        """Parse an answer, and show its warnings."""
        body = reply.read()
        for warning in _WARNING.findall(reply.headers.get("Warning", "")):
            if warning not in self._warned:
                self._warned.add(warning)
                terminal.note(f"Warning: {warning}")
        with self.understanding():
            return {} if reply.status == 204 else json.loads(body)

    @contextmanager
    def understanding(self) -> Iterator[None]:
        """Wraps the code that takes an answer apart."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._not_a_gateway() from None

    def _not_a_gateway(self) -> click.ClickException:
        return click.ClickException(f"{self.url} answered, but not as a sidecar gateway does.")

    def _failure(self, error: HTTPError, had_input: bool) -> click.ClickException:
        try:
            message = terminal.visible(str(json.load(error)["error"]["message"]))
        except (ValueError, LookupError, TypeError, OSError, HTTPException):
            message = ""
        if error.code == 404 and (not message or message.startswith("There is no such route")):
            message = _NO_SUCH_ROUTE
        kind = KeyRefused if error.code in (401, 403) else click.ClickException
        if error.code == 400 and had_input:
            kind = BadInput
        return kind(f"{self.url} answered HTTP {error.code}. {message}".strip())


def admin_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url, --ca-file and --json. The command gets an AdminClient first, and `as_json` by name."""

    @click.option(
        "--url", default="http://127.0.0.1:8080", show_default=True, help="Any replica of the fleet."
    )
    @click.option(
        "--ca-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="PEM certificates to trust for an https URL, in place of the system's.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the admin API's answer as it is.")
    @wraps(command)
    def with_client(url: str, ca_file: Path | None, **options: Any) -> None:
        command(AdminClient(url, ca_file), **options)

    return with_client


def _key() -> str:
    key = (os.environ.get(_KEY_VARIABLE) or dotenv_values(".env").get(_KEY_VARIABLE) or "").strip()
    if not key or not key.isprintable():
        raise click.UsageError(
            f"Set {_KEY_VARIABLE} to the API key of a user who has admin: true. A change needs admin: write."
        )
    return key


def _is_plain_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_address and parts.username is None


class _NoRedirects(HTTPRedirectHandler):
    """Refuses redirects, because urllib would send the admin key to any host."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _opener(ca_file: Path | None) -> OpenerDirector:
    try:
        context = tls.client_context(tls.TlsFiles(ca_file))
    except ssl.SSLError:
        raise click.BadParameter("holds no certificate in PEM format", param_hint="--ca-file") from None
    opener = build_opener(_NoRedirects, HTTPSHandler(context=context))
    opener.addheaders = [("User-Agent", USER_AGENT)]
    return opener
