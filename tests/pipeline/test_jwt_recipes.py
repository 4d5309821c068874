"""Each recipe of docs/identity.md takes a token with the claims that its issuer's documentation shows."""

import re
import time

import jwt
import pytest
import yaml

from tests.support.issuer import AUDIENCE, SigningKey
from tests.support.processes import CHECKOUT

PAGE = (CHECKOUT / "docs/identity.md").read_text().partition("\n## Recipes\n")[2]
RECIPES = dict(re.findall(r"^### ([^\n]+)\n\n```yaml\n(.*?)```", PAGE, re.M | re.S))
UUID = "0b0e7c52-5a1d-4c3e-9d57-3f6a1c2b4d5e"
TENANT = "11111111-2222-3333-4444-555555555555"
ROBOT = "system:serviceaccount:agents:report-bot"
# The name in the log, the token's claims, and a change to them that leaves the user with no group.
TOKENS = {
    "Keycloak": (
        "carol",
        {
            "iss": "https://id.example.com/realms/acme",
            "aud": [AUDIENCE, "account"],
            "sub": UUID,
            "azp": "editor",
            "realm_access": {"roles": ["offline_access", "research"]},
            "resource_access": {"account": {"roles": ["manage-account"]}},
            "scope": "openid mcp profile",
            "preferred_username": "carol",
        },
        {"realm_access": {"roles": ["offline_access"]}},
    ),
    "Entra ID": (
        "carol@example.com",
        {
            "iss": f"https://login.microsoftonline.com/{TENANT}/v2.0",
            "aud": "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee",
            "sub": "q3Zr8-pairwise_subject",
            "nbf": 1700000000,
            "oid": UUID,
            "tid": TENANT,
            "groups": [f"6f1c0d3e-0000-4000-8000-{number:012}" for number in range(200)],
            "scp": "mcp",
            "preferred_username": "carol@example.com",
            "ver": "2.0",
        },
        {"groups": None, "_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "..."}}},
    ),
    "Okta": (
        "carol@example.com",
        {
            "iss": "https://acme.okta.com/oauth2/default",
            "aud": AUDIENCE,
            "sub": "carol@example.com",
            "ver": 1,
            "jti": "AT.example",
            "cid": "0oaexample",
            "uid": "00uexample",
            "scp": ["openid", "mcp.research"],
        },
        {"scp": ["openid"]},
    ),
    "Auth0": (
        "auth0|4711",
        {
            "iss": "https://acme.auth0.com/",
            "aud": [AUDIENCE, "https://acme.auth0.com/userinfo"],
            "sub": "auth0|4711",
            "azp": "editor",
            "scope": "openid",
            "permissions": ["use:research"],
        },
        {"permissions": []},
    ),
    "Cognito": (
        "carol",
        {
            "iss": "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_example",
            "client_id": "1example23456789",
            "sub": UUID,
            "cognito:groups": ["research"],
            "token_use": "access",
            "scope": "openid",
            "username": "carol",
        },
        {"cognito:groups": None},
    ),
    "Google": (
        "carol@example.com",
        {
            "iss": "https://accounts.google.com",
            "aud": "1234567890-example.apps.googleusercontent.com",
            "azp": "1234567890-example.apps.googleusercontent.com",
            "sub": "104729000000000000001",
            "hd": "example.com",
            "email": "carol@example.com",
            "email_verified": True,
        },
        {"hd": None},
    ),
    "Kubernetes": (
        ROBOT,
        {
            "iss": "https://oidc.cluster.example.com",
            "aud": [AUDIENCE],
            "sub": ROBOT,
            "nbf": 1700000000,
            "jti": UUID,
            "kubernetes.io": {
                "namespace": "agents",
                "pod": {"name": "report-bot-0", "uid": UUID},
                "serviceaccount": {"name": "report-bot", "uid": UUID},
            },
        },
        {"sub": "system:serviceaccount:agents:default"},
    ),
}


@pytest.fixture(scope="module")
def key():
    return SigningKey("RS256")


@pytest.mark.parametrize("name", RECIPES | TOKENS)
async def test_the_recipe_admits_its_issuers_token(start_gateway, issuer, access_log, key, name):
    user, claims, outsider = TOKENS[name]
    issuer.keys = [key]
    gateway = await start_gateway(
        jwt=yaml.safe_load(RECIPES[name])["jwt"] | {"jwksUrl": f"{issuer.url}/keys"},
        groups={"team": {}, "research": {}},
        access_log=access_log,
        accessLog=True,
    )

    async def status(changes):
        times = {"iat": int(time.time()), "exp": int(time.time()) + 3600}
        payload = {claim: value for claim, value in (claims | times | changes).items() if value is not None}
        return (await gateway.call(key=jwt.encode(payload, key.private, "RS256", key.header))).status

    assert [await status({}), await status(outsider)] == [200, 403]
    assert access_log[0].user == user
