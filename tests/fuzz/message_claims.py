"""What must hold for anything in a call's arguments, a hook's answer, or an MCP or A2A message."""

import json
from contextlib import suppress
from itertools import permutations
from unittest import mock

from mcp import types

from sidecar.backends.line_splitter import LineSplitter, LongLine
from sidecar.guards.hook_client import Hook, HookRefusal
from sidecar.protocol import (
    a2a_cards,
    a2a_ids,
    a2a_lists,
    json_skim,
    jsonrpc,
    mcp_confirm,
    mcp_entries,
    mcp_links,
    tool_arguments,
)
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.json_skim import finish
from sidecar.protocol.mcp_client import QUESTIONS, ClientProfile
from sidecar.protocol.mcp_names import ServerNames, split_uri
from sidecar.protocol.refusal import Refusal
from sidecar.upstream.interface import UpstreamError
from tests.fuzz.claims import pieces, strict

AGENT = TargetUrl("http://inner:8080/base?token=secret")
AGENT_AT_GATEWAY = "https://gateway.example/a2a/agent"
PARSERS = (dict, lambda pairs: dict(reversed(pairs)))


def parsed(body, **options):
    """None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(body.decode(errors="replace"), strict=False, **options)
    return None


def first_value(text, pick):
    """Like the skimmer, it leaves what follows the value to its caller."""
    return json.JSONDecoder(object_pairs_hook=pick, strict=False).raw_decode(text.decode(errors="replace"))[0]


def without_case(pairs):
    fields = {key.casefold(): value for key, value in pairs}
    assert len(fields) == len(pairs)
    return fields


def accepted_arguments_have_one_reading(body):
    """Both as a small call's are read, and as a large one's."""
    text = b'{"arguments":%b}' % body
    try:
        params = finish(json_skim.Skimmer(text).document({}))
    except (ValueError, json_skim.TooManyValues):
        return
    if type(params) is not dict or len(params) > 1:  # Those are the claims about requests.
        return

    def judged(small):
        with mock.patch.object(json_skim, "MAX_LOADED_BYTES", 2**20 if small else 0), suppress(Refusal):
            return finish(tool_arguments.read([params], lambda size: None))[0]
        return None

    for arguments in (judged(small=True), judged(small=False)):
        if arguments:
            ours = parsed(jsonrpc.dump(arguments))
            json.dumps(ours, allow_nan=False)
            for pick in PARSERS:
                assert first_value(text, pick) == {"arguments": ours}
            first_value(text, without_case)


async def a_hook_is_obeyed_only_in_what_it_said(body):
    hook, memory = mock.Mock(), mock.Mock()
    for phase, field in (("request", "arguments"), ("response", "result")):
        try:
            replacement = await Hook._read_answer(hook, phase, body, memory)
        except (UpstreamError, HookRefusal):
            continue
        said = json.loads(body.decode(json.detect_encoding(body), "replace"), strict=False)
        assert said["action"] == ("allow" if replacement is None else "replace")
        if replacement is not None:
            assert parsed(jsonrpc.dump(replacement)).keys() == said[field].keys()


def tasks_named(call):
    """As an agent might find them that ignores letter case and underscores."""
    params = call.get("params") if isinstance(call, dict) else None
    if isinstance(params, dict):
        yield params.get("taskid")
        if call.get("method") in ("tasks/get", "tasks/cancel", "GetTask", "CancelTask"):
            yield params.get("id")
        if isinstance(message := params.get("message"), dict):
            yield from (message.get("taskid"), message.get("contextid"))
            if isinstance(references := message.get("referencetaskids"), list):
                yield from references


def every_id_that_an_agent_may_find_is_found(body):
    try:
        rpc = finish(jsonrpc.read(body))
        request = finish(a2a_ids.read_request(None, "", body, rpc))
    except Refusal:
        return
    if not rpc or rpc.ambiguity or request.ambiguity:
        return
    for pick in PARSERS:

        def lenient(pairs, pick=pick):
            return pick([(key.replace("_", "").casefold(), value) for key, value in pairs])

        document = parsed(body, object_pairs_hook=lenient)
        for call in document if isinstance(document, list) else [document]:
            assert set(filter(None, tasks_named(call))) <= {each.value for each in request.ids}


def a_page_of_tasks_can_be_merged(body):
    if not isinstance(result := parsed(body), dict | list):
        return
    with suppress(json_skim.TooManyValues):
        if page := finish(a2a_lists.read_page(result, "")):
            for listed in sorted(page.tasks, key=lambda listed: listed[0]):
                assert listed[0][1] in parsed(bytes(listed[2].text)).values()
                cursor = a2a_lists.Cursor(listed[0], {"e": page.next_token}, page.total)
                assert a2a_lists.Cursor.decode(cursor.encode()).after == cursor.after


def a_card_leads_only_to_the_gateway(body):
    if isinstance(card := parsed(body), dict):
        a2a_cards.interface_paths(card, AGENT)
        card = a2a_cards.rewrite(card, AGENT, AGENT_AT_GATEWAY, needs_key=True)
        interfaces = [card, *card.get("supportedInterfaces", ()), *card.get("additionalInterfaces", ())]
        for url in (each["url"] for each in interfaces if "url" in each):
            path, _, query = url.partition("?")
            assert f"{path}/".startswith(f"{AGENT_AT_GATEWAY}/")
            assert "token=secret" not in query.split("&")


def the_official_client_takes_a_mended_entry(body):
    for mend, model in (
        (mcp_entries.mend_tool, types.Tool),
        (mcp_entries.mend_prompt, types.Prompt),
        (mcp_entries.mend_resource, types.Resource),
        (mcp_entries.mend_template, types.ResourceTemplate),
    ):
        with suppress(mcp_entries.Unusable):
            mended = mend(parsed(body))
            model.model_validate(mended, by_name=False)
            assert jsonrpc.dump(mend(mended)) == jsonrpc.dump(mended)


def a_uri_leads_back_to_its_server(uri, server):
    names = ServerNames(server, "prefix_")
    assert split_uri(names.labelled(uri)) == (names.label, uri)


def only_links_are_rewritten_however_large_the_result(body):
    if not isinstance(message := parsed(body), dict) or b"~" in (text := jsonrpc.dump(message)):
        return

    def rewritten(message):
        return jsonrpc.dump(finish(mcp_links.rewrite_message(message, lambda uri: f"{uri}~")))

    small = rewritten(message)
    if mcp_links.is_plain_result(message):
        assert small == text
    assert small.replace(b"~", b"") in (text, jsonrpc.dump(message | {"params": message.get("params")}))
    if isinstance(result := message.get("result"), dict):
        lists = {key: json_skim.Raw(jsonrpc.dump(each)) for key, each in result.items() if type(each) is list}
        assert strict(rewritten(message | {"result": result | lists})) == strict(small)


def a_server_is_offered_only_what_the_client_declared(body):
    declared = parsed(body)
    profile = ClientProfile.of(False, declared)
    assert len(profile.capabilities) <= 2048
    for to_stateless in (False, True):
        assert all(type(declared[name]) is dict for name in profile.offer(to_stateless))
    for method, name in QUESTIONS.items():
        assert profile.lacks(method, {}) or type(declared[name]) is dict


def a_user_confirms_the_arguments_that_are_sent(body):
    if isinstance(arguments := parsed(body), dict):
        message = mcp_confirm.question("s", "t", arguments, None)["params"]["message"]
        assert message.replace("\n", "").isprintable()
        _, shown = message.split("\n\n")
        if len(body) < 2000 and json.dumps(arguments, ensure_ascii=False).isprintable():
            assert json.dumps(json.loads(shown)) == json.dumps(arguments)


def a_dropped_line_is_not_taken_for_another_message(body):
    """In any order of its keys, of which it has only those of a request or of a response."""
    if isinstance(message := parsed(body), dict):
        for keys in (("jsonrpc", "id", "result"), ("jsonrpc", "id", "method", "params")):
            for order in permutations(key for key in keys if key in message):
                own = {key: "2.0" if key == "jsonrpc" else message[key] for key in order}
                line = LongLine.of(json.dumps(own).encode())
                if line.id is not None:
                    assert line.id == own["id"]
                    assert line.is_request == ("method" in own or "params" in own)


@mock.patch("sidecar.backends.line_splitter.END_BYTES", 4)
def lines_ignore_splits(output, sizes):
    splitter = LineSplitter(max_bytes=16)
    lines = [line for chunk in pieces(output, sizes) for line in splitter.feed(chunk)]
    assert lines == [LongLine.of(line) if len(line) > 16 else line for line in output.split(b"\n")[:-1]]
    assert splitter.buffered <= 16
