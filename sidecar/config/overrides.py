"""Lay `SIDECAR_*` variables and flags over the file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, DotEnvSettingsSource, EnvSettingsSource, SettingsConfigDict

from sidecar.config.document import block_at, parse
from sidecar.config.report import Report
from sidecar.config.shapes import Items, Keys, Named, Shape
from sidecar.config.tidy import tidy

PREFIX = "SIDECAR_"
_NESTING = "__"


class _Variables(BaseSettings):
    # Letter case is kept for `env:NAME` secrets, and for the names in a server's `env`.
    model_config = SettingsConfigDict(case_sensitive=True)


def environment() -> dict[str, str]:
    return _set_in(EnvSettingsSource(_Variables))


def dotenv(path: Path) -> dict[str, str]:
    try:
        return _set_in(DotEnvSettingsSource(_Variables, env_file=path, env_file_encoding="utf-8-sig"))
    except UnicodeDecodeError:
        # What Windows PowerShell writes.
        return _set_in(DotEnvSettingsSource(_Variables, env_file=path, env_file_encoding="utf-16"))


def variable_name(key: str) -> str:
    """`requestTimeout` as `REQUEST_TIMEOUT`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).upper()


def with_variables(root: Keys, document: Any, variables: Mapping[str, str], report: Report) -> Any:
    layer: Any = {}
    # In order of name, a whole block comes before the variables that set single keys in it.
    for name, text in sorted(variables.items()):
        if not name.startswith(PREFIX) or not text:
            continue
        try:
            steps = name.removeprefix(PREFIX).split(_NESTING)
            override = _override(root, merged(root, document, layer), steps, text)
        except ValueError as error:
            report.problem((name,), str(error))
            continue
        if override is not None:
            layer = merged(root, layer, tidy(root, override, (), report), displace=False)
    return merged(root, document, layer)


def merged(shape: Shape, below: Any, above: Any, displace: bool = True) -> Any:
    """Blocks merge key by key. Anything else is replaced."""
    if not (isinstance(shape, Keys | Named) and isinstance(below, dict) and isinstance(above, dict)):
        return above
    result = dict(below)
    if displace and isinstance(shape, Keys) and not above.keys().isdisjoint(shape.section.alternatives):
        for key in set(shape.section.alternatives) - above.keys():
            result.pop(key, None)
    for key, value in above.items():
        child = shape.shapes[key] if isinstance(shape, Keys) else shape.each
        result[key] = merged(child, below.get(key), value, displace)
    return result


def _override(shape: Shape, present: Any, steps: Sequence[str], text: str, parent: str = "") -> Any:
    """The document that one variable stands for, or None when its name is unknown."""
    if not steps:
        return _decoded(shape, text)
    step, *rest = steps
    if isinstance(shape, Keys):
        key = next((key for key in shape.shapes if variable_name(key) == step.upper()), None)
        if key is None:
            return None
        child = shape.shapes[key]
    elif isinstance(shape, Named) and step:
        key, child = _chosen_name(step, block_at(present), parent), shape.each
    else:
        return None
    value = _override(child, block_at(present).get(key), rest, text, key)
    return None if value is None else {key: value}


def _chosen_name(step: str, present: Mapping[str, Any], parent: str) -> str:
    """A shell's variable names hold no dash or dot, so `MY_SEARCH` finds `my-search` and `mySearch`."""
    if step in present:
        return step
    matches = [name for name in present if step.upper() in _spellings(name)]
    if len(matches) > 1:
        raise ValueError(f"could mean {' or '.join(matches)}; rename one of them")
    if matches:
        return matches[0]
    return {"env": step, "headers": step.replace("_", "-").title()}.get(parent, step.lower())


def _spellings(name: str) -> set[str]:
    return {name.upper(), *(re.sub(r"\W", "_", form) for form in (name.upper(), variable_name(name)))}


def _decoded(shape: Shape, text: str) -> Any:
    is_json = text.lstrip().startswith("[" if isinstance(shape, Items) else "{")
    return parse(text) if shape is not None and is_json else text


def _set_in(source: EnvSettingsSource) -> dict[str, str]:
    return {name: value for name, value in source.env_vars.items() if value is not None}
