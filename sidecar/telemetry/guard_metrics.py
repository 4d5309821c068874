"""What rules, hooks and confirmations count. It is kept here because a reload replaces the guards."""

from itertools import product

from sidecar.config import Config
from sidecar.telemetry.series import Counter, Family, Histogram

_HOOK_RESULTS = ("allow", "deny", "replace", "failed")
_CONFIRMATION_RESULTS = ("accepted", "declined", "unanswered", "unavailable")
_HOOK_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class GuardMetrics:
    def __init__(self) -> None:
        self.rule_decisions = Counter(
            "sidecar_rule_decisions_total", "Calls that a rule denied or held.", ("rule", "action")
        )
        self.rule_errors = Counter(
            "sidecar_rule_errors_total", "Calls for which a condition could not be decided.", ("rule",)
        )
        self.hook_requests = Counter(
            "sidecar_hook_requests_total", "Requests to a hook.", ("hook", "phase", "result")
        )
        self.hook_duration = Histogram(
            "sidecar_hook_duration_seconds", "Time of one request to a hook.", ("hook",), _HOOK_BUCKETS
        )
        self.confirmations = Counter(
            "sidecar_confirmations_total", "Calls that needed their user's confirmation.", ("result",)
        )

    @property
    def families(self) -> list[Family]:
        hooks = [self.hook_requests, self.hook_duration]
        return [self.rule_decisions, self.rule_errors, *hooks, self.confirmations]

    def expect(self, config: Config) -> None:
        """Start the counters of what is configured at zero, or `increase` would miss their first step."""
        for index, rule in enumerate(config.rules):
            self.rule_decisions.add(f"rules[{index}]", rule.action, amount=0)
            if rule.when is not None:
                self.rule_errors.add(f"rules[{index}]", amount=0)
        for index, hook in enumerate(config.hooks):
            for phase, result in product(hook.phases, _HOOK_RESULTS):
                self.hook_requests.add(f"hooks[{index}]", phase, result, amount=0)
        if any(rule.action == "confirm" for rule in config.rules):
            for result in _CONFIRMATION_RESULTS:
                self.confirmations.add(result, amount=0)
