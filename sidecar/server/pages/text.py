"""The templates' filters, which turn values into text for people."""

import re
import time
from functools import lru_cache

from markupsafe import Markup, escape

_NOT_PLAIN = re.compile(r"[^ -~\n]")
# Python calls these printable, but they show as nothing or as a space: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159"
    "\U000e0000-\U000e0fff]"
)
_RIGHT_TO_LEFT_WORD = "[\u0591-\u05f4\u0620-\u065f\u066e-\u06d3]+"
_RIGHT_TO_LEFT = re.compile(f"{_RIGHT_TO_LEFT_WORD}(?: {_RIGHT_TO_LEFT_WORD})*")
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def visible(value: object) -> Markup:
    """Text in which each character that is invisible, or reorders others, is shown by its number.

    Hebrew and Arabic words are isolated, so that they read as usual but move nothing around them.
    """
    marked = _NOT_PLAIN.sub(lambda match: _shown(match[0]), str(escape(str(value))))
    return Markup(_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", marked))


@lru_cache(maxsize=4096)
def _shown(character: str) -> str:
    if character.isprintable() and not _BLANK.match(character):
        return character
    return f"<mark>U+{ord(character):04X}</mark>"


def number(value: float) -> str:
    return f"{value:,.0f}"


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def moment(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(unix_seconds))
