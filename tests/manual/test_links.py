"""The manual's links lead somewhere, and no file leans on what only its author could see."""

import re
import shutil
import subprocess

import pytest

from tests.manual.examples import PAGES, README, prose
from tests.support.processes import CHECKOUT

# Each is spelled so that it does not match itself.
PRIVATE_REFERENCES = {
    "a path outside the checkout": r"(?<![\w.}])/(work)\b|\.\./(shared)\b",
    "an issue number": r"(?i)\bissues?[ /]#?\d+|(?<![\w&\"'])#\d{1,4}\b",
    "a package registry": r"pypi\.org|pythonhosted\.org|npmjs\.(org|com)|anaconda\.org|(index)-url",
}


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the checkout."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name} -> {file.name}#{anchor}"
        for page in [README, *PAGES]
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_page_that_another_file_names_exists():
    parts = ["sidecar", "deploy", "grafana/source", "benchmarks", "Makefile", "Dockerfile", ".env.example"]
    files = [file for part in parts for file in [CHECKOUT / part, *(CHECKOUT / part).rglob("*")]]
    texts = [file.read_text(errors="replace") for file in files if file.is_file() and file.suffix != ".pyc"]
    named = {name for text in texts for name in re.findall(r"\bdocs/([\w-]+\.md)", text)}
    assert named
    assert named - {page.name for page in PAGES} == set()


def test_the_readme_links_every_page():
    assert {page.resolve() for page in PAGES} - {file for file, _ in links(README)} == set()


@pytest.mark.parametrize("pattern", PRIVATE_REFERENCES.values(), ids=PRIVATE_REFERENCES)
def test_no_tracked_file_cites(pattern):
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        pytest.skip("needs git on the PATH, and a clone of the repository")
    tracked = subprocess.check_output(["git", "ls-files"], cwd=CHECKOUT, text=True).splitlines()
    cited = [
        f"{name}: {match[0]}"
        for name in tracked
        if (CHECKOUT / name).is_file() and not name.endswith(".png")
        for match in re.finditer(pattern, (CHECKOUT / name).read_text(errors="replace"))
    ]
    assert cited == []
