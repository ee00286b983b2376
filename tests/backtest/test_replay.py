"""The replay command: its figures, its outputs and its refusals."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from tests.support.cli import stream_nb
from tests.support.data import ROOT, public_data

RISK = [
    "--set=decision.rule=risk",
    "--set=decision.loss={deliver={spam=1}, block={ham=2}, review={ham=0.2, spam=0.2}}",
]


def test_the_figures_are_those_of_the_predictions_written(backtest, messages):
    events = messages(600, ("ham", "spam", "work"))
    summary, predictions = backtest(events)
    assert [prediction["id"] for prediction in predictions] == [event["id"] for event in events]
    truths = [event["label"] for event in events]
    guesses = [prediction["label"] or "" for prediction in predictions]
    names = ["ham", "spam", "work"]
    expected = metrics.precision_recall_fscore_support(truths, guesses, labels=names)
    found = [list(summary["classes"][name].values()) for name in names]
    assert np.array(found) == pytest.approx(np.array(expected).T)
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(truths, guesses))
    confusion = [[summary["confusion"][truth].get(guess, 0) for guess in names] for truth in names]
    assert confusion == metrics.confusion_matrix(truths, guesses, labels=names).tolist()
    served = [
        prediction["probabilities"].get(truth)
        for prediction, truth in zip(predictions, truths, strict=True)
    ]
    assert summary["log_loss"] == pytest.approx(
        -np.log([chance for chance in served if chance]).mean()
    )
    assert summary["unpredicted"] == 1


def test_the_json_keeps_its_keys(backtest, messages):
    summary, _ = backtest(messages(20))
    assert " ".join(summary) == (
        "logs protocol events bad_lines bad_lines_by_reason learned holdout predictions scored "
        "accuracy log_loss calibration_error classes confusion unpredicted baselines "
        "label_coverage label_delay cost actions tenants automation drifts error_split warnings "
        "expected_precision estimates thresholds models dissenting_sources"
    )
    assert list(summary["classes"]["ham"]) == ["precision", "recall", "f1", "support"]
    assert list(summary["baselines"]) == ["majority", "last_label"]


def test_an_absent_ratio_is_null_or_a_dash(cli, write_log):
    log = write_log([{"x": 1, "label": "ham"}] * 3 + [{"x": 1, "label": "spam"}])
    assert cli("replay", log, "--json").json["classes"]["spam"]["precision"] is None
    rows = [line.split() for line in cli("replay", log).out.splitlines()]
    assert ["spam", "-", "0.00%", "0.00%", "1"] in rows
    assert ["majority", "class", "50.00%"] in rows


def test_a_label_cannot_command_the_terminal(cli, write_log):
    done = cli("replay", write_log([{"x": 1, "label": "\x1b[31m[bold]a"}] * 2))
    assert "\\x1b[31m[bold]a" in done.out
    assert "\x1b" not in done.out + done.err


def test_coverage_and_delay_of_labels_that_come_alone(backtest):
    events = [{"id": n, "time": 1000 + n, "features": {"x": n}} for n in range(100)]
    labels = [{"id": 0, "time": 1100, "label": "a"}, {"id": 1, "time": 1201, "label": "b"}]
    summary, predictions = backtest([*events, *labels, {"id": "stray", "label": "a"}])
    assert (summary["events"], summary["scored"], len(predictions)) == (103, 2, 100)
    assert (summary["label_coverage"], summary["label_delay"]) == (0.02, 150)
    assert "1 label met no event" in summary["warnings"][0]


def test_cost_and_action_shares(backtest, messages):
    events = messages(400)
    summary, predictions = backtest(events, *RISK)
    loss = {"deliver": {"spam": 1}, "block": {"ham": 2}, "review": {"ham": 0.2, "spam": 0.2}}
    decided = [
        (prediction["decision"], event["label"])
        for prediction, event in zip(predictions, events, strict=True)
    ]
    # No action is taken until the model has two classes to weigh.
    first = next(n for n, event in enumerate(events) if event["label"] != events[0]["label"]) + 1
    assert [action for action, _ in decided[:first]] == [None] * first
    costs = [loss[action].get(truth, 0) for action, truth in decided[first:]]
    assert summary["cost"] == pytest.approx(np.mean(costs))
    for name, figures in summary["actions"].items():
        count = sum(action == name for action, _ in decided)
        always = np.mean([loss[name].get(truth, 0) for _, truth in decided])
        assert count > 0
        shown = [figures[key] for key in ("count", "share", "cost_if_always")]
        assert shown == pytest.approx([count, count / (400 - first), always])


def test_a_drift_is_marked_where_the_labels_flip(backtest, messages):
    events = messages(6000)
    for event in events[5000:]:
        event["label"] = {"ham": "spam", "spam": "ham"}[event["label"]]
    first = backtest(events)[0]["drifts"][0]
    assert 5000 <= first["outcome"] < 5200
    assert first["place"] == f"log.jsonl:{first['outcome'] + 1}"
    assert first["time"] == events[first["outcome"]]["time"]
    assert first["error_after"] > first["error_before"]


def test_bad_lines_are_listed_then_counted(cli, write_log, messages):
    log = write_log(
        [*messages(2), *["{broken"] * 30, {"x": 1, "label": ["a", "b"]}, *messages(5)[2:]]
    )
    done = cli("replay", log, "--json")
    assert done.err.startswith("log.jsonl:3: broken JSON")
    assert done.err.count("; skipped") == 10
    assert "31 bad lines in all: 30 not_json, 1 bad_label" in done.err
    assert [done.json[key] for key in ("events", "bad_lines", "learned")] == [5, 31, 5]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "the log is empty"),
        (["{broken", "{worse"], "no line is a usable event"),
        ([{"body": "hi", "meta": {"class": "a"}}], '"body", "meta.class"; name the label with'),
    ],
)
def test_a_useless_log_is_refused_and_overwrites_nothing(cli, write_log, lines, message):
    Path("out.jsonl").write_text("earlier")
    flags = "--predictions", "out.jsonl", "--save-model", "model"
    assert message in cli("replay", write_log(lines), *flags, expect=2).err
    assert sorted(os.listdir()) == ["log.jsonl", "out.jsonl"]
    assert Path("out.jsonl").read_text() == "earlier"


def test_labels_that_differ_in_case_or_spaces_are_warned_of(cli, write_log):
    log = write_log([{"x": 1, "label": label} for label in ("Spam", "spam ", "ham")])
    assert 'labels "Spam", "spam " differ only in case or spaces' in cli("replay", log).err


def test_a_misleading_order_is_warned_of(backtest, messages):
    events = messages(100)
    assert backtest(events, "--holdout", "0", "--label-delay", "0s")[0]["warnings"] == []
    assert "ends at an earlier time" in backtest(events[::-1])[0]["warnings"][0]
    assert backtest(events[::-1], "--set", "source.order=time")[0]["warnings"] == []
    by_label = sorted(events, key=lambda event: event["label"])
    assert "sorted by label" in backtest(by_label, "--holdout", "20")[0]["warnings"][-1]


def test_saving_and_going_on_equals_never_stopping(backtest, messages):
    events = messages(300)
    _, whole = backtest(events)
    backtest(events[:100], "--save-model", "m")
    _, second = backtest(events[100:200], "--model", "m", "--save-model", "m")
    _, third = backtest(events[200:], "--model", "m")
    assert [prediction["probabilities"] for prediction in second + third] == [
        prediction["probabilities"] for prediction in whole[100:]
    ]


def test_a_saved_model_predicts_a_table_without_labels(cli, backtest, messages):
    backtest(messages(200), "--save-model", "m")
    Path("new.csv").write_text("id,text\n1,free cash\n2,see you\n")
    done = cli("replay", "new.csv", "--model", "m", "--predictions", "p.jsonl", "--json")
    labels = [json.loads(line)["label"] for line in Path("p.jsonl").read_text().splitlines()]
    assert (labels, done.json["accuracy"]) == (["spam", "ham"], None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--predictions log.jsonl", "one of the inputs"),
        ("--save-model link", "one of the inputs"),
        ("--report c.toml -c c.toml", "one of the inputs"),
        ("--predictions c.toml --model c.toml", "one of the inputs"),
        ("--predictions x --report ./x", "writes that file too"),
        ("--report nowhere/r.html", "does not exist"),
        ("--predictions .", "a folder"),
        ("--predictions -", "name a file"),
        ("--save-model pipe", "name a plain file"),
        ("--holdout -3", "expected a number of events"),
        ("--holdout 120%", "expected a number of events"),
        ("--holdout 5", "has 5 usable events"),
        ("--holdout 1%", "is none"),
        ("--label-delay -1", "expected a number of events"),
        ("--label-delay 5y", "a duration"),
        ("--label-delay lag", 'no value for "lag" among "id", "time", "label", "text"'),
        ("--label-share 0", "expected a share"),
        ("--require spam.precision", "quote it for the shell"),
        ("--require spam.precison>0.9", "CLASS.precision"),
        ("--require accuracy>95", "write 0.99 or 99%"),
    ],
)
def test_refusals(cli, write_log, messages, flags, message):
    log = write_log(messages(5))
    Path("link").symlink_to(log)
    Path("c.toml").touch()
    os.mkfifo("pipe")
    before = Path(log).read_bytes()
    assert message in cli("replay", log, *flags.split(), expect=2).err
    assert Path(log).read_bytes() == before


@pytest.mark.parametrize(
    ("test", "fault"),
    [
        (">50K.recall >= 50%", None),
        (">50K.recall>0.5", "it is 0.5"),
        ("bad_lines<=0", None),
        ("low.precision>=0", "the figure is absent"),
        ("Low.recall>=0", 'no class "Low" among ">50K", "low"'),
    ],
)
def test_a_requirement_sets_the_exit_status(cli, write_log, test, fault):
    log = write_log([{"x": 1, "label": label} for label in (">50K", ">50K", "low")])
    done = cli("replay", log, "--json", "--require", test, expect=1 if fault else 0)
    assert done.json["events"] == 3
    assert (f"not met: {test}: {fault}" in done.err) == bool(fault)


def test_a_file_name_that_is_not_utf8(cli, write_log, messages):
    log = write_log(messages(5), os.fsdecode(b"caf\xe9.jsonl"))
    done = cli("replay", log, "--holdout", "2", "--predictions", "p.jsonl", "--json")
    assert done.json["scored"] == 2


def test_a_holdout_from_a_pipe(messages):
    lines = "\n".join(map(json.dumps, messages(50)))
    done = stream_nb("replay", "-", "--holdout", "20%", "--json", input=lines)
    assert [json.loads(done.stdout)[key] for key in ("learned", "scored")] == [40, 10]


def test_from_a_table_to_a_report_and_a_model(cli, messages):
    rows = (
        f"{event['id']};{event['features']['text']};{event['label']}\n" for event in messages(200)
    )
    Path("mail.csv").write_text("".join(["Id;Message;Category\n", *rows]))
    cli("init", "mail.csv", "-o", "mail.toml")
    flags = "--report", "report.html", "--save-model", "m", "--holdout", "50", "--label-delay", "3"
    done = cli("replay", "mail.csv", "-c", "mail.toml", "--json", *flags)
    assert done.json["accuracy"] > done.json["baselines"]["majority"]["accuracy"]
    assert "<svg" in Path("report.html").read_text()
    assert Path("m").stat().st_size > 0


def test_a_simulated_log_has_its_error_split(cli):
    Path("log.jsonl").write_text(cli("simulate", "--events", "500").out)
    summary = cli("replay", "log.jsonl", "--json").json
    assert sum(summary["error_split"].values()) == pytest.approx(1 - summary["accuracy"])


def test_the_baseline_on_electricity_is_the_published_one(cli):
    summary = cli("replay", public_data("streams/electricity.jsonl.gz"), "--json").json
    assert summary["baselines"]["last_label"]["accuracy"] == pytest.approx(0.8533, abs=5e-5)


def test_the_spam_example_beats_its_baselines(cli):
    corpus, config = public_data("files/spamassassin.tar.xz"), ROOT / "config" / "email.toml"
    summary = cli("replay", corpus, "-c", config, "--holdout", "14%", "--json").json
    assert {name: figures["support"] for name, figures in summary["classes"].items()} == {
        "ham": 804,
        "spam": 42,
    }
    assert summary["accuracy"] > 0.985 > summary["baselines"]["majority"]["accuracy"]
