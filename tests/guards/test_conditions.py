"""A rule's `when`, and the strict reading of the arguments that it judges."""

import asyncio
import json
import sys
import threading

import pytest

from sidecar.config import ConfigError, from_mapping
from sidecar.protocol import cel, tool_arguments
from tests.support import rpc
from tests.support.combined import stateless
from tests.support.gateway import ALICE, BOB, SERVER
from tests.support.waiting import wait_until

PADDING = {"small": {}, "skimmed": {"pad": "x" * 100_000}, "huge": {"pad": "x" * 2_000_000}}


def deny(when, **keys):
    return {"tools": ["search/read"], "when": when, "action": "deny", **keys}


def verdict(when, **arguments):
    condition = cel.compiled(when)
    try:
        return condition.holds(condition.select({"args": arguments, "groups": ["team"], "user": "alice"})[0])
    except cel.Undecided as undecided:
        return str(undecided)


def raw_call(params, padding="small"):
    """`params` is text, in which PAD stands for the members of the padding."""
    params = params.replace("PAD", json.dumps(PADDING[padding] | {"z": 0})[1:-1])
    return f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{{params}}}}}'.encode()


@pytest.mark.parametrize(
    ("when", "arguments", "expected"),
    [
        ('args.env == "prod"', {"env": "prod"}, True),
        ('args.env == "prod"', {"env": "dev"}, False),
        ("args.n > 10", {"n": 10.5}, True),
        ("args.n in [1, 2]", {"n": 3}, False),
        ("has(args.force) && args.force", {}, False),
        ('args.env != null && args.env == "prod"', {"env": None}, False),
        ('type(args.env) == string && args.env == "prod"', {"env": 1}, False),
        ('args.to.exists(x, !x.lowerAscii().endsWith("@a.example"))', {"to": ["b@A.example"]}, False),
        ("args.rows.exists(row, row.n > args.most)", {"rows": [{"n": 1}] * 3000, "most": 1}, False),
        ('args.rows[1].name == "x"', {"rows": [1, {"name": "x"}]}, True),
        ('args[args.key] == "x"', {"key": "a", "a": "x"}, True),
        ('args.exists(key, key.startsWith("_"))', {"a": 1, "_b": 2}, True),
        ('{"a": 1.5}[args.key] > 1.0', {"key": "a"}, True),
        ('args.text.matches("AKIA[0-9A-Z]{16}")', {"text": "x" * 500_000}, False),
        ("has(args.text) && size(args.other) == 0", {"text": "x" * 5_000_000, "other": []}, True),
    ],
)
def test_a_condition_gives_what_cel_gives(when, arguments, expected):
    assert verdict(when, **arguments) is expected


@pytest.mark.parametrize(
    ("when", "arguments", "cause"),
    [
        ('args.env == "prod"', {}, "missing"),
        ("args.force", {"force": "no"}, "wrong type"),
        ("args.n > 10", {"n": "11"}, "wrong type"),
        ('args.env == "prod"', {"env": ["prod"]}, "args.env is not a string"),
        ('args["env"] in ["prod"]', {"env": None}, "args.env is not a string"),
        ("args.force == true", {"force": 1}, "args.force is not a bool"),
        ('"ceo" in args.to', {"to": [["ceo"]]}, "an item of args.to is not a string"),
        ("args.to.exists(x, x.id == 7)", {"to": [{"id": "7"}]}, "is not a number"),
        ("has(args.options.force)", {"options": '{"force": true}'}, "wrong type"),
        ("has(args.force)", {"Force": True}, "another letter case"),
        ('"force" in args', {"FORCE": True}, "another letter case"),
        ('args.path.contains("..")', {"path": "a\0/../b"}, "NUL"),
        ('args.env == "prod"', {"env": "\ud800"}, "not valid"),
        ('args.form.format([1]) == "1"', {"form": "%é"}, "not valid"),
        ("args.id == 9007199254740992", {"id": 2**53 + 1}, "round"),
        ("args.all.exists(x, x < 0)", {"all": [1] * 11_000}, "10,000"),
        ("args.all.exists(x, args.all.exists(y, x < y))", {"all": [1] * 5000}, "too large"),
        (
            "args.all.exists(x, args.text.contains(x))",
            {"all": ["ab"] * 3000, "text": "a" * 100_000},
            "too large",
        ),
        ("args.text.contains(args.part)", {"text": "a" * 500_000, "part": "a" * 250_000 + "b"}, "too large"),
        ('args.text.matches("a[ab]{900}c")', {"text": "ab" * 100_000}, "too large"),
        ('args.text.split("").exists(x, x.matches("b"))', {"text": "a" * 9000}, "too large"),
    ],
)
def test_a_condition_has_no_answer_for_what_is_missing_mistyped_or_costly(when, arguments, cause):
    assert cause in verdict(when, **arguments)


@pytest.mark.parametrize(
    ("when", "problem"),
    [
        ("args.env ==", "line 1, column 12: Syntax error"),
        ('true &&\n  env == "x"', "line 2, column 3: undeclared reference to 'env'"),
        ("user", "must give a boolean"),
        ('user == "\\é"', "line 1, column 9: Invalid string literal"),
        ("{1.5: true}", "map key"),
        ('user == "\ud800"', "surrogate"),
        ('tool.matches("(")', "not a regular expression"),
        ("tool.matches(args.pattern)", "must be a string literal"),
    ],
)
def test_a_bad_condition_is_a_configuration_error(when, problem):
    with pytest.raises(ConfigError) as raised:
        from_mapping({"rules": [deny("true"), deny(when)]})
    [found] = raised.value.problems
    assert found.startswith("rules[1].when: ")
    assert problem in found


def test_a_condition_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    cel._environment.cache_clear()
    with pytest.raises(ConfigError, match=r"rules\[0\].when: needs the cel extra: pip install"):
        from_mapping({"rules": [deny("1 < 2")]})


@pytest.mark.parametrize("padding", PADDING)
@pytest.mark.parametrize("way", ["json", "/mcp json"])
async def test_a_condition_decides_whatever_the_size_of_other_arguments(start_agent, server, padding):
    agent = await start_agent(rules=[deny('args.env == "prod"', message="Not in prod.")])
    for arguments in ({"env": "prod"}, {}, {"env": ["prod"]}, {"env": "x" * 1_100_000}):
        error = (await agent.call(**PADDING[padding], **arguments))["error"]
        assert (error["data"]["reason"], error["message"][-12:]) == ("tool_denied", "Not in prod.")
    await agent.call(env="dev", **PADDING[padding])
    assert [call["arguments"] for call in server.calls] == [{"env": "dev", **PADDING[padding]}]
    assert "read" in await agent.list_tools()


async def test_a_condition_sees_the_caller_and_the_tool(start_gateway):
    when = 'user == "alice" && "team" in groups && server + "/" + tool == "search/read" && size(claims) == 0'
    gateway = await start_gateway(rules=[deny(when)])
    assert "cannot be decided" not in (reply := await gateway.post(SERVER, rpc.call("read"))).error["message"]
    assert (reply.status, (await gateway.post(SERVER, rpc.call("read"), key=BOB)).status) == (403, 200)


async def test_a_costly_condition_runs_off_the_event_loop(start_agent, server, monkeypatch):
    threads, holds = [], cel.Condition.holds
    monkeypatch.setattr(
        cel.Condition, "holds", lambda *given: threads.append(threading.current_thread()) or holds(*given)
    )
    agent = await start_agent(rules=[deny('args.text.matches("AKIA[0-9A-Z]{16}")')])
    await agent.call(text="x")
    await agent.call(text="x" * 200_000)
    assert [thread is threading.current_thread() for thread in threads] == [True, False]
    assert len(server.calls) == 2


def test_the_cost_of_a_condition_includes_compiling_its_pattern():
    when = r'args.names.exists(name, name.matches(r"^[\pL ]{1,20}$"))'
    assert verdict(when, names=["Zoë"]) is True
    assert "too large" in verdict(when, names=["1"] * 2000)


async def test_one_callers_costly_conditions_do_not_all_come_before_anothers(
    start_gateway, server, monkeypatch
):
    gateway = await start_gateway(rules=[deny('args.text.matches("AKIA[0-9A-Z]{16}")')])
    order, selected, select, may_go = [], [], cel.Condition.select, threading.Event()
    monkeypatch.setattr(cel.Condition, "select", lambda *given: selected.append(1) or select(*given))
    monkeypatch.setattr(
        cel.Condition, "holds", lambda _, values: may_go.wait(10) and order.append(values["args"]["text"][0])
    )
    calls = []
    for letter, key in zip("aaab", [ALICE, ALICE, ALICE, BOB], strict=True):
        calls.append(
            asyncio.create_task(gateway.post(SERVER, rpc.call("read", {"text": letter * 200_000}), key=key))
        )
        await wait_until(lambda: len(selected) == len(calls))
    await gateway.post(SERVER, rpc.call("append"))  # Meanwhile the last has joined the queue.
    may_go.set()
    await asyncio.gather(*calls)
    assert "".join(order) == "abaa"


@pytest.mark.parametrize("padding", PADDING)
async def test_a_key_that_is_doubled_inside_call_tool_is_refused(start_gateway, server, padding):
    gateway = await start_gateway(rules=[deny("false")], toolsets={"all": {"tools": ["*/*"], "search": True}})
    params = (
        '"name":"call_tool","arguments":{"name":"search_read","arguments":{"env":"prod","env":"dev",PAD}}'
    )
    assert (await gateway.post("/mcp/all", raw_call(params, padding))).status == 400


@pytest.mark.parametrize("padding", PADDING)
@pytest.mark.parametrize(("path", "name"), [(SERVER, "read"), ("/mcp", "search_read")])
async def test_arguments_that_a_server_could_read_differently_are_refused(
    start_gateway, server, path, name, padding
):
    gateway = await start_gateway(rules=[deny("false")])
    for params in [
        '"arguments":{"env":"prod","env":"dev",PAD}',
        '"arguments":{"env":"dev","\\u0065nv":"prod",PAD}',
        '"arguments":{"env":"dev","ENV":"prod",PAD}',
        '"arguments":{"a":[[{"task":1,"ta\\u017f\\u212a":2}]],PAD}',
        '"arguments":{"env\\u0000":"prod",PAD}',
        '"arguments":{"env":"prod"},"arguments":{PAD}',
        '"Arguments":{"env":"prod",PAD}',
        '"arguments":[{PAD}]',
        '"arguments":{"n":1e999,PAD}',
        '"arguments":{"n":18446744073709551616,PAD}',
    ]:
        reply = await gateway.post(path, raw_call(f'"name":"{name}",{params}', padding))
        assert (reply.status, reply.error["data"]["reason"]) == (400, "ambiguous_request"), params
    assert server.calls == []


async def test_only_the_tools_that_a_rule_judges_are_read_strictly(start_gateway, server):
    gateway = await start_gateway(rules=[deny("false")])
    assert (await gateway.post(SERVER, raw_call('"name":"append","arguments":{"a":1,"A":NaN}'))).status == 200
    assert (await gateway.post(SERVER, raw_call('"name":"read","arguments":{"a":NaN}'))).status == 400
    assert (await gateway.post(SERVER, raw_call('"name":"read"'))).status == 200
    assert (await gateway.post(f"{SERVER}/below", rpc.call("append"))).status == 403
    assert (await gateway.post(SERVER, b"name=read")).status == 400


async def test_the_values_of_a_whole_batch_are_bounded(start_gateway, server, monkeypatch):
    monkeypatch.setattr(tool_arguments, "MAX_VALUES", 3000)
    gateway = await start_gateway(rules=[deny("false")])
    calls = [rpc.call("read", {"rows": [0] * 2000}, id) for id in (1, 2)]
    assert (await gateway.post(SERVER, calls[0])).status == 200
    assert (await gateway.post(SERVER, calls)).status == 413
    assert (await gateway.post(SERVER, rpc.call("read", {"rows": [[]] * 30_000}))).status == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Mcp-Param-Where": "dev", "Mcp-Param-Dry-Run": "true"}, 200),
        ({"Mcp-Param-Where": "=?base64?ZGV2?="}, 200),
        ({"Mcp-Param-Where": "prod"}, 400),
        ({"Mcp_Param_Where": "prod"}, 400),
        ({"Mcp-Param-Dry-Run": "false"}, 400),
        ({"Mcp-Param-Other": "dev"}, 400),
    ],
)
async def test_a_parameter_header_must_say_what_the_rule_saw(start_gateway, server, headers, status):
    schema = {"type": "object", "properties": {"env": {"type": "string", "x-mcp-header": "Where"}}}
    server.tools = [{"name": "read", "inputSchema": schema}]
    gateway = await start_gateway(rules=[deny('args.env == "prod"')])
    call = stateless(rpc.call("read", {"env": "dev", "dry_run": True}))
    assert (await gateway.post(SERVER, call, headers=headers)).status == status
    assert len(server.calls) == (status == 200)


async def test_parsed_values_count_in_the_memory_budget(start_gateway, server):
    gateway = await start_gateway(rules=[deny("false")], maxBodyBytes=200_000, maxBufferedBytes=4_000_000)
    assert (await gateway.post(SERVER, rpc.call("append", {"rows": [0] * 15_000}))).status == 200
    assert (await gateway.post(SERVER, rpc.call("read", {"rows": [0] * 15_000}))).status == 503
    assert (await gateway.post(SERVER, rpc.call("read", {"rows": [0] * 8000}))).status == 200


async def test_a_condition_sees_a_tokens_claims(start_gateway, issuer):
    gateway = await start_gateway(jwt=issuer.config, rules=[deny('!("mfa" in claims.amr)')])
    keys = [issuer.token(amr=["pwd", "mfa"]), issuer.token(amr=["pwd"]), BOB]
    assert [(await gateway.post(SERVER, rpc.call("read"), key=key)).status for key in keys] == [200, 403, 403]


def test_a_remembered_answer_is_that_of_the_same_values_and_types():
    condition = cel.compiled("type(args.n) == int")
    values = [1, 1.0, True, "1", *range(300)] * 2
    answers = [condition.holds_for_small({"args": {"n": value}}) for value in values]
    assert answers == [type(value) is int for value in values]
    assert len(condition._answers) <= 256
