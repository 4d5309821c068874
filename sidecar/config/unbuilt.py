"""Keys that the schema knows but the gateway does not act on yet, as globs over their dotted paths."""

from fnmatch import fnmatchcase

from sidecar.config.report import KeyPath, Report, dotted

NOT_ACTIVE = ("targetHealth", "metrics", "admin")

REFUSED = (
    "*.maxConcurrent",
    "mcpServers.*.toolLimits",
    "targetBreaker",
    "sessionSecret",
    "jwt",
    "*.forwardIdentity",
    "mcpServers.*.perUserAuth",
    "users.*.credentials",
    "users.*.subject",
    "mcpServers.*.command",
    "groups.*.tools",
    "loopBreaker",
    "mcpServers.*.normalizeErrors",
    "accessLog",
)


def check_built(path: KeyPath, report: Report) -> None:
    if any(fnmatchcase(dotted(path), pattern) for pattern in NOT_ACTIVE):
        report.warn(path, "is not active in this version")
    if any(fnmatchcase(dotted(path), pattern) for pattern in REFUSED):
        report.problem(path, "is not supported in this version; remove it")
