"""Shell-style patterns, in which `*` also matches a slash."""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate

Matcher = Callable[[str], object]

_WILDCARD = re.compile(r"[*?\[]")


def any_of(globs: Iterable[str]) -> Matcher:
    return re.compile("|".join(map(translate, globs)) or "(?!)").match


def literal_start(glob: str) -> str:
    return _WILDCARD.split(glob, 1)[0]


def may_match_tools_of(glob: str, server: str) -> bool:
    """Whether a pattern over `server/tool` might match, going by what precedes its first wildcard."""
    start, prefix = literal_start(glob), f"{server}/"
    return prefix.startswith(start) or start.startswith(prefix)


def servers_of(globs: Iterable[str]) -> Matcher:
    """Matches the servers that patterns over `server/tool` name. One with no slash names them all."""
    return any_of(glob.partition("/")[0] if "/" in glob else "*" for glob in globs)
