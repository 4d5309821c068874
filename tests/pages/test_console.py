"""The console shows each user what the API gives them, and no more."""

import html
import json
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.server.console import arguments, client_settings
from sidecar.server.pages.text import visible
from tests.approvals import people
from tests.support.gateway import ALICE, BOB
from tests.support.processes import CHECKOUT
from tests.support.visitor import Visitor

APPROVALS = "/console/approvals"
AWKWARD = st.text('"\\{}[],:<& u0é\n\u202e\U000e0041', max_size=8)


async def text_of(visitor, path):
    reply = await visitor.open(path)
    assert reply.status == 200, reply.status
    return reply.body.decode().partition("</head>")[2].partition("<script>")[0]


def names_in(page):
    return re.findall(r'<th scope="row"[^>]*>([^<]+)', page)


def laid_out(compact):
    steps = arguments.lay_out(compact)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return str(end.value)


async def test_only_what_the_user_may_reach_is_listed(start_gateway, target):
    gateway = await start_gateway(
        mcpServers={name: {"url": target.url} for name in ("search", "secret", "blocked")},
        toolsets={"mine": {"tools": ["sea*/*"]}, "theirs": {"tools": ["secret/*"]}},
        group={"mcpServers": ["search", "blocked"]},
        bob={"admin": "write"},
        admin={"enabled": True},
    )
    await gateway.post("/admin/api/blocks", {"server": "blocked", "reason": "test"}, key=BOB)
    page = await text_of(await Visitor([gateway]).sign_in(ALICE), "/console?use=/mcp/secret")
    assert names_in(page) == ["mine", "search", "planner"]
    assert f"{gateway.url}/mcp/secret" not in page and target.url not in page and ALICE not in page
    assert 'href="/admin"' not in page and APPROVALS not in page
    assert 'href="/admin"' in await text_of(await Visitor([gateway]).sign_in(BOB), "/console")


async def test_a_long_list_comes_in_pages(start_gateway, target):
    names = [f"s{number:03}" for number in range(60)]
    gateway = await start_gateway(mcpServers={name: {"url": target.url} for name in names}, agents={})
    visitor = await Visitor([gateway]).sign_in(ALICE)
    pages = [names_in(await text_of(visitor, f"/console?page={each}")) for each in ("-1", "2", "9" * 5000)]
    assert pages == [names[:25], names[25:50], names[50:]]
    assert "Nothing matches" in (page := await text_of(visitor, "/console?q=%22%3E%3Cb%3E%ff"))
    assert "<b>" not in page


async def test_an_anonymous_caller_sees_the_console_but_no_approvals(start_gateway):
    visitor = Visitor([await start_gateway(users={"anonymousGroup": "team"})])
    page = await text_of(visitor, "/console")
    assert "No key is needed" in page and "Sign out" not in page
    assert (await visitor.open(APPROVALS)).status == 303


async def test_usage_includes_the_limits_that_a_group_shares(start_gateway):
    gateway = await start_gateway(group={"limits": {"requestsPerHour": 9}})
    await gateway.call()
    await gateway.statuses(2, key=BOB)
    page = await text_of(await Visitor([gateway]).sign_in(ALICE), "/console")
    words = " ".join(re.sub("<[^>]+>", "", page).split())
    assert "Today 1 · no limit This hour · all of team 3 of 9" in words


async def test_a_server_with_configured_tokens_links_to_its_consent_page(start_gateway):
    server = {"perUserAuth": {"consentUrl": "https://example.com/consent"}}
    gateway = await start_gateway(server=server, bob={"credentials": {"search": "token-of-bob"}})
    alice, bob = [await text_of(await Visitor([gateway]).sign_in(key), "/console") for key in (ALICE, BOB)]
    assert 'href="https://example.com/consent?server=search"' in alice
    assert "Set by the operator" in bob and "token-of-bob" not in bob


def test_the_settings_with_a_key_are_those_of_the_manual():
    manual = (CHECKOUT / "docs/clients.md").read_text()
    for each in client_settings.for_clients("sidecar", "http://127.0.0.1:8080/mcp", "key"):
        section = manual.partition(f"## {each.client}\n")[2]
        syntax, text = re.search(r"```(json|toml)\n(.*?)```", section, re.DOTALL).groups()
        parse = json.loads if syntax == "json" else tomllib.loads
        assert parse(each.text) == parse(text) and each.file in section


def test_the_settings_for_a_sign_in_name_no_key():
    for each in client_settings.for_clients("sidecar", "https://example.com/mcp", "sign-in"):
        assert "key" not in (each.text + each.hint).lower()


async def test_only_an_approver_other_than_the_caller_is_offered_a_decision(start_gateway):
    gateway = await start_gateway(**people.settings())
    id = people.pending_id(await people.call(gateway, {"path": "/etc"}, key=BOB))
    caller, other, approver = [await Visitor([gateway]).sign_in(key) for key in (BOB, ALICE, people.DAVE)]
    pages = [await text_of(each, APPROVALS) for each in (caller, other, approver)]
    assert [("/etc" in page, 'value="approve"' in page) for page in pages] == [
        (True, False),
        (False, False),
        (True, True),
    ]
    assert (await other.open(f"{APPROVALS}?id={id}")).status == 404
    assert (await caller.post(APPROVALS, id=id, decision="approve")).status == 403
    assert (await approver.post(APPROVALS, id=id, decision="approve", csrf="")).status == 403
    assert (await approver.post(APPROVALS, id=id)).status == 400
    assert (await approver.post(APPROVALS, id=id, decision="deny")).status == 303
    assert (await approver.post(APPROVALS, id=id, decision="approve")).status == 409


async def test_long_arguments_are_decided_only_where_all_of_them_are_shown(start_gateway):
    gateway = await start_gateway(**people.settings())
    id = people.pending_id(await people.call(gateway, {"a": "x" * 100_000, "z": "the end"}))
    approver = await Visitor([gateway]).sign_in(BOB)
    listed, alone = await text_of(approver, APPROVALS), await text_of(approver, f"{APPROVALS}?id={id}")
    assert 'value="approve"' not in listed and f"?id={id}" in listed
    assert 'value="approve"' in alone and "x" * 100_000 in alone and "the end" in alone


@pytest.mark.parametrize(
    "character", "\u202e\u2066\u200b\u00ad\u00a0\u3164\ufe0f\U000e0041\ud800\x7f\r\u2028"
)
def test_a_character_that_hides_or_reorders_text_is_shown_by_its_number(character):
    assert visible(f"<é{character}日") == f"&lt;é<mark>U+{ord(character):04X}</mark>日"


def test_right_to_left_words_do_not_move_the_numbers_beside_them():
    assert visible("1 \u05d0\u05d1 \u05d2 2") == "1 <bdi>\u05d0\u05d1 \u05d2</bdi> 2"


def test_arguments_keep_their_exact_numbers_and_deep_nesting_stays_small():
    assert laid_out("[1.10,1e400,12345678901234567890123]").split() == [
        "[",
        "1.10,",
        "1e400,",
        "12345678901234567890123",
        "]",
    ]
    assert len(laid_out("[" * 5000 + "]" * 5000)) < 11_000


@given(
    st.recursive(
        st.none() | st.integers() | AWKWARD,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
        max_leaves=8,
    )
)
def test_the_arguments_that_are_shown_mean_what_was_sent(value):
    shown = laid_out(json.dumps(value, separators=(",", ":"), ensure_ascii=False))
    restored = re.sub(r"<mark>U\+(\w+)</mark>", lambda match: chr(int(match[1], 16)), shown)
    assert "<" not in restored and json.loads(html.unescape(restored)) == value
