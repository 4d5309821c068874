"""Each target of `make fuzz` holds for its first input and for seeded changes to it. This needs no fuzzer."""

from random import Random

import pytest

from tests.fuzz.login_claims import METADATA
from tests.fuzz.mutation import with_one_change
from tests.fuzz.targets import TARGETS, encoded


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
        ("links", b'{"result": {"content": [null, {"uri": "a://1"}]}}'),
        ("condition-texts", b"{1.5: 1}"),
        ("condition-texts", b'tool.matches("%b}")' % (b"9" * 400)),
        ("client-files", b'{"s": {"command": "a", "env": {"A": "\\u0000"}}}'),
        ("client-files", b'{"s": {"command": "a", "env": {"\\ud800": "a"}}}'),
        ("client-files", b'{"s": {"command": "a", "args": ["\\ud800"]}}'),
        ("login-tokens", b'{"access_token": "a", "refresh_token": true, "id_token": 1}'),
        *(
            ("login-metadata", encoded(METADATA | {"authorization_endpoint": f"https://{rest}"}))
            for rest in ("a.example/#f", "a.example:x/", "a.example/\r\nb", "a.example\\@b.example/")
        ),
        *(
            ("patterns", pattern.encode())
            for pattern in [
                r"[z-a]",
                r"[\n-\t]",
                r"a{2,1}",
                r"(?=a)*",
                r"(?<a>)(?<a>)",
                r"\01",
                r"\p{Lx}",
                r"\p{Script=Grk}",
            ]
        ),
        *(
            ("output-schemas", b'{"type": "object", %b}' % members)
            for members in (
                b'"anyOf": [null]',
                b'"dependencies": {"a": null}',
                b'"$id": "https://[::1", "not": {"$ref": "#/a"}, "a": {}',
                b'"x": {"$anchor": "1"}',
                b'"properties": {"\\ud800": {"type": "string"}}',
                b'"minimum": 1e999',
                b'"formatMinimum": "a"',
                b'"not": {"$async": true, "type": "string"}',
                b'"not": {"$ref": "#/a"}, "a": {"$ref": "#/b"}, "b": {"$ref": "#/a"}',
                b'"not": {"$ref": "#/%"}, "%": {}',
                b'"not": {"$ref": "#/anyOf/00"}, "anyOf": [{}]',
            )
        ),
    ],
)
def test_an_input_that_once_broke_a_claim_does_not(name, found):
    TARGETS[name][0](found)
