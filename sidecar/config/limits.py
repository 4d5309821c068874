"""A block of limits."""

from sidecar.config.section import Section
from sidecar.config.values import Count


class Limits(Section):
    """None is "not set". It differs from 0 for a user, whose 0 lifts a limit that its groups would set."""

    requests_per_second: Count | None = None
    requests_per_minute: Count | None = None
    requests_per_hour: Count | None = None
    requests_per_day: Count | None = None
    requests_per_month: Count | None = None
    max_concurrent: Count | None = None
