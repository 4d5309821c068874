"""Which of a server's tools a caller may use."""

from collections.abc import Sequence

from sidecar.auth import globs
from sidecar.config import ToolRules
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal

_TARGET_KEYS = {"mcp": "mcpServers", "agent": "agents"}


class Denial(Refusal):
    """A refusal by a rule, a group's policy or a block. `rule` names it in the access log."""

    rule: str


class TargetDenied(Denial):
    """None of these groups reaches a target of this kind."""

    def __init__(self, message: str, groups: Sequence[str], kind: str) -> None:
        super().__init__(403, "forbidden", message)
        self.rule = ",".join(f"groups.{group}.{_TARGET_KEYS[kind]}" for group in groups) or "groups"


class ToolDenied(Denial):
    def __init__(self, message: str, rule: str) -> None:
        super().__init__(403, "tool_denied", message)
        self.rule = rule


class Rules:
    """One group's tool rules."""

    def __init__(self, group: str, config: ToolRules) -> None:
        self.name = f"groups.{group}.tools"
        self._config = config
        self._allows = None if config.allow is None else globs.any_of(config.allow)
        self._denies = globs.any_of(config.deny)
        self._deny_prefixes = tuple(globs.literal_start(glob) for glob in config.deny)
        self._servers_in_deny = {start.partition("/")[0] for start in self._deny_prefixes if "/" in start}
        self.needs_annotations = config.read_only or config.no_destructive

    def apply_to(self, server: str) -> bool:
        """Whether the rules might forbid a tool of this server.

        A deny pattern is compared only up to its first wildcard.
        """
        if self._allows is not None or self.needs_annotations:
            return True
        prefix = f"{server}/"
        return prefix.startswith(self._deny_prefixes) or server in self._servers_in_deny

    def allow_name(self, path: str) -> bool:
        return not self._denies(path) and (self._allows is None or bool(self._allows(path)))

    def allow_annotations(self, annotations: object) -> bool:
        """Whether the annotations are allowed. As in the spec, a tool without hints counts as destructive."""
        hints = annotations if isinstance(annotations, dict) else {}
        if not self.needs_annotations or hints.get("readOnlyHint") is True:
            return True
        return not self._config.read_only and hints.get("destructiveHint") is False


class Policy:
    """The rules of those groups of a caller that reach one server.

    A tool is allowed if any group allows it.
    """

    def __init__(self, server: str, rules: Sequence[Rules]) -> None:
        self._server = server
        self._rules = rules

    @property
    def name(self) -> str:
        return ",".join(rules.name for rules in self._rules)

    def allows(self, tool: str, annotations: object = None) -> bool:
        return any(rules.allow_annotations(annotations) for rules in self._allowing_name(tool))

    def allows_by_name(self, tool: str) -> bool:
        """Whether the tool is allowed whatever its annotations are."""
        for rules in self._rules:
            if not rules.needs_annotations and rules.allow_name(f"{self._server}/{tool}"):
                return True
        return False

    def depends_on_annotations(self, tool: str) -> bool:
        """Whether the decision needs the tool's annotations, and so the server's tool list."""
        allowing = self._allowing_name(tool)
        return bool(allowing) and all(rules.needs_annotations for rules in allowing)

    def allows_listed(self, entry: Json) -> bool:
        return self.allows(entry["name"], entry.get("annotations"))

    def _allowing_name(self, tool: str) -> list[Rules]:
        return [rules for rules in self._rules if rules.allow_name(f"{self._server}/{tool}")]
