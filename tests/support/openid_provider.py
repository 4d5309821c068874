"""A real OpenID provider, npm's `oidc-provider`, on loopback. It accepts any login and password."""

import html
import json
import re
import shutil
import urllib.request
from urllib.parse import urljoin

import pytest

from tests.support.processes import CHECKOUT, PATIENCE, ServerProcess

PACKAGES = CHECKOUT / ".tools/npm-servers/node_modules"
TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"

FIXED_AT_START = {
    "registration": True,
    "revocation": True,
    "scopes": ["mcp"],  # Besides openid, offline_access, email and profile.
    "claims_only_in_userinfo": False,
}
CHANGEABLE = {
    "refresh_tokens": True,  # Or False, or "offline_access" for only with that scope.
    "rotate": True,  # A refresh token that is used again then ends its grant.
    "access_seconds": 3600,
    "resource": True,  # False refuses the parameter.
    "token_format": "jwt",  # Or "opaque". A token without a resource is always opaque.
    "accounts": {},  # A login's claims, over its email and groups: [team]. None deletes the account.
    "outage": 0,  # A status with which the token endpoint answers everything.
    "hold": None,  # "request" or "answer": token requests wait at that point until this is unset.
}
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class OpenIdProvider(ServerProcess):
    """Its `url` is the issuer. Share one in a file, and `reset` it between tests.

    Its directory has the scripts of tests/npm-servers beside the packages that they import.
    """

    def __init__(self, **options):
        if not (PACKAGES / "oidc-provider").exists() or not shutil.which("node"):
            pytest.skip("needs Node and oidc-provider: run `make npm-servers`")
        assert options.keys() <= FIXED_AT_START.keys() | CHANGEABLE.keys()
        super().__init__()
        self._options = FIXED_AT_START | CHANGEABLE | options
        self.jwks_url = f"{self.url}/jwks"
        self.introspection_url = f"{self.url}/token/introspection"
        (self.directory / "node_modules").symlink_to(PACKAGES)
        for script in (CHECKOUT / "tests/npm-servers").glob("*.mjs"):
            shutil.copy(script, self.directory)

    def command(self):
        return ["node", "provider.mjs", self.port, json.dumps(self._options)]

    def configure(self, **changes):
        assert changes.keys() <= CHANGEABLE.keys()
        self._control("configure", changes)

    def reset(self):
        """Back to the options that it started with, and no token requests."""
        self._control("configure", self._options)
        self._control("forget")

    def add_client(self, client_id, secret, *redirect_uris, **metadata):
        """Register or replace a client that may use every grant. With no secret it is a public one."""
        confidential = {
            "client_secret": secret,
            "grant_types": ["authorization_code", "refresh_token", "client_credentials", TOKEN_EXCHANGE],
        }
        public = {
            "token_endpoint_auth_method": "none",
            "grant_types": ["authorization_code", "refresh_token"],
        }
        client = {"client_id": client_id, "redirect_uris": redirect_uris or ["http://127.0.0.1/unused"]}
        self._control("client", client | (confidential if secret else public) | metadata)

    def revoke(self, login):
        """End every grant of this user, so that their refresh tokens are refused."""
        self._control("revoke", login)

    def token_requests(self, grant_type=None):
        """Each is {"form", "status", "answer"}. Those that met an `outage` are left out."""
        requests = self._control("requests")
        return [request for request in requests if grant_type in (None, request["form"].get("grant_type"))]

    def issued_tokens(self):
        answers = [request["answer"] for request in self.token_requests()]
        return [token for answer in answers for name, token in answer.items() if name.endswith("_token")]

    @property
    def held(self):
        """How many token requests wait because of `hold`."""
        return self._control("held")

    async def sign_in(self, session, url, login):
        """Fill in the forms from the authorization URL on, and return where the provider then redirects.

        `session` is an aiohttp.ClientSession with CookieJar(unsafe=True).
        """
        form = None
        while url.startswith(f"{self.url}/"):
            method = "POST" if form else "GET"
            async with session.request(method, url, data=form, allow_redirects=False) as reply:
                page = await reply.text()
            assert reply.status < 400, page
            prompt = re.search(r'name="prompt" value="(\w+)"', page)
            form = prompt and {"prompt": prompt[1], "login": login, "password": "any"}
            link = reply.headers.get("Location") or html.unescape(re.search(r'action="([^"]+)"', page)[1])
            url = urljoin(url, link)
        return url

    async def sign_in_page(self, page, login):
        """The same in a Playwright page that is on its way to the provider's login form."""
        await page.fill("input[name=login]", login)
        await page.fill("input[name=password]", "any")
        await page.get_by_role("button", name="Sign-in").click()
        await page.get_by_role("button", name="Continue").click()

    def _control(self, name, argument=None):
        with _direct.open(f"{self.url}/test/{name}", json.dumps(argument).encode(), PATIENCE) as reply:
            return json.load(reply).get("result")
