"""From the first 401 to a code, and from the code to a token."""

import html
import re
from urllib.parse import urlencode

import pytest

from sidecar.config import from_mapping
from tests.support.gateway import AGENT, SERVER
from tests.support.oauth_client import REDIRECT_URI, query_of


def way_back(page):
    return query_of(html.unescape(re.search(r'href="([^"]+)" rel="noreferrer"', page.text)[1]))


def assert_refused(reply, error="invalid_grant", status=400):
    assert (reply.status, reply.error) == (status, error)


@pytest.mark.parametrize("prefix", ["", "/gateway"])
async def test_a_client_finds_the_gateway_as_its_authorization_server(start_site, prefix):
    site = await start_site(prefix=prefix)
    client, origin = site.client(), site.url.removesuffix(prefix)
    challenge = (await client.send("POST", SERVER)).headers["WWW-Authenticate"]
    resource = (
        await client.send("GET", re.fullmatch(r'Bearer resource_metadata="(\S+)"', challenge)[1])
    ).json
    assert (resource["resource"], resource["authorization_servers"]) == (site.url + SERVER, [site.url])

    inserted = await client.send("GET", f"{origin}/.well-known/oauth-authorization-server{prefix}")
    assert inserted.json == (await client.send("GET", "/.well-known/oauth-authorization-server")).json
    assert (inserted.json["issuer"], inserted.json["token_endpoint"]) == (site.url, f"{site.url}/oauth/token")
    assert inserted.json["code_challenge_methods_supported"] == ["S256"]
    assert (await client.call(await client.sign_in())).status == 200


@pytest.mark.parametrize(("url", "count"), [("http://gateway.example", 1), ("http://localhost:8080", 0)])
def test_a_public_url_without_https_is_warned_of(url, count):
    login = {"issuer": "https://id.example", "clientId": "gateway"}
    loaded = from_mapping({"publicUrl": url, "encryptionKey": "k" * 32, "login": login})
    assert str(loaded.warnings).count("is not https") == count


def test_accounts_at_a_public_url_without_https_are_warned_of():
    servers = {"tracker": {"url": "https://tracker.example/mcp", "oauth": {}}}
    keys = {"publicUrl": "http://gateway.example", "encryptionKey": "k" * 32, "mcpServers": servers}
    assert "issuers may refuse" in str(from_mapping(keys).warnings)


async def test_a_reload_can_add_login_and_interrupts_no_sign_in(start_site, target):
    site = await start_site()
    client, [gateway] = site.client(), site.replicas
    gateway.reload(target.url, **{name: value for name, value in site.keys.items() if name != "login"})
    assert (await client.register()).status == 404
    gateway.reload(target.url, **site.keys)
    callback = await client.callback_url()
    gateway.reload(target.url, **site.keys)
    tokens = (
        await client.redeem(query_of((await client.send("GET", callback)).headers["Location"])["code"])
    ).json
    gateway.reload(target.url, **site.keys)
    assert [(await step(tokens)).status for step in (client.call, client.refresh)] == [200, 200]


async def test_without_login_there_are_no_such_routes(gateway):
    for path in ("/.well-known/oauth-authorization-server", "/oauth/authorize", "/oauth/login"):
        assert (await gateway.get(path)).status == 404


async def test_the_client_gets_its_state_the_issuer_and_none_of_the_providers_tokens(
    client, provider, target
):
    back = (await client.send("GET", await client.callback_url())).headers["Location"]
    answer = query_of(back)
    assert back.startswith(f"{REDIRECT_URI}?")
    assert (answer["state"], answer["iss"]) == ("the client's state", client.url)

    reply = await client.redeem(answer["code"])
    assert reply.json.keys() == {"access_token", "token_type", "expires_in", "refresh_token"}
    assert (reply.json["expires_in"], reply.headers["Cache-Control"]) == (900, "no-store")
    assert not any(token in reply.text + back for token in provider.issued_tokens())
    assert (await client.call(reply.json)).status == 200
    assert "Authorization" not in target.last.headers


async def test_the_consent_page_shows_the_name_as_text_and_where_it_redirects(client):
    await client.register(client_name="<b>Editor</b>", redirect_uris=["https://app.example/back"])
    page = await client.consent_page(redirect_uri=None)
    assert "&lt;b&gt;Editor&lt;/b&gt;" in page.text
    assert "whoever runs <strong>app.example</strong>" in page.text
    assert "openid profile email offline_access" in page.text
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert not any("sidecar-login" in cookie for cookie in page.headers.getall("Set-Cookie"))


async def test_consent_cannot_be_given_from_another_site_or_skipped_by_an_earlier_one(client):
    await client.sign_in()
    page = await client.consent_page()
    assert page.status == 200
    action = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
    assert (await client.send("POST", action, data={"decision": "allow"})).status == 403


async def test_a_user_who_denies_is_sent_back_without_a_code(client):
    answer = query_of((await client.decide("deny")).headers["Location"])
    assert (answer["error"], answer["iss"], "code" in answer) == ("access_denied", client.url, False)


@pytest.mark.parametrize("uri", ["https://app.example/back", "cursor://app/back"])
async def test_a_user_who_denies_another_site_or_application_is_not_taken_there(start_site, uri):
    client = (await start_site(login={"redirectSchemes": ["cursor"]})).client()
    await client.register(redirect_uris=[uri])
    page = await client.decide("deny", redirect_uri=uri)
    assert "Location" not in page.headers
    assert way_back(page)["error"] == "access_denied"


async def test_a_bad_request_is_shown_and_never_redirected(client):
    for changes, error in [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": f"{client.url}0/mcp"}, "invalid_target"),
        ({"resource": f"{client.url}/mcp#part"}, "invalid_target"),
        ({"resource": f"{client.url}/admin/api"}, "invalid_target"),
        ({"resource": f"{client.url}/v1/approvals"}, "invalid_target"),
    ]:
        page = await client.consent_page(**changes)
        assert (page.status, way_back(page)["error"]) == (400, error), changes


async def test_only_the_port_of_a_loopback_redirect_uri_may_differ(client):
    await client.register(redirect_uris=[REDIRECT_URI, "https://app.example/back", "http://[::1]/back"])
    for uri in ("http://127.0.0.1:50123/callback", "http://127.0.0.1/callback", "http://[::1]:7/back"):
        assert (await client.consent_page(redirect_uri=uri)).status == 200
    for uri in (
        None,
        f"{REDIRECT_URI}/more",
        f"{REDIRECT_URI}?more",
        "http://localhost:1/callback",
        "http://127.0.0.1:1@app.example/callback",
        "https://app.example:8443/back",
        "https://APP.example/back",
    ):
        page = await client.consent_page(redirect_uri=uri)
        assert (page.status, "Return to the client" in page.text) == (400, False), uri


async def test_a_callback_finishes_once_and_only_in_the_browser_that_began(site, client, provider):
    callback, other = await client.callback_url(), site.client()
    await other.decide()
    assert "another browser" in (await other.send("GET", callback)).text
    assert provider.token_requests() == []
    assert [(await client.send("GET", callback)).status for _ in range(2)] == [303, 400]


async def test_a_callback_expires(client, clock):
    callback = await client.callback_url()
    clock.advance(601)
    assert (await client.send("GET", callback)).status == 400


async def test_a_callback_with_a_wrong_or_missing_iss_is_refused_before_its_code_is_used(client, provider):
    answer = query_of(await client.callback_url())
    del answer["iss"]
    for changes in (
        {"iss": "https://other.example"},
        {},
        {"iss": f"{provider.url}/", "error": "chosen_text"},
    ):
        page = await client.send("GET", f"/oauth/login/callback?{urlencode(answer | changes)}")
        assert (page.status, "wrong_issuer" in page.text, "chosen_text" in page.text) == (400, True, False)
    assert provider.token_requests() == []


async def test_another_users_code_from_the_provider_does_not_fit_this_visit(site, client):
    stolen = query_of(await site.client().callback_url("dave"))["code"]
    answer = query_of(await client.callback_url()) | {"code": stolen}
    page = await client.send("GET", f"/oauth/login/callback?{urlencode(answer)}")
    assert (page.status, way_back(page)["error"]) == (400, "invalid_grant")


async def test_the_providers_refusal_is_shown_with_a_way_back(client):
    answer = query_of(await client.callback_url()) | {"error": "login_required"}
    page = await client.send("GET", f"/oauth/login/callback?{urlencode(answer)}")
    assert (page.status, way_back(page)["error"]) == (403, "access_denied")
    assert "login_required" in page.text


async def test_a_code_needs_its_own_verifier_redirect_uri_client_and_resource(site, client):
    code, other = await client.code(), site.client()
    await other.register()
    assert_refused(await client.redeem(code, code_verifier=other.verifier))
    assert_refused(await client.redeem(code, code_verifier="é" * 43))
    assert_refused(await client.redeem(code, code_verifier=None), "invalid_request")
    assert_refused(await client.redeem(code, redirect_uri="http://127.0.0.1:2/callback"))
    assert_refused(await client.redeem(code, client_id=other.id))
    assert_refused(await client.redeem(code, resource=client.url + AGENT), "invalid_target")
    assert_refused(await client.redeem(code, resource=client.url), "invalid_target")
    assert (await client.redeem(code, resource=f"{client.url.upper()}{SERVER}/")).status == 200


async def test_a_code_expires(client, clock):
    code = await client.code()
    clock.advance(300)
    assert_refused(await client.redeem(code))


async def test_a_replayed_code_is_refused_and_ends_what_it_gave(client):
    code = await client.code()
    tokens = (await client.redeem(code)).json
    assert_refused(await client.redeem(code))
    assert (await client.call(tokens)).status == 401
    assert_refused(await client.refresh(tokens))


async def test_a_token_works_only_at_its_resource_and_for_15_minutes(client, clock):
    tokens = await client.sign_in()
    for path in (AGENT, "/mcp", "/mcp/searching"):
        assert "another resource" in (await client.call(tokens, path)).text
    clock.advance(899)
    assert (await client.call(tokens)).status == 200
    clock.advance(1)
    expired = await client.call(tokens)
    assert (expired.status, 'error="invalid_token"' in expired.headers["WWW-Authenticate"]) == (401, True)


async def test_a_client_that_names_no_resource_is_shown_as_asking_for_every_target(client):
    assert "Every server and agent at" in (await client.consent_page(resource=None)).text
    tokens = await client.sign_in(resource=None)
    assert (await client.call(tokens, AGENT)).status == 200
    narrowed = (await client.refresh(tokens, resource=client.url + SERVER)).json
    assert [(await client.call(narrowed, path)).status for path in (SERVER, AGENT)] == [200, 401]


async def test_nothing_else_passes_as_an_access_token(start_site, client, provider):
    tokens = await client.sign_in()
    changed = tokens["access_token"][:40] + tokens["access_token"][40:].swapcase()
    for token in (changed, tokens["refresh_token"], *provider.issued_tokens()):
        assert (await client.call({"access_token": token})).status == 401
    with_the_same_key = await start_site()
    assert (await with_the_same_key.client().call(tokens)).status == 401


async def test_a_malformed_token_request_gets_an_oauth_error(client):
    await client.register()
    assert_refused(await client.post("/oauth/token"), "invalid_request")
    assert_refused(await client.post("/oauth/token", grant_type="password"), "unsupported_grant_type")
    assert_refused(await client.redeem("x", client_id="unknown"), "invalid_client", 401)
    assert_refused(await client.redeem("x", headers={"Authorization": "Basic !"}), "invalid_client", 401)
    assert_refused(await client.redeem("x" * 40_000), "invalid_request", 413)
    assert_refused(await client.send("POST", "/oauth/token", data=b"code=1&code=\xff"), "invalid_request")
    for token in ("scr_", "scr_a.b.c", "scr_é.é.é", f"scr_{'a' * 2000}.b.c"):
        assert_refused(await client.refresh({"refresh_token": token}))


async def test_an_empty_field_counts_as_left_out(client):
    assert (await client.redeem(await client.code(), redirect_uri="", resource="")).status == 200


async def test_browser_clients_may_call_the_endpoints_but_not_read_the_pages(start_site):
    client = (await start_site(allowedOrigins=["https://app.example"])).client()
    origin = {"Origin": "https://app.example"}
    for path in (
        "/oauth/token",
        "/oauth/register",
        "/oauth/revoke",
        "/.well-known/oauth-authorization-server",
    ):
        reply = await client.send("OPTIONS", path, headers=origin | {"Access-Control-Request-Method": "POST"})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (204, "https://app.example")
    assert "Access-Control-Allow-Origin" in (await client.post("/oauth/token", headers=origin)).headers
    page = await client.send("GET", "/oauth/authorize", headers=origin)
    assert "Access-Control-Allow-Origin" not in page.headers


@pytest.mark.parametrize(("asked", "reached"), [("/admin?q=1", "/admin?q=1"), ("//app.example", "/console")])
async def test_a_browser_signs_in_to_the_gateways_own_pages(client, provider, asked, reached):
    away = (await client.send("GET", f"/oauth/login?{urlencode({'next': asked})}")).headers["Location"]
    assert "offline_access" not in query_of(away)["scope"]
    back = await client.send("GET", await provider.sign_in(client.session, away, "carol"))
    assert back.headers["Location"] == reached
    assert "carol" in (await client.send("GET", "/console")).text
