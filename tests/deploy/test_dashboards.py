"""The dashboards' files and structure. test_dashboard_queries.py runs their queries."""

import re
from string import Template

import pytest

from grafana import build
from tests.deploy.support.chart import EVERYTHING_ON, FULLNAME, render
from tests.deploy.support.dashboards import FLEET, TARGET, panels

FLEET_WIDE_GAUGES = "sidecar_(?:target_healthy|breaker_state|target_window_requests|limit_used_ratio)"
# The ids that Grafana knows. It would print any other as a suffix.
UNITS = {"bytes", "cpm", "none", "ops", "percentunit", "reqps", "s", "short"}

each_dashboard = pytest.mark.parametrize("dashboard", [FLEET, TARGET], ids=["fleet", "target"])


def queries(dashboard):
    return [target["expr"] for panel in panels(dashboard) for target in panel["targets"]]


@pytest.mark.parametrize("directory", build.OUTPUTS, ids=["grafana", "chart"])
def test_the_committed_json_is_current(directory):
    committed = {path.name: path.read_text() for path in directory.iterdir()}
    assert committed == build.rendered(), "run `make dashboards`"


def test_the_chart_ships_them_unchanged():
    shipped = render(EVERYTHING_ON).get("ConfigMap", f"{FULLNAME}-dashboards")
    assert {name: text.strip() for name, text in shipped["data"].items()} == {
        name: text.strip() for name, text in build.rendered().items()
    }
    assert shipped["metadata"]["labels"]["grafana_dashboard"] == "1"


@each_dashboard
def test_every_panel_has_a_sentence_a_unit_and_the_chosen_data_source(dashboard):
    for panel in panels(dashboard):
        assert re.fullmatch(r"[A-Z].{15,}\.", panel["description"]), panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS, panel["title"]
        assert {each["datasource"]["uid"] for each in (panel, *panel["targets"])} == {"${datasource}"}


@each_dashboard
def test_the_panels_fill_the_grid_with_no_gap_or_overlap(dashboard):
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        (y, x)
        for box in boxes
        for y in range(box["y"], box["y"] + box["h"])
        for x in range(box["x"], box["x"] + box["w"])
    ]
    assert sorted(cells) == [divmod(number, 24) for number in range(len(cells))]


@each_dashboard
def test_every_variable_is_defined_before_it_is_used(dashboard):
    defined = {"__rate_interval"}
    for variable in dashboard["templating"]["list"]:
        assert set(Template(variable["query"]).get_identifiers()) <= defined
        defined.add(variable["name"])
    assert set(Template(" ".join(queries(dashboard))).get_identifiers()) == defined - {"datasource"}


@each_dashboard
def test_fleet_wide_gauges_are_taken_with_max(dashboard):
    text = "\n".join(queries(dashboard))
    under_max = re.findall(rf"max(?: by \([^)]*\) )?\(({FLEET_WIDE_GAUGES})", text)
    assert under_max == re.findall(FLEET_WIDE_GAUGES, text)
    assert len(set(under_max)) == 4


def test_a_link_gives_the_target_dashboard_all_its_variables():
    linking = [panel for panel in panels(FLEET) if "links" in panel["fieldConfig"]["defaults"]]
    assert linking
    for panel in linking:
        [link] = panel["fieldConfig"]["defaults"]["links"]
        assert link["url"].startswith(f"/d/{TARGET['uid']}?")
        for variable in TARGET["templating"]["list"]:
            assert re.search(rf"var-{variable['name']}=|{variable['name']}:queryparam", link["url"])
        assert all("by (kind, target" in target["expr"] for target in panel["targets"])
