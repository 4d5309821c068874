"""Whether JavaScript compiles a regular expression with the `u` flag, which is stricter than other dialects.

Only the usual syntax is known here. For any other, the answer is no.
"""

import re

_CATEGORY = "L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfson]?"
_SCRIPT = "Latin|Greek|Cyrillic|Arabic|Hebrew|Devanagari|Thai|Han|Hangul|Hiragana|Katakana"
_SET = rf"\\[dDsSwW]|\\[pP]\{{(?:{_CATEGORY}|Script=(?:{_SCRIPT}))\}}"
# Two surrogates would be read as one character, so none is allowed.
_ESCAPE = r"\\(?:[fnrtv^$\\.*+?()\[\]{}|/]|0(?![0-9])|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})"
_MEMBER = rf"{_ESCAPE}|\\[b-]|[^\\\]\ud800-\udfff]"
_CLASS_PART = rf"(?:{_SET})(?!-[^\]])|(?:{_MEMBER})(?:-(?:{_MEMBER})|(?!-[^\]]))"
_ATOM = rf"{_SET}|{_ESCAPE}|\[\^?+(?P<members>(?:{_CLASS_PART})*+)\]|[^\\^$*+?()\[\]{{}}|]"
_REPEAT = r"(?P<repeat>(?:[*+?]|\{(?P<least>[0-9]{1,9})(?:,(?P<most>[0-9]{1,9})?)?\})\??)?"
_tokens = re.compile(
    r"(?P<open>\((?:\?(?::|(?P<assertion><?[=!])|<(?P<name>[A-Za-z_]\w*)>))?)"
    rf"|(?:(?P<close>\))|{_ATOM}){_REPEAT}|[$^|]|\\[bB]|(?P<wrong>.)",
    re.DOTALL | re.ASCII,
).finditer
_class_parts = re.compile(rf"{_SET}|(?P<first>{_MEMBER})(?:-(?P<last>{_MEMBER}))?").finditer
_CONTROLS = dict(zip("0bfnrtv", "\0\b\f\n\r\t\v", strict=True))


def compiles(pattern: str) -> bool:
    groups: list[re.Match[str]] = []
    names: list[str] = []
    for token in _tokens(pattern):
        if token["wrong"] or (token["most"] and int(token["most"]) < int(token["least"])):
            return False
        if token["open"]:
            groups.append(token)
            names += filter(None, [token["name"]])
        elif token["close"]:
            if not groups or (groups.pop()["assertion"] and token["repeat"]):
                return False
        elif token["members"] and not _has_ranges_in_order(token["members"]):
            return False
    return not groups and len(names) == len(set(names))


def _has_ranges_in_order(members: str) -> bool:
    ranges = (part for part in _class_parts(members) if part["last"])
    return all(_character(each["first"]) <= _character(each["last"]) for each in ranges)


def _character(member: str) -> str:
    if len(member) > 2:
        return chr(int(member[2:], 16))
    return _CONTROLS.get(member[1], member[1]) if len(member) == 2 else member
