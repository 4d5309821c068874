"""Each target of `make fuzz` holds for its first input and for seeded changes to it. This needs no fuzzer."""

from random import Random

import pytest

from tests.fuzz.mutation import with_one_change
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_claim_holds_near_its_first_input(name):
    claim, first = TARGETS[name]
    random = Random(name)
    claim(first)
    for _ in range(40):
        claim(with_one_change(first, random) or first[: random.randrange(len(first))])


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("challenges", b',"detail"\0a'),
        ("metadata", b'{"token_endpoint": "https://:8443/token"}'),
        ("uris", b"https://example.com/terms#"),
        ("uris", b"https://example.com/a#b#"),
    ],
)
def test_an_input_that_once_broke_a_claim_does_not(name, found):
    TARGETS[name][0](found)
