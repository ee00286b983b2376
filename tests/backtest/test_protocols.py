"""Holdouts, label delays and label shares, and the baselines under each."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from stream_nb import modelfile
from stream_nb.backtest.protocol.options import parse_protocol
from stream_nb.backtest.replay import replay
from stream_nb.engine.engine import Engine
from stream_nb.model.model import Model
from stream_nb.settings import Settings
from stream_nb.sources import lines
from tests.support.engine import counts

PROTOCOLS = [
    "",
    "--label-delay 7",
    "--label-delay 10m --holdout 50",
    "--label-share 0.3",
    "--label-share 0.3 --label-delay 3",
    "--label-share 0.3 --label-delay 7 --holdout 25%",
]


def learned(predictions):
    return [prediction["learned"] for prediction in predictions]


def without(events, *keys):
    return [{key: value for key, value in event.items() if key not in keys} for event in events]


def test_a_holdout_is_scored_by_a_frozen_model(backtest, messages):
    events = messages(200)
    summary, predictions = backtest(events, "--holdout", "14%")
    assert [summary[key] for key in ("events", "holdout", "scored", "learned")] == [
        200,
        28,
        28,
        172,
    ]
    _, unlabelled = backtest(events[:172] + without(events[172:], "label"))
    assert predictions == unlabelled
    pairs = zip(predictions[172:], events[172:], strict=True)
    assert (
        summary["accuracy"]
        == sum(prediction["label"] == event["label"] for prediction, event in pairs) / 28
    )


def test_a_saved_model_may_hold_out_a_whole_log(backtest, messages):
    backtest(messages(100), "--save-model", "m")
    summary, _ = backtest(messages(30, seed=2), "--model", "m", "--holdout", "100%")
    assert (summary["scored"], summary["learned"]) == (30, 100)
    assert summary["baselines"]["majority"]["classes"]["ham"]["recall"] == 1
    assert summary["baselines"]["last_label"] == {"accuracy": None, "classes": {}}


@pytest.mark.parametrize("ids", [True, False])
def test_a_delay_equals_a_log_whose_labels_come_late(backtest, messages, ids):
    events, late = without(messages(120), "time"), []
    for number in range(125):
        late += without(events[number : number + 1], "label")
        late += without(events[number - 5 : number - 4], "features") if number >= 5 else []
    expected, served = backtest(late)
    summary, predictions = backtest(events if ids else without(events, "id"), "--label-delay", "5")
    assert [prediction["probabilities"] for prediction in predictions] == [
        prediction["probabilities"] for prediction in served
    ]
    assert learned(predictions) == [max(number - 5, 0) for number in range(120)]
    assert [prediction["id"] for prediction in predictions] == [
        event["id"] if ids else None for event in events
    ]
    for key in ("accuracy", "confusion", "baselines", "learned"):
        assert summary[key] == expected[key]
    # The same losses, summed in other batches.
    assert summary["log_loss"] == pytest.approx(expected["log_loss"], rel=1e-12)


def test_a_delay_in_time(backtest, messages):
    summary, predictions = backtest(messages(30), "--label-delay", "150s")
    assert learned(predictions) == [max(number - 2, 0) for number in range(30)]
    assert (summary["label_delay"], summary["learned"]) == (150, 30)


def test_a_wild_date_does_not_hurry_the_labels(backtest, messages):
    events = messages(30)
    events[20]["time"] = "2150-01-01"
    assert learned(backtest(events, "--label-delay", "10m")[1])[21] == 12


def test_a_long_gap_in_the_log_is_no_long_delay(backtest, messages):
    events = messages(30)
    for event in events[15:]:
        event["time"] += 500 * 86400
    summary, _ = backtest(events, "--label-delay", "10m")
    assert summary["label_delay"] <= 600
    assert ["too few to move it" in warning for warning in summary["warnings"]] == [True]


def test_a_duration_needs_times(cli, write_log, messages):
    log = write_log(without(messages(9), "time"))
    assert "events have no time" in cli("replay", log, "--label-delay", "1h", expect=2).err


@pytest.mark.parametrize(
    "cells",
    [
        ["150", "0", "", "60"],
        ["2.5m", "0s", "", "1m"],
        ["2024-01-01T00:02:30Z", "2024-01-01 00:00", "", "1 Jan 2024 00:04"],
        ["1704067350", "1704067260000", "", "1704067440"],
    ],
)
def test_a_delay_from_a_column_that_is_no_feature(cli, cells):
    rows = (f"2024-01-01T00:0{n}:00Z,a b,{'xy'[n % 2]},{cell}\n" for n, cell in enumerate(cells))
    Path("log.csv").write_text("".join(["time,text,label,Known At\n", *rows]))
    flags = "--predictions", "p.jsonl", "--save-model", "m", "--json"
    done = cli("replay", "log.csv", "--label-delay", "known at", *flags)
    written = Path("p.jsonl").read_text()
    assert learned(map(json.loads, written.splitlines())) == [0, 0, 1, 3]
    assert done.json["label_delay"] == 210 / 4
    assert {name for name, _ in modelfile.load(Path("m")).fields.names} == {"text"}
    assert "1 label had no delay" in done.err


def test_without_times_a_column_counts_events_and_a_bad_cell_is_a_bad_line(backtest):
    events = [{"x": 1, "meta": {"lag": lag}, "label": "a"} for lag in (2, 0, "soon", 0, 0)]
    summary, predictions = backtest([*events[:2], *events[3:], events[2]], "--label-delay=meta.lag")
    assert learned(predictions) == [0, 0, 1, 3]
    assert (summary["events"], summary["bad_lines_by_reason"]) == (4, {"bad_time": 1})


def test_labels_later_than_the_window_count_but_are_warned_of(backtest, messages):
    summary, _ = backtest(messages(50), "--label-delay", "20m", "--set", "labels.window=5m")
    assert summary["scored"] == 50
    assert "50 labels came later than labels.window (5m)" in summary["warnings"][0]


def test_labels_lost_to_the_disk_cap_are_warned_of(backtest, messages):
    summary, _ = backtest(
        messages(50), "--label-delay", "20", "--set", "labels.max_disk_bytes=4000"
    )
    assert f"{50 - summary['scored']} labels met no event" in summary["warnings"][-1]
    assert "raise labels.max_disk_bytes" in summary["warnings"][0]


@pytest.mark.parametrize("flags", ["", "--label-delay 1", "--label-delay 99"])
def test_redelivery_correction_and_reused_ids_survive_a_delay(cli, backtest, flags):
    first = {"id": "a", "text": "one", "label": "spam"}
    events = [
        *(first, first, {"id": "a", "label": "ham"}, first),
        {"id": "b", "text": "two", "label": "work"},
        {"id": "b", "text": "three", "label": "ham"},
        {"id": "c", "text": "four", "label": "spam"},
        {"id": "c", "retract": True},
        {"id": "d", "label": "work"},
        {"id": "d", "text": "five"},
    ]
    summary, predictions = backtest(events, "--save-model", "m", *flags.split())
    assert "".join(prediction["id"] for prediction in predictions) == "aaabbcd"
    assert (summary["scored"], summary["learned"]) == (4, 4)
    _, (prior,) = backtest([{"features": {}}], "--model", "m")
    assert prior["probabilities"] == pytest.approx({"ham": 0.5, "work": 0.5})


def test_a_delay_never_changes_what_is_learned_in_the_end(tmp_path, write_log):
    draw, events = random.Random(0), []
    for number in range(3000):
        features = {"features": {"text": f"w{number // 6}{draw.choice('xxxy')}"}}
        label = {"label": draw.choice(["ham", "spam"])}
        kind = draw.choice([features, features | label, features | label, label, {"retract": True}])
        events.append({"id": number // 6} | kind)
    log = [str(tmp_path / write_log(events))]
    at_once, late = Model(Settings()), Model(Settings())
    replay(log, Engine(at_once), parse_protocol())
    replay(log, Engine(late), parse_protocol(delay="4"))
    assert counts(late) == counts(at_once)


def test_a_share_learns_some_labels_and_scores_all(backtest, messages):
    events = messages(1000)
    summary, predictions = backtest(events, "--label-share", "10%")
    assert summary["scored"] == 1000
    assert 70 < summary["learned"] < 130
    totals = [*learned(predictions), summary["learned"]]
    thinned = [
        event if totals[n + 1] > totals[n] else without([event], "label")[0]
        for n, event in enumerate(events)
    ]
    assert backtest(thinned)[1] == predictions
    right = sum(
        prediction["label"] == event["label"]
        for prediction, event in zip(predictions, events, strict=True)
    )
    assert summary["accuracy"] == right / 1000
    assert learned(backtest(events, "--label-share", "10%", "--seed", "1")[1]) != totals[:-1]


@pytest.mark.parametrize(("delay", "holdout"), [(0, 0), (6, 0), (0, 40), (6, 40)])
def test_baselines_know_only_what_the_model_knows(backtest, messages, delay, holdout):
    events = messages(150, ("work", "spam", "ham"), seed=4)
    truths, right = [event["label"] for event in events], Counter()
    scored = range(150 - holdout if holdout else 0, 150)
    for number in scored:
        known = truths[: max(min(number, 150 - holdout) - delay, 0)]
        if known:
            right["majority"] += max(sorted(known), key=known.count) == truths[number]
            right["last_label"] += known[-1] == truths[number]
    flags = ["--label-delay", delay] + ["--holdout", holdout] * bool(holdout)
    baselines = backtest(events, *flags)[0]["baselines"]
    assert {name: baseline["accuracy"] for name, baseline in baselines.items()} == {
        name: count / len(scored) for name, count in right.items()
    }


@pytest.mark.parametrize("flags", PROTOCOLS)
def test_batching_changes_nothing(backtest, messages, monkeypatch, flags):
    events = messages(200, ("ham", "spam", "work"))
    expected, served = backtest(events, *flags.split())
    monkeypatch.setattr(lines, "BATCH_RECORDS", 10)
    summary, predictions = backtest(events, *flags.split())
    assert predictions == served
    for key in ("log_loss", "calibration_error", "expected_precision"):
        assert summary.pop(key) == pytest.approx(expected.pop(key))
    assert summary == expected
