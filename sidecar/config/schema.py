"""The top level of the configuration, and its small blocks."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator

from sidecar.config import addresses
from sidecar.config.approvals import ApprovalsConfig
from sidecar.config.callers import GroupConfig, UsersConfig
from sidecar.config.document import block_at
from sidecar.config.hooks import HookConfig
from sidecar.config.issuers import JwtConfig
from sidecar.config.login import LoginConfig
from sidecar.config.network import Proxy, TlsConfig
from sidecar.config.rules import RuleConfig, ToolsetConfig
from sidecar.config.section import Block, Conflicts, Section
from sidecar.config.store import RedisConfig
from sidecar.config.targets import AgentConfig, ServerConfig, TargetName
from sidecar.config.values import (
    Count,
    CountOrDefault,
    Duration,
    HttpUrl,
    Listed,
    ListenAddress,
    Location,
    Name,
    NonEmptySecret,
    PositiveCount,
    PositiveDuration,
    matching,
    one_or_many,
)

_Host = Annotated[str, AfterValidator(addresses.host_name)]
_Origin = Annotated[str, AfterValidator(addresses.origin)]
_Network = Annotated[IPv4Network | IPv6Network, PlainValidator(addresses.network)]
_MetricsPath = Annotated[
    str,
    matching(r"(/[\w.~-]+)+/?", "must be a path that starts with a slash, such as /metrics"),
    matching(
        r"(?!/(mcp|a2a|healthz|readyz|admin/api|v1/agents|v1/mcp)(/|$)).*",
        "is one of the gateway's own routes; choose another, such as /metrics",
    ),
]
_Secrets = Annotated[
    tuple[SecretStr, ...],
    one_or_many(NonEmptySecret),
    AfterValidator(lambda secrets: secrets if isinstance(secrets, tuple) else (secrets,)),
]
_MIN_TOOL_NAME_LENGTH = 16


def _tool_name_length(length: int) -> int:
    if 0 < length < _MIN_TOOL_NAME_LENGTH:
        raise ValueError(f"must be at least {_MIN_TOOL_NAME_LENGTH}, or 0 for no limit")
    return length


class ErrorsConfig(Section):
    in_band: bool = True
    """Refuse in band, with HTTP 200, where an HTTP error would end an older MCP client's session."""


class HealthConfig(Section):
    enabled: bool = False
    """Probe idle targets. Real traffic updates health either way."""
    probe_interval: PositiveDuration = 60.0
    """How long a target is idle before a probe."""
    failure_threshold: CountOrDefault = 3
    """Failures in a row that make a target unhealthy."""


class BreakerConfig(Section):
    enabled: bool = True
    """Refuse at once while a target is down."""
    failure_threshold: CountOrDefault = 5
    """Failures in a row that open the breaker."""
    open_duration: PositiveDuration = 5.0
    """The wait before a trial request. It doubles with each failed trial."""
    max_open_duration: PositiveDuration = 60.0
    """The longest such wait."""

    @model_validator(mode="after")
    def _check_open_duration(self) -> Self:
        if self.open_duration > self.max_open_duration:
            raise ValueError("openDuration is longer than maxOpenDuration; raise that too")
        return self


class LoopBreakerConfig(Section):
    enabled: bool = False
    """Stop an agent that repeats a rejected tool call."""
    limit: CountOrDefault = 3
    """Rejections that open it."""
    window: PositiveDuration = 60.0
    """How long a rejection counts."""


class MetricsConfig(Section):
    enabled: bool = True
    """Serve Prometheus metrics."""
    path: _MetricsPath = "/metrics"
    """Their path."""
    allowed_cidrs: Listed[_Network] = Field(
        default=(ip_network("127.0.0.0/8"), ip_network("::1/128")), alias="allowedCIDRs"
    )
    """Addresses that need no admin key to read them."""
    listen: ListenAddress | None = None
    """A separate address for the metrics and the health routes. It needs no key."""


class AdminConfig(Section):
    enabled: bool = True
    """Serve `/admin/api`."""


class AuditConfig(Section):
    calls: bool = False
    """Keep a record of each call for the admin API, without its arguments or result."""
    max_entries: PositiveCount = 100_000
    """The most calls to keep. The oldest are dropped first."""


class Config(Section):
    listen: ListenAddress = addresses.Address("127.0.0.1", 8080)
    """The address to serve on."""
    public_url: Annotated[HttpUrl, AfterValidator(addresses.public_url)] | None = None
    """The URL that clients use, which may have a path."""
    allowed_hosts: Listed[_Host] = ()
    """Names that `Host` may have besides an IP address, `localhost` and the host of `publicUrl`."""
    allowed_origins: Listed[_Origin] = ()
    """Browser origins that may call, besides loopback and that of `publicUrl`. `"*"` is any."""
    trusted_proxies: Listed[_Network] = ()
    """Addresses or ranges whose `X-Forwarded-For` gives the client's address."""
    tls: TlsConfig | None = None
    """Serve HTTPS."""
    proxy: Annotated[Proxy, AfterValidator(lambda proxy: None if proxy is False else proxy)] = None
    """The proxy for targets and issuers: an http:// URL, or `env` to follow the proxy variables."""
    max_connections: PositiveCount | None = None
    """The most client connections to one replica. By default it is derived from the limit on open files."""
    request_timeout: PositiveDuration = 300.0
    """How long a target may send nothing."""
    connect_timeout: PositiveDuration = 5.0
    """The longest wait for a connection to a target."""
    sse_keep_alive: Duration = 15.0
    """How often an idle event stream gets a keep-alive comment. 0 is never."""
    max_body_bytes: PositiveCount = 32 * 2**20
    """The largest request body, and the largest reply or event held for inspection."""
    max_buffered_bytes: PositiveCount = 256 * 2**20
    """The total size of the bodies and events that one replica holds. One user may hold a quarter."""
    rate_limit_headers: bool = True
    """Send `X-RateLimit-*` headers."""
    access_log: bool = True
    """Write one JSON line a request to standard output."""
    errors: ErrorsConfig = ErrorsConfig()
    """How refusals reach clients."""
    session_secret: NonEmptySecret | None = None
    """Secret that seals session ids to their user. Without it, replicas agree on one through Redis."""
    encryption_key: _Secrets = ()
    """Secret that encrypts tokens and authenticates records. In a list, the first writes and all read."""
    data_dir: Location | None = None
    """The directory that keeps records, such as keys and blocks, when there is no Redis."""

    mcp_servers: dict[TargetName, ServerConfig] = Field(default_factory=dict)
    """MCP servers by name."""
    mcp_servers_from: Listed[Location] = ()
    """Desktop clients' files with more MCP servers."""
    toolsets: dict[TargetName, ToolsetConfig] = Field(default_factory=dict)
    """Selections of tools by name, each served at `/mcp/NAME`."""
    max_tool_name_length: Annotated[Count, AfterValidator(_tool_name_length)] = 0
    """Make the tool names under `/mcp` fit this length and `[A-Za-z0-9_-]`. At least 16; 0 is no limit."""
    agents: dict[TargetName, AgentConfig] = Field(default_factory=dict)
    """A2A agents by name."""
    groups: dict[Name, GroupConfig] = Field(default_factory=dict)
    """Groups by name."""
    users: UsersConfig = UsersConfig()
    """Callers with API keys, and callers with none."""
    jwt: Annotated[JwtConfig | tuple[JwtConfig, ...], one_or_many(JwtConfig)] | None = None
    """The issuer of callers' tokens, or a list of issuers."""
    login: LoginConfig | None = None
    """Sign people in through an OpenID provider, as the authorization server of their MCP clients."""
    rules: tuple[RuleConfig, ...] = ()
    """Rules for tool calls. No group lifts one."""
    approvals: ApprovalsConfig = ApprovalsConfig()
    """How a call waits for the approval that a rule requires."""
    hooks: tuple[HookConfig, ...] = ()
    """Outside services that check tool calls and their results, in order."""

    redis: RedisConfig | None = None
    """The Redis through which replicas share their state. Without it, state is in memory."""
    target_health: HealthConfig = HealthConfig()
    """Health checks of targets."""
    target_breaker: BreakerConfig = BreakerConfig()
    """The circuit breaker of each target."""
    loop_breaker: LoopBreakerConfig = LoopBreakerConfig()
    """Stops an agent that repeats a rejected tool call."""
    metrics: MetricsConfig = MetricsConfig()
    """Prometheus metrics."""
    admin: AdminConfig = AdminConfig()
    """The admin API."""
    audit: AuditConfig = AuditConfig()
    """The record of calls."""

    @property
    def issuers(self) -> tuple[JwtConfig, ...]:
        """The `jwt` blocks in order, whether one or a list was written."""
        return (self.jwt,) if isinstance(self.jwt, JwtConfig) else self.jwt or ()

    @property
    def record_keys(self) -> list[bytes]:
        """Each `encryptionKey` as bytes, the one that writes first."""
        return [key.get_secret_value().encode() for key in self.encryption_key]

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        redirecting = ["login"] if "login" in block else []
        for name in block_at(block, "mcpServers"):
            server = block_at(block, "mcpServers", name)
            grant = block_at(server, "oauth").get("grant", "authorization_code")
            if "oauth" in server and grant == "authorization_code":
                redirecting.append(f"mcpServers.{name}.oauth")
        rules = block["rules"] if isinstance(block.get("rules"), list) else []
        encrypting = redirecting + [
            f"rules[{index}]"
            for index, rule in enumerate(rules)
            if str(block_at(rule).get("action")).lower() == "approve"
        ]
        if encrypting and not block.get("encryptionKey"):
            yield "encryptionKey", f"is required by {encrypting[0]}; `openssl rand -base64 32` makes one"
        if redirecting and "publicUrl" not in block:
            yield "publicUrl", f"is required by {redirecting[0]}, because browsers are sent back to it"
