"""The authorization server's parts and routes, for one configuration."""

import re
from collections import Counter
from functools import partial

from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server import access
from sidecar.server.login import client_documents, endpoints, metadata
from sidecar.server.login.authorization import AuthorizationEndpoints
from sidecar.server.login.errors import OAuthFrontend
from sidecar.server.login.provider import MAX_ANSWER_BYTES, TIMEOUT_SECONDS, Provider
from sidecar.server.login.refresh import Refresher
from sidecar.server.pages import Pages
from sidecar.server.router import Route
from sidecar.upstream.fetch import Fetcher

# Not the /oauth/callback of targets' issuers, so that none of their answers can pass for the provider's.
CALLBACK = "/oauth/login/callback"


class AuthorizationServer:
    def __init__(self, pipeline: Pipeline, snapshot: Snapshot) -> None:
        self.counts = Counter[str]()
        self.refresher = Refresher(snapshot.controls.sign_ins, self.counts)
        self._pages = Pages(pipeline)
        pipeline.on_close.append(self.refresher.close)

    def routes(self, snapshot: Snapshot) -> list[Route]:
        config, sign_ins, users = snapshot.config, snapshot.controls.sign_ins, snapshot.authenticator
        settings, issuer = config.login, users.verifier.login
        assert settings and issuer and users.access_tokens
        fetcher = Fetcher(config.proxy, issuer.settings.ca_file, TIMEOUT_SECONDS, MAX_ANSWER_BYTES)
        provider = Provider(settings, issuer, fetcher, f"{config.public_url}{CALLBACK}")
        documents = client_documents.ClientDocuments(fetcher, settings.allow_private_client_ids, sign_ins.now)
        browser = AuthorizationEndpoints(provider, documents, self._pages, self.counts)
        tokens = endpoints.TokenEndpoints(
            provider, users.access_tokens, sign_ins, self.refresher, self.counts
        )

        page = partial(self._pages.route, audience="anyone")
        api = partial(Route, checks=access.ANYONE, frontend=OAuthFrontend())
        prefix = f"(?:{re.escape(snapshot.public_path)})?/?"
        routes = [
            api(re.escape(metadata.PATH) + prefix, metadata.serve),
            page("/oauth/authorize", browser.ask_consent),
            page("/oauth/authorize", browser.decide, methods=["POST"]),
            page("/oauth/login", browser.sign_in_browser),
            page(CALLBACK, browser.callback, methods=["GET"]),
            api("/oauth/register", endpoints.register, methods=["POST"]),
            api("/oauth/token", tokens.token, methods=["POST"]),
            api("/oauth/revoke", tokens.revoke, methods=["POST"]),
        ]
        if snapshot.public_path:
            routes.append(api(re.escape(metadata.OPENID_PATH) + prefix, metadata.serve_as_openid))
            routes.append(api(metadata.KEYS_PATH, metadata.serve_keys))
        return routes
