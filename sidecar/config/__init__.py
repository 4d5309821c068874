"""The configuration: read from a file, `.env`, the environment and flags, checked once, then frozen."""

from sidecar.config.addresses import Address
from sidecar.config.approvals import ApprovalsConfig
from sidecar.config.callers import AdminAccess, GroupConfig, ToolRules, UserConfig, UsersConfig
from sidecar.config.durations import parse_duration
from sidecar.config.hooks import HookConfig
from sidecar.config.issuers import ClaimsConfig, JwtConfig
from sidecar.config.json_schema import json_schema
from sidecar.config.limits import Limits
from sidecar.config.loader import Loaded, from_mapping, load
from sidecar.config.login import LoginConfig
from sidecar.config.network import ProxySetting, TlsConfig
from sidecar.config.oauth import OAuthConfig
from sidecar.config.report import ConfigError
from sidecar.config.revocations import with_revocations
from sidecar.config.rules import RuleConfig, ToolsetConfig
from sidecar.config.schema import (
    AdminConfig,
    AuditConfig,
    BreakerConfig,
    Config,
    ErrorsConfig,
    HealthConfig,
    LoopBreakerConfig,
    MetricsConfig,
)
from sidecar.config.store import RedisConfig, SentinelConfig
from sidecar.config.targets import AgentConfig, PerUserAuth, ServerConfig, TargetConfig

__all__ = [
    "Address",
    "AdminAccess",
    "AdminConfig",
    "AgentConfig",
    "ApprovalsConfig",
    "AuditConfig",
    "BreakerConfig",
    "ClaimsConfig",
    "Config",
    "ConfigError",
    "ErrorsConfig",
    "GroupConfig",
    "HealthConfig",
    "HookConfig",
    "JwtConfig",
    "Limits",
    "Loaded",
    "LoginConfig",
    "LoopBreakerConfig",
    "MetricsConfig",
    "OAuthConfig",
    "PerUserAuth",
    "ProxySetting",
    "RedisConfig",
    "RuleConfig",
    "SentinelConfig",
    "ServerConfig",
    "TargetConfig",
    "TlsConfig",
    "ToolRules",
    "ToolsetConfig",
    "UserConfig",
    "UsersConfig",
    "from_mapping",
    "json_schema",
    "load",
    "parse_duration",
    "with_revocations",
]
