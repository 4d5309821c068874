"""The operator's credentials for a target, which all callers share."""

import re
from urllib.parse import quote

from sidecar.auth.callers import Caller
from sidecar.config import TargetConfig
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.upstream.interface import NotCounted, Reply, Request, Upstream

_PARAMETER = re.compile(r'(?<![\w-])([\w-]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))')
_ESCAPED = re.compile(r"\\(.)")
_MAX_CHALLENGE = 8192


class NoToken(NotCounted):
    """The gateway has no token that the target takes, which says nothing about the target's health."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(f"was not given a token. {refusal.message.removesuffix('.')}")
        self._refusal = refusal

    @property
    def refusal(self) -> Refusal:
        return self._refusal


class Credentials:
    """The configured headers and, with `forwardIdentity`, the caller's name. Other kinds extend this."""

    is_per_user = False  # If so, a 401 is about one caller and not about the target's health.
    fetches_tokens = False  # Only if so are `prepare`, `delayed` and `send` needed.

    def __init__(self, title: str, config: TargetConfig, url: TargetUrl) -> None:
        self._title = title
        self._forwards_identity = config.forward_identity
        self._headers = Headers({name: value.get_secret_value() for name, value in config.headers.items()})
        if token := config.authorization_token:
            self._headers.setdefault("Authorization", f"Bearer {token.get_secret_value()}")
        if url.basic_authorization:
            self._headers.setdefault("Authorization", url.basic_authorization)

    @property
    def identifies_callers(self) -> bool:
        """Whether the target can tell callers apart, so that its replies must not be shared between them."""
        return self.is_per_user or self._forwards_identity

    def identity(self, caller: Caller) -> object:
        """A value that changes whenever the target would be told something new about this caller."""
        return self._forwards_identity and (
            caller.is_issuer_forwarded,
            *(group.name for group in caller.groups),
        )

    def missing(self, caller: Caller) -> Refusal | None:
        """The refusal for a caller who is known to have no credential for the target."""
        return None

    async def prepare(self, caller: Caller | None) -> None:
        """Wait until there is a token for the caller, or raise NoToken."""

    def delayed(self, caller: Caller) -> Refusal | None:
        """The refusal for a list, once the caller's token has taken longer than a list should wait."""
        return None

    async def send(self, caller: Caller | None, upstream: Upstream, request: Request) -> Reply:
        """Send a request that has been through `add_to`, with any token that is current at this moment."""
        return await upstream.send(request)

    def add_to(self, headers: Headers, caller: Caller | None) -> None:
        """`caller` is None for the gateway's own requests, such as probes."""
        if self._headers:
            for name in [name for name in headers if "_" in name and name.replace("_", "-") in self._headers]:
                headers.popall(name, None)  # CGI-style servers would take it for the operator's.
            headers.update(self._headers)
        if self._forwards_identity and caller:
            headers["X-Sidecar-User"] = _header_safe(caller.subject or caller.name)
            if caller.is_issuer_forwarded:
                headers["X-Sidecar-Issuer"] = _header_safe(caller.issuer)
            headers["X-Sidecar-Groups"] = ",".join(_header_safe(group.name) for group in caller.groups)

    def check_challenge(self, status: int, headers: Headers) -> None:
        """Raise the refusal that replaces a target's reply, if that reply rejects these credentials."""
        if status == 401:  # Passed on, it would make the caller look for a fault in its own key.
            message = f"The {self._title} rejected the gateway's credential. Tell the gateway's operator."
            raise BadGateway("upstream_unauthorized", message)
        if lacks_scope(status, headers):  # Passed on, it would start a sign-in that cannot help.
            message = (
                f"The gateway's credential for the {self._title} lacks a scope. Tell the gateway's operator."
            )
            raise BadGateway("upstream_unauthorized", message)


def challenge_parameters(headers: Headers) -> dict[str, str]:
    text = ", ".join(headers.getall("WWW-Authenticate", ()))[:_MAX_CHALLENGE]
    found = _PARAMETER.findall(text)
    return {name.lower(): _ESCAPED.sub(r"\1", quoted) or bare for name, quoted, bare in found}


def lacks_scope(status: int, headers: Headers) -> bool:
    return status == 403 and any(
        "insufficient_scope" in each for each in headers.getall("WWW-Authenticate", ())
    )


def _header_safe(name: str) -> str:
    return quote(name, safe="@:|/+=")
