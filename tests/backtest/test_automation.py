"""The share that is decided without a person, its precision, and the folding of long tables."""

import html
import re
from pathlib import Path

import pytest

from stream_nb.backtest.simulation import Simulation, simulate
from tests.support.data import ROOT

LOOP = "-c", ROOT / "config/review-loop.toml"
QUEUE = "-c", ROOT / "config/review-queue.toml"


def sets(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def threshold(value, *more):
    return sets("decision.rule=threshold", f'decision.thresholds={{"*"={value}}}', *more)


SURE = threshold(0.8, "decision.otherwise=review", "decision.min_labels=20")


def bare(event):
    return {key: event[key] for key in ("id", "time", "features")}


def label(event):
    return {key: event[key] for key in ("id", "time", "label")}


def counted(served, events, weights=None, right_for=None):
    """Gives the share and the precision, straight from the predictions."""
    right_for = right_for or {"ham": "ham", "spam": "spam"}
    rows = [
        (weight, right_for[prediction["decision"]] == event["label"])
        for prediction, event, weight in zip(
            served, events, weights or [1] * len(events), strict=True
        )
        if prediction["decision"] in right_for
    ]
    precision = sum(weight * right for weight, right in rows) / sum(weight for weight, _ in rows)
    return pytest.approx((len(rows) / len(served), precision))


def figures(automation):
    return automation["share"], automation["precision"]


def at(automation, value):
    return next(point for point in automation["by_threshold"] if point["threshold"] == value)


def words(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


@pytest.mark.parametrize("flags", [SURE, threshold(0.8), sets("decision.otherwise=review")])
def test_what_gets_no_class_is_left_to_a_person(backtest, messages, flags):
    events = messages(400)
    summary, served = backtest(events, *flags)
    assert figures(summary["automation"]) == counted(served, events)
    assert 0 < summary["automation"]["share"] < 1
    assert summary["automation"]["estimate"] is None


def test_under_a_loss_matrix_an_action_that_is_right_for_no_class_is_a_persons(backtest, messages):
    events = messages(400)
    summary, served = backtest(events, *QUEUE)
    right_for = {"deliver": "ham", "quarantine": "spam"}
    assert figures(summary["automation"]) == counted(served, events, right_for=right_for)
    assert summary["actions"]["review"]["count"]


def test_a_class_without_costs_does_not_make_a_review_automatic(backtest, messages):
    summary, served = backtest(messages(400, ("ham", "spam", "spam", "ham", "work")), *QUEUE)
    decisions = [prediction["decision"] for prediction in served]
    assert "review" in decisions
    automatic = decisions.count("deliver") + decisions.count("quarantine")
    assert summary["automation"]["share"] == automatic / 400


def test_falling_back_on_a_class_needs_no_person(backtest, messages):
    events = messages(400)
    summary, served = backtest(events, *threshold(0.9, "decision.otherwise=ham"))
    assert figures(summary["automation"]) == counted(served, events)
    assert summary["automation"]["share"] == 1


@pytest.mark.parametrize(
    "flags", [(), sets("decision.rule=risk", "decision.loss={keep={spam=1}, drop={ham=2}}")]
)
def test_a_rule_that_never_declines_has_no_such_figures(backtest, cli, messages, flags):
    assert backtest(messages(50), *flags)[0]["automation"] is None
    done = cli("replay", "log.jsonl", *flags, "--require", "automation.share>0", expect=1)
    assert "automatically" not in done.out
    assert "never declines" in done.err


def test_each_threshold_gives_what_a_backtest_with_it_does(backtest, messages):
    events = messages(600)
    automation = backtest(events, *SURE)[0]["automation"]
    assert figures(at(automation, 0.8)) == figures(automation)
    higher = backtest(events, *SURE, *threshold(0.9))[0]["automation"]
    assert figures(at(automation, 0.9)) == figures(higher)
    assert 0 < higher["share"] < automation["share"] < at(automation, 0.5)["share"]


def test_a_holdout_is_counted_alone(backtest, messages):
    events = messages(400)
    summary, served = backtest(events, *SURE, "--holdout", 150)
    assert figures(summary["automation"]) == counted(served[250:], events[250:])


def test_corrections_and_withdrawals_revise_the_precision(backtest, messages):
    events = messages(400)
    flipped = [
        event | {"label": "ham" if event["label"] == "spam" else "spam"}
        for event in events[300:350]
    ]
    withdrawn = [{"id": event["id"], "retract": True} for event in events[350:]]
    summary, served = backtest([*events, *map(label, flipped), *withdrawn], *SURE)
    standing = [*events[:300], *flipped, *events[350:]]
    expected = counted(served, standing, [1] * 350 + [0] * 50)
    assert figures(summary["automation"]) == expected
    assert figures(at(summary["automation"], 0.8)) == expected


def test_under_an_audit_a_label_stands_for_those_that_were_not_asked_for(backtest, messages):
    events = messages(900)
    log = [*events[:200], *map(bare, events[200:]), *map(label, events[200:])]
    summary, served = backtest(log, *SURE, *sets("audit.share=0.25", "audit.always=review"))
    weights = [1] * 200 + [4 * prediction.get("audit", 0) for prediction in served[200:]]
    automation = summary["automation"]
    assert figures(automation) == counted(served, events, weights)
    assert automation["estimate"]["value"] == automation["precision"]
    assert automation["estimate"]["low"] < automation["precision"] < automation["estimate"]["high"]


def test_under_a_policy_the_precision_is_the_truth_beside_its_estimate(backtest, messages):
    events = messages(900)
    flags = *LOOP, "--label-policy", "review", "--warm-up", 200, "--label-delay", 25
    summary, served = backtest(events, *flags)
    automation = summary["automation"]
    assert figures(automation) == counted(served, events)
    weights = [1] * 200 + [20 * prediction.get("audit", 0) for prediction in served[200:]]
    estimated = automation["share"], automation["estimate"]["value"]
    assert estimated == counted(served, events, weights)


@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ("reviews", sets("audit.always=review")),
        ("reviews", ()),
        ("mistakes", sets("labels.given=mistakes")),
        ("mistakes", ()),
    ],
)
def test_without_a_fair_sample_there_is_no_precision(backtest, cli, messages, given, flags):
    events, flags = messages(1500), [*threshold(0.9, "decision.otherwise=review"), *flags]
    log = [*events[:200], *map(bare, events[200:])]
    served = backtest(log, *flags)[1]
    for event, prediction in zip(events[200:], served[200:], strict=True):
        is_wrong = prediction["label"] != event["label"]
        if is_wrong if given == "mistakes" else prediction["decision"] == "review":
            log.append(label(event))
    automation = backtest(log, *flags, "--report", "out.html")[0]["automation"]
    assert automation["share"] > 0
    assert {point["precision"] for point in [automation, *automation["by_threshold"]]} == {None}
    assert "too few fair labels" in Path("out.html").read_text()
    done = cli("replay", "log.jsonl", *flags, "--require", "automation.precision>0", expect=1)
    assert "absent" in done.err


def test_both_figures_can_be_required(backtest, cli, messages):
    automation = backtest(messages(400), *SURE)[0]["automation"]
    for figure in ("share", "precision"):
        replay, value = ("replay", "log.jsonl", *SURE, "--require"), automation[figure]
        cli(*replay, f"automation.{figure}>={value}")
        assert f"it is {value:.6g}" in cli(*replay, f"automation.{figure}>{value}", expect=1).err


def test_a_class_named_automation_can_still_be_required(cli, write_log):
    log = write_log([{"features": {"text": "robot"}, "label": "automation"}] * 5)
    cli("replay", log, "--require", "automation.precision>=1")


def test_the_summary_and_the_report_lead_with_the_sentence(backtest, cli, messages):
    automation = backtest(messages(400), *SURE, "--report", "out.html")[0]["automation"]
    sentence = "{:.0%} decided automatically, {:.0%} of those correctly".format(
        *figures(automation)
    )
    share, precision = figures(at(automation, 0.9))
    out = cli("replay", "log.jsonl", *SURE).out
    assert out.splitlines()[0] == sentence
    assert re.search(rf"\n0.9 +{share:.2%} +{precision:.2%}\n", out)
    first = Path("out.html").read_text().split("<section")[1]
    assert sentence in first
    assert f"0.9 {share:.1%} {precision:.1%}" in words(first)
    assert ">these settings</text>" in first


def test_long_tables_show_their_worst_rows_and_fold_the_rest(backtest, cli):
    flags = *threshold(0.3, "decision.otherwise=review", "audit.share=1"), "--target-precision", 0.5
    summary, _ = backtest(simulate(Simulation(classes=40), 3000), *flags, "--report", "out.html")
    classes, actions = summary["classes"], summary["actions"]
    assert len(classes) == len(summary["thresholds"]["classes"]) == len(actions) - 1 == 40
    worst = sorted(classes, key=lambda name: (classes[name]["f1"], -classes[name]["support"]))

    out = cli("replay", "log.jsonl", *flags).out
    assert len(out.splitlines()) < 75
    assert out.count("more; --json has all") == 4
    reaching = sum(map(bool, summary["thresholds"]["classes"].values()))
    assert f"{reaching} of 40 classes reach it" in out
    tables = {text.split()[0]: text.splitlines()[1:-1] for text in out.split("\n\n")}
    assert [row.split()[0] for row in tables["class"]] == worst[:6]
    review, *shown = (row.split()[0] for row in tables["action"])
    assert review == "review"
    precisions = sorted(
        own["precision"] for own in actions.values() if own["precision"] is not None
    )
    assert [actions[name]["precision"] for name in shown] == precisions[:5]

    page = Path("out.html").read_text()
    for section in ("summary", "estimates", "actions", "thresholds"):
        text = page.partition(f'id="{section}"')[2].partition("</section>")[0]
        seen, folded = (re.findall(r">(c\d\d|review)<", part) for part in text.split("<details>"))
        assert len(seen) == 6
        assert set(seen + folded) - {"review"} == set(classes)
        assert section != "summary" or seen + folded == worst
