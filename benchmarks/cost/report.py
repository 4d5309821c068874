"""The goals, and the tables that hold the rounds against them."""

from statistics import median
from typing import NamedTuple


class Goal(NamedTuple):
    title: str
    limit: float | None = None
    is_least: bool = False
    unit: str = "x"

    def __str__(self):
        return f"{self.limit:g}{self.unit} or {'more' if self.is_least else 'less'}" if self.limit else ""

    def judge(self, values):
        if not values:
            return ""
        result = median(values)
        is_missed = self.limit and (result < self.limit if self.is_least else result > self.limit)
        return spread(values, self.unit) + (", **missed**" if is_missed else "")


GOALS = {
    "traefik": Goal("Requests per CPU second with a key, against Traefik", 1, is_least=True),
    "latency": Goal("Added latency on one connection, against Traefik", 1.3),
    "release": Goal("CPU with a key, against the last release", 1),
    "other": Goal("CPU with a key, against this checkout"),
    "jwt": Goal("CPU with a JWT, against a key", 1.05),
    "policy": Goal("With a tool policy", 1.05),
    "combined": Goal("Through `/mcp`", 1.25),
    "session": Goal("Through `/mcp`, in a session whose client can be asked"),
    "large": Goal("With 1,000 targets and 10,000 users", 1.05),
    "sign-in": Goal("With a sign-in token and a cached grant", 1.2),
    "rule": Goal("With a rule that has `when`", 1.15),
    "audit": Goal("With `audit.calls`", 1.15),
    "everything": Goal("With everything on: sign-in, a grant, three endpoints, the rule and the audit"),
    "redis": Goal("Redis's CPU for a call with a key", 25, unit=" µs"),
    "fastmcp": Goal("Requests per CPU second, against FastMCP's proxy", 30, is_least=True),
    "idle": Goal("Memory for each of 5,000 idle streams", 60, unit=" KB"),
    "events": Goal("Events relayed per CPU second", unit=""),
}


def spread(values, unit=""):
    """The median, the lowest and the highest."""
    digits = 2 if median(values) < 10 else 1 if median(values) < 100 else 0
    middle, lowest, highest = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle}{unit} ({lowest} to {highest})"


def print_table(*rows):
    print(*(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])), "", sep="\n")


def print_goals(results):
    """`results` has, for each build, the values of each measure by round."""
    rows = [
        [goal.title, str(goal), *(goal.judge(own.get(name)) for own in results.values())]
        for name, goal in GOALS.items()
        if any(name in own for own in results.values())
    ]
    print_table(["Measure", "Goal", *results], *rows)


def print_costs(costs, latencies):
    rows = [
        [name, *map(spread, zip(*rounds, strict=True)), spread(latencies[name]) if name in latencies else ""]
        for name, rounds in costs.items()
    ]
    print_table(
        ["Proxy", "Requests a second", "CPU µs a request", "Redis CPU µs", "Added latency, µs"], *rows
    )
