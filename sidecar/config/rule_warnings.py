"""Warnings about tool rules that do not restrict what their author meant them to."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import permutations

from sidecar.config.callers import GroupConfig, ToolRules
from sidecar.config.report import KeyPath, Report
from sidecar.config.schema import Config


def add_rule_warnings(config: Config, report: Report) -> None:
    for name, group in config.groups.items():
        rules = group.tools or ToolRules()
        for key, globs in (("allow", rules.allow or ()), ("deny", rules.deny)):
            for glob in globs:
                _check_pattern(config, ("groups", name, "tools", key), glob, report)
    for index, rule in enumerate(config.rules):
        for glob in rule.tools:
            _check_pattern(config, ("rules", index, "tools"), glob, report)
    for index, hook in enumerate(config.hooks):
        for glob in hook.tools:
            _check_pattern(config, ("hooks", index, "tools"), glob, report)
    for name, toolset in config.toolsets.items():
        for glob in toolset.tools:
            _check_pattern(config, ("toolsets", name, "tools"), glob, report)
    for name, other in sorted(_groups_of_one_caller(config)):
        for glob in (config.groups[name].tools or ToolRules()).deny:
            servers, tool = _parts(config, glob)
            if any(_allows(config.groups[other], server, tool) for server in servers):
                report.warn(
                    ("groups", name, "tools", "deny"),
                    f"the group {other} lifts {glob!r} for callers who are in both; deny it there too",
                )


def _parts(config: Config, glob: str) -> tuple[list[str], str]:
    """The servers that a `server/tool` glob matches, and its glob for their tools."""
    server, tool = glob.split("/", 1) if "/" in glob else ("*", glob)
    return [name for name in config.mcp_servers if fnmatchcase(name, server)], tool


def _check_pattern(config: Config, path: KeyPath, glob: str, report: Report) -> None:
    for warning in pattern_warnings(config, glob):
        report.warn(path, warning)


def pattern_warnings(config: Config, glob: str) -> Iterator[str]:
    """Why a glob over `server/tool` may not match the tools that it was meant to."""
    servers, tool = _parts(config, glob)
    if not servers:
        yield f"{glob!r} matches nothing, because there is no such server in mcpServers"
    for server in servers:
        prefix, renames = config.mcp_servers[server].prefix, config.mcp_servers[server].rename
        start, name = f"{prefix or server}_", tool.lstrip("*")
        own_names = {new: old for old, new in renames.items() if new not in renames}
        if name in own_names:
            yield (
                f"{glob!r} has a name from rename, but rules use the server's own tool names; "
                f"write {server}/{own_names[name]}"
            )
        elif prefix != "" and name.startswith(start):
            own = name.removeprefix(start)
            yield (
                f"{glob!r} looks like the name under /mcp, but rules use the server's own tool names; "
                f"unless those start with {start}, write {server}/{own_names.get(own, own)}"
            )


def _groups_of_one_caller(config: Config) -> set[tuple[str, str]]:
    """Pairs of a group with a deny rule and another group that the same caller can be in."""
    denying = {name for name, group in config.groups.items() if group.tools and group.tools.deny}
    if not denying:
        return set()
    pairs = (pair for groups in set(_memberships(config)) for pair in permutations(set(groups), 2))
    return {(name, other) for name, other in pairs if name in denying}


def _memberships(config: Config) -> Iterator[tuple[str, ...]]:
    yield from (user.all_groups for user in config.users.inline if user.api_key)
    for issuer in filter(None, (*config.issuers, config.login)):
        # A token may name any group, and its caller is in the default groups as well.
        for groups in (*issuer.group_map.values(), *((name,) for name in config.groups)):
            yield (*issuer.default_groups, *groups)


def _allows(group: GroupConfig, server: str, tool: str) -> bool:
    """Whether the group allows tools that match the glob `tool`, whatever their annotations."""
    rules, path = group.tools or ToolRules(), f"{server}/{tool}"
    return (
        any(fnmatchcase(server, glob) for glob in group.mcp_servers)
        and not (rules.read_only or rules.no_destructive)
        and not any(fnmatchcase(path, glob) for glob in rules.deny)
        and (
            rules.allow is None
            or any(fnmatchcase(path, glob) or fnmatchcase(glob, path) for glob in rules.allow)
        )
    )
