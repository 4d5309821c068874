"""A key that the gateway does not act on yet never loads without a word."""

import json
from fnmatch import fnmatchcase

import pytest

from sidecar.config import ConfigError, from_mapping, load, unbuilt

EVERYTHING = {
    "accessLog": True,
    "sessionSecret": "a-secret-that-is-long-enough",
    "mcpServers": {
        "files": {"command": "npx", "normalizeErrors": True, "toolLimits": {"*": {"maxConcurrent": 1}}},
        "tracker": {"url": "http://t", "forwardIdentity": True, "perUserAuth": {"consentUrl": "http://c"}},
    },
    "groups": {"team": {"tools": {"readOnly": True}}},
    "users": {"inline": [{"name": "a", "subject": "a", "credentials": {"tracker": "t"}}]},
    "jwt": {"issuer": "http://i", "audience": "a", "jwksUrl": "http://i/keys"},
    "targetBreaker": {},
    "loopBreaker": {},
}


@pytest.mark.parametrize("pattern", unbuilt.REFUSED)
def test_an_unbuilt_key_is_refused(pattern, write):
    with pytest.raises(ConfigError) as raised:
        load(write(json.dumps(EVERYTHING)))
    assert any(fnmatchcase(problem, f"{pattern}: is not supported*") for problem in raised.value.problems)


@pytest.mark.parametrize("key", unbuilt.NOT_ACTIVE)
def test_an_inactive_key_loads_with_a_warning(key, write):
    assert f"{key}: is not active in this version" in load(write(f"{key}: {{enabled: true}}")).warnings


def test_a_mapping_may_use_every_key():
    assert from_mapping(EVERYTHING).warnings == ()
