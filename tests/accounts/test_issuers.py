"""What the gateway makes of a server's metadata, with fakes that can give the faulty kinds."""

import asyncio
import json
from base64 import b64decode
from urllib.parse import parse_qsl

import pytest
from aiohttp import web
from yarl import URL

from sidecar.network import tcp
from tests.accounts.conftest import Fleet
from tests.support import rpc
from tests.support.certificates import Authority
from tests.support.fake_target import FakeTarget, succeed
from tests.support.forward_proxy import Tinyproxy
from tests.support.gateway import ALICE, BOB
from tests.support.waiting import wait_until

LINK = "/connect/tracker"
CLIENT = {"clientId": "gw", "clientSecret": "secret-of-gw"}


class FakeIssuer(FakeTarget):
    """The code and the access token are both the scopes to grant."""

    shows_clients = False

    def __init__(self):
        super().__init__()
        self.handler, self.metadata, self.clients = self.answer, {}, set()

    async def answer(self, arrival):
        if arrival.path == "/register":
            self.clients.add(id := f"client-{len(self.arrivals)}")
            own = {"registration_client_uri": f"{self.url}/{id}", "registration_access_token": "reads-it"}
            client = {"client_id": id, "client_secret": "registered-secret"}
            return web.json_response(client | (own if self.shows_clients else {}), status=201)
        if arrival.path.startswith("/client-"):
            return web.Response(status=200 if arrival.path[1:] in self.clients else 401)
        if arrival.path == "/token":
            form, basic = dict(parse_qsl(arrival.body.decode())), arrival.headers.get("Authorization")
            client = b64decode(basic[6:]).decode().split(":")[0] if basic else form["client_id"]
            if client.startswith("client-") and client not in self.clients:
                return web.json_response({"error": "invalid_client"}, status=401)
            if "code" not in form:
                return web.json_response({"error": "invalid_grant"}, status=400)
            return web.json_response({"access_token": form["code"], "token_type": "Bearer"})
        endpoints = {"authorization": "authorize", "token": "token", "registration": "register"}
        document = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in endpoints.items()}
        document |= {"issuer": self.url, "code_challenge_methods_supported": ["S256"]}
        return web.json_response(document | self.metadata)


class FakeServer(FakeTarget):
    """A tool needs the scope of its name."""

    def __init__(self):
        super().__init__()
        self.handler, self.metadata, self.challenge = self.answer, {}, 'Bearer scope="read"'

    async def answer(self, arrival):
        if arrival.method == "GET":
            return web.json_response({"resource": f"{self.url}/mcp"} | self.metadata)
        if "Authorization" not in arrival.headers:
            return web.Response(status=401, headers={"WWW-Authenticate": self.challenge})
        if (scope := arrival.json["params"]["name"]) not in arrival.headers["Authorization"].split():
            challenge = f'Bearer error="insufficient_scope", scope="{scope}"'
            return web.Response(status=403, headers={"WWW-Authenticate": challenge})
        return await succeed(arrival)


@pytest.fixture
async def issuer(start_target):
    return await start_target(FakeIssuer)


@pytest.fixture
async def server(start_target, issuer):
    server = await start_target(FakeServer)
    server.metadata["authorization_servers"] = [issuer.url]
    return server


@pytest.fixture
def start(start_fleet, server):
    return lambda *arguments, **keys: start_fleet(f"{server.url}/mcp", *arguments, **keys)


async def begin(visitor, key=ALICE, link=LINK):
    reply = await visitor.open(link, key=key)
    assert reply.status == 303, reply.text
    return URL(reply.headers["Location"]).query


async def connect(fleet, granted=None, link=LINK):
    """Returns the authorization request."""
    asked = await begin(visitor := fleet.visitor(), link=link)
    callback = URL(asked["redirect_uri"]).with_query(state=asked["state"], code=granted or asked["scope"])
    assert (await visitor.open(str(callback))).status == 200
    return asked


async def failure(fleet):
    reply = await fleet.visitor().open(LINK, key=ALICE)
    assert reply.status == 502
    return reply.text


async def test_the_fleet_registers_once_and_again_when_the_issuer_has_forgotten(start, issuer):
    fleet = await start()
    visitor = fleet.visitor()
    first = {each["client_id"] for each in await asyncio.gather(begin(visitor), begin(visitor, BOB))}
    registrations = issuer.paths.count("/register")
    assert first == {(await begin(visitor))["client_id"]}
    assert issuer.paths.count("/register") == registrations

    issuer.clients.clear()
    assert (await connect(fleet))["client_id"] not in first


async def test_a_registration_that_can_be_read_is_checked_before_the_first_failure(start, issuer):
    issuer.shows_clients, fleet = True, await start()
    first = (await connect(fleet))["client_id"]
    assert (await connect(fleet))["client_id"] == first
    issuer.clients.clear()
    assert (await connect(fleet))["client_id"] != first


async def test_one_replica_needs_no_redis(start_gateway, server):
    keys = {"publicUrl": "http://127.0.0.1:8080", "encryptionKey": "0123456789abcdef" * 4}
    fleet = Fleet(
        [await start_gateway(mcpServers={"tracker": {"url": f"{server.url}/mcp", "oauth": {}}}, **keys)]
    )
    fleet.url = keys["publicUrl"]
    await connect(fleet)
    assert "result" in (await fleet[0].post("/mcp/tracker", rpc.call("read"))).json


async def test_a_store_that_is_away_is_named(start, dead_url):
    fleet = await start(redis={"address": dead_url.removeprefix("http://")})
    reply = await fleet.visitor().open(LINK, key=ALICE)
    assert (reply.status, "cannot reach its store" in reply.text) == (503, True)
    assert (await fleet[0].request("DELETE", LINK)).status == 503


async def test_an_issuers_outage_does_not_replace_the_registration(start, issuer):
    visitor = (await start()).visitor()
    first = await begin(visitor)

    async def without_tokens(arrival):
        return web.Response(status=503) if arrival.path == "/token" else await issuer.answer(arrival)

    issuer.handler = without_tokens
    assert (await begin(visitor))["client_id"] == first["client_id"]


async def test_an_https_gateway_names_its_own_metadata_document(start, issuer):
    issuer.metadata["client_id_metadata_document_supported"] = True
    fleet = await start(publicUrl="https://gateway.test/tools")
    asked = await connect(fleet)

    document = (await fleet.visitor().open(asked["client_id"])).json
    assert (document["client_id"], document["redirect_uris"]) == (asked["client_id"], [asked["redirect_uri"]])
    assert asked["redirect_uri"] == "https://gateway.test/tools/oauth/callback"
    assert (await fleet[0].get("/tools/client-metadata.json")).json == document
    assert "/register" not in issuer.paths
    assert "Secure" in (await fleet.visitor().open(LINK, key=ALICE)).headers["Set-Cookie"]


async def test_a_configured_secret_never_goes_to_another_issuer(start, server, start_target):
    fleet, other = await start(CLIENT), await start_target(FakeIssuer)
    await begin(fleet.visitor())
    server.metadata["authorization_servers"] = [other.url]

    visitor = fleet.visitor()
    for _ in fleet:  # The second replica has never seen the first issuer.
        assert "set oauth.issuer" in (await visitor.open(LINK, key=ALICE)).text
    assert "/token" not in other.paths

    fleet.reload(
        mcpServers={"tracker": {"url": f"{server.url}/mcp", "oauth": CLIENT | {"issuer": other.url}}}
    )
    await connect(fleet)
    assert "/token" in other.paths


async def test_a_configured_issuer_and_scopes_win_over_the_servers(start, server, issuer, start_target):
    other = await start_target(FakeIssuer)
    server.metadata["authorization_servers"] = [other.url]
    asked = await connect(await start({"issuer": issuer.url, "scopes": ["one", "two"]}))
    assert (asked["scope"], asked["resource"], other.paths) == ("one two", f"{server.url}/mcp", [])


async def test_the_resource_can_be_left_out(start, issuer):
    assert "resource" not in await connect(await start({"sendResource": False}))
    assert b"resource" not in issuer.last.body


async def test_a_server_with_no_metadata_is_its_own_issuer(start_fleet, issuer):
    async def answer(arrival):
        is_unknown = arrival.path == "/mcp" or "protected-resource" in arrival.path
        return web.Response(status=404) if is_unknown else await issuer.answer(arrival)

    issuer.handler = answer
    assert "scope" not in await connect(await start_fleet(f"{issuer.url}/mcp"), granted="any")


@pytest.mark.parametrize(
    ("of_server", "of_issuer", "cause"),
    [
        ({"resource": "https://other.test/mcp"}, {}, "is for the resource"),
        ({"resource": "{server}/mc"}, {}, "is for the resource"),
        ({"resource": 7}, {}, "is for the resource"),
        ({"authorization_servers": ["file:issuer"]}, {}, "not an HTTPS"),
        ({"padding": "x" * 200_000}, {}, "sent more than"),
        ({}, {"issuer": "https://other.test"}, "names another issuer"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "has no S256"),
        ({}, {"code_challenge_methods_supported": "S256"}, "has no S256"),
        ({}, {"token_endpoint": "http://other.test/token"}, "not an HTTPS"),
        ({}, {"token_endpoint": None}, "not an HTTPS"),
        ({}, {"authorization_endpoint": "javascript:alert(1)"}, "not an HTTPS"),
        ({}, {"authorization_endpoint": "http://other.test\\@127.0.0.1/"}, "not an HTTPS"),
        ({}, {"registration_endpoint": None}, "set oauth.clientId"),
    ],
)
async def test_faulty_metadata_is_refused_with_its_cause(start, server, issuer, of_server, of_issuer, cause):
    server.metadata |= json.loads(json.dumps(of_server).replace("{server}", server.url))
    issuer.metadata |= of_issuer
    page = await failure(await start())
    assert cause in page
    assert f":{issuer.port}" not in page and f":{server.port}" not in page
    assert "/register" not in issuer.paths


@pytest.mark.parametrize("is_public", [True, False])
@pytest.mark.parametrize("through", ["challenge", "issuer", "redirect"])
async def test_only_a_private_server_leads_to_private_addresses(
    start_fleet, server, cleanup, monkeypatch, is_public, through
):
    visits, look_up = [], tcp._look_up
    inner = await asyncio.start_server(lambda _, writer: visits.append(writer.close()), "127.0.0.2")
    await cleanup.enter_async_context(inner)
    addresses = {"tracker.test": "127.0.0.1", "inner.test": "127.0.0.2"}
    monkeypatch.setattr(tcp, "_look_up", lambda host, port: look_up(addresses.get(host, host), port))
    monkeypatch.setattr(tcp, "is_public", lambda address: is_public and address == "127.0.0.1")
    url = f"http://tracker.test:{server.port}/mcp"
    inner_url = f"https://inner.test:{inner.sockets[0].getsockname()[1]}"
    server.metadata = {"resource": url, "authorization_servers": [inner_url]}
    if through == "challenge":
        server.challenge = f'Bearer resource_metadata="{inner_url}/metadata"'
    elif through == "redirect":
        server.answers(status=302, headers={"Location": inner_url})

    page = await failure(await start_fleet(url, proxy=False))
    assert ("private address" in page, not visits) == (is_public, is_public)


async def test_the_servers_certificates_and_proxy_apply(start_fleet, start_target, tmp_path):
    ca = Authority(tmp_path)
    host, own = ca.issue("127.0.0.1", "IP"), ca.issue("gateway")
    issuer = await start_target(FakeIssuer, tls=host.server_context())
    server = await start_target(FakeServer, tls=host.server_context(client_ca=ca))
    server.metadata["authorization_servers"] = [issuer.url]
    files = {"caFile": ca.file, "certFile": str(own.cert_file), "keyFile": str(own.key_file)}
    with Tinyproxy() as proxy:
        await connect(await start_fleet(f"{server.url}/mcp", server=files | {"proxy": proxy.url}))
        for each in (issuer, server):
            assert len(proxy.requests_to(each.port)) == len(each.arrivals)


async def test_the_operators_headers_go_only_to_the_server(start, server, issuer):
    await connect(await start(server={"headers": {"X-Api-Key": "inner"}}))
    assert {each.headers.get("X-Api-Key") for each in server.arrivals} == {"inner"}
    assert {each.headers.get("X-Api-Key") for each in issuer.arrivals} == {None}


async def test_step_up_asks_for_the_union_and_the_link_cannot_add_to_it(start):
    fleet = await start()
    await connect(fleet)
    error = (await fleet[1].post("/mcp/tracker", rpc.call("write"))).error["data"]["error"]
    assert error["code"] == "mcp_insufficient_scope"

    asked = await connect(fleet, link=f"{LINK}?scopes=admin&scope=admin&user=bob")
    assert asked["scope"] == "read write"
    assert "result" in (await fleet[1].post("/mcp/tracker", rpc.call("write"))).json


async def test_scopes_are_asked_for_again_as_they_were_asked_for(start, issuer):
    async def answer(arrival):
        is_token = arrival.path == "/token"
        return (
            web.json_response({"access_token": "a", "scope": "read,more"})
            if is_token
            else await issuer.answer(arrival)
        )

    issuer.handler, fleet = answer, await start(CLIENT)
    assert [(await connect(fleet))["scope"] for _ in range(2)] == ["read", "read"]


async def test_step_up_stops_when_the_scope_is_never_granted(start):
    fleet, links = await start(), 0
    while links < 9 and "consent_url" in (await fleet[1].post("/mcp/tracker", rpc.call("write"))).text:
        await connect(fleet, granted="read")
        links += 1
    assert links == 3


async def test_a_large_call_keeps_its_arguments_when_the_offers_answer_is_removed(start, server):
    fleet = await start()
    await connect(fleet)
    request = rpc.call("read", {"text": "x" * 2_000_000})
    request["params"]["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"url": {}}},
    }
    answered = request["params"] | {"inputResponses": {"sidecar-connect:tracker": {"action": "accept"}}}
    assert "result" in (await fleet[1].post("/mcp/tracker", request | {"params": answered})).json
    assert server.last.json == request


async def test_a_refusal_at_the_issuer_is_shown_without_its_words(start):
    asked = await begin(visitor := (await start()).visitor())
    query = {"state": asked["state"], "error": "access_denied", "error_description": "call this number"}
    reply = await visitor.open(str(URL(asked["redirect_uri"]).with_query(query)))
    assert (reply.status, "was not allowed" in reply.text, "this number" in reply.text) == (403, True, False)


@pytest.mark.parametrize("query", ["", "state=", "state=.", "state=%ff%00.x&code=1", f"state={'x' * 5000}"])
async def test_a_callback_that_nothing_began_is_refused(start, query):
    await begin(visitor := (await start()).visitor())
    assert (await visitor.open(f"/oauth/callback?{query}")).status == 400


async def test_who_cannot_connect(start, server):
    users = [
        {"name": "alice", "groups": ["team"], "apiKey": ALICE, "admin": "write"},
        {"name": "bob", "groups": ["team"], "apiKey": BOB},
    ]
    fleet = await start(users={"inline": users, "anonymousGroup": "team"}, admin={"enabled": True})
    gateway = fleet[0]
    assert (await gateway.get(LINK, key=None)).headers["Location"].startswith("/console/sign-in?")
    assert (await gateway.request("DELETE", LINK, key=None)).status == 401
    assert (await gateway.get(LINK, key="not-a-key")).status == 401
    assert (await gateway.get("/connect/other")).status == 404

    for block, key in (({"user": "bob"}, BOB), ({"server": "tracker"}, ALICE)):
        created = await gateway.post("/admin/api/blocks", block | {"reason": "test"})
        assert created.status == 201, created.text
        assert (await gateway.get(LINK, key=key)).status == 403
    assert server.arrivals == []


@pytest.mark.parametrize("way", ["registered", "document", "configured"])
async def test_an_issuer_with_no_iss_cannot_take_the_code_of_another(
    start, server, issuer, start_target, way
):
    honest, other = await start_target(FakeIssuer), await start_target(FakeServer)
    other.metadata["authorization_servers"] = [honest.url]
    for each in (issuer, honest):
        each.metadata["client_id_metadata_document_supported"] = way == "document"
    oauth = CLIENT | {"ownCallback": True} if way == "configured" else {}
    servers = {"tracker": server, "other": other}
    fleet = await start(
        mcpServers={name: {"url": f"{each.url}/mcp", "oauth": oauth} for name, each in servers.items()},
        publicUrl="https://gateway.test/tools",
    )
    of_honest = await connect(fleet, link="/connect/other")
    if way == "document":
        document = (await fleet.visitor().open(of_honest["client_id"])).json
        assert document["client_id"] == of_honest["client_id"]
        assert document["redirect_uris"] == [of_honest["redirect_uri"]]

    for uri in (of_honest["redirect_uri"], f"{fleet.url}/oauth/callback"):
        asked = await begin(visitor := fleet.visitor())
        reply = await visitor.open(str(URL(uri).with_query(state=asked["state"], code="honest-code")))
        assert (reply.status, "another redirect URI" in reply.text) == (400, True)
    asked = await connect(fleet)
    assert dict(parse_qsl(issuer.last.body.decode()))["redirect_uri"] == asked["redirect_uri"]
    assert not any(b"honest-code" in each.body for each in issuer.arrivals)


@pytest.mark.parametrize(("oauth", "sends_iss"), [(CLIENT, False), ({}, True)])
async def test_a_configured_client_and_an_issuer_with_iss_share_the_callback(
    start, server, issuer, oauth, sends_iss
):
    issuer.metadata["authorization_response_iss_parameter_supported"] = sends_iss
    entry = {"url": f"{server.url}/mcp", "oauth": oauth}
    fleet = await start(mcpServers={"tracker": entry, "other": entry})
    assert (await begin(fleet.visitor()))["redirect_uri"] == f"{fleet.url}/oauth/callback"


async def test_the_first_issuer_outlasts_a_flush(start, server, start_target, start_gateway, redis):
    fleet, other = await start(CLIENT), await start_target(FakeIssuer)
    await begin(fleet.visitor())
    server.metadata["authorization_servers"] = [other.url]
    redis.client().flushall()
    await wait_until(lambda: any(each.replica._records.restored for each in fleet))
    fleet[:] = [await start_gateway(**fleet.keys)]
    assert "set oauth.issuer" in await failure(fleet)


async def test_the_operator_can_vouch_for_pkce(start, issuer):
    issuer.metadata["code_challenge_methods_supported"] = None
    asked = await connect(await start({"issuer": issuer.url, "assumePkce": True}))
    assert asked["code_challenge_method"] == "S256"


async def test_google_is_asked_for_a_refresh_token_in_its_own_way(start, issuer, monkeypatch):
    monkeypatch.setattr("sidecar.auth.offline_access.GOOGLE", issuer.url)
    asked = await connect(await start(CLIENT))
    assert (asked["access_type"], asked["prompt"]) == ("offline", "consent")


async def test_a_server_that_lists_many_tools_for_anyone_can_be_connected(start, server):
    async def answer(arrival):
        return await server.answer(arrival) if arrival.method == "GET" else web.json_response("x" * 200_000)

    server.handler = answer
    await connect(await start(), granted="any")


@pytest.mark.parametrize("takes_scopes", [True, False])
async def test_a_registration_names_its_scopes_if_the_issuer_lets_it(start, issuer, takes_scopes):
    """Issuers on the Python SDK refuse a scope that the client did not register."""

    async def answer(arrival):
        is_refused = arrival.path == "/register" and ("scope" in arrival.json) != takes_scopes
        return web.Response(status=400) if is_refused else await issuer.answer(arrival)

    issuer.handler, issuer.metadata["scopes_supported"] = answer, ["read", "write"]
    await connect(await start())
    assert issuer.arrivals[issuer.paths.index("/register")].json["scope"] == "read write"


@pytest.mark.parametrize("remedy", ["tracker", "other", "remove"])
async def test_two_issuers_with_no_iss_never_share_the_callback(
    start, server, issuer, start_target, start_gateway, remedy
):
    issuers = {"tracker": issuer, "twin": issuer, "other": await start_target(FakeIssuer)}
    entries = {
        name: {"url": f"{server.url}/mcp", "oauth": CLIENT | {"issuer": each.url}}
        for name, each in issuers.items()
    }
    entries["twin"]["oauth"]["clientId"] = "twin"
    here, there = fleet = await start(mcpServers=entries)
    assert (await here.get(LINK)).status == 303
    refused = await there.get("/connect/other")
    assert (refused.status, "oauth.ownCallback" in refused.text) == (502, True)
    assert [(await there.get(link)).status for link in (LINK, "/connect/twin")] == [303, 303]

    for name in ["other"] if remedy == "other" else ["tracker", "twin"]:
        entries[name]["oauth"]["ownCallback"] = True
    servers = {"other": entries["other"]} if remedy == "remove" else entries
    changed = await start_gateway(**fleet.keys | {"mcpServers": servers})
    assert (await changed.get("/connect/other")).status == 303


async def test_an_issuer_that_gains_a_final_slash_keeps_the_callback(start, issuer):
    gateway, _ = await start(CLIENT)
    assert (await gateway.get(LINK)).status == 303
    issuer.metadata["issuer"] = f"{issuer.url}/"
    assert (await gateway.get(LINK)).status == 303


async def test_servers_share_no_registration_and_none_can_fill_the_store(
    start, server, issuer, start_target, monkeypatch
):
    monkeypatch.setattr("sidecar.credentials.oauth.registration._MAX_RECORDS", 2)
    other = await start_target(FakeServer)
    other.metadata["authorization_servers"] = [issuer.url]
    servers = {"tracker": server, "other": other}
    fleet = await start(
        mcpServers={name: {"url": f"{each.url}/mcp", "oauth": {}} for name, each in servers.items()}
    )
    for scope in ("one", "two", "read"):
        server.challenge = f'Bearer scope="{scope}"'
        asked = await begin(fleet.visitor())
    assert (await connect(fleet, link="/connect/other"))["client_id"] != asked["client_id"]
