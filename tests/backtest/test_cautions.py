"""Mistakes that a first user makes, and what is said about them."""

from pathlib import Path

import pytest

from stream_nb.backtest.display import _error_split


@pytest.fixture
def table(cli):
    rows = (f"word{n},{'ab'[n % 2]}\n" for n in range(20))
    Path("t.csv").write_text("".join(["text,kind\n", *rows]))
    return "t.csv"


def test_a_model_is_not_saved_over_another_file(cli, table, write_log, messages):
    before = Path(table).read_text()
    cli("replay", write_log(messages(9)), "--save-model", "m.snb")
    for command in ("replay log.jsonl --save-model", "model merge m.snb m.snb -o"):
        assert "not a stream-nb model" in cli(*command.split(), table, expect=2).err
    assert Path(table).read_text() == before


def test_scoring_nothing_names_the_label_setting(cli, table):
    assert "warning" not in cli("replay", table, "--set=events.label=kind", "--save-model=m").err
    assert "events.label" in cli("replay", table, "--model=m", "--holdout=100%").err


def test_too_many_classes_get_one_warning(cli, table):
    def warnings(label):
        flags = f"--set=events.label={label}", "--set=model.max_classes=2"
        return cli("replay", table, "--json", *flags).json["warnings"]

    assert ["wrong column" in warning for warning in warnings("text")] == [True]
    assert warnings("kind") == []


def test_a_misspelt_ignored_column_is_named(cli, table):
    done = cli("replay", table, "--set=events.label=kind", "--set=features.txet.type=ignore")
    assert 'no column for the feature "txet"' in done.err


def test_a_negative_estimation_error_is_explained():
    assert "plain Naive Bayes" in _error_split({"estimation": -0.01})
    assert "plain Naive Bayes" not in _error_split({"estimation": 0.01})
