"""What must hold for anything that a browser sends, and for others' text on a page."""

import html
import json
import posixpath
import re
from contextlib import suppress
from ipaddress import ip_network
from types import SimpleNamespace
from urllib.parse import unquote, urlencode, urljoin, urlsplit

from sidecar.guards.held_calls import canonical
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import finish
from sidecar.protocol.refusal import Refusal
from sidecar.server.client_address import client_address, network_of
from sidecar.server.console.arguments import lay_out
from sidecar.server.pages import safe_next
from sidecar.server.pages.cookies import read_cookie
from sidecar.server.pages.forms import parse_fields

SITE = "https://gateway.example"


def the_next_page_is_one_of_our_own(path):
    chosen = safe_next(path)
    assert re.fullmatch(r"[!-~]+", chosen)
    reached = urlsplit(urljoin(f"{SITE}/console/sign-in", chosen.replace("\\", "/")))
    assert f"{reached.scheme}://{reached.netloc}" == SITE
    # A browser takes %2e for a dot, and decodes nothing else.
    resolved = posixpath.normpath(re.sub("%2e", ".", reached.path, flags=re.IGNORECASE))
    assert resolved.split("/")[1] in ("console", "admin", "connect", "oauth")


def a_form_has_one_value_for_each_field(text, value):
    assert parse_fields(urlencode({"a": text, f"b{text}": value})) == {"a": text, f"b{text}": value}
    with suppress(Refusal):
        fields = parse_fields(text)
        names = [unquote(pair.partition("=")[0].replace("+", " ")) for pair in text.split("&") if pair]
        assert list(fields) == names
        assert parse_fields(urlencode(fields)) == fields


def a_cookie_is_read_only_under_its_whole_name(first, second):
    request = SimpleNamespace(headers=Headers([("Cookie", first), ("Cookie", second)]))
    exchange = SimpleNamespace(request=request, public_url=SITE, snapshot=SimpleNamespace(public_path=""))
    pairs = [pair.strip(" ").partition("=") for pair in f"{first};{second}".split(";")]
    sent = [value for name, _, value in pairs if name == "__Host-sidecar-session"]
    value = read_cookie(exchange, "session")
    assert value.isascii()
    assert value.rstrip(" ") in ("", *sent)


def a_client_cannot_choose_its_address(claimed):
    def seen(forwarded):
        return client_address("10.0.0.1", Headers({"X-Forwarded-For": forwarded}), [ip_network("10.0.0.0/8")])

    assert seen(f"{claimed}, 192.0.2.7, 10.0.0.2") == "192.0.2.7"
    assert ip_network(seen(claimed)).subnet_of(ip_network(network_of(seen(claimed))))


def an_approver_sees_the_arguments_and_no_markup(body):
    try:
        compact = canonical(json.loads(body)).decode()
    except (ValueError, RecursionError):
        return
    page = re.sub(r"</?bdi>", "", str(finish(lay_out(compact))))
    assert not re.search("[<>]", re.sub(r"<mark>U\+\w+</mark>", "", page))
    assert page.replace("\n", "").isprintable()
    shown = html.unescape(re.sub(r"<mark>U\+(\w+)</mark>", lambda match: chr(int(match[1], 16)), page))
    assert canonical(json.loads(shown)).decode() == compact
