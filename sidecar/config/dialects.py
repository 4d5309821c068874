"""Files written for other programs: the Go gateway, Traefik, and desktop MCP clients."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from sidecar.config.callers import GroupConfig, UserConfig
from sidecar.config.document import block_at
from sidecar.config.limits import Limits
from sidecar.config.report import KeyPath, Report, dotted
from sidecar.config.schema import AdminConfig, Config, MetricsConfig
from sidecar.config.section import Section
from sidecar.config.store import RedisConfig
from sidecar.config.targets import ServerConfig

GO_KEYS: dict[type[Section], tuple[str, ...]] = {
    Config: (
        "providers",
        "pricing",
        "retry",
        "failover",
        "cache",
        "breaker",
        "modelAliases",
        "modelMeta",
        "passthroughUnknown",
        "maxInFlightBodyRequests",
    ),
    GroupConfig: ("providers", "models", "cache", "cacheTTL", "passthroughPaths"),
    UserConfig: ("providers", "models"),
    Limits: ("tokensPer*", "costPer*"),
    MetricsConfig: ("modelLabel",),
    RedisConfig: ("sharedState",),
    AdminConfig: (),
}

CLIENT_KEYS: dict[type[Section], tuple[str, ...]] = {
    Config: ("$schema", "globalShortcut", "preferences"),
    ServerConfig: ("alwaysAllow", "autoApprove", "description", "note", "timeout", "trust"),
}

_IGNORED = {
    "the Go gateway's keys for LLM traffic": GO_KEYS,
    "keys that only a desktop client uses": CLIENT_KEYS,
}


def reason_to_ignore(section: type[Section], key: str) -> str | None:
    for reason, keys in _IGNORED.items():
        if any(fnmatchcase(key.lower(), pattern.lower()) for pattern in keys.get(section, ())):
            return reason
    return None


def unwrap(document: dict[str, Any], report: Report) -> dict[str, Any]:
    """The gateway's own block, from a Traefik file, a Kubernetes Middleware or a plain file."""
    if "http" not in document and document.get("kind") != "Middleware":
        return document
    plugins = dict(_plugins(document))
    ours = {path: block for path, block in plugins.items() if _is_the_gateway(path, block)} or plugins
    if len(ours) != 1:
        found = ", ".join(dotted(path) for path in ours) or "none"
        raise ValueError(f"a Traefik file must hold exactly one gateway plugin; found {found}")
    [(path, block)] = ours.items()
    for other in _neighbours(document, path):
        report.ignore(other, "Traefik's own settings, so any check that they make no longer applies")
    return block


def _plugins(document: dict[str, Any]) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    middlewares: dict[KeyPath, Any] = {("spec",): document.get("spec")}
    for name, middleware in block_at(document, "http", "middlewares").items():
        middlewares["http", "middlewares", name] = middleware
    for path, middleware in middlewares.items():
        for name, block in block_at(middleware, "plugin").items():
            if isinstance(block, dict):
                yield (*path, "plugin", name), block


def _is_the_gateway(path: KeyPath, block: dict[str, Any]) -> bool:
    return "llm" in str(path[-1]).lower() or not block.keys().isdisjoint(
        ("mcpServers", "agents", "providers")
    )


def _neighbours(document: dict[str, Any], path: KeyPath) -> Iterator[KeyPath]:
    """What else a Traefik file holds. Another middleware may have guarded the gateway."""
    yield from ((key,) for key in document if key not in ("http", "apiVersion", "kind", "metadata", "spec"))
    for name in block_at(document, "http", "middlewares"):
        if ("http", "middlewares", name) != path[:3]:
            yield "http", "middlewares", name
