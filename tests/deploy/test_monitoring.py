"""The rules and the dashboard, on made-up series."""

import re

import yaml

from tests.deploy.files import DASHBOARD, DEPLOY, PANELS, ROOT, queries, run

PROMETHEUS = DEPLOY / "prometheus"


def alerts():
    groups = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def test_prometheus_accepts_the_config_and_the_rules(tool):
    run(tool("promtool"), "check", "config", "--lint-fatal", PROMETHEUS / "prometheus.yml")


def test_alerts_fire_and_stay_quiet_as_their_cases_say(tool):
    run(tool("promtool"), "test", "rules", PROMETHEUS / "rules.test.yml")


def test_each_alert_has_a_firing_case_and_a_quiet_one():
    tests = yaml.safe_load((PROMETHEUS / "rules.test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {(case["alertname"], bool(case["exp_alerts"])) for case in cases} == {
        (name, fires) for name in alerts() for fires in (True, False)
    }


def test_each_alert_has_its_section_in_the_runbook():
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert re.findall(r"^### (StreamNB\w+)$", runbook, re.MULTILINE) == list(alerts())
    for name, rule in alerts().items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_dashboard_has_its_rows_and_variables():
    rows = [panel["title"] for panel in DASHBOARD["panels"] if panel["type"] == "row"]
    assert rows == ["Quality", "Flow", "State"]
    variables = [variable["name"] for variable in DASHBOARD["templating"]["list"]]
    assert variables == ["datasource", "job", "instance", "window"]


def test_each_panel_is_described_and_obeys_the_variables():
    for panel in PANELS:
        assert panel["description"], panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            selectors = re.findall(r"\b(?:stream_nb|process)_\w+(\{.*?\})?", target["expr"])
            assert selectors
            assert all(it.startswith('{job="$job", instance=~"$instance"') for it in selectors)


def test_the_dashboard_sums_over_workers_and_then_divides(tool, tmp_path):
    def series(name, instance, values, job="g"):
        labels = f'job="{job}", instance="{instance}", class="spam"'
        return {"series": f"stream_nb_{name}{{{labels}}}", "values": values}

    def shows(title, value, labels='{class="spam"}', at="4m"):
        samples = [] if value is None else [{"labels": labels, "value": value}]
        return {"expr": panels[title], "eval_time": at, "exp_samples": samples}

    panels = dict(queries("4m", "g"))
    # Worker a is right in 1 of 1, and worker b in 0 of 9. Then no more labels come.
    test = {
        "interval": "1m",
        "input_series": [
            series("correct_predictions_total", "a", "0 0 1x10"),
            series("correct_predictions_total", "b", "0x12"),
            series("correct_predictions_total", "c", "0+50x12", job="another group"),
            *(
                series(name, instance, values)
                for name in ("scored_predictions_total", "scored_labels_total")
                for instance, values in (("a", "0 0 1x10"), ("b", "0 0 9x10"))
            ),
            *(series("learned_events", instance, "10x12") for instance in "ab"),
        ],
        "promql_expr_test": [
            shows("Precision", 0.1),
            shows("Recall", 0.1),
            shows("Accuracy", 0.1, labels="{}"),
            shows("Precision", None, at="12m"),
            shows("Learned labels", 10),
        ],
    }
    file = tmp_path / "dashboard.test.yml"
    file.write_text(yaml.safe_dump({"tests": [test]}))
    run(tool("promtool"), "test", "rules", file)
