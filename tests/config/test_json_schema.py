"""`sidecar schema` accepts what the loader accepts, and fails a typo."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator

from sidecar.cli import main
from sidecar.config import ConfigError, from_mapping, json_schema
from sidecar.config.document import parse
from tests.deploy.support.chart import helm
from tests.deploy.support.programs import Failed
from tests.release.support.versions import VERSIONS

SCHEMA = json_schema()
VALIDATOR = Draft7Validator(SCHEMA)
URL = "http://target"
SAMPLES = ["examples/sidecar.yaml", "examples/compose/gateway/*", "tests/config/samples/*.*"]
EVERY_KEY = yaml.safe_load((Path(__file__).parents[1] / "release" / "every-key.yaml").read_text())


def server(**keys):
    return {"mcpServers": {"s": {"url": URL, **keys}}}


ACCEPTED = [
    {"groups": {"g": {"admin": "Write"}, "h": {"admin": True}}, "encryptionKey": "k", "audit": {"calls": 1}},
    {"rules": [{"tools": "a/b", "action": "deny"}], "toolsets": {"t": {"tools": ["*/*"]}}},
    {"mcpServers": {"s": {"urls": [URL], "prefix": "", "taskRetention": "7d"}}, "encryptionKey": ["a", "b"]},
    {"maxBodyBytes": "1e+06", "maxConnections": 1e6, "accessLog": "No", "rateLimitHeaders": 1},
    {"requestTimeout": "1h30m", "connectTimeout": 2.5, "sseKeepAlive": "500\N{MICRO SIGN}s"},
    {"allowedHosts": "a, b", "groups": {"g": {"mcpServers": False, "tools": {"allow": None}}}},
    {"REQUESTTIMEOUT": 1, "McpServers": {"s": {"URL": URL, "Limits": {"requestsperday": "5"}}}},
    {"servers": {"s": {"serverUrl": URL, "transport": "Streamable_HTTP", "tools": ["*"]}}, "inputs": []},
    {"providers": {"a": {}}, "groups": {"g": {"limits": {"tokensPerDay": 1}}}, "x-anchors": {"a": [1]}},
    {"redis": None, "jwt": "", "listen": None, "users": {"inline": None}, "maxBodyBytes": ""},
    {"jwt": [{"issuer": URL, "audience": ["a", 1], "scopes": "a b"}], "proxy": False},
    {"mcpServers": {"s": {"command": "c", "args": [1, True], "env": {"A": 1}, "type": "local"}}},
    {"mcpServers": {"s": {"disabled": True, "anything": 1}}},
    {"http": {"middlewares": {"m": {"plugin": {"p": server()}}}}, "tls": {"options": {}}},
]
TYPOS = [
    {"requestTimout": 1},
    {"groups": {"g": {"admin": "wirte"}}},
    {"rules": [{"tools": "a/b", "action": "deny", "wehn": "true"}]},
    {"requestTimeout": "5 minutes"},
    {"accessLog": "flase"},
    {"maxBodyBytes": "32MB"},
    {"redis": "redis:6379"},
    {"mcpServers": [URL]},
    server(limits={"requestPerDay": 1}),
    server(type="htpp"),
    server(disabled=False, header={}),
    {"MCPSERVERS": {"s": {"url": URL, "LIMITS": {"requestPerDay": 1}}}},
    {"servers": {"s": {"ulr": URL}}},
    {"jwt": {"issuer": URL, "audiance": "a"}},
    {"jwt": [{"issuer": URL, "audiance": "a"}]},
    {"users": {"inline": [{"name": "a", "apikeys": "k"}]}},
]


def errors(document):
    return [f"{error.json_path}: {error.message[:100]}" for error in VALIDATOR.iter_errors(document)]


def test_the_command_prints_a_draft_7_schema_with_a_description_for_every_key():
    printed = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    Draft7Validator.check_schema(printed)
    blocks = [printed, *printed["definitions"].values()]
    keys = [each for block in blocks for each in block.get("properties", {}).items()]
    assert len(keys) > 100
    assert [key for key, schema in keys if not schema["description"]] == []


@pytest.mark.parametrize("document", ACCEPTED)
def test_accepts_what_the_loader_accepts(document):
    from_mapping(document)
    assert errors(document) == []


@pytest.mark.parametrize("document", TYPOS)
def test_fails_a_typo_once(document):
    with pytest.raises(ConfigError):
        from_mapping(document)
    assert len(errors(document)) == 1


def test_accepts_every_released_key():
    assert [error for document in EVERY_KEY.values() for error in errors(document)] == []


@pytest.mark.parametrize("version", VERSIONS, ids=lambda version: version.name)
def test_accepts_the_samples_and_the_manuals_examples(version):
    if not version.source.exists():
        pytest.skip("The released version is not installed; run make setup")
    texts = {str(file): file.read_text() for pattern in SAMPLES for file in version.source.glob(pattern)}
    examples = version.manual_blocks("yaml") | version.manual_blocks("json")
    texts |= {name: text for name, text in examples.items() if is_configuration(text)}
    assert len(texts) > 10
    for name, text in texts.items():
        assert errors(parse(text)) == [], name
        with suppress(yaml.YAMLError):  # As an editor reads it, with numbers and booleans.
            assert errors(yaml.safe_load(text)) == [], name


def is_configuration(text):
    """Other examples are Helm values or replies. One may still name a file or a group that is not there."""
    try:
        from_mapping(parse(text))
    except ConfigError as error:
        return not re.search("unknown key|must be", str(error))
    except ValueError:
        return False
    return True


def test_helm_agrees(write):
    write("{apiVersion: v2, name: chart, version: 1.0.0}", "chart/Chart.yaml")
    lists = {"accepted": {"items": {"$ref": "#/definitions/root"}}}
    lists["typos"] = {"items": {"not": lists["accepted"]["items"]}}
    root = {key: value for key, value in SCHEMA.items() if key not in ("$schema", "definitions")}
    schema = {
        "$schema": SCHEMA["$schema"],
        "properties": lists,
        "definitions": SCHEMA["definitions"] | {"root": root},
    }
    chart = write(json.dumps(schema), "chart/values.schema.json").parent
    helm("template", chart, values={"accepted": ACCEPTED, "typos": TYPOS})
    with pytest.raises(Failed, match="requestTimout"):
        helm("template", chart, values={"accepted": TYPOS[:1]})
