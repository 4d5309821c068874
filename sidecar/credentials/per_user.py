"""Servers that want each user's own token, and the error that tells an agent how to get one."""

import re
from collections.abc import Sequence
from typing import Literal
from urllib.parse import urlencode, urlsplit

from sidecar.auth.callers import Caller
from sidecar.config import PerUserAuth, TargetConfig
from sidecar.credentials.static import Credentials, challenge_parameters, lacks_scope
from sidecar.protocol import jsonrpc
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal

_SCOPE = re.compile(r"[!#-\[\]-~]+")  # The characters that OAuth allows in a scope.


Cause = Literal["not_connected", "rejected", "lacks_scope"]
_DETAILS: dict[Cause, str] = {
    "not_connected": "You have not connected {} yet. Open consent_url to do so.",
    "rejected": "{} no longer accepts your credential. Open consent_url to connect it again.",
    "lacks_scope": "Your credential for {} does not allow this. Open consent_url to grant more.",
}


class ConsentNeeded(Refusal):
    """Its message is exactly the JSON text of its data, because hosts decode the message."""

    always_in_band = True

    def __init__(self, server: str, url: str, cause: Cause, scopes: Sequence[str] = ()) -> None:
        self.server = server
        self.url = url
        self.is_step_up = cause == "lacks_scope"
        reason = "mcp_insufficient_scope" if self.is_step_up else "mcp_consent_required"
        detail = _DETAILS[cause].format(server)
        required = {"scopes_required": list(scopes)} if scopes or self.is_step_up else {}
        self.data = {
            "error": {"code": reason, "server": server, "detail": detail, **required, "consent_url": url}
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
        return None if self._server in caller.credentials else self._consent_needed("not_connected")

    def add_to(self, headers: Headers, caller: Caller | None) -> None:
        super().add_to(headers, caller)
        if caller and self._server in caller.credentials:
            headers["Authorization"] = f"Bearer {caller.credentials[self._server]}"

    def check_challenge(self, status: int, headers: Headers) -> None:
        if status == 401:
            raise self._consent_needed("rejected", challenged_scopes(headers))
        if lacks_scope(status, headers):
            raise self._consent_needed("lacks_scope", challenged_scopes(headers))

    def _consent_needed(self, cause: Cause, scopes: Sequence[str] = ()) -> ConsentNeeded:
        parts = urlsplit(self._consent_url)
        added = {"server": self._server} | ({"scopes": " ".join(scopes)} if scopes else {})
        url = parts._replace(query="&".join(filter(None, (parts.query, urlencode(added))))).geturl()
        return ConsentNeeded(self._server, url, cause, scopes)


def challenged_scopes(headers: Headers) -> list[str]:
    return _SCOPE.findall(challenge_parameters(headers).get("scope", ""))
