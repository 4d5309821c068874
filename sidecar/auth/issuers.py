"""What one issuer's claims mean here: who the caller is, which groups it is in, and where it may call."""

import logging
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from sidecar.auth.callers import Caller, Group, TokenIdentity
from sidecar.auth.jws import Claims, invalid
from sidecar.auth.key_set import KeySet
from sidecar.config import ClaimsConfig, Config, JwtConfig
from sidecar.protocol.refusal import Refusal

log = logging.getLogger(__name__)

MAX_SUBJECT_LENGTH = 1024  # OpenID allows 255, but a Kubernetes service account's can be longer.
_MAX_CALLERS = 10_000
_SPACE_SEPARATED = ("scope", "scp")


class TrustedIssuer:
    def __init__(
        self, name: str, settings: ClaimsConfig, keys: KeySet, config: Config, groups: Mapping[str, Group]
    ) -> None:
        names = _issuer_names(config)
        self.name = name
        self.settings = settings
        self.keys = keys
        self._is_first = name == names[0]
        self._has_short_ids = self._is_first and bool(config.issuers)
        self._is_one_of_several = len(names) > 1
        self._groups = groups
        self._approvers = {group for rule in config.rules for group in rule.approvers}
        self._entries = {
            user.subject: user
            for user in config.users.inline
            if user.subject and (user.issuer or names[0]) == self.name
        }
        self._callers: dict[tuple[object, ...], Caller] = {}

    def caller(self, claims: Claims) -> Caller:
        """The caller that a verified token stands for. Raises a Refusal if there is none."""
        subject, groups = _subject(claims), self._groups_of(claims)
        name = _claim(claims, self.settings.user_claim or "sub")
        if not isinstance(name, str) or _fault_of_name(name):
            name = subject  # Machine tokens often lack the claim that names a person.
        return self.caller_named(subject, name, groups)

    def caller_named(self, subject: str, name: str, groups: Sequence[Group]) -> Caller:
        key = (subject, name, *groups)
        if key not in self._callers:
            if len(self._callers) >= _MAX_CALLERS:
                self._callers.clear()
            identity = TokenIdentity(self._id(subject), self.name, subject, self._is_one_of_several)
            self._callers[key] = Caller("jwt", name, groups, self._entries.get(subject), identity)
        return self._callers[key]

    def essentials(self, claims: Claims) -> Claims:
        """The least claims that give the same caller. A provider may list hundreds of unused groups."""
        caller, names = self.caller(claims), dict.fromkeys(self._group_names(claims))
        return {
            self.settings.groups_claim: [name for name in names if self._granted_by(name)],
            self.settings.user_claim or "sub": caller.name,
            "sub": caller.subject,
            "iss": self.name,
        }

    def finds_all_in(self, claims: Claims) -> bool:
        """Whether these have the claims that name a caller and their groups."""
        wanted = (self.settings.groups_claim, self.settings.user_claim or "sub")
        return all(_claim(claims, name) is not None for name in wanted)

    def _id(self, subject: str) -> str:
        """The short form is the released one, and belongs to the first issuer under `jwt`.

        If `login` alone had it, an issuer added there later would take over what its users have stored.
        """
        return f"jwt:{subject}" if self._has_short_ids else long_id(self.name, subject)

    def _groups_of(self, claims: Claims) -> list[Group]:
        claim = self.settings.groups_claim
        value = _claim(claims, claim)
        ours = [group for name in self._group_names(claims) for group in self._granted_by(name)]
        groups = [self._groups[name] for name in dict.fromkeys((*ours, *self.settings.default_groups))]
        if value is None and _has_overage(claims, claim):
            cause = (
                f"The issuer left the {claim} claim out, because the user is in too many groups (overage)."
            )
            if not groups:
                raise Refusal(
                    403, "forbidden", f"{cause} Ask the gateway's operator to use roles, or fewer groups."
                )
            log.warning("%s User %s of %s has only defaultGroups", cause, claims["sub"], self.name)
        if not groups:
            where = f"it has no {claim} claim" if value is None else f"its {claim} claim has none"
            message = (
                f"The token names no group that the gateway knows: {where}. Ask its operator for access."
            )
            raise Refusal(403, "forbidden", message)
        return groups

    def _group_names(self, claims: Claims) -> list[str]:
        names = _names(_claim(claims, self.settings.groups_claim))
        if self.settings.groups_claim in _SPACE_SEPARATED:
            return [word for name in names for word in name.split(" ")]
        return names

    def _granted_by(self, name: str) -> Sequence[str]:
        """The gateway's groups that one of the issuer's names stands for."""
        if name in self.settings.group_map:
            return self.settings.group_map[name]
        group = self._groups.get(name)
        # Whoever runs another issuer can give a group any name, so a name alone gives no power over others.
        if group is None or (not self._is_first and (group.config.admin or name in self._approvers)):
            return ()
        return (name,)


class JwtIssuer(TrustedIssuer):
    """One whose own tokens the gateway accepts."""

    settings: JwtConfig

    def routes(self, claims: Claims) -> frozenset[str]:
        """The routes that a token is meant for. "" is every route.

        MCP clients ask for a token for the URL that they call. Such a token is valid only for that target.
        """
        audiences = _names(required(claims, self.settings.audience_claim))
        roots = [audience.rstrip("/") for audience in self.settings.audiences]
        return frozenset(
            route_of(audience.removeprefix(root))
            for audience in audiences
            for root in roots
            if f"{audience}/".startswith(f"{root}/")
        )


def long_id(issuer: str, subject: str) -> str:
    """The form of a caller's id that names the issuer."""
    return f"jwt@{quote(issuer, safe='')}:{subject}"


def _issuer_names(config: Config) -> list[str]:
    """That of `login` comes last, so that adding it changes no id."""
    blocks = [*config.issuers, config.login]
    return list(dict.fromkeys(block.issuer for block in blocks if block))


def route_of(path: str) -> str:
    """A path without what follows a target's name."""
    return "/".join(path.rstrip("/").split("/")[:3])


def required(claims: Claims, name: str) -> object:
    value = _claim(claims, name)
    if value is None:
        raise invalid(f"it lacks the {name} claim")
    return value


def _claim(claims: object, path: str) -> object:
    """The claim of exactly that name, or else the value at that dotted path.

    A name on the path may itself have dots, as in `kubernetes.io.namespace`.
    """
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    name = path
    while name := name.rpartition(".")[0]:
        if (value := _claim(claims.get(name), path[len(name) + 1 :])) is not None:
            return value
    return None


def _names(claim: object) -> list[str]:
    """A claim may be one name or a list of them."""
    return [name for name in (claim if isinstance(claim, list) else [claim]) if isinstance(name, str)]


def _subject(claims: Claims) -> str:
    subject = required(claims, "sub")
    if not isinstance(subject, str):
        raise invalid("its sub is malformed")
    if fault := _fault_of_name(subject):
        raise invalid(f"its sub {fault}")
    return subject


def _fault_of_name(name: str) -> str | None:
    if len(name) > MAX_SUBJECT_LENGTH:
        return f"is longer than {MAX_SUBJECT_LENGTH} characters"
    return None if name and name.isprintable() else "is empty or holds a control character"


def _has_overage(claims: Claims, claim: str) -> bool:
    """Entra ID replaces a long list of groups with a link to it, or with `hasgroups`."""
    linked = claims.get("_claim_names")
    return (isinstance(linked, dict) and claim in linked) or (claim == "groups" and "hasgroups" in claims)
