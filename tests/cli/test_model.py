"""`stream-nb model inspect`, `merge` and `export`."""

import json
import sys

import pytest

from stream_nb import cli, modelfile
from stream_nb.model.store import saved
from tests.model.families import FEATURES, MODELS, synthetic
from tests.support.cli import stream_nb
from tests.support.engine import TEXTBOOK, Stream, counts


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["stream-nb", "model", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        assert stop.value.code == expect, printed.err
        return printed.err if expect else printed.out

    return run


@pytest.fixture
def save(tmp_path):
    def save(events, name="model.snb", **sections):
        stream = Stream(**sections)
        stream.send(*events)
        modelfile.save(stream.model, tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def lecture(save):
    rows = [(False, 0)] * 4 + [(True, 0)] * 6 + [(True, 1)] * 100
    return save([{"features": {"x": x}, "label": y} for x, y in rows], model=TEXTBOOK)


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_inspect_prints_counts_probabilities_and_intervals(lecture):
    printed = lines(stream_nb("model", "inspect", lecture).stdout)
    assert "0 10 0.09091" in printed
    assert "true 6 0.5833 0.308 to 0.833 100 0.9902 0.964 to 1" in printed


def test_inspect_follows_a_changed_prior(run, lecture):
    def chance(*arguments):
        (field,) = json.loads(run("inspect", lecture, "--json", *arguments))["fields"]
        return field["values"][0]["classes"]["0"]["probability"]

    assert chance() == pytest.approx(7 / 12)
    assert chance("--set", "model.smoothing=mle") == pytest.approx(0.6)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("family", FEATURES)
def test_every_family_prints(run, save, family, model):
    events = [*synthetic(40), {"features": {"constant": 1}, "label": "d", "time": 1e9}]
    path = save(events, model=MODELS[model] | {"half_life": "1h"}, features=FEATURES[family])
    printed = run("inspect", path, "--top", 2)
    for field in json.loads(run("inspect", path, "--json"))["fields"]:
        assert f"{field['name']} ({field['type']})" in printed
    assert not {"nan", "inf", "None"} & set(printed.split())
    if family == "joint":
        assert "28 parameters, where the naive model has 16" in printed


def test_options_choose_fields_classes_and_size(run, save):
    path = save(synthetic(100))
    shown = json.loads(
        run("inspect", path, "--json", "--field", "text", "--class", "b", "--top", 3)
    )
    (field,) = shown["fields"]
    assert (field["name"], len(field["values"]), list(field["classes"])) == ("text", 3, ["b"])
    assert {entry["field"] for entry in shown["telling"].pop("b")} == {"text"}
    assert not shown["telling"]
    assert 'no field "txt"; it has "text"' in run("inspect", path, "--field", "txt", expect=2)
    assert 'no class "z"; it has "a", "b", "c"' in run("inspect", path, "--class", "z", expect=2)


def test_many_classes_keep_the_tables_short(run, save):
    path = save([{"features": {"text": f"w{n} w{n + 1}"}, "label": f"c{n}"} for n in range(77)])
    printed = run("inspect", path)
    assert printed.count("n(c") == 6
    assert "--class" in printed
    assert "n(c76)" in run("inspect", path, "--class", "c76")


def test_users_text_stays_text(run, save):
    odd = "[bold red]\x1b[2J:smile:[/x]"
    events = [{"features": {odd: value}, "label": value} for value in (odd, "plain")] * 9
    printed = run("inspect", save(events, features={"*": {"type": "category"}}))
    assert "\x1b" not in printed
    assert r"[bold red]\x1b[2J:smile:[/x] (category)" in printed


def test_an_empty_model(run, save):
    assert "no label" in run("inspect", save([]))
    assert json.loads(run("inspect", save([]), "--json"))["classes"] == {}


def test_a_file_that_is_no_model_is_named(run, tmp_path):
    (tmp_path / "log.jsonl").write_text('{"label": "spam"}')
    assert "log.jsonl: cannot use this model" in run("inspect", tmp_path / "log.jsonl", expect=2)
    assert "absent: cannot read" in run("inspect", tmp_path / "absent", expect=2)


def test_merge_equals_learning_all(run, save, tmp_path):
    events = synthetic(90)
    parts = [save(events[start : start + 30], f"{start}.snb") for start in (0, 30, 60)]
    run("merge", *parts, "--output", tmp_path / "sum.snb")
    merged, first = modelfile.load(tmp_path / "sum.snb"), modelfile.load(parts[0])
    assert counts(merged) == pytest.approx(counts(modelfile.load(save(events))))
    assert merged.calibration.weights.tolist() == first.calibration.weights.tolist()


def test_merge_refuses_and_writes_nothing(run, save, tmp_path):
    first = save(synthetic(9), "first.snb")
    second = save(synthetic(9), "second.snb", features={"text": {"tokenizer": "words"}})
    output = tmp_path / "sum.snb"
    refusal = run("merge", first, second, "-o", output, expect=2)
    assert "second.snb" in refusal
    assert "features.text.tokenizer" in refusal
    assert "at least two" in run("merge", first, "-o", output, expect=2)
    assert "cannot write" in run("merge", first, first, "-o", tmp_path / "no" / "dir", expect=2)
    assert not output.exists()


def test_export_saves_the_model_of_the_configured_group(run, lecture, tmp_path, monkeypatch):
    """Reading a group's state is tested on Kafka, with the worker."""
    groups = {"mail": modelfile.load(lecture)}
    monkeypatch.setattr(
        "stream_nb.cli.admin.export.export_model", lambda settings: groups[settings.kafka.group]
    )
    run("export", tmp_path / "live.snb", "--set", "kafka.group=mail")
    assert (tmp_path / "live.snb").read_bytes() == saved.dumps(groups["mail"])
