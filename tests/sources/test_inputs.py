"""Several files, each under its own input's schema."""

import json
import re
import tomllib

import pytest

from stream_nb.cli import feed
from stream_nb.errors import InputError
from stream_nb.kafka import connect
from stream_nb.kafka.embedded import embedded_broker
from stream_nb.settings import Settings
from stream_nb.sources import open_log
from stream_nb.sources.infer.draft import draft_config

START = 1_700_000_000
REVIEWS = {"role": "labels", "id": "case", "label": "verdict", "time": "reviewed_at"}
CONFIG = {"events": {"id": "ticket", "time": "created"}, "inputs": {"reviews": REVIEWS}}


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


@pytest.fixture
def files(write, messages):
    """A ticket a minute. Reviews are stored newest first, with ids that overlap the tickets'."""

    def files(names=("tickets.csv", "reviews.csv"), delay=90):
        tickets = [(n + 1, START + 60 * n, text) for n, (text, _) in enumerate(messages)]
        reviews = [
            (80 - n, n + 1, ["ann", "bob"][n % 2], label, delay and START + 60 * n + delay)
            for n, (_, label) in enumerate(messages)
        ]
        header = "review_id,Case,reviewer,Verdict,reviewed_at"
        return (
            write(names[0], table("Ticket,created,text", tickets)),
            write(names[1], table(header, ((*row[:4], row[4] or "") for row in reviews[::-1]))),
        )

    return files


def test_two_files_are_merged_by_time_in_either_order(files, read, backtest):
    paths = files()
    for names in (paths, paths[::-1]):
        first = [
            event.get("ticket") or f"label {event['case']}"
            for event in read(*names, **CONFIG).events
        ]
        assert first[:5] == ["1", "2", "label 1", "3", "label 2"]
        summary = backtest(*names, **CONFIG)
        assert (summary.predictions, summary.scored, summary.learned) == (80, 80, 80)
        assert (summary.warnings, summary.bad_lines) == ([], 0)
        assert summary.accuracy > 0.85


@pytest.mark.parametrize(
    "names",
    [("log/tickets.csv", "log/reviews.2025.csv"), ("log/tickets/1.csv", "log/reviews/1.csv")],
)
def test_in_a_folder_a_file_or_a_subfolder_names_the_input(files, backtest, tmp_path, names):
    files(names)
    summary = backtest(tmp_path / "log", **CONFIG)
    assert (summary.predictions, summary.scored, summary.warnings) == (80, 80, [])


@pytest.mark.parametrize("key", ["id", "label"])
def test_a_table_of_labels_needs_its_id_and_label(files, read, key):
    with pytest.raises(InputError, match=rf"reviews\.csv: no {key} column.*inputs\.reviews\.{key}"):
        read(*files(), inputs={"reviews": REVIEWS | {key: "other"}})


def test_a_table_may_lack_labels_only_if_another_has_them(read, write):
    events = write("events.csv", "id,text\n1,hi\n2,win\n")
    assert read(events, write("truth.csv", "id,label\n1,a\n"), need_label=True).warnings == ""
    with pytest.raises(InputError, match=r"events\.csv: no label column"):
        read(events, write("more.csv", "id,text,label\n3,ho,a\n"), need_label=True)


@pytest.mark.parametrize(
    ("events", "second", "warned"),
    [
        ("id,text\n1,hi", "id,label,reviewer\n1,a,ann", True),
        ("id,text\n1,hi", "case,label,reviewer\n1,a,ann", True),
        ("id,text\n1,hi", "id,text,label,reviewer\n1,hi,a,ann", True),
        ("id,text,label\n1,hi,b", "id,label,reviewer\n1,a,ann", True),
        ("id,text,label\n1,hi,b", "id,text,label\n1,ho,a", False),
        ("id,text,label\n1,hi,b", "id,text,size,label\n2,ho,3,a", False),
    ],
)
def test_a_file_of_labels_without_its_role(read, write, events, second, warned):
    paths = write("events.csv", events), write("reviews.csv", second)
    for names in (paths, paths[::-1]):
        assert ('role = "labels"' in read(*names).warnings) == warned
    if "label" not in events:
        assert 'add [inputs.reviews] with role = "labels"' in read(*paths).warnings
        assert read(*paths, inputs={"reviews": {"role": "mixed"}}).warnings == ""


@pytest.mark.parametrize(
    ("names", "topics", "warned"),
    [
        (["tickets", "review"], "tickets,reviews", True),
        (["tickets", "Reviews-2025"], "tickets,reviews", True),
        (["tickets", "verdicts"], "events", True),
        (["tickets"], "tickets,reviews", False),
        (["january", "february"], "tickets,reviews", False),
        (["january"], "events", False),
    ],
)
def test_a_section_that_matches_no_file(read, write, names, topics, warned):
    paths = [write(f"{name}.jsonl", '{"x":1}') for name in names]
    found = read(*paths, kafka={"input": topics}, inputs={"reviews": {"role": "labels"}})
    assert ("[inputs.reviews] matches no file" in found.warnings) == warned


@pytest.mark.parametrize("step", [1, -1])
def test_init_drafts_the_join(files, backtest, step):
    paths = files()[::step]
    draft = draft_config(list(map(str, paths)), Settings())
    config = tomllib.loads(draft.text)
    assert config == {
        "kafka": {"input": ["tickets", "reviews"]},
        "events": {"time": "created", "id": "Ticket"},
        "inputs": {"reviews": REVIEWS | {"id": "Case", "label": "Verdict"}},
        "features": {"text": {"type": "text"}},
    }
    assert '"review_id" would match too' in "".join(draft.warnings)
    summary = backtest(*paths, **config)
    assert (summary.scored, summary.warnings) == (80, [])


def test_init_widens_the_window_for_slow_labels(files, backtest):
    paths = files(delay=20 * 86400)
    config = tomllib.loads(draft_config(list(map(str, paths)), Settings()).text)
    assert 20 < int(config["labels"]["window"].removesuffix("d")) < 25
    assert backtest(*paths, **config).scored == 80


def test_init_finds_a_nested_id_and_keeps_pieces_of_one_log_together(write, messages):
    def lines(name, rows):
        return str(write(name, "\n".join(map(json.dumps, rows))))

    events = [{"id": f"t{n}", "text": text} for n, (text, _) in enumerate(messages)]
    labels = [
        {"case": {"ref": f"t{n}"}, "is_bad": message[1]} for n, message in enumerate(messages)
    ]
    names = [lines("a.jsonl", events[:40]), lines("b.jsonl", events[40:]), lines("c.jsonl", labels)]
    config = tomllib.loads(draft_config(names, Settings()).text)
    assert config["inputs"] == {"c": {"role": "labels", "label": "is_bad", "id": "case.ref"}}
    strangers = lines("d.jsonl", [{"id": f"u{n}", "label": n % 2} for n in range(40)])
    with pytest.raises(InputError, match="shares no ids"):
        draft_config([names[0], strangers], Settings())


def test_feed_sends_each_file_to_its_topic(files, read, monkeypatch, capsys):
    paths = list(map(str, files(("january.csv", "reviews.csv"))))
    sets = [f"inputs.reviews.{key}={value}" for key, value in REVIEWS.items()]
    sets += ["inputs.tickets.id=ticket", "inputs.tickets.time=created"]
    with embedded_broker(Settings(kafka={"client": "confluent"}).kafka) as kafka:
        monkeypatch.setattr("stream_nb.kafka.connect", lambda _: connect(kafka))
        feed.command(paths, assignments=[*sets, "kafka.input=tickets,reviews"])
        assert capsys.readouterr() == (
            "Sent 160 events to tickets and reviews, 80 with a label.\n",
            "",
        )
        for topic, key in (("tickets", "ticket"), ("reviews", "case")):
            found = read(f"kafka:{topic}", kafka=kafka)
            assert len(found.events) == 80
            assert [record.key.decode() for record in found.records] == [
                event[key] for event in found.events
            ]
        feed.command(paths, assignments=[*sets, "kafka.input=tickets"])
        assert "add it to kafka.input" in capsys.readouterr().err


def test_a_folder_names_the_rotated_logs_that_it_leaves_out(tmp_path):
    for name in ("a.csv", "a.csv.1", "a.csv-20250131.gz", "_SUCCESS"):
        (tmp_path / name).write_text("x,label\n1,a\n")
    (warning,) = open_log([str(tmp_path)], Settings()).warnings
    assert re.findall('"(.*?)"', warning) == ["a.csv-20250131.gz", "a.csv.1"]
