"""Sending a page, a redirect or a refusal to a browser."""

import asyncio
import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from urllib.parse import quote, unquote

from sidecar.auth.callers import Caller
from sidecar.pipeline.exchange import Exchange, Frontend
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal
from sidecar.server.pages.cookies import Cookie, read_cookie
from sidecar.server.pages.forms import CsrfField

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a form's Origin would be null.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_TITLES = {
    401: "Not signed in",
    403: "Not allowed",
    404: "Not found",
    429: "Too many requests",
    503: "Not available right now",
}
_NOTICE = "notice"
_MAX_NOTICE = 300

_templates: ModuleType | None = None


async def render(
    exchange: Exchange,
    template: str,
    /,
    *,
    status: int = 200,
    cookies: Sequence[Cookie] = (),
    forms_leave_site: bool = False,
    **values: object,
) -> None:
    """Send a page. Besides `values`, its template has `base`, `path`, `me` and `csrf`.

    Set `forms_leave_site` if posting one of its forms may end in a redirect to another site. Browsers apply
    `form-action` to every step of that redirect, and the steps at a provider cannot be known.
    """
    global _templates
    if _templates is None:  # Compiling them would hold the event loop.
        _templates = await asyncio.to_thread(importlib.import_module, "sidecar.server.pages.templates")
    csrf, me = CsrfField(exchange), signed_in_caller(exchange)
    if notice := unquote(read_cookie(exchange, _NOTICE))[:_MAX_NOTICE]:
        cookies = [*cookies, Cookie(_NOTICE, seconds=0)]
    values = {"navigation": _navigation(exchange, me), "flash": notice, **values}
    given = {"base": exchange.snapshot.public_path, "path": exchange.request.path, "me": me, "csrf": csrf}
    page = _templates.BY_NAME[template].render(given | values)
    policy = _templates.CONTENT_POLICY + ("" if forms_leave_site else "; form-action 'self'")
    headers = {"Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": policy}
    cookies = [*cookies, csrf.cookie] if csrf.cookie else cookies
    _send(exchange, status, headers, cookies, page.encode(errors="backslashreplace"))


def redirect(exchange: Exchange, location: str, *, cookies: Sequence[Cookie] = (), notice: str = "") -> None:
    """`location` is a whole URL, or a path of the gateway without the prefix of `publicUrl`.

    The next page shows `notice`, which says what was done.
    """
    if notice:
        cookies = [*cookies, Cookie(_NOTICE, quote(notice[:_MAX_NOTICE], errors="replace"), 30)]
    if location.startswith("/"):
        location = exchange.snapshot.public_path + location
    encoded = quote(location, safe="%/:@!$&'()*+,;=?#[]~", errors="replace")
    _send(exchange, 303, {"Location": encoded}, cookies)


def signed_in_caller(exchange: Exchange) -> Caller | None:
    caller = getattr(exchange, "caller", None)
    return None if caller is exchange.snapshot.authenticator.anonymous else caller


class PageFrontend(Frontend):
    async def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        exchange.response.headers |= refusal.headers
        await render(
            exchange,
            "failed.html",
            status=refusal.status,
            title=_TITLES.get(refusal.status, "That did not work"),
            refusal=refusal,
            request_id=exchange.record.request_id,
        )


FRONTEND = PageFrontend()


def _navigation(exchange: Exchange, me: Caller | None) -> list[tuple[str, str, bool]]:
    """The label and path of each part that this user may open, and whether this page is in it."""
    if me is None:
        return []
    config, parts = exchange.snapshot.config, {"/console": "Console"}
    if any(rule.action == "approve" for rule in config.rules):
        parts["/console/approvals"] = "Approvals"
    if me.is_admin and config.admin.enabled:
        parts["/admin"] = "Admin"
    current = max((path for path in parts if exchange.request.path.startswith(path)), key=len, default="")
    return [(label, path, path == current) for path, label in parts.items()]


def _send(
    exchange: Exchange, status: int, own: Mapping[str, str], cookies: Sequence[Cookie], body: bytes = b""
) -> None:
    headers = Headers({**_HEADERS, **own})
    headers.extend([("Set-Cookie", cookie.header(exchange)) for cookie in cookies])
    exchange.response.send(status, headers, body)
