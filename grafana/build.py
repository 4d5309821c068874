"""Turns source/*.yaml into Grafana's JSON, for this directory and for the chart: python -m grafana.build

A source has rows of panels, which share their row's width. A panel has a `title`, a sentence `about` it,
and either `queries` (PromQL by legend) or the `quantiles` of a histogram. It may have:

    type          timeseries (the default), stat, bargauge or state-timeline
    unit, max     as in Grafana
    states        a name in STATES, in place of a unit
    colours       by the value from which each applies
    stacked       true to stack the lines
    opens_target  true to link each series to its target's dashboard

Words in capitals in a query are the macros of `_macros`.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import yaml

Json = dict[str, Any]

HERE = Path(__file__).parent
# Helm packages only what is inside the chart, so the chart gets a copy.
OUTPUTS = (HERE / "dashboards", HERE.parent / "deploy/helm/sidecar/files/dashboards")

STATES = {
    "health": [("unhealthy", "red"), ("healthy", "green")],
    "breaker": [("closed", "green"), ("half open", "orange"), ("open", "red")],
    "store": [("down", "red"), ("up", "green")],
}

_GRID_WIDTH = 24
_DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
_FLEET = 'namespace="$namespace", job="$job"'
_LAST_VALUE = {"reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False}}
_OPTIONS: dict[str, Json] = {
    "timeseries": {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    },
    "stat": {**_LAST_VALUE, "colorMode": "value", "graphMode": "none", "textMode": "value"},
    "bargauge": {**_LAST_VALUE, "displayMode": "basic", "orientation": "horizontal", "showUnfilled": True},
    "state-timeline": {
        "legend": {"showLegend": False, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "single", "sort": "none"},
        "mergeValues": True,
        "showValue": "auto",
    },
}
_TARGET_LINK = {
    "title": "Open this target",
    "url": "/d/sidecar-target?${__url_time_range}&${datasource:queryparam}&${namespace:queryparam}"
    "&${job:queryparam}&var-kind=${__field.labels.kind}&var-target=${__field.labels.target}",
}


def rendered() -> dict[str, str]:
    """The text of each dashboard, by file name."""
    files = {}
    for source in sorted(HERE.glob("source/*.yaml")):
        dashboard = _dashboard(f"sidecar-{source.stem}", yaml.safe_load(source.read_text()))
        files[f"{dashboard['uid']}.json"] = json.dumps(dashboard, indent=2) + "\n"
    return files


def _dashboard(uid: str, source: Json) -> Json:
    panels = _laid_out(source["rows"], _macros(source["several_targets"]))
    return {
        "uid": uid,
        "title": f"sidecar / {source['title']}",
        "description": source["about"],
        "tags": ["sidecar"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "links": [
            {
                "title": "sidecar",
                "type": "dashboards",
                "tags": ["sidecar"],
                "includeVars": True,
                "keepTime": True,
            }
        ],
        "templating": {"list": _variables(source["several_targets"])},
        "panels": [{"id": number, **panel} for number, panel in enumerate(panels, start=1)],
    }


def _macros(several_targets: bool) -> dict[str, str]:
    """In the order of expansion, because one may use those after it."""
    equals = "=~" if several_targets else "="
    return {
        # The last term gives 0, and not a gap, to a target that has never failed.
        "FAILURES": 'rate(sidecar_requests_total{TARGETS, outcome="upstream_error"}[$__rate_interval])'
        ' or rate(sidecar_requests_total{TARGETS, status=~"5.."}[$__rate_interval])'
        " or 0 * rate(sidecar_requests_total{TARGETS}[$__rate_interval])",
        "TARGETS": f'SERVERS, kind{equals}"$kind"',
        "SERVERS": f'FLEET, target{equals}"$target"',  # For metrics that have no kind.
        "FLEET": _FLEET,
    }


def _variables(several_targets: bool) -> list[Json]:
    several = {
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    choice = several if several_targets else {}
    return [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        _label_variable("namespace", "sidecar_build_info"),
        _label_variable("job", 'sidecar_build_info{namespace="$namespace"}'),
        _label_variable("kind", f"sidecar_breaker_state{{{_FLEET}}}") | choice,
        _label_variable("target", f'sidecar_breaker_state{{{_FLEET}, kind=~"$kind"}}') | choice,
    ]


def _label_variable(label: str, series: str) -> Json:
    return {
        "name": label,
        "label": label.title(),
        "type": "query",
        "datasource": _DATASOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # When the time range changes.
        "sort": 1,  # Alphabetical.
    }


def _laid_out(rows: dict[str, list[Json]], macros: dict[str, str]) -> Iterator[Json]:
    top = 0
    for title, panels in rows.items():
        heading = {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}
        yield {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": heading}
        width = _GRID_WIDTH // len(panels)
        height = 4 if all(panel.get("type") == "stat" for panel in panels) else 8
        for left, panel in zip(itertools.count(0, width), panels):
            yield _panel(panel, macros) | {"gridPos": {"x": left, "y": top + 1, "w": width, "h": height}}
        top += 1 + height


def _panel(source: Json, macros: dict[str, str]) -> Json:
    kind = source.get("type", "timeseries")
    is_instant = kind in ("stat", "bargauge")  # Over a range, a series that has ended would still show.
    queries = source.get("queries") or _quantiles(source["quantiles"])
    return {
        "type": kind,
        "title": source["title"],
        "description": source["about"],
        "datasource": _DATASOURCE,
        "targets": [
            {
                "refId": letter,
                "datasource": _DATASOURCE,
                "expr": _expanded(query, macros),
                "legendFormat": legend,
                "instant": is_instant,
                "range": not is_instant,
            }
            for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False)
        ],
        "options": _OPTIONS[kind],
        "fieldConfig": {"defaults": _field(kind, source), "overrides": []},
    }


def _quantiles(buckets: str) -> dict[str, str]:
    rates = f"sum by (le) (rate({buckets}[$__rate_interval]))"
    return {f"p{percent}": f"histogram_quantile({percent / 100}, {rates})" for percent in (50, 95, 99)}


def _expanded(query: str, macros: dict[str, str]) -> str:
    for name, text in macros.items():
        query = query.replace(name, text)
    return query


def _field(kind: str, source: Json) -> Json:
    colours = source.get("colours", {0: "blue"})
    steps = [{"value": start or None, "color": colour} for start, colour in colours.items()]
    field: Json = {
        "unit": "none" if "states" in source else source["unit"],
        "min": 0,
        "color": {"mode": "thresholds"},
        "thresholds": {"mode": "absolute", "steps": steps},
    }
    if kind == "timeseries":
        stacking = {"mode": "normal" if source.get("stacked") else "none", "group": "A"}
        field["color"] = {"mode": "palette-classic"}
        field["custom"] = {"fillOpacity": 25 if source.get("stacked") else 5, "stacking": stacking}
    if kind == "bargauge":
        # A lone bar shows no name unless the field sets one.
        [legend] = source["queries"]
        field["displayName"] = legend.replace("{{", "${__field.labels.").replace("}}", "}")
    if "states" in source:
        states = enumerate(STATES[source["states"]])
        by_value = {str(value): {"text": text, "color": colour} for value, (text, colour) in states}
        field["mappings"] = [{"type": "value", "options": by_value}]
        # A timeline that is coloured by thresholds shows their ranges in place of these names.
        field["color"] = {"mode": "fixed", "fixedColor": "text"}
    if "max" in source:
        field["max"] = source["max"]
    if source.get("opens_target"):
        field["links"] = [_TARGET_LINK]
    return field


if __name__ == "__main__":
    for directory, (name, text) in itertools.product(OUTPUTS, rendered().items()):
        directory.mkdir(exist_ok=True)
        (directory / name).write_text(text)
