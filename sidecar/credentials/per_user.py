"""Servers that want each user's own token, and the error that tells an agent how to get one."""

import re
from collections.abc import Sequence
from urllib.parse import urlencode, urlsplit

from sidecar.auth.callers import Caller
from sidecar.config import PerUserAuth, TargetConfig
from sidecar.credentials.static import Credentials, challenge_parameters, lacks_scope
from sidecar.protocol import jsonrpc
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal

_SCOPE = re.compile(r"[!#-\[\]-~]+")  # The characters that OAuth allows in a scope.


class ConsentNeeded(Refusal):
    """Its message is exactly the JSON text of its data, because hosts decode the message."""

    always_in_band = True

    def __init__(self, server: str, url: str, reason: str, detail: str, scopes: Sequence[str] = ()) -> None:
        self.url = url
        required = {"scopes_required": list(scopes)} if scopes or reason == "mcp_insufficient_scope" else {}
        self.data = {
            "error": {"code": reason, "server": server, "detail": detail, **required, "consent_url": self.url}
        }
        super().__init__(403, reason, jsonrpc.dump(self.data).decode())

    def _data(self, kind: str) -> object:
        return self.data


class PerUserCredentials(Credentials):
    """Adds the token that the configuration holds for the caller."""

    is_per_user = True

    def __init__(
        self, title: str, config: TargetConfig, url: TargetUrl, server: str, settings: PerUserAuth
    ) -> None:
        super().__init__(title, config, url)
        self._server = server
        self._consent_url = settings.consent_url

    def identity(self, caller: Caller) -> object:
        return super().identity(caller), caller.credentials.get(self._server)

    def missing(self, caller: Caller) -> ConsentNeeded | None:
        if self._server in caller.credentials:
            return None
        detail = f"You have not connected {self._server} yet. Open consent_url to do so."
        return self._consent_needed("mcp_consent_required", detail)

    def add_to(self, headers: Headers, caller: Caller | None) -> None:
        super().add_to(headers, caller)
        if caller and self._server in caller.credentials:
            headers["Authorization"] = f"Bearer {caller.credentials[self._server]}"

    def check_challenge(self, status: int, headers: Headers) -> None:
        server, scopes = self._server, challenged_scopes(headers)
        if status == 401:
            detail = f"{server} no longer accepts your credential. Open consent_url to connect it again."
            raise self._consent_needed("mcp_consent_required", detail, scopes)
        if lacks_scope(status, headers):
            detail = f"Your credential for {server} does not allow this. Open consent_url to grant more."
            raise self._consent_needed("mcp_insufficient_scope", detail, scopes)

    def _consent_needed(self, reason: str, detail: str, scopes: Sequence[str] = ()) -> ConsentNeeded:
        parts = urlsplit(self._consent_url)
        added = {"server": self._server} | ({"scopes": " ".join(scopes)} if scopes else {})
        url = parts._replace(query="&".join(filter(None, (parts.query, urlencode(added))))).geturl()
        return ConsentNeeded(self._server, url, reason, detail, scopes)


def challenged_scopes(headers: Headers) -> list[str]:
    return _SCOPE.findall(challenge_parameters(headers).get("scope", ""))
