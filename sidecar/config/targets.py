"""The schema of MCP servers and A2A agents."""

import os
import re
from collections import Counter
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo, model_validator

from sidecar.config.addresses import has_host_name
from sidecar.config.document import block_at
from sidecar.config.limits import Limits
from sidecar.config.network import Proxy
from sidecar.config.oauth import OAuthConfig
from sidecar.config.section import Block, Conflicts, Section
from sidecar.config.values import (
    CaFile,
    Glob,
    HeaderValue,
    HttpUrl,
    Listed,
    Location,
    Name,
    PositiveCount,
    PositiveDuration,
    Token,
    at_least_one,
    is_true,
    matching,
    resolver_of,
)

Transport = Literal["http", "sse", "stdio"]
TRANSPORTS = {"http": "http", "streamablehttp": "http", "sse": "sse", "stdio": "stdio", "local": "stdio"}
"""Each `type` by the names that desktop clients give it, in lower case and without `-` or `_`."""

RESERVED_NAMES = ("v1", "mcp", "a2a", "admin")
_FRAMING_HEADERS = ("connection", "content-length", "transfer-encoding", "upgrade")
COMMAND_KEYS = ("args", "env", "cwd", "isolation", "idleTimeout", "maxProcesses")
HTTP_KEYS = ("caFile", "certFile", "keyFile", "proxy", "headers", "authorizationToken", "perUserAuth")


def _target_name(name: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9._-]+", name) or not name.strip("."):
        raise ValueError("a name is made of letters, digits, '.', '_' and '-', not dots alone; rename it")
    if name in RESERVED_NAMES:
        raise ValueError(f"the names {', '.join(RESERVED_NAMES)} are reserved; rename it")
    return name


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
        raise ValueError("is not a valid HTTP header name")
    if name.lower() in _FRAMING_HEADERS:
        raise ValueError("is set by the gateway for each request; remove it")
    return name


def _card_path(path: str) -> str:
    if re.search(r"[\s?#]|://|(^|/)\.\.(/|$)", path):
        raise ValueError("must be a path under the agent's URL, such as /.well-known/agent-card.json")
    return "/" + path.removeprefix("/")


def _transport(raw: object) -> str:
    name = re.sub(r"[-_]", "", str(raw).lower())
    return TRANSPORTS.get(name, name)


def _for_a_process(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ValueError("holds a character that cannot be passed to a process") from None
    return text


def _variable_value(raw: object, info: ValidationInfo) -> SecretStr:
    try:
        secret = resolver_of(info).secret(raw)
    except ValueError as error:
        if str(raw).startswith("file:"):  # A database's URL can start like this.
            raise ValueError(f"{error}; to pass the text itself, write literal:file:...") from None
        raise
    _for_a_process(secret.get_secret_value())
    return secret


def _distinct_urls(urls: tuple[str, ...]) -> tuple[str, ...]:
    for index, url in enumerate(urls):
        if urls.index(url) != index:
            raise ValueError(f"has the same URL at [{urls.index(url)}] and [{index}]; keep one")
    return urls


def _distinct_new_names(renames: dict[str, str]) -> dict[str, str]:
    for new, count in Counter(renames.values()).items():
        if count > 1:
            tools = " and ".join(old for old in renames if renames[old] == new)
            raise ValueError(f"gives {tools} the same name, {new}; change one")
    return renames


_Urls = Annotated[Listed[HttpUrl], AfterValidator(at_least_one), AfterValidator(_distinct_urls)]
_Prefix = Annotated[str, matching(r"[a-zA-Z0-9._-]*", "must be made of letters, digits, '.', '_' and '-'")]
_ToolName = Annotated[_Prefix, matching(r".+", "must not be empty")]
_VariableValue = Annotated[SecretStr, BeforeValidator(_variable_value)]
TargetName = Annotated[str, AfterValidator(_target_name)]
_HeaderName = Annotated[str, AfterValidator(_header_name)]
_Argument = Annotated[str, AfterValidator(_for_a_process)]
_VariableName = Annotated[
    str, matching(r"[^=\x00\ud800-\udfff]+", "is not a valid name for an environment variable")
]


class TargetConfig(Section):
    alternatives: ClassVar[tuple[str, ...]] = ("url", "urls")

    # Kept out of repr(), because a URL may hold a password or a token.
    url: HttpUrl | None = Field(default=None, repr=False)
    """An `http` or `https` URL. Required, unless there is `urls` or a `command`."""
    urls: _Urls = Field(default=(), repr=False)
    """In place of `url`: the URL of each endpoint of the target."""
    discovery: Literal["dns"] | None = None
    """With `dns`, each address of the host name in `url` is an endpoint."""
    task_retention: PositiveDuration = 7 * 86400.0
    """How long a task's endpoint and owner are kept after its last use."""
    request_timeout: PositiveDuration | None = None
    """Replaces the top-level `requestTimeout`."""
    ca_file: CaFile | None = None
    """PEM certificates to trust for this target."""
    cert_file: Location | None = None
    """A PEM client certificate to present to this target."""
    key_file: Location | None = None
    """Its private key, unencrypted. Optional if `certFile` holds it."""
    proxy: Proxy = None
    """Replaces the top-level `proxy`. `false` connects directly."""
    headers: dict[_HeaderName, HeaderValue] = Field(default_factory=dict)
    """Headers to send. Each value is a secret."""
    authorization_token: Token | None = None
    """Secret sent as `Authorization: Bearer`, unless `headers` has an `Authorization`."""
    forward_identity: bool = False
    """Send `X-Sidecar-User` and `X-Sidecar-Groups`."""
    limits: Limits = Limits()
    """Limits for all callers together."""

    @property
    def all_urls(self) -> tuple[str, ...]:
        """`url` or `urls`, whichever was written. A command has none."""
        return (self.url,) if self.url else self.urls

    @model_validator(mode="after")
    def _check_discovery(self) -> Self:
        if self.discovery and self.url and not has_host_name(self.url):
            raise ValueError("discovery needs a host name in url; list IP addresses in urls instead")
        return self

    @model_validator(mode="after")
    def _check_key_pair(self, info: ValidationInfo) -> Self:
        if self.cert_file:
            resolver_of(info).check_key_pair(self.cert_file, self.key_file)
        return self

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        yield from super().conflicts(block)
        if "keyFile" in block and "certFile" not in block:
            yield "certFile", "is required with keyFile"
        if "discovery" in block and "url" not in block:
            yield "discovery", "needs a url with a host name; remove it"
        headers = block.get("headers")
        names = [name.lower() for name in headers] if isinstance(headers, dict) else []
        for name in sorted({name for name in names if names.count(name) > 1}):
            yield "headers", f"has {name} twice, in different letter case; keep one"


class PerUserAuth(Section):
    consent_url: HttpUrl
    """Where a caller with no credential is pointed."""


class ServerConfig(TargetConfig):
    alternatives = ("url", "command", "urls")
    may_be_empty = ("prefix",)

    command: Name | None = None
    """A program on the `PATH`, or a path to one. It is run without a shell."""
    args: tuple[_Argument, ...] = Field(default=(), repr=False)
    """Its arguments."""
    env: dict[_VariableName, _VariableValue] = Field(default_factory=dict)
    """Its variables. Each value is a secret."""
    cwd: Location | None = None
    """Its working directory, relative to the config file."""
    eager: bool = False
    """Start the process with the replica, not at the first call."""
    isolation: Literal["user"] | None = None
    """With `user`, each user has a process of their own."""
    idle_timeout: PositiveDuration = 600.0
    """With `isolation`, how long a user's process may be idle before it is stopped."""
    max_processes: PositiveCount = 20
    """With `isolation`, the most processes of this server."""
    prefix: _Prefix | None = None
    """What its names start with under `/mcp`. By default the server's name. `""` keeps names as they are."""
    rename: Annotated[dict[Name, _ToolName], AfterValidator(_distinct_new_names)] = Field(
        default_factory=dict
    )
    """New names for tools under `/mcp`, by their own names."""
    type: Annotated[Transport, BeforeValidator(_transport)] | None = None
    """`http`, `sse` or `stdio`. Optional, but it must fit `url` or `command`."""
    normalize_errors: bool = False
    """Convert every rejection of a tool call to one format."""
    tool_limits: dict[Glob, Limits] = Field(default_factory=dict)
    """Limits by glob over tool names, counted for each glob over all callers."""
    per_user_auth: PerUserAuth | None = None
    """Send each caller's own `credentials` to the server."""
    oauth: OAuthConfig | None = None
    """Get the server's tokens by OAuth. With `{}`, each user connects their own account."""
    pin: Location | None = None
    """A file from `sidecar check`. A tool that is not in it, or differs from it, is hidden and refused."""

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        yield from super().conflicts(block)
        if "oauth" in block:
            yield from _oauth_conflicts(block)
        has_url = "url" in block or "urls" in block
        if has_url == ("command" in block):
            return
        other, its_keys = ("command", COMMAND_KEYS) if has_url else ("url", HTTP_KEYS)
        for key in its_keys:
            if block.get(key):
                yield key, f"applies only to a server with a {other}; remove it"
        if has_url and is_true(block.get("eager")):
            yield "eager", "applies only to a server with a command; remove it"
        elif "isolation" in block and is_true(block.get("eager")):
            yield (
                "eager",
                "cannot be set together with isolation, which starts a process at a user's first call",
            )
        if _transport(block.get("type")) in (("stdio",) if has_url else ("http", "sse")):
            yield "type", f"is that of a server with a {other}; correct or remove it"


def _oauth_conflicts(server: Block) -> Conflicts:
    if "command" in server:
        yield "oauth", "applies only to a server with a url; remove it"
    for key in ("authorizationToken", "perUserAuth"):
        if key in server:
            yield key, "cannot be set together with oauth; keep one of them"
    if any(str(name).lower() == "authorization" for name in block_at(server, "headers")):
        yield "headers", "has Authorization, which oauth sets; keep one of them"


class AgentConfig(TargetConfig):
    card: Annotated[Name, AfterValidator(_card_path)] = "/.well-known/agent-card.json"
    """The path of the agent's card under its URL."""
    private_tasks: bool = False
    """Let only its creator see or use a task or a context."""
