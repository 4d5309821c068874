"""Which answers count as a rejection, of what kind, and how `normalizeErrors` gives them."""

import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from sidecar.protocol import rejections
from tests.guards.tool_server import DONE, payload_of, says
from tests.support import rpc

DETAIL = [
    {"loc": ["body", "title"], "msg": "Field required", "type": "missing"},
    {"loc": ["body", "size"], "msg": "Too large", "type": "less_than"},
]
CONSENT = {
    "error": {"code": "mcp_consent_required", "server": "search", "consent_url": "https://example.com"}
}
NORMALIZING = {"server": {"normalizeErrors": True}}

PAYLOADS = [
    *(
        ({"error": kind}, kind)
        for kind in ("tracing_gap", "invalid_state", "not_authorized", "incomplete_input")
    ),
    ({"error": {"code": "TASK_ACCESS_DENIED"}}, "not_authorized"),
    ({"error": {"code": "INVALID_INPUT"}}, "incomplete_input"),
    ({"error": {"code": "VALIDATION_ERROR"}}, "incomplete_input"),
    ({"detail": DETAIL}, "incomplete_input"),
    ({"error": {"code": "INTERNAL_ERROR"}}, "invalid_state"),
]


def structured(payload):
    return {"result": {"content": [], "structuredContent": payload}}


def fails(code, **more):
    return {"error": {"code": code, "message": "No.", **more}}


def placed(payload):
    """The answers in which a tool can say this."""
    raised = says(f"Error executing tool read: {json.dumps(payload)}", is_error=True)
    return [says(payload), says(payload, is_error=True), structured(payload), raised]


# An answer, its kind, and what `inner` then holds.
COUNTED = [
    *((answer, kind, payload) for payload, kind in PAYLOADS for answer in placed(payload)),
    (fails(-32602), "incomplete_input", fails(-32602)["error"]),
    (fails(-32601), "invalid_state", fails(-32601)["error"]),
    (fails(-32603), "invalid_state", fails(-32603)["error"]),
    *(
        (says(payload, is_error=True), "invalid_state", payload)
        for payload in (
            {"error": None},
            {"error": ["a"]},
            {"error": {}},
            {"error": {"code": 7}},
            {"error": "odd"},
        )
    ),
    *(
        (says(text, is_error=True), "invalid_state", {"message": text})
        for text in ("It broke.", '{"error": "cut', "[1, 2]", 'No row matches {"id": 4}')
    ),
    ({"result": {"isError": True, "content": None}}, "invalid_state", {}),
]
NOT_COUNTED = [
    DONE,
    *placed({"error": "not_found"}),
    *placed({"error": {"code": "NOT_FOUND"}}),
    *placed(CONSENT),
    fails(-31403, data=CONSENT),
    fails(-32603, message=json.dumps(CONSENT)),
    fails(-32602, data={"error": "not_found"}),
    fails(-32000),
    *(says({"error": odd}) for odd in (None, [], ["invalid_state"], {}, {"code": ["ACCESS_DENIED"]}, "odd")),
    says({"detail": ["a", "b"]}),
    says({"detail": [{"loc": "Lisbon"}]}),
    says({"data": {"detail": DETAIL}}),
    says('The log ends with {"error": "invalid_state"}'),
    says("{not JSON"),
    {"result": {"content": [None, {"text": 5}]}},
    *({"result": odd} for odd in (None, "text", [])),
    *({"error": odd} for odd in (None, "text", [], {})),
]

every_way = pytest.mark.parametrize("way", ["json", "stream", "http+sse", "/mcp json"])


@every_way
async def test_each_kind_is_normalized_and_then_opens_the_circuit(start_agent, server):
    agent = await start_agent(loopBreaker={"enabled": True, "limit": 2}, **NORMALIZING)
    for task, (server.answer, kind, inner) in enumerate(COUNTED):
        normal = payload_of(await agent.call(task_id=task))
        assert normal["error"] == kind, server.answer
        assert normal.keys() - {"detail"} == {"error", "message", "remediate", "missing"}
        opened = payload_of(await agent.call(task_id=task))
        assert (opened["error"], opened["inner"]) == ("circuit_open", inner)


@every_way
async def test_other_answers_are_neither_counted_nor_changed(start_agent, server):
    agent = await start_agent(loopBreaker={"enabled": True, "limit": 1}, **NORMALIZING)
    for server.answer in NOT_COUNTED:
        assert await agent.call() == {"jsonrpc": "2.0", "id": 1, **server.answer}
    assert len(server.calls) == len(NOT_COUNTED)


def test_structured_content_that_is_no_object_is_a_success():
    response = structured([{"error": "invalid_state"}])
    assert rejections.classify(response, 200) is None
    assert rejections.is_success(response)


@pytest.mark.parametrize("way", ["json", "/mcp json"])
@pytest.mark.parametrize(("status", "kind"), [(403, "not_authorized"), (422, "incomplete_input")])
async def test_an_http_rejection_counts_once_whatever_its_body(start_agent, server, status, kind):
    agent = await start_agent(loopBreaker={"enabled": True, "limit": 2}, **NORMALIZING)
    bodies = [{"detail": "No."}, DETAIL, rpc.error(-32000, "No.", id=None), {"method": "POST", "id": []}]
    for task, body in enumerate(["", "<h1>No</h1>", *map(json.dumps, bodies)]):
        server.answer = lambda body=body: web.Response(status=status, text=body)
        for expected in (kind, "circuit_open"):
            response = await agent.call(id="x", task_id=task)
            assert (agent.status, response["id"], payload_of(response)["error"]) == (200, "x", expected), body


def test_an_http_rejection_counts_in_the_form_that_a_stream_gives_it():
    assert rejections.classify(fails(-31403), 200).kind == "not_authorized"
    assert rejections.classify(fails(-31422), 200).kind == "incomplete_input"


@pytest.mark.parametrize(
    ("status", "body"),
    [(403, CONSENT), (404, {"detail": "No."}), (429, {}), (500, {}), (503, rpc.error(-32603, "Restarting"))],
)
async def test_other_http_errors_pass_as_they_are(start_agent, server, status, body):
    agent = await start_agent(loopBreaker={"enabled": True, "limit": 1}, **NORMALIZING)
    server.answer = lambda: web.json_response(body, status=status)
    assert (await agent.call(), agent.status) == (body, status)


@pytest.mark.parametrize("way", ["json", "/mcp json"])
async def test_normalizing_keeps_a_validation_detail_and_names_what_is_missing(start_agent, server):
    agent = await start_agent(**NORMALIZING)
    for server.answer in (
        says({"detail": DETAIL}),
        says({"error": {"code": "VALIDATION_ERROR", "detail": DETAIL}}),
        lambda: web.json_response({"detail": DETAIL}, status=422),
    ):
        normal = payload_of(await agent.call())
        assert (normal["error"], normal["detail"], normal["missing"]) == (
            "incomplete_input",
            DETAIL,
            ["title"],
        )


@pytest.mark.parametrize("way", ["json", "/mcp json"])
async def test_normalizing_keeps_the_servers_own_words(start_agent, server):
    agent = await start_agent(**NORMALIZING)
    own = {
        "error": "tracing_gap",
        "message": "No.",
        "remediate": "Plan.",
        "missing": ["plan"],
        "task_id": "t",
    }
    server.answer = says(own)
    assert payload_of(await agent.call()) == own
    for server.answer in (
        says("No.", is_error=True),
        says({"error": "No."}, is_error=True),
        says({"error": {"code": "ACCESS_DENIED", "message": "No."}}),
        {"result": says("No.", is_error=True)["result"] | {"structuredContent": {"rows": 0}}},
        fails(-32602),
        lambda: web.json_response({"detail": "No."}, status=403),
    ):
        assert payload_of(await agent.call())["message"] == "No.", server.answer


_KEYS = [
    "result",
    "error",
    "code",
    "data",
    "detail",
    "content",
    "text",
    "structuredContent",
    "message",
    "loc",
    "type",
    "missing",
    "task_id",
]
_WORDS = ["invalid_state", "ACCESS_DENIED", "missing", "{", '{"error": []}', "", "\ud800"]
odd_json = st.recursive(
    st.sampled_from([None, True, -32602, 2**70, *_WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from(_KEYS), odd_json, max_size=3))
def test_a_rejection_of_any_shape_can_be_told_to_the_agent(payload):
    for response, status in [
        (payload, 403),
        (says(payload, True), 200),
        ({"result": payload | {"isError": True}}, 200),
    ]:
        rejection = rejections.classify(response, status)
        assert isinstance(payload_of(rejections.tool_error(1, rejection.normalized()))["message"], str)
        opened = rejection.as_open_circuit("read", 3, 60)
        assert payload_of(rejections.tool_error(1, opened))["inner"] == rejection.original
