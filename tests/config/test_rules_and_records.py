"""The keys for admins, rules, toolsets and stored records."""

import json

import pytest

from sidecar.config import from_mapping, load

SERVERS = {"mcpServers": {"files": {"url": "http://target"}}}
RULE = {"tools": ["files/delete_*"], "action": "deny"}
APPROVE = RULE | {"action": "approve", "approvers": ["ops"]}
LOGIN = {"issuer": "https://id.example.com", "clientId": "sidecar"}
SIGN_IN = {"publicUrl": "https://gateway.example.com", "encryptionKey": "k" * 32}


def with_oauth(oauth, **keys):
    return {"mcpServers": {"a": {"url": "https://a.example.com/mcp", "oauth": oauth, **keys}}}


LONG = "a-secret, long enough"


def warnings_about(key, document):
    return [each for each in from_mapping(document).warnings if each.startswith(key)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [(True, True), ("Yes", True), (1, True), ("off", False), (0, False), (None, False), ("Write", "write")],
)
def test_admin_is_true_false_or_write_on_a_user_and_a_group(written, meant):
    user = {"name": "u", "group": "g", "apiKey": "k", "admin": written}
    config = from_mapping({"groups": {"g": {"admin": written}}, "users": {"inline": [user]}}).config
    assert [repr(each.admin) for each in (config.groups["g"], *config.users.inline)] == [repr(meant)] * 2


def test_a_subject_may_be_an_admin_without_a_warning():
    users = {"inline": [{"name": "u", "subject": "s", "admin": "write"}]}
    assert from_mapping({"jwt": {"issuer": "http://id", "audience": "a"}, "users": users}).warnings == ()


def test_warns_of_admin_on_the_anonymous_group():
    [warning] = from_mapping({"groups": {"g": {"admin": True}}, "users": {"anonymousGroup": "g"}}).warnings
    assert warning.startswith("groups.g.admin: does not apply to callers with no key")


@pytest.mark.parametrize(
    ("written", "keys"), [(LONG, [LONG]), ([LONG, "env:OLD"], [LONG, "the-previous-secret"]), (None, [])]
)
def test_the_encryption_key_is_one_secret_or_a_list(written, keys, monkeypatch):
    monkeypatch.setenv("OLD", "the-previous-secret")
    config = from_mapping({"encryptionKey": written}).config
    assert [key.get_secret_value() for key in config.encryption_key] == keys
    assert LONG not in repr(config)


def test_warns_of_a_short_encryption_key_that_was_read(write):
    assert warnings_about("encryptionKey", {"encryptionKey": [LONG, "short"]})
    assert not warnings_about("encryptionKey", {"encryptionKey": LONG})
    assert "encryptionKey" not in str(load(write("encryptionKey: env:K"), secrets=False).warnings)


def test_the_data_directory_is_relative_to_the_file(write, tmp_path):
    assert load(write("dataDir: data", "etc/sidecar.yaml")).config.data_dir == tmp_path / "etc" / "data"


def test_reads_rules_and_toolsets():
    rules = [RULE, {"tools": "files/a, */b", "groups": "g", "action": "deny", "message": "Off."}]
    toolsets = {"all": {"tools": "*/*", "search": "yes"}}
    config = from_mapping(SERVERS | {"groups": {"g": {}}, "rules": rules, "toolsets": toolsets}).config
    assert [(rule.tools, rule.groups, rule.message) for rule in config.rules] == [
        (("files/delete_*",), (), None),
        (("files/a", "*/b"), ("g",), "Off."),
    ]
    assert (config.toolsets["all"].tools, config.toolsets["all"].search) == (("*/*",), True)


@pytest.mark.parametrize(
    ("document", "path", "cause"),
    [
        ({"groups": {"g": {"admin": "read"}}}, "groups.g.admin", "true or false, or write"),
        ({"rules": [RULE | {"action": "allow"}]}, "rules[0].action", "deny"),
        ({"rules": [APPROVE], "groups": {"ops": {}}}, "encryptionKey", "is required by rules[0]"),
        ({"rules": [APPROVE], **SIGN_IN}, "rules[0].approvers[0]", "unknown group 'ops'"),
        ({"rules": [RULE | {"action": "approve"}], **SIGN_IN}, "rules[0].approvers", "is required"),
        ({"login": LOGIN, "encryptionKey": "k" * 32}, "publicUrl", "is required by login"),
        ({"login": LOGIN | {"issuer": "http://id.example.com"}, **SIGN_IN}, "login.issuer", "https"),
        ({"login": LOGIN | {"defaultGroups": "all"}, **SIGN_IN}, "login.defaultGroups[0]", "unknown group"),
        (with_oauth({}) | {"publicUrl": "https://g"}, "encryptionKey", "mcpServers.a.oauth"),
        (with_oauth({"clientSecret": "s"}) | SIGN_IN, "mcpServers.a.oauth.clientId", "is required"),
        (with_oauth({}, authorizationToken="t") | SIGN_IN, "mcpServers.a.authorizationToken", "oauth"),
        (
            with_oauth({"grant": "client_credentials", "clientId": "gw"}),
            "mcpServers.a.oauth.clientSecret",
            "is required",
        ),
        ({"rules": [{"tools": "a/b"}]}, "rules[0].action", "is required"),
        ({"rules": [RULE | {"tools": None}]}, "rules[0].tools", "at least one"),
        ({"rules": [RULE | {"tools": "delete"}]}, "rules[0].tools[0]", "server/tool"),
        ({"rules": [RULE | {"groups": "ops"}]}, "rules[0].groups[0]", "unknown group 'ops'"),
        ({"toolsets": {"files": {"tools": "*/*"}}}, "toolsets.files", "a server's name"),
        ({"toolsets": {"admin": {"tools": "*/*"}}}, "toolsets.admin", "reserved"),
        ({"toolsets": {"t": {"search": True}}}, "toolsets.t.tools", "is required"),
        ({"maxToolNameLength": 15}, "maxToolNameLength", "at least 16"),
        ({"audit": {"maxEntries": 0}}, "audit.maxEntries", "more than 0"),
        ({"encryptionKey": "env:NEVER_SET"}, "encryptionKey", "NEVER_SET is not set"),
        ({"encryptionKey": [LONG, ""]}, "encryptionKey[1]", "is empty"),
    ],
)
def test_a_mistake_is_one_problem_that_names_its_cause(document, path, cause, problems):
    found = problems(SERVERS | document)
    assert list(found) == [path]
    assert cause in found[path]


def test_a_toolset_cannot_have_the_name_of_a_server_from_a_desktop_file(write, problems):
    write(json.dumps(SERVERS), "mcp.json")
    found = problems({"mcpServersFrom": "mcp.json", "toolsets": {"files": {"tools": "*/*"}}})
    assert list(found) == ["toolsets.files"]


@pytest.mark.parametrize(
    ("glob", "ending"),
    [
        ("wiki/*", "no such server in mcpServers"),
        ("tracker/jira_get", "write tracker/get"),
        ("tracker/search", "write tracker/search_by_jql"),
        ("*/jira_search", "write tracker/search_by_jql"),
        ("tracker/search_by_jql", None),
        ("bare/bare_get", None),
    ],
)
def test_warns_of_a_pattern_that_is_not_a_servers_own_tool_name(glob, ending):
    tracker = {"command": "c", "prefix": "jira", "rename": {"search_by_jql": "search"}}
    document = {
        "mcpServers": {"tracker": tracker, "bare": {"command": "c", "prefix": ""}},
        "rules": [RULE | {"tools": [glob]}],
        "toolsets": {"t": {"tools": [glob]}},
    }
    for path in ("rules[0].tools", "toolsets.t.tools"):
        assert [each.endswith(ending) for each in warnings_about(path, document)] == [True] * bool(ending)
