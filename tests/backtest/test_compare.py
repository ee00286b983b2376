"""The compare command, and its paired intervals."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from stream_nb.backtest.compare.candidates import candidates
from stream_nb.metrics.outcomes import OUTCOME, Outcomes
from stream_nb.metrics.paired import Blocks, Measure

BLIND = "--grid=features.text.type=,ignore"


@pytest.fixture
def log(write_log, messages):
    return write_log(messages(500))


def blocks_of(right, batch=10**6):
    rows = np.zeros(len(right), OUTCOME)
    rows["weight"] = 1
    rows["predicted"] = ~right
    blocks = Blocks(Measure("accuracy"))
    for start in range(0, len(rows), batch):
        blocks.add_outcomes(Outcomes(["a", "b"], rows[start : start + batch]))
    return blocks


def test_the_interval_is_a_paired_t_interval_over_blocks():
    ours, theirs = np.random.default_rng(0).random((2, 32 * 64)) < 0.8
    means = (values.reshape(32, 64).mean(axis=1) for values in (ours, theirs))
    expected = stats.ttest_rel(*means).confidence_interval(0.95)
    assert blocks_of(ours, 100).interval(blocks_of(theirs)) == pytest.approx(tuple(expected))


def test_the_interval_covers_when_errors_come_in_runs():
    generator, covered = np.random.default_rng(1), 0
    for _ in range(300):
        ours, theirs = np.repeat(generator.random((2, 200)) < 0.7, 25, axis=1)
        low, high = blocks_of(ours).interval(blocks_of(theirs))
        covered += low <= 0 <= high
    assert 0.9 < covered / 300 < 0.99


def test_parallel_candidates_equal_their_own_replays(cli, log):
    protocol = "--label-delay", "3", "--holdout", "60%", "--json"
    found = cli("compare", log, "--grid=features.text.type=ignore,", "--jobs=2", *protocol).json
    best, blind = found["candidates"]
    assert (best["name"], blind["name"]) == ("base", "features.text.type=ignore")
    assert best["summary"] == cli("replay", log, *protocol).json
    assert blind["summary"] == cli("replay", log, "--set", blind["name"], *protocol).json
    assert blind["interval"][0] < blind["difference"] < blind["interval"][1] < 0
    assert found["baselines"] == best["summary"]["baselines"]


def test_a_fault_in_a_child_process_names_the_candidate(cli, write_log):
    log = write_log([{"x": 1, "label": "a"}])
    done = cli("compare", log, "--grid=model.half_life=5,1d", "--jobs=2", expect=2)
    assert "error: model.half_life=1d: log.jsonl:1: " in done.err


@pytest.mark.parametrize(
    "by", ["accuracy", "log_loss", "cost", "spam.recall", "ham.precision", "spam.f1"]
)
def test_each_interval_is_centred_on_the_difference(cli, log, by):
    loss = "--set=decision.loss={ham={spam=1}, spam={ham=1}}"
    best, other = cli("compare", log, BLIND, loss, "--by", by, "--jobs=1", "--json").json[
        "candidates"
    ]
    assert best["name"] == "base"
    assert other["difference"] == other["value"] - best["value"]
    assert np.mean(other["interval"]) == pytest.approx(other["difference"])


def test_the_table_gives_verdicts_and_baselines(cli, log):
    out = cli("compare", log, BLIND, "--grid=metrics.window=,5", "--jobs=1").out
    rows = out.split("\n\n")[1].splitlines()[1:]
    assert [row.split()[-1] for row in rows[:4]] == ["best", "close", "worse", "worse"]
    assert rows[4].startswith("(majority class)")


def test_requirements_choose_the_best_and_the_exit_status(cli, log):
    flags = "compare", log, BLIND, "--jobs=1", "--json", "--require"
    best, other = cli(*flags, "spam.recall<0.3").json["candidates"]
    assert (best["unmet"], other["name"], len(other["unmet"])) == ([], "base", 1)
    assert "no candidate meets" in cli(*flags, "accuracy>0.99", expect=1).err


def test_candidates_scored_on_other_labels_get_no_interval(cli, write_log, messages):
    log = write_log([*messages(100), {"text": "hi", "label": "work"}])
    found = cli("compare", log, "--grid=model.max_classes=2,3", "--jobs=1", "--json").json
    assert found["candidates"][1]["interval"] is None
    assert "not scored on the same labels" in found["warnings"][0]


def test_a_candidate_lies_between_the_base_and_the_flags(tmp_path):
    base, file = tmp_path / "base.toml", tmp_path / "new.toml"
    base.write_text('[model]\nalpha = 2\nmax_fields = 5\n[features.a]\ncounting = "bernoulli"')
    file.write_text(
        "[model]\nalpha = 3\nmax_classes = 9\ncalibrate = false\n"
        '[features]\na.type = "category"\n"b.c" = { type = "binned", edges = [1, 2.5] }\n'
        '[events.rename_labels]\n"<=50K." = "é"'
    )
    first, second = candidates(base, ["model.max_classes=7"], [file], [])
    assert (first.name, first.settings.model.alpha, second.name) == ("base", 2, str(file))
    model, features = second.settings.model, second.settings.features
    assert (model.alpha, model.max_fields, model.max_classes, model.calibrate) == (3, 5, 7, False)
    assert (features["a"].type, features["b.c"].edges) == ("category", (1, 2.5))
    assert second.settings.events.rename_labels == {"<=50K.": "é"}


def test_a_grid_splits_only_at_its_own_commas():
    grid = ['model.class_prior=uniform,{a=1,"b,"=2}', "model.alpha=1, 2"]
    models = [candidate.settings.model for candidate in candidates(None, [], [], grid)]
    assert [(model.class_prior, model.alpha) for model in models] == [
        (prior, alpha) for prior in ("uniform", {"a": 1, "b,": 2}) for alpha in (1, 2)
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to compare"),
        ("--grid model.alpha", "expected dotted.key=value,value"),
        ("--grid model.alfa=1,2", "did you mean alpha"),
        ("--grid model.alpha=1 --grid model.alpha=2", "named twice"),
        ("--candidate absent.toml", "absent.toml: cannot read"),
        ("--candidate flat.toml", "under a [section]"),
        (f"{BLIND} --by speed", "expected accuracy"),
        (f"{BLIND} --by cost", "needs a loss matrix"),
        (f"{BLIND} --by junk.f1 --jobs 1", 'classes are "ham", "spam"'),
        (f"{BLIND} -", "save the pipe to a file"),
        (f"--grid model.alpha={','.join(['1'] * 1001)}", "the limit is 1,000"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(cli, log, flags, message):
    Path("flat.toml").write_text("alpha = 1")
    assert message in cli("compare", log, *flags.split(), expect=2).err
