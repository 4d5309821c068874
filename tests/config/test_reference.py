"""docs/configuration.md and .env.example say what the schema says."""

import re

import pytest
from pydantic import TypeAdapter

from sidecar.config import (
    AgentConfig,
    Config,
    GroupConfig,
    HookConfig,
    Limits,
    RuleConfig,
    ServerConfig,
    TargetConfig,
    ToolsetConfig,
    UserConfig,
    dialects,
    load,
)
from sidecar.config.overrides import variable_name
from sidecar.config.shapes import Keys, as_written, keys_of
from tests.support.processes import CHECKOUT

MANUAL = (CHECKOUT / "docs" / "configuration.md").read_text()
EXAMPLE = (CHECKOUT / ".env.example").read_text()
VARIABLES = {
    name: (value, bool(is_example))
    for name, value, is_example in re.findall(r"^#(SIDECAR_\w+)=(.*?)(  # e\.g\.)?$", EXAMPLE, re.M)
}


def fields(section, inherited=()):
    """Fields by dotted key. Limits have a table of their own."""
    found = {}
    for name, field in section.model_fields.items():
        shape = as_written(keys_of(section).shapes[field.alias], {})
        if isinstance(shape, Keys) and shape.section is not Limits:
            found |= {f"{field.alias}.{key}": child for key, child in fields(shape.section).items()}
        elif name not in inherited:
            found[field.alias] = field
    return found


def is_default(field, text):
    return TypeAdapter(field.rebuild_annotation()).validate_python(text) == field.default


def documented_defaults(headings):
    sections = [MANUAL.split(f"### {heading}\n")[1].split("\n#")[0] for heading in headings]
    return dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", "".join(sections), re.M))


@pytest.mark.parametrize(
    ("headings", "schema"),
    [
        (
            [
                "Top level",
                "Approvals and hooks",
                "Sign-in",
                "Callers",
                "Redis",
                "Health, breakers and monitoring",
            ],
            fields(Config),
        ),
        (["Any target"], fields(TargetConfig)),
        (["MCP servers"], fields(ServerConfig, TargetConfig.model_fields)),
        (["Agents"], fields(AgentConfig, TargetConfig.model_fields)),
        (["Groups"], fields(GroupConfig)),
        (["Toolsets"], fields(ToolsetConfig)),
        (["Rules"], fields(RuleConfig)),
        (["Hooks"], fields(HookConfig)),
        (["Users"], fields(UserConfig)),
        (["Limits"], fields(Limits)),
    ],
)
def test_the_manual_has_every_key_with_its_default(headings, schema):
    documented = documented_defaults(headings)
    assert documented.keys() == schema.keys()
    for key, text in documented.items():
        field = schema[key]
        if text == "required":
            assert field.is_required(), key
        elif text == "none":
            assert field.get_default(call_default_factory=True) in (None, (), {}, Limits()), key
        else:
            assert is_default(field, text.strip("`")), key


def test_the_manual_names_every_key_of_other_programs():
    tables = [*dialects.IGNORED.values(), dialects.SYNONYMS]
    keys = {key for table in tables for keys in table.values() for key in keys} | dialects.TOOL_FILTERS.keys()
    pages = [
        (CHECKOUT / "docs" / page).read_text() for page in ("command-servers.md", "migrating-from-go.md")
    ]
    assert {key for key in keys if f"`{key}`" not in "".join(pages)} == set()


def test_the_manuals_example_loads_without_a_warning(write, monkeypatch):
    monkeypatch.setenv("REPORT_BOT_KEY", "k")
    assert load(write(re.search(r"```yaml\n(.*?)```", MANUAL, re.S)[1])).warnings == ()


def test_env_example_has_every_variable_with_its_default():
    schema = {
        "SIDECAR_" + variable_name(key).replace(".", "__"): field for key, field in fields(Config).items()
    }
    listed = {
        re.sub(r"^(SIDECAR_(MCP_SERVERS|TOOLSETS|AGENTS|GROUPS))__.*", r"\1", name) for name in VARIABLES
    }
    assert listed == {*schema, "SIDECAR_CONFIG", "SIDECAR_ADMIN_KEY"}
    for name, (value, is_example) in VARIABLES.items():
        assert is_example or is_default(schema[name], value), name


def test_env_example_changes_nothing_when_copied(write):
    write(EXAMPLE, ".env")
    assert load(None).config == Config()


def test_env_examples_targets_and_users_work_when_uncommented(write):
    write(
        re.sub(
            r"^#(?=SIDECAR_(MCP_SERVERS__|TOOLSETS|AGENTS|GROUPS|RULES|USERS__INLINE)|REPORT)",
            "",
            EXAMPLE,
            flags=re.M,
        ),
        ".env",
    )
    loaded = load(None)
    assert (list(loaded.config.mcp_servers), list(loaded.config.agents)) == (["search"], ["planner"])
    assert loaded.config.users.inline[0].api_key.get_secret_value() == "change-me"
