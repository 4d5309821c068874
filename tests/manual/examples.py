"""The manual's pages, and the fenced examples in them."""

import re
from typing import NamedTuple

from tests.support.processes import CHECKOUT

README = CHECKOUT / "README.md"
PAGES = sorted((CHECKOUT / "docs").glob("*.md"))
_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]*)|^ *```(\w*)\n(.*?)^ *```", re.M | re.S)


class Example(NamedTuple):
    page: str
    heading: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.heading} ({self.language})"


def _examples(page):
    heading = ""
    for title, language, text in _HEADING_OR_BLOCK.findall(page.read_text()):
        heading = title or heading
        if not title:
            yield Example(page.stem, heading, language, text)


EXAMPLES = [example for page in [README, *PAGES] for example in _examples(page)]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
