"""The manual lists every collection of records that the code has."""

import re

import pytest

from tests.support.processes import CHECKOUT


@pytest.mark.parametrize("page", ["records", "upgrading"])
def test_every_collection_is_listed(page):
    source = "".join(file.read_text() for file in (CHECKOUT / "sidecar").rglob("*.py"))
    names = set(re.findall(r'(?:\.(?:lookup|replicated)\(\s*|_COLLECTION = )"([a-z0-9-]+)"', source))
    assert {"blocks", "grants", "a2a-tasks"} <= names
    manual = (CHECKOUT / "docs" / f"{page}.md").read_text()
    assert {name for name in names if f"`{name}`" not in manual} == set()
