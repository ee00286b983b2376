"""Other tools' exports are read rightly, or refused by name."""

import base64
import json
import random
import tomllib

import duckdb
import pytest

from stream_nb.errors import InputError
from stream_nb.events.event import Kind
from stream_nb.settings import Settings
from stream_nb.sources.infer.draft import draft_config
from stream_nb.sources.infer.labels import label_warnings
from tests.events.building import NOON, builder_for, decoded, features, record_of
from tests.events.envelopes import change

MARK = "__debezium_unavailable_value"


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def test_only_prodigys_accepted_tasks_are_learned():
    tasks = [
        record_of({"text": "a", "label": "X", "_task_hash": 1, "answer": answer})
        for answer in ("accept", "reject", "ignore")
    ]
    builder = builder_for()
    assert [event.label for event in builder.build(tasks)[0]] == ["X", None, None]
    assert '"reject"' in builder.warnings[0]
    events, _ = builder_for(events={"label": "answer"}).build(tasks)
    assert [event.label for event in events] == ["accept", "reject", None]


STUDIO = [{"annotations": [{"result": [{"from_name": "mood", "value": {"choices": ["a"]}}]}]}]
ROWS = [{"text": "some words", "label": "a"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(STUDIO, indent=1), "Label Studio"),
        ("1 |t red fox\n-1 2.0 'b|t old hen |n legs:2", "Vowpal Wabbit"),
        ("1:0.5 2:1 | a b\n2|f size:3", "Vowpal Wabbit"),
        ('{"k":{"n":1}};{"a":1}\n{"k":{"n":2}} - {"a":2}', "a key"),
        (json.dumps({"n": 1, "rows": ROWS * 4}, indent=1), '"rows" holds a list'),
        (json.dumps({"hits": {"all": ROWS * 20_000}}), '"hits.all" holds a list'),
    ],
    ids=range(6),
)
def test_another_tools_file_is_refused_by_name(read, write, text, message):
    with pytest.raises(InputError, match=message):
        read(write("export.txt", text))


@pytest.mark.parametrize("count", [2, 5000])
def test_events_may_hold_lists_of_objects(read, write, count):
    assert len(read(write("a.jsonl", lines([{"items": ROWS * 3}] * count))).events) == count


def test_spellings_of_a_truth_are_paired():
    (warning,) = label_warnings(["1", "true", "other"])
    assert '"1"' in warning
    assert '"true"' in warning


@pytest.mark.parametrize("name", ["Uncategorised", "(no label)", "Sans catégorie", "Unassigned"])
def test_a_word_for_no_class_yet_is_warned_of(name):
    (warning,) = label_warnings([name, "rent", "notes"])
    assert "there is no label" in warning


def test_gmail_in_another_language(read, write):
    mail = "From 1@x Wed Mar 13 09:00:00 2024\nFrom: a@b.c\nX-Gmail-Labels: {}\n\nhola\n"
    path = write("todo.mbox", mail.format("Recibidos,Abierto,Viajes"))
    assert "not in English" in read(path).warnings
    assert read(path, events={"rename_labels": {"Viajes": "Viajes"}}).events[0]["label"] == "Viajes"
    assert "English" not in read(write("all.mbox", mail.format("Inbox,Opened"))).warnings


def test_an_attachments_name_is_decoded(read, write):
    name = base64.b64encode("счёт.PDF".encode()).decode()
    mail = f'From: a@b.c\nSubject: a\nContent-Type: application/x; name="=?utf-8?b?{name}?="\n\nx'
    assert read(write("a.eml", mail)).events[0]["features"]["attachment_types"] == "pdf"


def times_of(values, partition=None, **sections):
    records = [record_of({"a": 1, "time": time}, partition=partition) for time in values]
    events, rejections = builder_for(**sections).build(records)
    return [event.time for event in events], [rejection.detail for rejection in rejections]


@pytest.mark.parametrize(
    ("time", "time_format"),
    [
        *(("1.1.2024 12:00", None), ("1/1/24 1:00 PM CET", None), ("Jan 1, 2024 12:00", None)),
        *((45292.5, "spreadsheet"), ("12h 2024 001", "%Hh %Y %j"), (NOON, "spreadsheet")),
    ],
)
def test_json_has_the_times_of_a_table(time, time_format):
    assert times_of([time], source={"time_format": time_format}) == ([NOON], [])


def test_only_a_file_shows_whether_the_day_is_first():
    dates = ["02/01/2024 12:00", "14/01/2024 12:00"]
    assert times_of(dates) == ([NOON + 86400, NOON + 13 * 86400], [])
    assert "source.time_format" in times_of(dates, partition=0)[1][0]


def test_a_draft_keeps_the_order_of_jsons_dates(write, messages):
    rows = [
        {"sent": f"03/{n // 4 + 1:02}/2024", "text": text, "label": label}
        for n, (text, label) in enumerate(messages)
    ]
    text = draft_config([str(write("a.jsonl", lines(rows)))], Settings()).text
    assert 'time = "sent"' in text
    assert 'time_format = "month-first"' in text


def test_digits_are_dates_unless_they_count():
    times, faults = times_of([19700102, "19700103", 19700231])
    assert (times, len(faults)) == ([86400, 2 * 86400], 1)
    counts = [19960400, 19960507, 19960650]
    assert times_of(counts) == (counts, [])


@pytest.mark.parametrize("mark", [{"__deleted": "true"}, {"__deleted": True}, {"__op": "d"}])
def test_a_flattened_delete_is_skipped(mark):
    assert decoded({"id": 1, "note": ""} | mark).kind == Kind.TOMBSTONE


@pytest.mark.parametrize(
    "mark",
    [
        *(list(MARK.encode()), ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        *({MARK: MARK}, json.dumps({MARK: MARK})),
    ],
    ids=range(4),
)
def test_unchanged_arrays_and_maps(mark):
    row = {"id": 1, "big": mark, "n": 2}
    in_envelope = decoded(change("u", row), events={"envelope": "debezium"})
    for event in (in_envelope, decoded(row | {"__op": "u"})):
        assert (event.unchanged, features(event)["n"]) == (("big",), 2)


@pytest.mark.parametrize("kind", ["vector", "gaussian", "boolean", "set"])
def test_an_unchanged_column_may_have_any_declared_type(kind):
    row = {"id": 1, "big": list(MARK.encode()), "n": 2, "__op": "u"}
    event = decoded(row, features={"big": {"type": kind}})
    assert (event.unchanged, "big" in features(event)) == (("big",), False)


def test_a_draft_learns_from_the_values_before_a_mark(write, backtest):
    chance, rows = random.Random(0), []
    for key in range(150):
        label = chance.choice(["kalt", "warm"])
        readings = [round(chance.gauss(4 * (label == "warm"), 1), 2) for _ in range(8)]
        row = {"id": key, "werte": readings, "extras": {"ort": chance.choice("ABC")}, "label": None}
        marks = {"werte": list(MARK.encode()), "extras": {MARK: MARK}, "label": label}
        rows += change("c", row), change("u", row | marks)
    log = write("log.jsonl", lines(rows))
    draft = draft_config([str(log)], Settings())
    summary = backtest(log, **tomllib.loads(draft.text))
    assert (draft.warnings, summary.bad_lines) == ([], 0)
    assert summary.accuracy > 0.9


def test_mongodbs_older_binary_is_an_id():
    row = {"_id": {"$binary": "QUJD", "$type": "04"}, "a": 1}
    assert decoded(row, events={"id": "_id"}).id == "QUJD"


def test_a_folder_is_a_column_in_any_role(read, write, tmp_path):
    folder = write("log/Label=late/town=S%C3%A8te/a.csv", "x,y\n1,2\n").parent
    (folder / "b.jsonl").write_text('{"x": 1, "y": 2}\n{"id": "k"}')
    duckdb.sql(f"COPY (SELECT 1 x, 2 y) TO '{folder}/c.parquet'")
    row = {"x": 1, "y": 2, "label": "late", "town": "Sète"}
    found = read(tmp_path / "log", need_label=True)
    assert found.events == [row, row, {"id": "k", "label": "late"}, row]


@pytest.mark.parametrize(
    ("column", "value"),
    [("encode('thé')", "thé"), ("[encode('thé')]", ["thé"]), (r"'\xFF'::BLOB", r"\xFF")],
)
def test_parquets_plain_bytes_are_text(read, tmp_path, column, value):
    duckdb.sql(f"COPY (SELECT {column} x, encode('é') AS label) TO '{tmp_path}/a.parquet'")
    assert read(tmp_path / "a.parquet").events == [{"x": value, "label": "é"}]
