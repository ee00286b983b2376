"""Backtests of the real loop, in which only some predictions get labels."""

import html
import re
from pathlib import Path

import pytest

from stream_nb.backtest.protocol.foresight import Foresight
from tests.support import harms
from tests.support.data import ROOT, public_data
from tests.support.engine import public_stream
from tests.support.events import labelled

LOOP = "-c", ROOT / "config/review-loop.toml"
REVIEW = "--label-policy", "review", "--warm-up", 100
MISTAKES = "--label-policy", "mistakes", "--warm-up", 100
LATE = "--label-delay", 25
GIVEN = "--set", "labels.given=mistakes"


@pytest.fixture(scope="module")
def events():
    """Synthetic, a minute apart, and with one label in eight at odds with its text."""
    made = list(labelled(1500))
    for number, (event, other) in enumerate(zip(made, made[::-1], strict=True)):
        event["time"] = 1_700_000_000 + 60 * number
        event["label"] = event["label"] if number % 8 else other["label"]
    return made


def holds(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def test_review_gives_the_labels_that_were_asked_for_and_scores_all(backtest, events):
    events = events[:250]
    summary, served = backtest(events, *LOOP, *REVIEW)
    asked = [
        prediction.get("audit") or prediction["decision"] == "review" for prediction in served[100:]
    ]
    assert 0 < sum(asked) < 150
    assert [prediction["learned"] for prediction in served[100:]] == [
        100 + sum(asked[:n]) for n in range(150)
    ]
    right = [
        prediction["label"] == event["label"]
        for prediction, event in zip(served, events, strict=True)
    ]
    assert summary["accuracy"] == pytest.approx(sum(right) / 250)
    assert summary["estimates"]["requested"] == summary["estimates"]["arrived"] == sum(asked)


@pytest.mark.parametrize("flags", [(*LOOP, *REVIEW), (*MISTAKES, "--set", "model.half_life=50")])
def test_looking_ahead_changes_no_prediction(backtest, events, monkeypatch, flags):
    corrections = [{"id": event["id"], "label": "spam"} for event in events[100:160:3]]
    log = [*events[:160], *corrections, *events[150:230]]
    summary, served = backtest(log, *flags)
    monkeypatch.setattr(Foresight, "holds", False)
    one_by_one = backtest(log, *flags)
    assert served == one_by_one[1]
    assert summary["confusion"] == one_by_one[0]["confusion"]
    assert 100 < summary["learned"] == one_by_one[0]["learned"] < 230


def test_the_estimates_are_the_labels_weighed_by_their_chance(backtest, events):
    summary, served = backtest(events, *LOOP, *REVIEW, *LATE)
    weights = [
        1 if prediction["decision"] == "review" else 20 * prediction.get("audit", 0)
        for prediction in served
    ]
    rows = list(zip([1] * 100 + weights[100:], served, events, strict=True))
    for name, estimates in summary["estimates"]["classes"].items():
        hits = sum(
            w for w, prediction, event in rows if prediction["label"] == event["label"] == name
        )
        predicted = sum(w for w, prediction, _ in rows if prediction["label"] == name)
        support = sum(w for w, _, event in rows if event["label"] == name)
        for figure, whole in (("precision", predicted), ("recall", support)):
            assert estimates[figure]["value"] == pytest.approx(hits / whole)
    assert holds(summary["estimates"]["accuracy"], summary["accuracy"])


def test_reviews_alone_give_no_estimate_of_what_was_never_reviewed(backtest, events):
    estimates = backtest(events, *LOOP, *REVIEW, *LATE, "--set", "audit.share=0")[0]["estimates"]
    assert estimates["accuracy"] is None
    assert estimates["classes"]["ham"] == {"precision": None, "recall": None}


def test_a_log_with_missing_audit_labels_says_how_many_came(backtest, events):
    bare = [{"id": event["id"], "features": event["features"]} for event in events[:200]]
    labels = [{"id": event["id"], "label": event["label"]} for event in events[:50]]
    summary, _ = backtest([*events[200:300], *bare, *labels], "--set", "audit.share=1")
    assert summary["estimates"]["arrived_share"] == 0.25


def test_automatic_actions_have_a_precision_that_can_be_required(backtest, cli, events):
    summary, served = backtest(events, *LOOP)
    removed = [
        e["label"]
        for e, prediction in zip(events, served, strict=True)
        if prediction["decision"] == "spam"
    ]
    figures = summary["actions"]["spam"]
    assert figures["precision"] == pytest.approx(removed.count("spam") / len(removed))
    assert figures["share"] == pytest.approx(len(removed) / 1500)
    assert figures["precision"] > summary["classes"]["spam"]["precision"]
    assert summary["actions"]["review"]["precision"] is None
    replay = "replay", "log.jsonl", *LOOP, "--require"
    done = cli(*replay, f"actions.spam.precision>={figures['precision'] - 1e-6}")
    assert re.search(rf"spam +{len(removed)} +\S+ +{figures['precision']:.2%}", done.out)
    done = cli(*replay, f"actions.spam.precision>={figures['precision'] + 1e-6}", expect=1)
    assert "not met: actions.spam.precision" in done.err
    assert "absent" in cli(*replay, "actions.review.precision>0", expect=1).err


def test_under_a_loss_matrix_an_action_is_right_where_its_loss_is_least(backtest, events):
    loss = "decision.loss={keep={spam=1}, remove={ham=2, billing=2}}"
    summary, served = backtest(events, "--set", "decision.rule=risk", "--set", loss)
    kept = [
        e["label"]
        for e, prediction in zip(events, served, strict=True)
        if prediction["decision"] == "keep"
    ]
    assert summary["actions"]["keep"]["precision"] == pytest.approx(
        1 - kept.count("spam") / len(kept)
    )


def test_the_advised_thresholds_give_what_they_promise(backtest):
    events = list(labelled(1500))
    advice = backtest(events, "--target-precision", "98%")[0]["thresholds"]
    ham = advice["classes"]["ham"]
    assert ham["threshold"] > 0.5
    assert 0.98 <= ham["precision"]["low"] < ham["precision"]["value"]
    table = [
        f"{name}={advised['threshold'] if advised else 1}"
        for name, advised in advice["classes"].items()
    ]
    flags = "decision.min_labels=0", f"decision.thresholds={{{','.join(table)}}}"
    actions = backtest(events, *LOOP, "--set", flags[0], "--set", flags[1])[0]["actions"]
    assert actions["ham"]["precision"] == pytest.approx(ham["precision"]["value"], abs=0.005)
    assert actions["review"]["share"] == pytest.approx(advice["review_share"], abs=0.005)


def test_expected_precision_needs_no_label(backtest, events):
    bare = [{"features": event["features"]} for event in events[1000:]]
    summary, served = backtest([*events[:1000], *bare], "--holdout", 500)
    sure = [
        prediction["probabilities"]["ham"]
        for prediction in served[1000:]
        if prediction["label"] == "ham"
    ]
    assert summary["scored"] == 0
    labelled_too = backtest(events, "--holdout", 500)[0]
    assert labelled_too["expected_precision"] == pytest.approx(summary["expected_precision"])
    assert summary["expected_precision"]["ham"] == pytest.approx(sum(sure) / len(sure))


def test_labels_that_look_like_reported_mistakes_are_noticed(backtest, events):
    def warns(*flags):
        return any(
            "predictions that were wrong" in warning
            for warning in backtest(events, *flags)[0]["warnings"]
        )

    assert warns(*MISTAKES, *LATE)
    assert not warns(*MISTAKES, *LATE, *GIVEN)
    assert not warns(*LOOP, *REVIEW, *LATE)
    assert not warns(*LATE)


def test_a_source_that_disagrees_is_named_even_before_a_holdout(backtest):
    sms = public_stream("sms")
    log = [*sms[:2000], *harms.flipped(sms[2000:2050]), *sms[2050:2200]]
    summary, _ = backtest(log, "--set", "events.label_source=by", "--holdout", 150)
    assert list(summary["dissenting_sources"]) == ["job"]
    assert 'the source "job" disagrees' in summary["warnings"][0]


def test_taught_by_its_mistakes_the_model_is_no_worse_than_a_frozen_one(cli):
    def log_loss(*flags):
        return cli("replay", public_data("streams/sms.jsonl.gz"), "--json", *flags).json["log_loss"]

    mistakes = "--label-policy", "mistakes", "--warm-up", 500, "--label-delay", 100
    frozen = log_loss("--holdout", 5074)
    assert max(log_loss(*mistakes, *GIVEN), log_loss(*mistakes)) < 1.1 * frozen


def test_with_confirmations_mistakes_alone_give_the_figures(backtest, events):
    flags = *MISTAKES, "--label-delay", "10m", *GIVEN
    assert backtest(events, *flags)[0]["estimates"]["accuracy"] is None
    summary, served = backtest(events, *flags, "--set", "labels.confirm_after=1h")
    wrong = [
        prediction["label"] != event["label"]
        for prediction, event in zip(served, events, strict=True)
    ]
    assert (summary["scored"], summary["learned"]) == (1500, 100 + sum(wrong[100:]))
    assert summary["accuracy"] == pytest.approx(1 - sum(wrong) / 1500)
    assert summary["estimates"]["accuracy"]["value"] == pytest.approx(summary["accuracy"], abs=0.01)
    assert summary["calibration_error"] < 0.06


def test_without_times_nothing_is_confirmed_or_estimated(backtest):
    flags = *MISTAKES, *LATE, *GIVEN, "--set", "labels.confirm_after=1h"
    summary, _ = backtest(labelled(300), *flags)
    assert summary["scored"] == 300
    assert summary["estimates"]["accuracy"] is None
    assert "events.time" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (("--label-policy", "all"), "review or mistakes"),
        (REVIEW, "audit.share"),
        ((*MISTAKES, "--label-share", "10%"), "both choose"),
        ((*LOOP, *REVIEW, *GIVEN, "--set", "labels.confirm_after=1h"), "--label-policy mistakes"),
        (("--target-precision", "99"), "such as 0.99"),
    ],
)
def test_a_protocol_that_makes_no_sense_is_refused(cli, write_log, flags, cure):
    assert cure in cli("replay", write_log(labelled(5)), *flags, expect=2).err


def test_compare_runs_the_same_loop(backtest, cli, events):
    flags = *LOOP, *REVIEW, *LATE
    alone = backtest(events[:400], *flags)[0]
    grid = "--grid", "audit.share=0.05,0.5", "--jobs", 1, "--json"
    ranked = {
        candidate["name"]: candidate
        for candidate in cli("compare", "log.jsonl", *flags, *grid).json["candidates"]
    }
    assert ranked["audit.share=0.05"]["summary"] == alone
    assert ranked["audit.share=0.5"]["summary"]["learned"] > alone["learned"]
    assert any(candidate["interval"] for candidate in ranked.values())


def test_the_report_shows_the_estimates(backtest, events):
    flags = *LOOP, *REVIEW, *LATE, "--target-precision", "0.8", "--report", "out.html"
    summary, _ = backtest(events, *flags)
    page = Path("out.html").read_text()
    assert re.findall(r'id="(estimates|actions|thresholds)"', page) == [
        *("estimates", "actions", "thresholds")
    ]
    estimate = summary["estimates"]["classes"]["ham"]["precision"]["value"]
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())
    assert f"ham {estimate:.1%} (" in text


def test_named_models_are_compared_as_their_own_replays_would_be(backtest, cli, events):
    flags = "--set", "models.next.features.text.type=ignore"
    models = backtest(events, *flags)[0]["models"]
    ours, theirs = backtest(events)[0], backtest(events, "--set", "features.text.type=ignore")[0]
    for figure in ("accuracy", "log_loss"):
        assert models["default"][figure] == pytest.approx(ours[figure])
        assert models["next"][figure] == pytest.approx(theirs[figure])
    difference = models["next"]["differences"]["accuracy"]
    assert difference["value"] == pytest.approx(theirs["accuracy"] - ours["accuracy"])
    assert difference["interval"][0] < difference["value"] < difference["interval"][1] < 0
    assert re.search(r"model +default \(answers\) +next", cli("replay", "log.jsonl", *flags).out)


def test_late_corrections_may_be_the_only_outcomes(backtest, cli, events):
    unlabelled = [{key: event[key] for key in event if key != "label"} for event in events[:30]]
    late = [{"id": event["id"], "label": event["label"]} for event in events[:4]]
    flags = *GIVEN, "--set", "labels.confirm_after=5m"
    named = "--set", "models.other.model.alpha=2"
    summary, _ = backtest([*unlabelled, *late], *flags, *named, "--report", "report.html")
    assert summary["scored"] == summary["models"]["default"]["scored"] == 4
    assert summary["models"]["other"]["scored"] == 4
    assert "no label was scored" not in str(summary["warnings"])
    cli("compare", "log.jsonl", *flags, "--grid", "model.alpha=1,2", "--jobs", 1)
