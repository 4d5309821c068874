"""Providers that differ from the usual one, or that are at fault."""

import time

import pytest

from sidecar.auth import offline_access
from tests.support.issuer import SigningKey
from tests.support.oauth_client import query_of


class Scripted:
    """A sign-in at a provider whose metadata and answers the test writes."""

    def __init__(self, issuer, client):
        self.issuer, self.client = issuer, client
        endpoints = {"authorization_endpoint": "auth", "token_endpoint": "token", "jwks_uri": "keys"}
        self.metadata = {name: f"{issuer.url}/{path}" for name, path in endpoints.items()}
        self.metadata["issuer"] = issuer.url
        self.documents = {"/.well-known/openid-configuration": self.metadata}
        issuer.publishes(self.documents)

    def answers(self, **claims):
        id_token = self.issuer.token(**{"aud": "gateway", "iat": int(time.time())} | claims)
        self.documents["/token"] = {"access_token": "a", "refresh_token": "r", "id_token": id_token}

    def has_userinfo(self, **claims):
        self.metadata["userinfo_endpoint"] = f"{self.issuer.url}/me"
        self.documents["/me"] = {"sub": "carol"} | claims

    async def callback(self, **claims):
        asked = query_of((await self.client.decide()).headers["Location"])
        self.answers(**{"nonce": asked["nonce"]} | claims)
        return await self.client.send("GET", f"/oauth/login/callback?code=c&state={asked['state']}")

    async def sign_in(self, **claims):
        back = (await self.callback(**claims)).headers["Location"]
        return (await self.client.redeem(query_of(back)["code"])).json


@pytest.fixture
async def scripted(start_site, issuer):
    return Scripted(issuer, (await start_site(login={"issuer": issuer.url})).client())


async def test_an_id_token_must_be_the_providers_for_this_client_and_this_visit(scripted):
    assert (await scripted.callback()).status == 303
    for fault in (
        {"key": SigningKey()},
        {"iss": "https://other.example"},
        {"aud": "another client"},
        {"aud": "another client", "azp": "gateway"},
        {"aud": ["gateway", "another client"], "azp": "another client"},
        {"nonce": "of another visit"},
        {"nonce": None},
        {"exp": 1},
        {"exp": "never"},
        {"sub": None},
    ):
        page = await scripted.callback(**fault)
        assert (page.status, "sent an ID token" in page.text) == (503, True), fault


async def test_groups_that_only_userinfo_has_are_read_at_each_refresh(scripted):
    scripted.has_userinfo(groups=["team"])
    tokens = await scripted.sign_in(groups=None)
    assert (await scripted.client.call(tokens)).status == 200
    scripted.documents["/token"] = {"access_token": "b"}  # It keeps its refresh token, and sends no ID token.
    tokens = (await scripted.client.refresh(tokens)).json
    scripted.has_userinfo()
    assert "names no group" in (await scripted.client.refresh(tokens)).text
    assert [each.body for each in scripted.issuer.arrivals if each.path == "/token"][-1].endswith(b"token=r")


async def test_the_groups_of_an_old_id_token_do_not_come_back(scripted):
    scripted.has_userinfo(groups=["team"])
    tokens = await scripted.sign_in(groups=["team"])
    scripted.documents["/token"] = {"access_token": "b"}
    tokens = (await scripted.client.refresh(tokens)).json
    scripted.has_userinfo()  # Many providers leave out a claim that is empty.
    assert "names no group" in (await scripted.client.refresh(tokens)).text


async def test_userinfo_about_another_user_is_not_believed(scripted):
    scripted.has_userinfo(sub="dave", groups=["team"])
    assert (await scripted.callback(groups=None)).status == 503


async def test_a_refresh_cannot_change_the_user(scripted):
    tokens = await scripted.sign_in()
    scripted.answers(sub="dave")
    assert (await scripted.client.refresh(tokens)).error == "invalid_grant"


async def test_the_providers_new_refresh_token_is_kept_when_a_later_step_fails(scripted):
    tokens = await scripted.sign_in()
    scripted.answers(exp=1)
    scripted.documents["/token"]["refresh_token"] = "second"
    assert (await scripted.client.refresh(tokens)).status == 503
    scripted.answers()
    assert (await scripted.client.refresh(tokens)).status == 200
    assert scripted.issuer.last.body.endswith(b"refresh_token=second")


async def test_a_provider_that_takes_the_secret_only_in_the_form(scripted):
    scripted.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    await scripted.sign_in()
    [request] = [each for each in scripted.issuer.arrivals if each.path == "/token"]
    assert b"client_secret=" in request.body and "Authorization" not in request.headers


async def test_metadata_that_would_send_the_secret_over_plain_http_is_not_used(scripted, caplog):
    scripted.metadata["token_endpoint"] = "http://provider.invalid/token"
    assert (await scripted.client.consent_page()).status == 503
    assert "token_endpoint is not HTTPS" in caplog.text


async def test_a_wrong_client_secret_is_named_and_ends_no_sign_in(site, client, provider):
    tokens, callback = await client.sign_in(), f"{site.url}/oauth/login/callback"
    provider.add_client("gateway", "changed", callback)
    assert "login.clientSecret" in (await client.refresh(tokens)).text
    provider.add_client("gateway", site.keys["login"]["clientSecret"], callback)
    assert (await client.refresh(tokens)).status == 200


async def test_the_old_providers_tokens_are_not_sent_to_a_new_one(site, client, issuer, target):
    tokens = await client.sign_in()
    site.replicas[0].reload(
        target.url, **site.keys | {"login": {"issuer": issuer.url, "clientId": "gateway"}}
    )
    assert (await client.refresh(tokens)).error == "invalid_grant"
    assert ((await client.call(tokens)).status, issuer.arrivals) == (401, [])


async def test_a_refresh_token_is_asked_for_as_openid_says(client, provider):
    provider.configure(refresh_tokens="offline_access")
    await client.sign_in()
    assert "refresh_token" in provider.token_requests()[0]["answer"]


async def test_google_is_asked_for_a_refresh_token_in_its_own_way(scripted, issuer, monkeypatch):
    monkeypatch.setattr(offline_access, "GOOGLE", issuer.url)
    scripted.metadata["scopes_supported"] = ["openid", "email", "profile"]
    asked = query_of((await scripted.client.decide()).headers["Location"])
    assert (asked["scope"], asked["access_type"], asked["prompt"]) == (
        "openid profile email",
        "offline",
        "consent",
    )


async def test_entra_id_is_not_made_to_ask_for_consent(scripted, monkeypatch):
    monkeypatch.setattr(offline_access, "_ENTRA_HOSTS", ("127.0.0.1",))
    asked = query_of((await scripted.client.decide()).headers["Location"])
    assert "offline_access" in asked["scope"] and "prompt" not in asked
