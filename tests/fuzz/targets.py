"""Each target of the fuzzer: a function of its bytes, and an input to start from."""

import asyncio
import json
from base64 import urlsafe_b64encode

from tests.fuzz import (
    admin_claims,
    claims,
    condition_claims,
    config_claims,
    login_claims,
    message_claims,
    oauth_claims,
    page_claims,
    schema_claims,
    stored_claims,
)

CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{}}}'
REJECTED = b'{"id":1,"result":{"isError":true,"structuredContent":{"error":{"code":"INVALID_INPUT"}}}}'
CLIENT = {
    "client_id": oauth_claims.DOCUMENT,
    "client_name": "App",
    "redirect_uris": ["http://127.0.0.1:80/cb", "app://x/y", "https://app.example/cb?a=1"],
    "token_endpoint_auth_method": "none",
}
METADATA = {
    "token_endpoint": "https://id.example:8443/token?a=1",
    "authorization_endpoint": "https://[2001:db8::1]/authorize",
    "scopes_supported": ["a"],
    "code_challenge_methods_supported": ["S256"],
}
TOKENS = {
    "access_token": "SECRET",
    "token_type": "Bearer",
    "expires_in": 60,
    "refresh_token": "SECRET",
    "scope": "a b",
    "error": None,
}
REGISTERED = {
    "client_id": "id",
    "client_secret": "secret",
    "client_secret_expires_at": 0,
    "token_endpoint_auth_method": "client_secret_basic",
}
ARGUMENTS = {"path": "/a", "options": {"force": True, "n": [1, 2.5, {"k": "é"}]}}
TOOL = {
    "name": "a",
    "title": "A",
    "uri": "file:///a",
    "uriTemplate": "file:///{a}",
    "size": 1,
    "inputSchema": {"type": "object", "properties": {"enum": {"enum": [2, 1.0]}}, "required": ["b", "a"]},
    "outputSchema": {"type": "object"},
    "arguments": [{"name": "a", "required": True}],
    "icons": [{"src": "https://a.example/i", "sizes": ["any"], "theme": "dark"}],
    "annotations": {"readOnlyHint": True, "audience": ["user"], "priority": 0.5},
    "execution": {"taskSupport": "optional"},
    "_meta": {"a": 1},
}
MESSAGE = {"taskId": "t", "context_id": "c", "referenceTaskIds": ["r"]}
A2A_CALLS = [
    {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": MESSAGE}},
    {"jsonrpc": "2.0", "id": 2, "method": "tasks/get", "params": {"id": "u"}},
]
TASKS = {
    "tasks": [{"id": "t", "contextId": "c", "status": {"timestamp": "2026-01-01T00:00:00Z"}}, {"id": "u"}],
    "nextPageToken": "n",
    "totalSize": 2,
}
CARD = {
    "url": "http://inner:8080/base/rpc?token=secret&a=1",
    "preferredTransport": "JSONRPC",
    "additionalInterfaces": [{"url": "ws://inner/base", "transport": "GRPC"}],
    "supportedInterfaces": [{"url": "http://inner:8080/base/rest", "protocolBinding": "HTTP+JSON"}],
    "skills": [{"security": []}],
}
LINKS = {
    "result": {
        "content": [{"type": "resource_link", "uri": "a://1"}, {"resource": {"uri": "a://2", "text": "t"}}],
        "messages": [{"content": {"uri": "a://3"}}],
        "_meta": {"ui": {"resourceUri": "ui://4"}},
    }
}
CAPABILITIES = {"elicitation": {"url": {}}, "roots": {"listChanged": True}, "extensions": {"a": {}}}


def halves(data):
    first, _, second = data.decode(errors="replace").partition("\0")
    return first, second


def of_text(claim):
    return lambda data: claim(data.decode(errors="replace"))


def of_halves(claim):
    return lambda data: claim(*halves(data))


def awaited(claim):
    return lambda data: asyncio.run(claim(data))


def encoded(document):
    return json.dumps(document).encode()


def base64(data):
    return urlsafe_b64encode(data).rstrip(b"=")


def as_client_id(data):
    for id in (data.decode(errors="replace"), f"client-1.{base64(data).decode()}"):
        oauth_claims.a_made_up_client_id_meets_the_same_rules(id)


def as_token(data):
    for text in (data, b".".join([base64(data), base64(data), b"c2ln"])):
        oauth_claims.a_token_is_split_as_pyjwt_splits_it(text.decode(errors="replace"))


def as_expression(data):
    condition_claims.a_condition_is_refused_or_answers_as_on_all_values(condition_claims.expression(data))


TARGETS = {
    "framing": (lambda data: claims.framing_ignores_splits(data[8:], data[:8]), b"12345678data: a\r\n\r\n"),
    "requests": (claims.an_accepted_body_has_one_reading, b"[%b]" % CALL),
    "skimming": (lambda data: claims.skimming_loses_nothing(halves(data)[0]), CALL),
    "normalizing": (claims.normalizing_agrees_with_the_standard_parser, CALL),
    "replies": (claims.any_reply_can_be_judged, REJECTED),
    "addresses": (of_halves(claims.a_joined_address_stays_in_its_target), b"a/%2e\0b=1&c"),
    "seals": (of_halves(claims.a_seal_opens_only_as_it_was_made), b"session\0YQ.tag"),
    "durations": (lambda data: claims.a_duration_is_a_number_or_an_error(halves(data)[0]), b"1h30m0.5s"),
    "decoding": (lambda data: claims.decoding_ignores_splits(data[8:], data[:8]), b"12345678\x1f\x8b\x08"),
    "challenges": (of_halves(oauth_claims.a_challenge_is_read_as_it_was_written), b"no, scope=b\0a"),
    "metadata": (oauth_claims.an_issuers_endpoints_are_https_to_any_parser, encoded(METADATA)),
    "token-replies": (awaited(oauth_claims.a_token_reply_gives_a_usable_token_or_an_error), encoded(TOKENS)),
    "registered": (awaited(oauth_claims.a_registration_can_be_stored_and_used), encoded(REGISTERED)),
    "registering": (oauth_claims.a_client_id_gives_back_what_was_registered, encoded(CLIENT)),
    "client-ids": (as_client_id, encoded(["salt", "App", CLIENT["redirect_uris"], ""])),
    "client-documents": (oauth_claims.a_client_document_speaks_only_for_its_url, encoded(CLIENT)),
    "redirects": (
        of_halves(oauth_claims.a_redirect_may_differ_only_in_a_loopback_port),
        b"http://[::1]:80/cb?a\0http://[::1]:81/cb?a",
    ),
    "resources": (
        of_text(oauth_claims.a_resource_lies_at_the_gateway),
        b"https://gateway.example:443/base/mcp",
    ),
    "jwts": (as_token, encoded({"alg": "ES256", "kid": "k", "sub": "s"})),
    "next": (of_text(page_claims.the_next_page_is_one_of_our_own), b"/console/a.b/%2e?id=1"),
    "forms": (of_halves(page_claims.a_form_has_one_value_for_each_field), b"a=1&b=%C3%A9+\0c"),
    "cookies": (
        of_halves(page_claims.a_cookie_is_read_only_under_its_whole_name),
        b"a=__Host-sidecar-session=1\0b=2; __Host-sidecar-session=3",
    ),
    "forwarded": (of_text(page_claims.a_client_cannot_choose_its_address), b"[2001:db8::1]:80, 10.0.0.3:80"),
    "shown-arguments": (page_claims.an_approver_sees_the_arguments_and_no_markup, encoded(ARGUMENTS)),
    "encryption": (of_halves(stored_claims.a_value_decrypts_only_as_it_was_encrypted), b"value\0A=="),
    "records": (stored_claims.only_what_was_signed_is_a_record, stored_claims.BLOCK),
    "exports": (
        awaited(stored_claims.an_import_is_all_or_nothing_and_exports_again),
        encoded(stored_claims.EXPORT),
    ),
    "pins": (
        of_text(stored_claims.a_pin_does_not_depend_on_how_it_is_written),
        encoded({"formatVersion": 1, "tools": [TOOL]}),
    ),
    "arguments": (message_claims.accepted_arguments_have_one_reading, encoded(ARGUMENTS)),
    "hooks": (
        awaited(message_claims.a_hook_is_obeyed_only_in_what_it_said),
        encoded({"action": "replace", "arguments": ARGUMENTS, "result": {"a": "allow"}, "message": "deny"}),
    ),
    "a2a-ids": (message_claims.every_id_that_an_agent_may_find_is_found, encoded(A2A_CALLS)),
    "a2a-lists": (message_claims.a_page_of_tasks_can_be_merged, encoded(TASKS)),
    "cards": (message_claims.a_card_leads_only_to_the_gateway, encoded(CARD)),
    "entries": (message_claims.the_official_client_takes_a_mended_entry, encoded(TOOL)),
    "uris": (of_halves(message_claims.a_uri_leads_back_to_its_server), b"https://a.example/b#c\0My server"),
    "lines": (
        lambda data: message_claims.lines_ignore_splits(data[8:], data[:8]),
        b"\1\2\3\4\5\6\7\7a\nbc\n",
    ),
    "client-secrets": (oauth_claims.only_its_secret_authenticates_a_client, b"ID:SECRET"),
    "admin-inputs": (
        admin_claims.a_request_is_refused_or_can_be_stored,
        encoded([*admin_claims.REQUESTS.values()]),
    ),
    "long-lines": (
        message_claims.a_dropped_line_is_not_taken_for_another_message,
        encoded({"jsonrpc": "2.0", "id": 7, "method": "a", "params": {"id": 1}, "result": {"a": 1, "id": 2}}),
    ),
    "links": (message_claims.only_links_are_rewritten_however_large_the_result, encoded(LINKS)),
    "capabilities": (message_claims.a_server_is_offered_only_what_the_client_declared, encoded(CAPABILITIES)),
    "confirmations": (message_claims.a_user_confirms_the_arguments_that_are_sent, encoded(ARGUMENTS)),
    "output-schemas": (schema_claims.as_schema, encoded(schema_claims.OUTPUT)),
    "patterns": (of_text(schema_claims.as_pattern), schema_claims.PATTERN.encode()),
    "param-headers": (
        schema_claims.the_headers_that_repeat_arguments_are_accepted,
        encoded([schema_claims.INPUT, {"a": " é", "b": {"c": 1.0}}]),
    ),
    "condition-texts": (
        of_text(condition_claims.a_condition_is_refused_or_answers_as_on_all_values),
        b'has(args.env) && args.rows.exists(x, x.n in [1, 2u] || args["to"][0].matches(r"^a{1,2}"))',
    ),
    "condition-trees": (as_expression, bytes([34, 24, 0, 11])),
    "condition-values": (
        condition_claims.an_answer_is_what_the_condition_means,
        encoded(condition_claims.ARGUMENTS),
    ),
    "client-files": (
        of_text(config_claims.a_clients_file_serves_only_what_the_client_would),
        encoded(config_claims.FILE),
    ),
    "client-comments": (
        of_text(config_claims.comments_change_nothing),
        b'{"a//": ["/*", "\\\\", ",]", "*/"]}',
    ),
    "client-values": (
        of_text(config_claims.a_value_is_expanded_once),
        b"${EMPTY:-${env:KEY}}${file:key}$KEY",
    ),
    "login-metadata": (
        awaited(login_claims.the_providers_endpoints_are_https_to_any_parser),
        encoded(login_claims.METADATA),
    ),
    "login-tokens": (
        login_claims.the_providers_tokens_are_those_that_it_sent,
        encoded(TOKENS | {"id_token": "SECRET", "error": "invalid_grant"}),
    ),
    "userinfo": (awaited(login_claims.userinfo_cannot_change_who_signed_in), encoded(login_claims.USER)),
    "id-tokens": (
        awaited(login_claims.an_id_token_is_taken_only_for_this_client_and_visit),
        encoded(login_claims.ID_CLAIMS),
    ),
    "key-sets": (
        login_claims.a_key_set_gives_only_keys_that_can_check_a_signature,
        encoded(login_claims.KEY_SET),
    ),
}
