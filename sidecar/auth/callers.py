"""Groups and callers, built once from the configuration."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from sidecar.auth import globs
from sidecar.auth.policy import Policy, Rules
from sidecar.config import GroupConfig, Limits, UserConfig
from sidecar.ratelimit.limits import LIMIT_FIELDS, TOTAL, Scope


class Group:
    def __init__(self, name: str, config: GroupConfig) -> None:
        self.name = name
        self.config = config
        self.scope = Scope("group", name, config.limits)
        self.rules = Rules(name, config.tools) if config.tools else None
        patterns = {"mcp": config.mcp_servers, "agent": config.agents}
        self._reaches_all = {kind for kind, own in patterns.items() if "*" in own}
        self._target_matchers = {kind: globs.any_of(own) for kind, own in patterns.items()}

    def may_reach(self, kind: str, target: str) -> bool:
        return kind in self._reaches_all or bool(self._target_matchers[kind](target))


class TokenIdentity(NamedTuple):
    id: str
    issuer: str
    subject: str
    is_issuer_forwarded: bool  # With several issuers, a target needs it to tell two equal subjects apart.


_NO_TOKEN = TokenIdentity("", "", "", False)

SubjectToken = str | Callable[[], Awaitable[str | None]] | None  # The token, or how to look it up.


class Caller:
    """An authenticated caller.

    `kind` is `user` (an API key), `jwt` or `anonymous`. Callers of different kinds are distinct even if their
    names are equal. `name` is for people to read, and `id` is what counters and sessions go by. `issuer` and
    `subject` are empty for a caller without a token. `key_id` names the key or token that was presented, and
    `is_issued` says that the admin API made it. `sign_in` is the id behind one of the gateway's own tokens.
    """

    __slots__ = (
        "_claims",
        "_has_rules",
        "_subject_token",
        "can_write",
        "credentials",
        "entry",
        "group_names",
        "groups",
        "id",
        "is_admin",
        "is_issued",
        "is_issuer_forwarded",
        "issuer",
        "key_id",
        "name",
        "scope",
        "scopes",
        "sign_in",
        "subject",
    )

    def __init__(
        self,
        kind: str,
        name: str,
        groups: Sequence[Group],
        entry: UserConfig | None = None,
        token: TokenIdentity = _NO_TOKEN,
    ) -> None:
        self.name = name
        self.groups = groups
        self.entry = entry
        self.group_names = tuple(group.name for group in groups)
        self.scope = Scope(kind, name, _effective_limits(entry.limits if entry else Limits(), groups))
        self.scopes = (self.scope, *(group.scope for group in groups), TOTAL)
        self._has_rules = any(group.rules for group in groups)
        self.id = self.scope.key = token.id or self.scope.key
        self.issuer = token.issuer
        self.subject = token.subject
        self.is_issuer_forwarded = token.is_issuer_forwarded
        self.key_id = ""
        self.is_issued = False
        self.sign_in = ""
        self._claims = b"{}"  # As JSON, which takes a fraction of the memory in the caches of tokens.
        self._subject_token: SubjectToken = None
        grants = [] if kind == "anonymous" else [group.config.admin for group in groups]
        if entry:
            grants.append(entry.admin)
        self.is_admin = any(grants)
        self.can_write = "write" in grants
        self.credentials: Mapping[str, str] = {
            server: token.get_secret_value() for server, token in (entry.credentials if entry else {}).items()
        }

    def with_key(self, key_id: str, *, is_issued: bool = False) -> "Caller":
        """The same user, presenting this key."""
        caller = self.with_token(key_id, {})
        caller.is_issued = is_issued
        return caller

    def with_token(self, key_id: str, claims: Mapping[str, Any], subject: SubjectToken = None) -> "Caller":
        """The same user, presenting a token with these verified claims."""
        caller = copy.copy(self)
        caller.key_id, caller._subject_token = key_id, subject
        caller._claims = bytes(memoryview(orjson.dumps(claims)))  # Not orjson's buffer, of 4 KiB at least.
        return caller

    @property
    def claims(self) -> dict[str, Any]:
        """What the issuer says of this caller, parsed anew at each use. Empty for a caller with a key."""
        claims: dict[str, Any] = orjson.loads(self._claims)
        return claims

    async def subject_token(self) -> str | None:
        """The issuer's token for this caller, to exchange by RFC 8693. Raises StoreDown."""
        return await self._subject_token() if callable(self._subject_token) else self._subject_token

    def may_reach(self, kind: str, target: str) -> bool:
        for group in self.groups:  # noqa: SIM110 - `any` would cost more than the check.
            if group.may_reach(kind, target):
                return True
        return False

    def policy(self, server: str) -> Policy | None:
        """The tool policy for a server, or None if one of the caller's groups allows all its tools."""
        if not self._has_rules:
            return None
        applicable = []
        for group in self.groups:
            if group.may_reach("mcp", server):
                if group.rules is None or not group.rules.apply_to(server):
                    return None
                applicable.append(group.rules)
        return Policy(server, applicable)


def _effective_limits(own: Limits, groups: Sequence[Group]) -> Limits:
    """For each field, the user's own value (0 turns it off), or else the smallest of its groups'."""
    inherited = {}
    for field in (*LIMIT_FIELDS, "max_wait"):
        if getattr(own, field) is None:
            offered = [limit for group in groups if (limit := getattr(group.config.member_limits, field))]
            if offered:
                inherited[field] = min(offered)
    return own.model_copy(update=inherited) if inherited else own
