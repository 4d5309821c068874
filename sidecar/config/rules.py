"""The schema of rules and toolsets, which both select tools by glob."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from sidecar.config.callers import ToolGlob
from sidecar.config.section import Block, Conflicts, Section
from sidecar.config.values import Listed, Name, at_least_one
from sidecar.protocol import cel

ToolGlobs = Annotated[Listed[ToolGlob], AfterValidator(at_least_one)]
Action = Literal["deny", "approve", "confirm"]


def _condition(text: str) -> str:
    cel.compiled(text)
    return text


class RuleConfig(Section):
    tools: ToolGlobs
    """Globs over `server/tool`, by the servers' own tool names."""
    groups: Listed[Name] = ()
    """The groups whose members the rule applies to. Absent or empty is every caller."""
    when: Annotated[str, AfterValidator(_condition)] | None = None
    """A CEL condition over `args`, `tool`, `server`, `user`, `groups` and `claims`."""
    action: Annotated[Action, BeforeValidator(lambda raw: str(raw).lower())]
    """`deny` refuses the call, `approve` holds it for an approver, and `confirm` asks the caller's user."""
    approvers: Listed[Name] = ()
    """With `approve`, the groups whose members may decide."""
    message: str | None = None
    """What the caller is told."""

    @classmethod
    def conflicts(cls, block: Block) -> Conflicts:
        needs_approvers = str(block.get("action")).lower() == "approve"
        if needs_approvers and not block.get("approvers"):
            yield "approvers", "is required with action: approve; name the groups that may decide"
        elif block.get("approvers") and not needs_approvers:
            yield "approvers", "applies only to action: approve; remove it"


class ToolsetConfig(Section):
    tools: ToolGlobs
    """Globs over `server/tool`, by the servers' own tool names."""
    search: bool = False
    """List only `find_tools` and `call_tool`, through which a client finds and calls the tools."""
