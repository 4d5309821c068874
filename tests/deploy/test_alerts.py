"""The alert rules, as the plain file and as the chart's PrometheusRule."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.deploy.support.chart import CHART, EVERYTHING_ON, render
from tests.deploy.support.programs import Failed, run
from tests.support.processes import CHECKOUT

CASES = Path(__file__).with_name("alert-cases.yaml")
PLAIN_FILE = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
ALERTS = [rule["alert"] for rule in PLAIN_FILE["groups"][0]["rules"]]
RULES_ON = {"prometheusRule": {"enabled": True}}


def run_cases(rules, directory):
    (directory / "alerts.yaml").write_text(yaml.safe_dump(rules))
    return run("promtool", "test", "rules", shutil.copy(CASES, directory)).stdout


def test_the_plain_file_fires_and_clears(tmp_path):
    assert "SUCCESS" in run_cases(PLAIN_FILE, tmp_path)


def test_the_rules_of_a_release_fire_and_clear(tmp_path):
    assert "SUCCESS" in run_cases(render(RULES_ON).get("PrometheusRule")["spec"], tmp_path)


def test_the_rules_of_another_release_stay_silent(tmp_path):
    rules = render(RULES_ON, release="other").get("PrometheusRule", "other-sidecar")["spec"]
    with pytest.raises(Failed) as failure:
        run_cases(rules, tmp_path)
    missed = re.findall(r"alertname: (\w+),.*?got:\[(\]?)", str(failure.value), re.DOTALL)
    assert sorted(missed) == [(alert, "]") for alert in sorted(ALERTS)]


def test_each_alert_has_a_case_that_is_quiet_then_fires_then_clears():
    firing = {alert: [] for alert in ALERTS}
    for case in yaml.safe_load(CASES.read_text())["tests"]:
        for moment in case["alert_rule_test"]:
            firing[moment["alertname"]].append("exp_alerts" in moment)
    assert firing == {alert: [False, True, False] for alert in ALERTS}


def test_each_alert_links_to_its_entry_in_the_runbook():
    assert re.findall(r"^## (Sidecar\w+)", (CHECKOUT / "docs/runbook.md").read_text(), re.MULTILINE) == ALERTS
    [group] = render(EVERYTHING_ON).get("PrometheusRule")["spec"]["groups"]
    assert [rule["annotations"]["runbook_url"] for rule in group["rules"]] == [
        f"https://docs.example.com/runbook#{alert.lower()}" for alert in ALERTS
    ]


def test_alerts_can_be_labelled_and_left_out():
    chosen = {"enabled": True, "disabledAlerts": ALERTS[1:], "alertLabels": {"team": "platform"}}
    [group] = render({"prometheusRule": chosen}).get("PrometheusRule")["spec"]["groups"]
    assert [(rule["alert"], rule["labels"]) for rule in group["rules"]] == [
        ("SidecarDown", {"severity": "critical", "team": "platform"})
    ]
