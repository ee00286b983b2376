"""A file of labels is merged into its events, with or without times and a config."""

import json
import os
import random
import tomllib

import pytest
from typer.testing import CliRunner

from stream_nb.cli import build_app
from stream_nb.settings import Settings
from stream_nb.sources.infer.draft import draft_config

START, DAY = 1_700_000_000, 86400
ROLE = {"inputs": {"reviews": {"role": "labels"}}}
either_config = pytest.mark.parametrize("config", [{}, ROLE], ids=["no config", "role"])


@pytest.fixture
def save(write):
    """Writes rows as JSON lines, or as a table if the name says so."""

    def save(name, rows):
        if name.endswith(".jsonl"):
            return write(name, "\n".join(map(json.dumps, rows)))
        columns = list(dict.fromkeys(key for row in rows for key in row))
        cells = [[str(row.get(column, "")) for column in columns] for row in rows]
        return write(name, "\n".join(map(",".join, [columns, *cells])))

    return save


@pytest.fixture
def split(messages):
    """The events, and their labels in another order."""
    events = [{"id": f"m{n}", "text": text} for n, (text, _) in enumerate(messages)]
    labels = [{"id": f"m{n}", "label": label} for n, (_, label) in enumerate(messages)]
    random.Random(0).shuffle(labels)
    return events, labels


@pytest.fixture
def whole(save, messages):
    """The same stream, with each label inside its event."""
    rows = [
        {"id": f"m{n}", "text": text, "label": label} for n, (text, label) in enumerate(messages)
    ]
    return save("whole.jsonl", rows)


@pytest.fixture
def merged(save, read):
    """Merges records written as "a" for an event and "a=x" for its label, with "@5" for a time."""

    def row(word):
        word, _, time = word.partition("@")
        name, _, label = word.partition("=")
        content = {"label": label} if label else {"text": name}
        return {"id": name[0], **content, "time": START + int(time) if time else None}

    def merged(events, labels, **config):
        words = {json.dumps(row(word)): word for word in f"{events} {labels}".split()}
        tickets = save("tickets.jsonl", map(row, events.split()))
        reviews = save("reviews.jsonl", map(row, labels.split()))
        return " ".join(words[json.dumps(body)] for body in read(reviews, tickets, **config).events)

    return merged


def figures(*arguments):
    result = CliRunner().invoke(build_app(), ["replay", *map(str, arguments), "--json"])
    summary = json.loads(result.stdout)
    return {key: summary[key] for key in ("scored", "learned", "accuracy", "log_loss")}


@either_config
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("step", [1, -1])
def test_two_files_score_as_one(save, split, whole, backtest, config, suffix, step):
    paths = save(f"tickets.{suffix}", split[0]), save(f"reviews.{suffix}", split[1])
    summary, expected = backtest(*paths[::step], **config), backtest(whole)
    assert (summary.scored, summary.warnings) == (80, [])
    assert summary.accuracy == expected.accuracy > 0.85
    assert summary.log_loss == pytest.approx(expected.log_loss)


@either_config
@pytest.mark.parametrize(
    ("events", "labels", "expected"),
    [
        ("a b c", "c=x a=y", "a a=y b c c=x"),
        ("a b", "b=z a=y a=x b=w a=z", "a a=y a=x a=z b b=z b=w"),
        ("a b", "q=x b=x q=y a=x", "a a=x b b=x q=x q=y"),
        # Times on one side, or on some rows.
        ("b@2 a@1", "b=x a=x", "a@1 a=x b@2 b=x"),
        ("a@1 b@1", "b=x a=x", "a@1 a=x b@1 b=x"),
        ("a b", "a=x@9 b=x@1 a=y@5", "a a=y@5 a=x@9 b b=x@1"),
        ("a b", "a=z a=x@9 a=y", "a a=z a=x@9 a=y b"),
        ("a@1 b@2 c@4", "a=x@3 b=x c=x@4", "a@1 b@2 b=x a=x@3 c@4 c=x@4"),
        ("a@1 b@2 c@4", "a=z a=x@3 a=y", "a@1 a=z b@2 a=x@3 a=y c@4"),
        ("a@1 b c@4", "b=x@9 q=x@2", "a@1 b b=x@9 q=x@2 c@4"),
        # The events' own labels stay, and the other file has the last word.
        ("a b a=x c", "b=y a=y", "a b b=y a=x a=y c"),
        # A copy of an event is passed over, and a new version is not.
        ("a b a b2", "a=x b=x", "a a=x b a b2 b=x"),
    ],
)
def test_the_place_of_each_label(merged, config, events, labels, expected):
    assert merged(events, labels, **config) == expected


def test_a_file_with_an_event_is_no_file_of_labels(merged):
    labels = " ".join(["a=x"] * 5000)
    assert merged("a@2 b@1", f"{labels} c") == f"{labels} c a@2 b@1"


def test_a_log_stays_as_stored_on_request(merged):
    assert merged("a b", "a=x", source={"order": "stored"}) == "a=x a b"
    assert merged("a b", "a=x", inputs={"reviews": {"role": "mixed"}}) == "a=x a b"


def test_one_file_keeps_its_late_labels(save, split, read):
    rows = [*split[0], *split[1]]
    assert read(save("log.jsonl", rows)).events == rows


@pytest.mark.parametrize("timed", [0, 1], ids=["events", "labels"])
def test_a_year_of_times_on_one_side_loses_no_label(save, split, whole, backtest, timed):
    for n, row in enumerate(split[timed]):
        row["time"] = START + 5 * DAY * n
    paths = save("tickets.csv", split[0]), save("reviews.csv", split[1])
    summary = backtest(*paths)
    assert (summary.scored, summary.accuracy) == (80, backtest(whole).accuracy)


def test_labels_without_an_event_are_counted(save, split, whole, backtest):
    strays = [{"id": f"other{n}", "label": "spam"} for n in range(3)]
    summary = backtest(save("tickets.csv", split[0]), save("reviews.csv", strays + split[1]))
    assert summary.accuracy == backtest(whole).accuracy
    assert "3 labels met no event" in "".join(summary.warnings)


@pytest.mark.parametrize(
    "flag", ["--shuffle", "--holdout=25%", "--holdout=20", "--holdout=21", "--label-delay=10"]
)
def test_the_protocols_score_two_files_as_one(save, split, whole, flag):
    paths = save("reviews.csv", split[1]), save("tickets.csv", split[0])
    assert figures(*paths, flag) == pytest.approx(figures(whole, flag))


def test_files_of_one_name_and_folders_of_many(save, split, whole, backtest, tmp_path):
    pair = save("sms.labels.csv", split[1]), save("sms.texts.csv", split[0])
    for n in range(10):
        save(f"log/texts-{n}.csv", split[0][8 * n : 8 * n + 8])
        save(f"log/labels-{n}.csv", split[1][8 * n : 8 * n + 8])
    expected = backtest(whole).accuracy
    assert backtest(*pair).accuracy == backtest(tmp_path / "log").accuracy == expected


@pytest.mark.parametrize("piped", [0, 1], ids=["events", "labels"])
def test_either_side_may_be_a_pipe(save, split, whole, backtest, piped):
    paths = [save("tickets.csv", split[0]), save("reviews.csv", split[1])]
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(paths[piped].read_bytes())
    with open(reader):
        paths[piped] = f"/dev/fd/{reader}"
        assert backtest(*paths).accuracy == backtest(whole).accuracy


@pytest.mark.parametrize("extra", [False, True])
def test_init_drafts_a_config_that_merges_them(save, split, whole, backtest, extra):
    events = [row | {"time": START + DAY * n} for n, row in enumerate(split[0])]
    labels = [row | {"reviewer": "ann"} if extra else row for row in split[1]]
    paths = save("reviews.csv", labels), save("tickets.csv", events)
    draft = draft_config(list(map(str, paths)), Settings())
    config = tomllib.loads(draft.text)
    assert (draft.warnings, "labels" in config) == ([], False)
    summary = backtest(*paths, **config)
    assert (summary.accuracy, summary.warnings) == (backtest(whole).accuracy, [])
