"""The parsers' claims on seeded inputs. `make fuzz` tries the same claims for longer."""

import json
import math

from hypothesis import example, given, settings
from hypothesis import strategies as st

from sidecar.protocol import jsonrpc
from sidecar.protocol.json_skim import finish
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


AWKWARD_TEXT = joined('"', "\\", "[", "]", "{", "}", ",", "a", "NaN", "\N{SNOWMAN}")
DOCUMENTS = st.recursive(
    AWKWARD_TEXT | st.sampled_from([0, -1.5, True, None, math.nan, -math.inf]),
    lambda each: st.lists(each) | st.dictionaries(st.sampled_from(["a", "", '"', "]"]), each),
    max_leaves=12,
)
TEXTS = st.builds(json.dumps, DOCUMENTS, indent=st.sampled_from([None, 1]), ensure_ascii=st.booleans())
DAMAGE = st.sampled_from(
    [b"", b",", b":", b"]", b"}", b"[", b'"', b"\\", b"\n", b"\x01", b"\xff", b" ", b"1"]
)


@given(TEXTS, st.integers(16, 40))
def test_a_skimmed_document_is_written_out_the_same(text, window):
    claims.skimming_loses_nothing(text, window)


@settings(max_examples=400)
@given(TEXTS, st.integers(0, 200), st.integers(0, 1), DAMAGE, st.integers(16, 40))
def test_normalizing_accepts_just_what_the_standard_parser_does(text, place, removed, added, window):
    data = text.encode()
    place %= len(data)
    claims.normalizing_agrees_with_the_standard_parser(data[:place] + added + data[place + removed :], window)


@given(BODIES)
def test_a_skimmed_body_has_the_same_reading_as_a_parsed_one(body):
    def reading(padding):
        rpc = finish(jsonrpc.read(body.encode() + padding))
        return rpc and (
            rpc.ambiguity,
            [(each.method, each.tool, each.id, each.has_id) for each in rpc.messages],
        )

    assert reading(b" " * jsonrpc.SMALL_BYTES) == reading(b"")


@given(MESSAGES)
@example('{"id": 1, "method": "tools/call", "params": {"name": "a", "name": "b"}}')
@example('{"id": 1, "method": "ping", "Method": "tools/call"}')
@example(f'{{"id": {2**70}, "method": "ping"}}')
@example('{"method": "ping", "params": ' + "[" * 200 + "]" * 200 + "}")
def test_the_fast_reading_of_a_compact_body_is_the_full_one_or_none(message):
    body = ('{"jsonrpc":"2.0",' + message[1:]).replace(" ", "").encode()
    assert repr(jsonrpc.read_compact(body)) in ("None", repr(finish(jsonrpc.read(body))))


def test_a_call_as_the_sdks_send_it_gets_the_fast_reading():
    body = '{"method":"tools/call","params":{"name":"echo","arguments":{"a":"é"}},"jsonrpc":"2.0","id":1}'
    assert jsonrpc.read_compact(body.encode()).only.tool == "echo"
