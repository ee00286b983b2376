"""The rules and the dashboard, on made-up series."""

import re
from collections import defaultdict
from itertools import product

import pytest
import yaml

from stream_nb.engine.join.misses import CAUSES, advice
from stream_nb.metrics.estimates import Sample
from tests.deploy.files import DASHBOARD, DEPLOY, PANELS, ROOT, queries, run

PROMETHEUS = DEPLOY / "prometheus"


def alerts():
    groups = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def test_prometheus_accepts_the_config_and_the_rules(tool):
    run(tool("promtool"), "check", "config", "--lint-fatal", PROMETHEUS / "prometheus.yml")


def rules_behind(names, groups):
    """Returns the groups with only these alerts, and the recording rules that they rest on."""
    rules = [rule for group in groups for rule in group["rules"]]
    needed, new = set(), set(names)
    while new:
        needed |= new
        used = (rule["expr"] for rule in rules if rule.get("alert", rule.get("record")) in new)
        new = set(re.findall(r"[\w:]+", " ".join(used))) - needed
    return [
        group
        | {"rules": [it for it in group["rules"] if it.get("alert", it.get("record")) in needed]}
        for group in groups
    ]


def test_alerts_fire_and_stay_quiet_as_their_cases_say(tool, tmp_path):
    # promtool evaluates every rule in every minute, so a case gets only the rules that it needs.
    # The base loader keeps text as it is. Others take the series 0x10 for the number 16.
    suite = yaml.load((PROMETHEUS / "rules.test.yml").read_text(), yaml.BaseLoader)
    files = (yaml.safe_load((PROMETHEUS / name).read_text()) for name in suite["rule_files"])
    groups = [group for file in files for group in file["groups"]]
    by_names = defaultdict(list)
    for test in suite["tests"]:
        names = {case["alertname"] for case in test["alert_rule_test"]}
        for case in test.get("promql_expr_test", ()):
            names.update(re.findall(r"[\w:]+", case["expr"]))
            for sample in case["exp_samples"]:
                sample["value"] = float(sample["value"])
        by_names[frozenset(names)].append(test)
    for number, (names, tests) in enumerate(by_names.items()):
        rules = tmp_path / f"{number}.yml"
        rules.write_text(yaml.safe_dump({"groups": rules_behind(names, groups)}))
        part = suite | {"rule_files": [rules.name], "tests": tests}
        (tmp_path / f"{number}.test.yml").write_text(yaml.safe_dump(part))
    run(tool("promtool"), "test", "rules", *sorted(tmp_path.glob("*.test.yml")))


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


def test_the_alerts_name_each_cause_of_a_miss_as_the_log_does():
    descriptions = " ".join(
        rule["annotations"].get("description", "") for rule in alerts().values()
    )
    runbook = (ROOT / "docs/runbook.md").read_text()
    for cause in CAUSES:
        assert all(words in descriptions for words in advice(cause, "NAME").split('"NAME"'))
        assert f"`{cause}`" in runbook


def test_the_dashboard_has_its_rows_and_variables():
    rows = [panel["title"] for panel in DASHBOARD["panels"] if panel["type"] == "row"]
    assert rows == [
        "Automation",
        "Quality",
        "Actions and audit",
        "Models",
        "Input",
        "Flow",
        "State",
        "Tenants",
    ]
    variables = [variable["name"] for variable in DASHBOARD["templating"]["list"]]
    assert variables == ["datasource", "job", "instance", "window"]


def test_each_panel_is_described_and_obeys_the_variables():
    for panel in PANELS:
        assert panel["description"], panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            if target["expr"].startswith("job_figure:"):  # a recording rule, for the whole group
                assert '{job="$job", ' in target["expr"]
                continue
            selectors = re.findall(r"\b(?:stream_nb|process)_\w+(\{.*?\})?", target["expr"])
            assert selectors
            assert all(text.startswith('{job="$job", instance=~"$instance"') for text in selectors)


def test_the_dashboard_sums_over_workers_and_then_divides(tool, tmp_path):
    def series(name, instance, values, job="g"):
        labels = f'job="{job}", instance="{instance}", class="spam"'
        return {"series": f"stream_nb_{name}{{{labels}}}", "values": values}

    def shows(title, value, labels='{class="spam"}', at="4m"):
        samples = [] if value is None else [{"labels": labels, "value": value}]
        return {"expr": panels[title], "eval_time": at, "exp_samples": samples}

    panels = dict(reversed(list(queries("4m", "g"))))  # each one's first query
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


def assert_shown(promtool, folder, counts, expected):
    """`counts` are what came within the window. `expected` has each panel's values by labels.

    For one query of a panel, the key is its title and the query's number.
    """
    inputs = [
        {
            "series": f'stream_nb_{name}{{job="g", instance="a", {labels}}}',
            "values": f"0+{count}x4",
        }
        for name, labels, count in counts
    ]
    cases = []
    for key, values in expected.items():
        title, number = (key, None) if isinstance(key, str) else key
        shown = [query for panel, query in queries("1m1s", "g") if panel == title]
        shown = shown if number is None else [shown[number]]
        samples = [{"labels": f"{{{labels}}}", "value": value} for labels, value in values.items()]
        rounded = " or ".join(f"round({query}, 0.01)" for query in shown)
        cases.append({"expr": rounded, "eval_time": "4m", "exp_samples": samples})
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases}
    (folder / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    run(promtool, "test", "rules", folder / "test.yml")


def test_corrections_move_the_dashboards_figures(tool, tmp_path):
    # Ten were served as spam at 0.9 and labelled so. Then four are corrected, and two withdrawn.
    spam, ham, sure = 'class="spam"', 'class="ham"', 'bin="1.0"'
    sums = [  # the released series, its figure and labels; then first, added and removed
        ("correct_predictions_total", "correct", spam, 10, 0, 6),
        ("correct_predictions_total", "correct", ham, 0, 0, 0),
        ("scored_predictions_total", "predicted", spam, 10, 4, 6),
        ("scored_labels_total", "support", spam, 10, 0, 6),
        ("scored_labels_total", "support", ham, 0, 4, 0),
        ("log_loss_sum", "log_loss_sum", "", 1, 9.2, 0.6),
        ("log_loss_count", "log_loss_count", "", 10, 4, 6),
        ("cost_sum", "cost_sum", "", 0, 12, 0),
        ("cost_count", "cost_count", "", 10, 4, 6),
        ("confidence_total", "confidence", sure, 9, 3.6, 5.4),
        ("confident_correct_total", "confident_correct", sure, 10, 0, 6),
    ]
    counts = []
    for name, figure, labels, first, *changes in sums:
        counts.append((name, labels, first))
        for change, count in zip(("added", "removed"), changes, strict=True):
            kind = f'change="{change}", figure="{figure}"'
            counts.append(("revisions_total", f"{kind}, {labels}", count))
    expected = {
        "Accuracy": {"": 0.5},
        "Precision": {spam: 0.5},
        "Recall": {spam: 1, ham: 0},
        "Support": {spam: 4.07, ham: 4.07},  # stretched to the window's 61 seconds
        "Log loss": {"": 1.2},
        "Calibration error": {"": 0.4},
        "Cost": {"": 1.5},
    }
    assert_shown(tool("promtool"), tmp_path, counts, expected)


def test_the_dashboard_says_whether_a_challenger_is_ahead(tool, tmp_path):
    cases = [  # the model and the measure; its differences' count, sum and squares; the verdict
        ("better", "accuracy", 1000, 40, 60, 1),
        ("better", "log_loss", 1000, -90, 200, 1),
        ("worse", "accuracy", 1000, -40, 60, -1),
        ("worse", "cost", 1000, 90, 200, -1),
        ("near", "accuracy", 1000, 10, 60, 0),
        ("same", "accuracy", 1000, 0, 0, 0),
        ("young", "accuracy", 20, 15, 15, None),
    ]
    counts, verdicts = [], {}
    for model, measure, *sums, verdict in cases:
        labels = f'model="{model}", versus="default", measure="{measure}"'
        if verdict is not None:
            verdicts[labels] = verdict
        for figure, amount in zip(("count", "sum", "squares"), sums, strict=True):
            for change, part in (("added", max(amount, 0)), ("removed", max(-amount, 0))):
                kind = f'change="{change}", figure="{figure}"'
                counts.append(("model_differences_total", f"{labels}, {kind}", part + 5))
    assert_shown(tool("promtool"), tmp_path, counts, {"Is the challenger ahead?": verdicts})


def test_the_dashboard_has_each_actions_precision_beside_the_expected_one(tool, tmp_path):
    remove, keep = 'action="remove"', 'action="keep"'
    counts = [
        ("decisions_total", remove, 100),
        ("decisions_total", keep, 300),
        ("expected_correct_decisions_total", keep, 270),
        ("scored_decisions_total", f'{remove}, change="added", result="right"', 10),
        ("scored_decisions_total", f'{remove}, change="removed", result="right"', 2),
        ("scored_decisions_total", f'{remove}, change="added", result="wrong"', 2),
        ("audit_labels_total", 'state="requested"', 20),
        ("audit_labels_total", 'state="arrived"', 12),
    ]
    expected = {
        "Share of each action": {remove: 0.25, keep: 0.75},
        "Precision of each action": {remove: 0.8, keep: 0.9},
        "Requested labels that came": {"": 0.6},
    }
    assert_shown(tool("promtool"), tmp_path, counts, expected)


def test_the_dashboard_leads_with_what_is_decided_automatically(tool, tmp_path):
    current, low, high = (f'threshold="{name}"' for name in ("current", 0.5, 0.99))
    counts = [("predictions_total", 'class="ham"', 150), ("predictions_total", 'class="spam"', 50)]
    # The decisions; then the right and the wrong ones, as added and as removed.
    for labels, decisions, *scored in (
        (current, 130, 50, 3, 2, 1),
        (low, 190, 80, 20, 0, 0),
        (high, 20, 0, 0, 0, 0),
    ):
        counts.append(("automatic_decisions_total", labels, decisions))
        kinds = product(("added", "removed"), ("right", "wrong"))
        for (change, result), count in zip(kinds, scored, strict=True):
            kind = f'{labels}, change="{change}", result="{result}"'
            counts.append(("scored_automatic_decisions_total", kind, count))
    expected = {
        "Decided automatically": {"": 0.65},
        "Of those, correctly": {"": 0.96},
        ("At each threshold", 0): {low: 0.95, high: 0.1},
        ("At each threshold", 1): {low: 0.8},
    }
    assert [panel["title"] for panel in PANELS[:2]] == list(expected)[:2]
    assert_shown(tool("promtool"), tmp_path, counts, expected)


@pytest.mark.parametrize("chance", [0.05, 1, 0])
def test_the_rules_estimate_a_groups_figures_as_a_backtest_does(tool, tmp_path, chance):
    samples = {
        "mixed": Sample(90, 660, 70, 11400, 760),
        "right": Sample(30, 600, 0, 11400, 0),
        "wrong": Sample(12, 0, 240, 0, 4560),
        "rare": Sample(9, 180, 0, 3420, 0),
    }
    terms = ['term="labels"'] + [
        f'term="{term}", result="{result}"'
        for term in ("weight", "variance")
        for result in ("right", "wrong")
    ]
    # Two workers have half each, and the first has had labels that were withdrawn again.
    inputs = [{"series": 'stream_nb_audit_chance_ratio{job="g"}', "values": f"{chance}x61"}]
    for name, sample in samples.items():
        for term, total in zip(terms, sample, strict=True):
            for instance, change, part in (
                ("a", "added", 1),
                ("a", "removed", 0.5),
                ("b", "added", 0.5),
            ):
                labels = (
                    f'job="g", instance="{instance}", change="{change}", class="{name}", {term}'
                )
                values = f"0+{total * part / 60:.15f}x61"
                inputs.append(
                    {"series": f"stream_nb_audit_sums_total{{{labels}}}", "values": values}
                )
    estimates = {
        name: estimate for name, sample in samples.items() if (estimate := sample.estimate(chance))
    }
    assert len(estimates) == (3 if chance else 0)
    cases = [
        {
            "expr": f"round(1e6 * job_figure:stream_nb_estimate:{end})",
            "eval_time": "61m",
            "exp_samples": [
                {
                    "labels": f'{{job="g", class="{name}"}}',
                    "value": round(1e6 * getattr(estimate, end)),
                }
                for name, estimate in estimates.items()
            ],
        }
        for end in ("value", "low", "high")
    ]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases}
    rules = {"rule_files": [str(PROMETHEUS / "recording.yml")], "tests": [test]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(rules))
    run(tool("promtool"), "test", "rules", tmp_path / "test.yml")
