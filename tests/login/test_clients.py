"""Registration, and clients whose id is the URL of their metadata."""

import asyncio
import json
import os
import socket
import threading
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from sidecar.server.login import outbound
from tests.support.certificates import Authority
from tests.support.gateway import AGENT, SERVER
from tests.support.oauth_client import REDIRECT_URI
from tests.support.waiting import wait_until

UNSAFE_URIS = [
    "http://app.example/back",
    "http://127.0.0.1.app.example/back",
    "http://app.example\\@127.0.0.1/back",
    "https://user@app.example/back",
    "https://app.example/back#part",
    "https://app.example:port/",
    "https:/app.example",
    "https://app.example/a/%2E./back",
    "https://app%2Eexample/",
    "https://app.example/\r\nSet-Cookie: a=b",
    "JavaScript://app.example/%0Aalert(1)",
    "data:/text",
    "file:///tmp/back",
    "/back",
    7,
]


async def test_registration_takes_the_redirect_uris_of_real_clients_and_no_unsafe_one(start_site):
    client = (await start_site(login={"redirectSchemes": ["cursor", "com.example.*"]})).client()
    for uri in (
        "http://localhost:8/",
        "https://app.example/b?a=1",
        "cursor://app/back",
        "com.example.app:/b",
    ):
        assert (await client.register(redirect_uris=[uri])).status == 201
        back = await client.send("GET", await client.callback_url(redirect_uri=uri))
        assert back.headers["Location"].startswith(uri)
    for uri in UNSAFE_URIS:
        assert (await client.register(redirect_uris=[uri])).error == "invalid_redirect_uri", uri


async def test_an_applications_scheme_must_be_listed_since_some_lead_to_any_site(start_site, client):
    chosen = (await start_site(login={"redirectSchemes": ["editor"]})).client()
    for each, uri, status in [
        (client, "x-safari-https://app.example/back", 400),
        (client, "googlechromes://app.example/back", 400),
        (client, "editor://app/back", 400),
        (chosen, "Editor://app/back", 200),
        (chosen, "cursor://app/back", 400),
        (client, "cursor://app/back", 400),
        (client, "com.example.browser://app.example/back", 400),
        (client, REDIRECT_URI, 200),
    ]:
        await each.register(redirect_uris=[uri, REDIRECT_URI])
        page = await each.consent_page(redirect_uri=uri)
        assert (page.status, "login.redirectSchemes" in page.text) == (status, status == 400), uri


async def test_no_code_goes_to_a_target_under_the_gateways_own_name(start_site):
    site = await start_site(prefix="/gateway")
    client, origin = site.client(), site.url.removesuffix("/gateway")
    for path, status in [
        (f"/gateway{SERVER}/back", 400),
        ("/gateway//%6Dcp/search/back", 400),
        (f"{AGENT}/back", 400),
        ("/chat/api/mcp/back", 200),
    ]:
        await client.register(redirect_uris=[origin + path])
        assert (await client.consent_page(redirect_uri=None)).status == status, path


async def test_an_id_made_by_hand_is_held_to_the_same_rules(client):
    for uri, status in [(REDIRECT_URI, 200), *((uri, 400) for uri in UNSAFE_URIS)]:
        client.id = "client-1." + urlsafe_b64encode(json.dumps(["", "", [uri], ""]).encode()).decode()
        assert (await client.consent_page(redirect_uri=None)).status == status, uri


async def test_registration_is_bounded(client):
    for metadata, status in [
        ({"redirect_uris": None}, 400),
        ({"redirect_uris": [REDIRECT_URI] * 21}, 400),
        ({"redirect_uris": [REDIRECT_URI + "x" * 900] * 3}, 400),
        ({"client_name": ["a"]}, 400),
        ({"token_endpoint_auth_method": "private_key_jwt"}, 400),
        ({"logo_uri": "x" * 40_000}, 413),
    ]:
        assert (await client.register(**metadata)).status == status
    assert (await client.send("POST", "/oauth/register", data=b"[" * 5000)).error == "invalid_client_metadata"
    assert (await client.register(client_name="n" * 5000)).json["client_name"] == "n" * 100


async def test_registration_and_consent_store_nothing(start_site, redis):
    site = await start_site(redis=redis)
    client = site.client()
    assert len({(await client.register()).json["client_id"] for _ in range(20)}) == 20
    await client.decide()
    assert redis.client().keys(f"{site.keys['redis']['keyPrefix']}:*lookup*") == []


async def test_a_client_that_was_given_a_secret_must_show_it(client):
    secret = (await client.register(token_endpoint_auth_method="client_secret_basic")).json["client_secret"]
    code = await client.code()
    for wrong in (None, "wrong"):
        assert (await client.redeem(code, client_secret=wrong)).error == "invalid_client"
    basic = {"Authorization": "Basic " + b64encode(f"{client.id}:{secret}".encode()).decode()}
    tokens = (await client.redeem(code, client_id=None, headers=basic)).json
    assert (await client.refresh(tokens, client_secret=secret)).status == 200


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("ca"))
    return authority.file, authority.issue("127.0.0.1", "IP").server_context()


@pytest.fixture
async def host(start_target, certificates):
    """It serves a client's metadata document."""
    host = await start_target(tls=certificates[1])
    host.id = f"{host.url}/client.json"
    host.document = {"client_id": host.id, "client_name": "Hosted", "redirect_uris": [REDIRECT_URI]}
    host.answers(host.document, headers={"Cache-Control": "max-age=60"})
    return host


@pytest.fixture
async def hosted(start_site, host, certificates):
    client = (await start_site(login={"allowPrivateClientIds": True, "caFile": certificates[0]})).client()
    client.id = host.id
    return client


async def test_a_client_signs_in_by_its_document_which_is_cached_as_it_says(hosted, host, clock):
    assert "<strong>127.0.0.1</strong>" in (await hosted.consent_page()).text
    assert (await hosted.call(await hosted.sign_in())).status == 200
    assert (await hosted.consent_page(redirect_uri="https://app.example/back")).status == 400
    assert len(host.arrivals) == 1
    clock.advance(60)
    await hosted.consent_page()
    assert len(host.arrivals) == 2


async def test_the_code_goes_where_the_page_said_even_if_the_document_changes(hosted, host):
    host.answers(host.document, headers={"Cache-Control": "no-store"})
    page = await hosted.consent_page(redirect_uri=None)
    host.answers(host.document | {"redirect_uris": ["https://app.example/back"]})
    assert (await hosted.submit(page, "allow")).status == 400


@pytest.mark.parametrize(
    ("document", "redirect_uri"),
    [
        ({"redirect_uris": ["http://localhost/callback"]}, "http://localhost:50123/callback"),
        (
            {"redirect_uris": ["http://127.0.0.1:33418/", "https://editor.example/redirect"]},
            "http://127.0.0.1:50123/",
        ),
        (
            {
                "redirect_uris": ["https://chat.example/back"],
                "token_endpoint_auth_method": "private_key_jwt",
                "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
            },
            "https://chat.example/back",
        ),
    ],
    ids=["Claude Code", "VS Code", "ChatGPT"],
)
async def test_documents_shaped_like_those_of_real_clients(hosted, host, document, redirect_uri):
    host.answers(host.document | document)
    fields = {"redirect_uri": redirect_uri, "resource": f"{hosted.url}/", "scope": "openid offline_access"}
    tokens = (await hosted.redeem(await hosted.code(**fields), **fields)).json
    assert (await hosted.call((await hosted.refresh(tokens, resource=f"{hosted.url}/")).json)).status == 200


async def test_a_document_at_a_private_address_is_not_fetched_unless_allowed(start_site, host, certificates):
    client = (await start_site(login={"caFile": certificates[0]})).client()
    page = await client.consent_page(client_id=host.id)
    assert (page.status, "public address" in page.text, host.arrivals) == (400, True, [])


async def test_a_document_must_be_small_its_own_and_where_it_says(hosted, host):
    for id in (host.url, f"{host.url}/a/../client.json", f"{host.id}#a", host.id.replace("https", "http")):
        assert (await hosted.consent_page(client_id=id)).status == 400
    assert host.arrivals == []
    for changes in (
        {"client_id": f"{host.url}/other.json"},
        {"client_secret": "public"},
        {"client_name": None},
        {"token_endpoint_auth_method": "private_key_jwt"},
        {"logo_uri": "x" * 11_000},
    ):
        host.answers(host.document | changes)
        assert (await hosted.consent_page()).status == 400, changes
    host.answers(status=302, headers={"Location": "/moved.json"})
    assert (await hosted.consent_page()).status == 400
    assert set(host.paths) == {"/client.json"}


async def test_slow_documents_are_bounded_and_hold_up_no_registered_client(hosted, host, monkeypatch):
    monkeypatch.setattr(outbound, "MAX_PER_ADDRESS", 2)
    host.hangs()
    slow = [asyncio.create_task(hosted.consent_page()) for _ in range(2)]
    await wait_until(lambda: len(host.arrivals) == 2)
    assert (await hosted.consent_page()).status == 503
    await hosted.register()
    assert (await hosted.call(await hosted.sign_in())).status == 200
    for task in slow:
        task.cancel()


async def test_a_silent_name_server_of_a_client_holds_up_no_target(start_site, target, monkeypatch):
    loop, resolve = asyncio.get_running_loop(), socket.getaddrinfo
    waiting, is_over = [], threading.Event()

    def look_up(host, *others, **options):
        if os.fsdecode(host) == "silent.invalid":
            waiting.append(host)
            is_over.wait()
            raise socket.gaierror
        return resolve("127.0.0.1", *others, **options)

    with ThreadPoolExecutor(2) as threads:  # As many as uvloop has for lookups.

        def in_threads(*arguments, **options):
            return loop.run_in_executor(threads, partial(look_up, *arguments, **options))

        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        monkeypatch.setattr(loop, "getaddrinfo", in_threads)
        servers = {"search": {"url": f"{target.url.replace('127.0.0.1', 'localhost')}/mcp"}}
        site = await start_site(mcpServers=servers, proxy=False)
        client = site.client()
        client.id = "https://silent.invalid/client.json"
        pages = asyncio.gather(client.consent_page(), client.consent_page())
        try:
            await wait_until(lambda: len(waiting) == 2)
            assert (await site.replicas[0].call()).status == 200
            assert not pages.done()
        finally:
            is_over.set()
            await pages
