"""The committed dashboards, and their queries as Grafana would send them."""

import json
from string import Template

from tests.support.processes import CHECKOUT

FLEET, TARGET = (
    json.loads((CHECKOUT / f"grafana/dashboards/sidecar-{name}.json").read_text())
    for name in ("fleet", "target")
)


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def interpolated(text, variables):
    return Template(text).substitute(variables, __rate_interval="5m")
