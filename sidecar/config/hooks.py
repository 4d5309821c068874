"""The schema of hooks: outside services that check tool calls and their results."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sidecar.config.rules import ToolGlobs
from sidecar.config.section import Section
from sidecar.config.values import CaFile, HttpUrl, Listed, PositiveDuration, at_least_one

Phase = Literal["request", "response"]


class HookConfig(Section):
    url: HttpUrl = Field(repr=False)
    """Where each call is posted."""
    tools: ToolGlobs = ("*/*",)
    """Globs over `server/tool`, by the servers' own tool names."""
    phases: Annotated[Listed[Phase], AfterValidator(at_least_one)] = ("request", "response")
    """Whether it sees a call's arguments, its result, or both."""
    timeout: PositiveDuration = 2.0
    """The longest wait for its answer."""
    fail_open: bool = False
    """Let a call go on when the hook gives no usable answer."""
    ca_file: CaFile | None = None
    """PEM certificates to trust for this hook."""
