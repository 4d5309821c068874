"""The compiled templates. Importing this module compiles them all, so it is imported only for a page."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import jinja2
from markupsafe import Markup

from sidecar.server.pages import text

_DIRECTORY = Path(__file__).parent.parent / "templates"

# Both are sent inside each page and allowed by their hashes. 'self' would also allow what a target serves.
_STYLE = (_DIRECTORY / "style.css").read_text("utf-8")
_SCRIPT = (_DIRECTORY / "script.js").read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


CONTENT_POLICY = (
    f"default-src 'none'; style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_DIRECTORY),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT))
_environment.filters.update(
    visible=text.visible, number=text.number, duration=text.duration, moment=text.moment
)
BY_NAME = {name: _environment.get_template(name) for name in _environment.list_templates(["html"])}
