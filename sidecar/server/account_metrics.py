"""The metrics of sign-in, servers' tokens and key rotation. Each has series only while it is configured."""

from dataclasses import dataclass

from sidecar.credentials.oauth.state import TOKEN_RESULTS, OAuthState
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.connect.routes import Connect
from sidecar.server.login.routes import Login
from sidecar.store.records.reencryption import Reencryption
from sidecar.telemetry.series import Counter, Family, counter_of, gauge_of

_SIGN_IN_EVENTS = (
    "signed_in",
    "refreshed",
    "revoked",
    "provider_refused",
    "provider_failed",
    "code_replayed",
    "token_replayed",
)
_ACCOUNT_EVENTS = ("begun", "connected", "not_granted", "connect_failed", "wrong_issuer", "disconnected")


@dataclass(frozen=True)
class AccountMetrics:
    login: Login
    connect: Connect
    oauth: OAuthState
    reencryption: Reencryption

    def read(self, snapshot: Snapshot) -> list[Family]:
        return [*self._sign_ins(snapshot), *self._tokens(snapshot), *self._accounts(snapshot), *self._keys()]

    def _sign_ins(self, snapshot: Snapshot) -> list[Family]:
        if not (snapshot.config.login and self.login.server):
            return []
        events = {event: self.login.server.counts[event] for event in _SIGN_IN_EVENTS}
        return [counter_of("sign_in_events", "Sign-ins through login, and their faults.", events, by="event")]

    def _tokens(self, snapshot: Snapshot) -> list[Family]:
        names = [name for name, server in snapshot.servers.items() if server.config.oauth]
        meaning = "Requests for a token to a server's issuer."
        requests = Counter("sidecar_token_requests_total", meaning, ("target", "result"))
        for name in names:
            for result in TOKEN_RESULTS:
                requests.add(name, result, amount=self.oauth.token_requests[name, result])
        return [requests] if names else []

    def _accounts(self, snapshot: Snapshot) -> list[Family]:
        if not snapshot.account_servers:
            return []
        events = {event: self.connect.outcomes[event] for event in _ACCOUNT_EVENTS}
        events["not_revoked"] = self.oauth.failed_revocations
        lost = {each.name: self.oauth.lost_grants[each.name] for each in snapshot.account_servers}
        return [
            counter_of("account_events", "Users connecting and disconnecting accounts.", events, by="event"),
            counter_of("lost_grants", "Grants that their issuer would not refresh.", lost, by="target"),
        ]

    def _keys(self) -> list[Family]:
        if (outdated := self.reencryption.outdated) is None:
            return []
        return [gauge_of("records_with_old_key", "Records that still need an old encryptionKey.", outdated)]
