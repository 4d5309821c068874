"""Reading what a browser submits, and proving that it came from one of the gateway's own pages."""

import hmac
import secrets
from urllib.parse import parse_qsl, urlsplit

from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.server.pages.cookies import SESSION, Cookie, read_cookie

MAX_FORM_BYTES = 32 * 1024
_MAX_FIELDS = 100
_COOKIE = "form"


class CsrfField:
    """The hidden field of a form, as `{{ csrf }}`. Before sign-in, its first use makes a `cookie` to set."""

    def __init__(self, exchange: Exchange) -> None:
        self._secret = _secret(exchange)
        self.cookie: Cookie | None = None

    def __html__(self) -> str:
        if not self._secret:
            self._secret = secrets.token_urlsafe(32)
            self.cookie = Cookie(_COOKIE, self._secret)
        return f'<input type="hidden" name="csrf" value="{_token(self._secret)}">'


def read_query(exchange: Exchange) -> dict[str, str]:
    return parse_fields(exchange.request.query)


async def read_small_body(exchange: Exchange) -> bytes:
    body = b""
    while chunk := await exchange.response.downstream.read():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise Refusal(413, "too_large", f"The body is larger than {MAX_FORM_BYTES} bytes. Send less.")
        exchange.reserve(len(body))
    return body


async def read_form(exchange: Exchange) -> dict[str, str]:
    """The fields of a posted form. Raises a Refusal unless a page gave this browser the form."""
    body = await read_small_body(exchange)
    fields, secret = parse_fields(body.decode(errors="replace")), _secret(exchange)
    has_token = hmac.compare_digest(fields.pop("csrf", "").encode(), _token(secret).encode())
    if not (secret and has_token and _is_from_own_page(exchange)):
        message = (
            "This form is out of date, or came from another site. Go back, reload the page and try again. "
            "The browser must accept cookies."
        )
        raise Refusal(403, "bad_form", message)
    return fields


def parse_fields(text: str) -> dict[str, str]:
    try:
        pairs = parse_qsl(text, keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Refusal(400, "malformed", f"The request has more than {_MAX_FIELDS} fields.") from None
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise Refusal(400, "malformed", "The request gives a field twice. Give each once.")
    return fields


def _secret(exchange: Exchange) -> str:
    return read_cookie(exchange, SESSION) or read_cookie(exchange, _COOKIE)


def _token(secret: str) -> str:
    return hmac.digest(secret.encode(), b"sidecar form", "sha256").hex()


def _is_from_own_page(exchange: Exchange) -> bool:
    """The token is not enough, since another port of this host or a sibling domain can plant a cookie."""
    headers = exchange.request.headers
    if "Sec-Fetch-Site" in headers:
        return headers["Sec-Fetch-Site"] in ("same-origin", "none")
    own = (
        headers.get("Host", "").lower(),
        urlsplit(exchange.snapshot.config.public_url or "").netloc.lower(),
    )
    return "Origin" not in headers or headers["Origin"].lower().partition("://")[2] in filter(None, own)
