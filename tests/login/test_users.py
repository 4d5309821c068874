"""Who a signed-in user is, and what the rest of the gateway knows of them."""

import uuid

import pytest

from sidecar.config import from_mapping
from tests.support.gateway import ALICE, SERVER
from tests.support.visitor import SIGN_IN, Visitor

GROUPS = {"team": {}, "ops": {"admin": True}, "leads": {}}
APPROVE = [{"tools": ["search/deploy"], "action": "approve", "approvers": ["leads"]}]


async def caller_of(site, token):
    return await site.replicas[0].replica.snapshot.authenticator.identify(token, SERVER)


async def signed_in(site, login="carol"):
    return await caller_of(site, (await site.client().sign_in(login))["access_token"])


async def test_the_user_is_the_same_as_by_jwt_from_that_issuer(start_site, provider, issuer):
    same = {"issuer": provider.url, "audience": issuer.config["audience"], "userClaim": "email"}
    same["jwksUrl"] = issuer.config["jwksUrl"]
    for issuers in ([same], [issuer.config, same]):
        site = await start_site(jwt=issuers)
        by_login, by_jwt = await signed_in(site), await caller_of(site, issuer.token(iss=provider.url))
        assert (by_login.id, by_login.name) == (by_jwt.id, "carol@example.com")


async def test_another_issuer_keeps_its_ids_and_its_users_apart(start_site, site, issuer):
    before, with_jwt = await signed_in(site), await start_site(jwt=issuer.config)
    assert (await caller_of(with_jwt, issuer.token())).id == "jwt:carol"
    assert before.id == (await signed_in(with_jwt)).id != "jwt:carol"
    metadata = (await with_jwt.replicas[0].get("/.well-known/oauth-protected-resource")).json
    assert metadata["authorization_servers"] == [with_jwt.url, issuer.url]


@pytest.mark.parametrize(
    ("jwt", "entry", "count"),
    [("other", {}, 1), ("other", {"issuer": "https://id.example"}, 0), ("id", {}, 0)],
)
def test_a_subject_entry_that_may_be_meant_for_the_provider_is_warned_of(jwt, entry, count):
    config = {
        "publicUrl": "https://gateway.example",
        "encryptionKey": "k" * 32,
        "login": {"issuer": "https://id.example", "clientId": "gateway"},
        "jwt": {"issuer": f"https://{jwt}.example", "audience": "gateway"},
        "users": {"inline": [{"name": "carol", "subject": "carol", **entry}]},
    }
    assert str(from_mapping(config).warnings).count("not to login") == count


async def test_a_client_cannot_administer_or_approve_for_its_user(start_site, provider):
    provider.configure(accounts={"carol": {"groups": list(GROUPS)}})
    site = await start_site(groups=GROUPS | {"ops": {"admin": "write"}}, rules=APPROVE)
    [gateway], key = site.replicas, (await site.client().sign_in(resource=None))["access_token"]
    assert (await gateway.get("/v1/mcp/servers", key=key)).status == 200
    replies = [
        await gateway.post("/admin/api/keys", {"user": "mine", "groups": ["ops"]}, key=key),
        await gateway.get("/v1/approvals", key=key),
        await gateway.post(f"/v1/approvals/{'0' * 32}", {"decision": "approve"}, key=key),
    ]
    assert [reply.status for reply in replies] == [403] * 3
    assert "From a script" in replies[1].text
    page = await Visitor([gateway]).post(SIGN_IN, key=key)
    assert (page.status, "access token" in page.text) == (403, True)


async def test_a_block_on_a_key_id_holds_for_that_sign_in_after_a_refresh(start_site):
    admin = {"name": "alice", "groups": ["team"], "apiKey": ALICE, "admin": "write"}
    site = await start_site(users={"inline": [admin]})
    client = site.client()
    stolen, other = await client.sign_in(), await client.sign_in()
    block = {"keyId": (await caller_of(site, stolen["access_token"])).key_id, "reason": "stolen"}
    assert (await site.replicas[0].post("/admin/api/blocks", block)).status == 201
    assert "blocked" in (await client.call((await client.refresh(stolen)).json)).text
    assert "blocked" not in (await client.call(other)).text


@pytest.mark.parametrize(("group_map", "groups"), [({}, ("team",)), ({"leads": "leads"}, ("team", "leads"))])
async def test_a_later_issuer_makes_admins_and_approvers_only_by_group_map(
    start_site, provider, issuer, group_map, groups
):
    provider.configure(accounts={"carol": {"groups": list(GROUPS)}})
    site = await start_site(jwt=issuer.config, groups=GROUPS, rules=APPROVE, login={"groupMap": group_map})
    assert (await signed_in(site)).group_names == groups
    assert (await caller_of(site, issuer.token(groups=list(GROUPS)))).group_names == tuple(GROUPS)


async def test_a_user_in_no_group_is_told_so_in_the_browser(client, provider):
    provider.configure(accounts={"carol": {"groups": ["strangers"]}})
    page = await client.send("GET", await client.callback_url())
    assert (page.status, "names no group" in page.text) == (403, True)


async def test_a_refresh_brings_the_groups_that_the_user_has_now(start_site, provider):
    site = await start_site(groups=GROUPS)
    client = site.client()
    tokens = await client.sign_in()
    provider.configure(accounts={"carol": {"groups": ["ops"]}})
    assert (await caller_of(site, (await client.refresh(tokens)).json["access_token"])).is_admin


async def test_subject_entries_usage_explain_and_blocks_apply(start_site):
    admin = {"name": "alice", "groups": ["team"], "apiKey": ALICE, "admin": "write"}
    carol = {"name": "carol", "subject": "carol", "limits": {"requestsPerMinute": 1}}
    site = await start_site(users={"inline": [admin, carol]})
    client, [gateway] = site.client(), site.replicas
    tokens = await client.sign_in()
    await client.call(tokens)
    assert "rate_limit_error" in (await client.call(tokens)).text
    assert "carol" in (await gateway.get("/admin/api/usage")).text
    assert (await gateway.get("/admin/api/explain?user=carol&tool=search/find")).json["allowed"] is False

    block = {"user": "carol", "issuer": site.keys["login"]["issuer"], "reason": "left"}
    assert (await gateway.post("/admin/api/blocks", block)).status == 201
    assert "blocked" in (await client.call(tokens)).text
    assert (await client.send("GET", await client.callback_url())).status == 403


async def test_a_reload_applies_to_tokens_already_issued(start_site, target):
    site = await start_site(groups=GROUPS, login={"groupMap": {"team": "ops"}})
    token = (await site.client().sign_in())["access_token"]
    assert (await caller_of(site, token)).is_admin
    site.replicas[0].reload(target.url, **site.keys | {"login": site.keys["login"] | {"groupMap": {}}})
    assert not (await caller_of(site, token)).is_admin
    del site.keys["login"]
    site.replicas[0].reload(target.url, **site.keys)
    assert (await site.replicas[0].call(key=token)).status == 401


async def test_a_user_in_hundreds_of_groups_gets_a_token_that_fits_a_header(start_site, provider):
    ids = [str(uuid.UUID(int=number)) for number in range(400)]
    provider.configure(accounts={"carol": {"groups": ids}})
    site = await start_site(login={"groupMap": {ids[-1]: "team"}})
    token = (await site.client().sign_in())["access_token"]
    caller = await caller_of(site, token)
    assert (len(token) < 1024, caller.group_names) == (True, ("team",))
    assert ("groups" in caller.claims, caller.claims["email"]) == (False, "carol@example.com")


async def test_a_caller_has_the_claims_of_the_token_presented(start_site, issuer):
    site = await start_site(jwt=issuer.config)
    callers = [await caller_of(site, issuer.token(level=level)) for level in (1, 2)]
    assert [caller.claims["level"] for caller in callers] == [1, 2]
    assert (await caller_of(site, ALICE)).claims == {}
    assert await callers[0].subject_token() is None  # No server exchanges tokens, so none is kept.


async def test_the_subject_token_is_the_jwt_or_the_providers_latest(start_site, provider, issuer):
    oauth = {"grant": "token_exchange", "clientId": "gateway", "clientSecret": "secret"}
    site = await start_site(jwt=issuer.config, server={"oauth": oauth})
    client, jwt = site.client(), issuer.token()
    assert await (await caller_of(site, jwt)).subject_token() == jwt
    tokens = await client.sign_in()
    await client.refresh(tokens)
    latest = provider.token_requests("refresh_token")[-1]["answer"]["access_token"]
    assert await (await caller_of(site, tokens["access_token"])).subject_token() == latest
