"""Shell-style patterns, in which `*` also crosses a slash."""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate

Matcher = Callable[[str], object]


def any_of(globs: Iterable[str]) -> Matcher:
    # Go negates a class with ^ where Python has !.
    patterns = [translate(glob.replace("[^", "[!")) for glob in globs]
    return re.compile("|".join(patterns) or "(?!)").match
