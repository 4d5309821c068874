"""Keys that the schema knows but the gateway does not act on yet, as globs over their dotted paths."""

from fnmatch import fnmatchcase

from sidecar.config.report import KeyPath, Report, dotted

REFUSED = ("mcpServers.*.command", "groups.*.tools", "loopBreaker", "mcpServers.*.normalizeErrors")


def check_built(path: KeyPath, report: Report) -> None:
    if any(fnmatchcase(dotted(path), pattern) for pattern in REFUSED):
        report.problem(path, "is not supported in this version; remove it")
