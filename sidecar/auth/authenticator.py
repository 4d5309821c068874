"""Identifies the caller from a request's API key or token."""

from multidict import MultiMapping

from sidecar.auth import access_tokens, fingerprints
from sidecar.auth.callers import Caller, Group
from sidecar.auth.controls import Controls
from sidecar.auth.issued_keys import IssuedKey
from sidecar.auth.token_users import TokenUser
from sidecar.auth.tokens import Verifier
from sidecar.config import Config, GroupConfig, UserConfig
from sidecar.protocol.refusal import Refusal
from sidecar.store.refusals import StoreUnavailable

_NO_ENTRY = UserConfig(name="-")


def presented_key(headers: MultiMapping[str]) -> str | None:
    """The request's credential, or None if it has none.

    Another scheme, such as Basic, gives "", so it is refused as a wrong key and not treated as anonymous.
    """
    authorization = headers.get("authorization", "")
    scheme, _, credential = authorization.partition(" ")
    if scheme.lower() == "bearer" and (credential := credential.strip()):
        return credential
    return headers.get("x-api-key") or ("" if authorization else None)


def _has_three_parts(key: str) -> bool:
    # Unlike count and split, find does not compare the characters one by one.
    first, last = key.find("."), key.rfind(".")
    return first < last == key.find(".", first + 1)


class Authenticator:
    def __init__(self, config: Config, controls: Controls, previous: "Authenticator | None" = None) -> None:
        self._issued = controls.keys
        self._issued_callers: dict[bytes, Caller] = {}
        self.groups: dict[str, Group] = {
            name: (previous and previous._same_group(name, group)) or Group(name, group)
            for name, group in config.groups.items()
        }
        self.verifier: Verifier = Verifier(config, self.groups, previous.verifier if previous else None)
        login = self.verifier.login
        self.access_tokens = (
            access_tokens.AccessTokens(login, str(config.public_url), controls) if login else None
        )
        self._by_key: dict[bytes, Caller] = {}
        for user in config.users.inline:
            if user.api_key:
                digest = fingerprints.digest(user.api_key.get_secret_value())
                self._by_key[digest] = self._key_caller(user, digest, previous)
        self.anonymous = None
        if config.users.anonymous_group:
            self.anonymous = Caller("anonymous", "anonymous", [self.groups[config.users.anonymous_group]])
        self.callers = {caller.id: caller for caller in (*self._by_key.values(), self.anonymous) if caller}

    def _same_group(self, name: str, config: GroupConfig) -> Group | None:
        group = self.groups.get(name)
        return group if group and group.config == config else None

    def _key_caller(self, user: UserConfig, digest: bytes, previous: "Authenticator | None") -> Caller:
        """An unchanged caller is kept: a reload then adds no objects that a garbage collection must visit."""
        groups = [self.groups[name] for name in user.all_groups]
        caller = previous._by_key.get(digest) if previous else None
        if caller is None or caller.entry is not user or caller.groups != groups:
            caller = Caller("user", user.name, groups, user)
            caller.key_id = fingerprints.id_of_digest(digest)
        return caller

    def close(self) -> None:
        self.verifier.close()

    async def identify(self, key: str | None, path: str) -> Caller:
        """The caller of a request to `path` that has this API key or token. Raises a Refusal if none."""
        if key is None:
            message = "No API key was sent. Send one as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
            raise Refusal(401, "unauthenticated", message)
        digest = fingerprints.digest(key)
        if caller := self._by_key.get(digest) or self._issued_caller(digest):
            return caller
        if self._issued.may_be_unread(key):
            message = "This replica has not yet reached the store that holds this key. Try again shortly."
            raise StoreUnavailable(message)
        if self.access_tokens and key.startswith(access_tokens.PREFIX):
            return self.access_tokens.verify(key, digest, path)
        if not self.verifier.takes_jwts or not _has_three_parts(key):
            message = "The API key is not valid. Check it, or ask the gateway's operator for one."
            raise Refusal(401, "unauthenticated", message)
        return await self.verifier.verify(key, digest, path)

    def holder(self, caller: Caller, key: str | None) -> Caller | None:
        """Who the credential that identified `caller` before a reload stands for now, if anyone."""
        if key is None:
            return self.anonymous
        if caller.issuer and key.startswith(access_tokens.PREFIX):
            return self.access_tokens.reread(key) if self.access_tokens else None
        if caller.issuer:
            return self.verifier.reread(key)
        digest = fingerprints.digest(key)
        return self._by_key.get(digest) or self._issued_caller(digest)

    def configured(self, name: str) -> Caller | None:
        """The key user of this name in the configuration."""
        return self.callers.get(f"user:{name}")

    def fault_of(self, key: IssuedKey) -> str | None:
        """Why an issued key does not work under this configuration, if it does not."""
        is_configured = self.configured(key.user) is not None
        if not key.groups:
            return None if is_configured else "its user is not in the configuration"
        if is_configured:  # Who may be someone else, and would share sessions and counts.
            return "the configuration now has a user of this name"
        return None if self.groups.keys() & key.groups else "none of its groups is in the configuration"

    def owner(self, key: IssuedKey) -> Caller | None:
        """Who an issued key stands for, if anyone, as they present it."""
        user = self.user_of(key)
        return user.with_key(key.record.id, is_issued=True) if user else None

    def user_of(self, key: IssuedKey) -> Caller | None:
        if self.fault_of(key):
            return None
        groups = [self.groups[name] for name in key.groups if name in self.groups]
        return self.configured(key.user) or Caller(
            "user", key.user, groups, _NO_ENTRY.model_copy(update={"limits": key.limits})
        )

    def token_caller(self, user: TokenUser) -> Caller | None:
        """Who a token like this user's last one would stand for."""
        issuer = self.verifier.issuers.get(user.issuer)
        groups = [self.groups[name] for name in user.groups if name in self.groups]
        return issuer.caller_named(user.subject, user.name, groups) if issuer else None

    def _issued_caller(self, digest: bytes) -> Caller | None:
        key = self._issued.find(digest)
        if key is None:
            return None
        caller = self._issued_callers.get(digest)
        if caller is None and (caller := self.owner(key)):
            if len(self._issued_callers) >= 2 * len(self._issued.by_id):  # Most are of keys that have gone.
                self._issued_callers.clear()
            self._issued_callers[digest] = caller
        return caller
