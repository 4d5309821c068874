"""The gateway's own GET of a JSON document."""

import gzip

import pytest
from aiohttp import web

from sidecar.network.tcp import is_public
from sidecar.upstream.fetch import MAX_REDIRECTS, Fetcher
from sidecar.upstream.interface import UpstreamError
from sidecar.version import USER_AGENT
from tests.support.waiting import PATIENCE, forever, wait_until


def fetcher(**options):
    return Fetcher(**{"proxy": None, "ca_file": None, "timeout": PATIENCE, "max_bytes": 1000} | options)


def fetch(url, **options):
    return fetcher(**options).get_json(url)


async def test_a_document_is_fetched_with_a_user_agent_and_no_connection_is_left(target):
    target.answers({"a": 1})
    assert await fetch(f"{target.url}/keys?tenant=1") == {"a": 1}
    assert (target.last.path, target.last.headers["User-Agent"]) == ("/keys?tenant=1", USER_AGENT)
    await wait_until(lambda: target.last.disconnected)


async def test_a_redirect_to_another_host_does_not_get_the_urls_password(target, start_target):
    other = await start_target()
    other.answers({"a": 1})

    async def redirect(arrival):
        return web.Response(status=302, headers={"Location": "b" if arrival.path == "/a" else other.url})

    target.handler = redirect
    assert await fetch(f"http://me:secret@127.0.0.1:{target.port}/a") == {"a": 1}
    assert ["Authorization" in each.headers for each in target.arrivals + other.arrivals] == [
        True,
        True,
        False,
    ]


async def test_https_never_leads_to_http(secure, target, ca):
    secure.answers(status=301, headers={"Location": target.url})
    with pytest.raises(UpstreamError, match="from https to http"):
        await fetch(secure.url, ca_file=ca.path)
    assert not target.arrivals


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((b"{}", 404), "answered HTTP 404"),
        ((b"<html>",), "not JSON"),
        ((b" " * 1001,), "more than 1000 bytes"),
        ((gzip.compress(b" " * 100_000), 200, {"Content-Encoding": "gzip"}), "more than 1000 bytes"),
        ((b"", 302, {"Location": "/again"}), f"more than {MAX_REDIRECTS} times"),
        ((b"", 302, {"Location": "ftp://127.0.0.1:1/"}), "not a valid http or https"),
        ((b"", 302, {"Location": "http://[/"}), "not a valid http or https"),
    ],
)
async def test_a_bad_answer_is_named(target, answer, words):
    target.answers(*answer)
    with pytest.raises(UpstreamError, match=words):
        await fetch(target.url)


async def test_a_body_that_never_ends_is_cut(target):
    target.streams(b"{", forever, content_type="application/json")
    with pytest.raises(UpstreamError, match=r"0\.1 s"):
        await fetch(target.url, timeout=0.1)


async def test_a_post_follows_no_redirect(target, start_target):
    other = await start_target()

    async def redirect(arrival):
        return web.Response(status=307, headers={"Location": other.url})

    target.handler = redirect
    fetched = await fetcher().request("POST", target.url, {"Authorization": "Basic c2VjcmV0"}, b"code=1")
    assert (fetched.status, len(target.arrivals), other.arrivals) == (307, 1, [])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_a_private_address_is_not_connected_to_when_only_public_ones_are_allowed(target, host):
    with pytest.raises(UpstreamError, match="private address"):
        await fetch(f"http://{host}:{target.port}/", public_only=True)
    assert target.arrivals == []


def test_which_addresses_are_public():
    public = ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
    private = ["10.0.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1", "fd00::1", "fec0::1"]
    private += ["::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1"]
    assert list(filter(is_public, public + private)) == public
