"""The parsers' claims on seeded inputs. `make fuzz` tries the same claims for longer."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz import claims


def joined(*fragments, empty=""):
    return st.lists(st.sampled_from(fragments), max_size=24).map(empty.join)


def objects(keys, values):
    """JSON text, in which a key may come twice."""
    pairs = st.lists(st.tuples(st.sampled_from(keys), values), max_size=4)
    return pairs.map(lambda members: "{" + ", ".join(f'"{key}": {value}' for key, value in members) + "}")


SIZES = st.lists(st.integers(1, 7), max_size=40)
WORDS = st.sampled_from(['"tools/call"', '"ping"', '"a"', '"\\u0061"', "7", "null", "[]", str(2**70), "1.5"])
PARAMS = objects(["name", "name", "Name", "n\\u0061me", "arguments"], WORDS)
MESSAGES = objects(
    ["jsonrpc", "id", "method", "method", "METHOD", "m\\u0065thod", "params", "params", "param\\u017f"],
    WORDS | PARAMS,
)
BODIES = MESSAGES | st.lists(MESSAGES | WORDS, max_size=3).map(lambda members: f"[{','.join(members)}]")
REPLY_KEYS = [
    *("error", "code", "message", "data", "detail", "loc", "type", "missing"),
    *("content", "text", "structuredContent", "isError"),
]
REPLY_VALUES = st.recursive(
    st.sampled_from(
        [None, True, -32602, "invalid_state", "INVALID_INPUT", "mcp_x", '{"error": []}', "missing"]
    ),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(REPLY_KEYS), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(joined(b"\n", b"\r", b"\r\n", b"data:", b"data: ", b"data", b": ", b"id: 1", b"x", empty=b""), SIZES)
def test_events_are_the_same_under_any_split(stream, sizes):
    claims.framing_ignores_splits(stream, sizes)


@given(BODIES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32-be"]))
def test_a_body_that_is_let_through_has_one_reading(body, encoding):
    claims.an_accepted_body_has_one_reading(body.encode(encoding))


@given(st.sampled_from(["result", "error"]), REPLY_VALUES)
def test_a_reply_of_any_shape_can_be_judged(field, value):
    claims.any_reply_can_be_judged(json.dumps({"id": 1, field: value}).encode())


@given(
    joined("a", ".", "..", "/", "\\", "%2e", "%2E", "%2f", "%5c", "%25", "2e", ":", ";"),
    joined("token", "%74oken", "a", "=", "&", ";", "x"),
)
def test_a_joined_address_stays_in_its_target(rest, query):
    claims.a_joined_address_stays_in_its_target(rest, query)


@given(st.text(), st.text())
def test_a_seal_opens_only_as_it_was_made(value, forged):
    claims.a_seal_opens_only_as_it_was_made(value, forged)


@given(joined("1", "0", ".", "e", "9" * 200, "-", "h", "m", "s", "µ", "inf", "nan", " "))
def test_a_duration_is_a_number_or_an_error(text):
    claims.a_duration_is_a_number_or_an_error(text)


@given(st.binary(), SIZES)
def test_gzip_decodes_the_same_under_any_split(data, sizes):
    claims.decoding_ignores_splits(data, sizes)


def test_a_body_that_inflates_greatly_comes_in_small_pieces():
    claims.decoding_ignores_splits(bytes(2**21), [])


AWKWARD_TEXT = joined('"', "\\", "[", "]", "{", "}", ",", "a")


@given(
    st.recursive(
        AWKWARD_TEXT | st.integers(),
        lambda each: st.lists(each) | st.dictionaries(AWKWARD_TEXT, each),
        max_leaves=10,
    )
)
def test_an_outline_is_the_document_less_its_depths(document):
    claims.an_outline_is_the_document_less_its_depths(json.dumps(document))
