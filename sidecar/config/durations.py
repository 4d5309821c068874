"""Durations, written as Go writes them (`1h30m`), in days (`7d`), or as a number of seconds."""

import re
from decimal import Decimal

_SECONDS_IN = {
    "ns": Decimal("1e-9"),
    "us": Decimal("1e-6"),
    "\N{MICRO SIGN}s": Decimal("1e-6"),
    "\N{GREEK SMALL LETTER MU}s": Decimal("1e-6"),
    "ms": Decimal("1e-3"),
    "s": Decimal(1),
    "m": Decimal(60),
    "h": Decimal(3600),
    "d": Decimal(86400),
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS_IN)})")
_WITH_UNITS = re.compile(rf"(?:{_TERM.pattern})+")
_PLAIN_SECONDS = re.compile(rf"{_NUMBER}(?:[eE][+-]?[0-9]{{1,3}})?")
PATTERN = f"{_PLAIN_SECONDS.pattern}|{_WITH_UNITS.pattern}"
_MAX_SECONDS = Decimal(2**63 - 1) * _SECONDS_IN["ns"]


def parse_duration(raw: object) -> float:
    """Return the seconds that `raw` stands for, or raise ValueError."""
    text = str(raw).strip().removeprefix("+")
    if text.startswith("-"):
        raise ValueError("must not be negative")
    if _PLAIN_SECONDS.fullmatch(text):
        seconds = Decimal(text)
    elif _WITH_UNITS.fullmatch(text):
        seconds = sum((Decimal(count) * _SECONDS_IN[unit] for count, unit in _TERM.findall(text)), Decimal(0))
    else:
        raise ValueError("must be a duration such as 250ms, 30s, 1h30m or 7d, or a number of seconds")
    if seconds > _MAX_SECONDS:
        raise ValueError("must be shorter than 292 years")
    return float(seconds)
