"""A call's arguments, laid out for the person who judges them.

The JSON text is indented but never parsed, so each number and string is shown as the server will get it.
"""

import re

from markupsafe import Markup

from sidecar.protocol.json_skim import Steps
from sidecar.server.pages.text import visible

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|\{\}|\[\]|[\w.+-]+|.', re.DOTALL)
_MAX_INDENT = 12  # Deeper levels stay on one line, so that the page cannot grow with the square of the depth.
_STEP_CHARACTERS = 4096


def lay_out(compact: str) -> Steps[Markup]:
    pieces: list[str] = []
    depth = 0
    for count, match in enumerate(_TOKEN.finditer(compact)):
        token = match[0]
        if token in ("{", "["):
            depth += 1
            pieces.append(token + _line_break(depth, depth))
        elif token in ("}", "]"):
            depth -= 1
            pieces.append(_line_break(depth + 1, depth) + token)
        elif token == ",":
            pieces.append(token + _line_break(depth, depth))
        else:
            pieces.append(": " if token == ":" else token)
        if count % 1000 == 999:
            yield
    text, shown = "".join(pieces), []
    for start in range(0, len(text), _STEP_CHARACTERS):
        shown.append(visible(text[start : start + _STEP_CHARACTERS]))
        yield
    return Markup("".join(shown))


def _line_break(depth: int, indent: int) -> str:
    return "\n" + "  " * indent if depth <= _MAX_INDENT else ""
