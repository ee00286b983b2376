"""What `init` makes of other tools' files, and how well a replay does under its draft."""

import json
import os
import random
import sys
import tomllib

import pytest

from stream_nb.errors import InputError
from stream_nb.settings.loading import validate_settings
from stream_nb.sources.infer.draft import draft_config
from stream_nb.sources.infer.labels import label_warnings

START = 1_710_340_200


@pytest.fixture
def drafted(write, backtest):
    """The draft for some rows, its warnings, and a replay under it that rejects nothing."""

    def drafted(rows, **sections):
        path = write("log", rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
        draft = draft_config([str(path)], validate_settings(sections))
        config = tomllib.loads(draft.text)
        summary = backtest(path, **config)
        assert summary.bad_lines == 0
        return config, "\n".join(draft.warnings), summary

    return drafted


def change(row, op, n):
    source = {"connector": "postgresql", "ts_ms": 1000 * (START + n), "txId": 2 * n + (op == "u")}
    return {"before": None, "after": row, "source": source, "op": op}


def connect(row):
    fields = [{"field": name, "type": "string"} for name in row]
    return {"schema": {"type": "struct", "fields": fields}, "payload": row}


def cloud_event(n, data):
    return {
        "specversion": "1.0",
        "type": "t",
        "id": f"e{n}",
        "time": "2024-03-13T14:30Z",
        "data": data,
    }


DEBEZIUM = {"envelope": "debezium", "time": "time"}
# The records of event n, and the keys of [events] that they call for beside the label.
SHAPES = {
    "change feed": (
        lambda n, text, label: [
            change({"pk_id": n, "text": text, "label": None}, "c", n),
            change({"pk_id": n, "text": text, "label": label}, "u", n),
        ],
        DEBEZIUM | {"id": "pk_id"},
    ),
    "change feed with any key": (
        lambda n, text, label: [
            change({"sku": f"x{n}", "text": text, "label": None, "updated_at": START}, "c", n),
            change({"sku": f"x{n}", "text": text, "label": label, "updated_at": START + 9}, "u", n),
        ],
        DEBEZIUM | {"id": "sku"},
    ),
    "row as text": (
        lambda n, text, label: [
            change(json.dumps({"_id": n, "text": text, "label": label}), "c", n)
        ],
        DEBEZIUM | {"id": "_id"},
    ),
    "unwrapped change feed": (
        lambda n, text, label: [
            {"id": n, "text": text, "__op": "c"},
            {"id": n, "text": "__debezium_unavailable_value", "label": label, "__op": "u"},
        ],
        {"id": "id"},
    ),
    "connect": (
        lambda n, text, label: [connect({"text": text, "label": label})],
        {"envelope": "connect"},
    ),
    "cloudevents": (
        lambda n, text, label: [cloud_event(n, {"text": text, "label": label})],
        {"envelope": "cloudevents", "id": "id", "time": "time"},
    ),
    "cloudevents about one subject": (
        lambda n, text, label: [
            cloud_event(2 * n, {"text": text}) | {"subject": f"t{n}"},
            cloud_event(2 * n + 1, {"label": label}) | {"subject": f"t{n}"},
        ],
        {"envelope": "cloudevents", "id": "subject", "time": "time"},
    ),
    "cloudevents with an id in the data": (
        lambda n, text, label: [
            cloud_event(2 * n, {"ticket_id": n, "text": text}),
            cloud_event(2 * n + 1, {"ticket_id": n, "label": label}),
        ],
        {"envelope": "cloudevents", "id": "ticket_id", "time": "time"},
    ),
    "mongo": (
        lambda n, text, label: [
            {
                "_id": {"$oid": f"{n:024x}"},
                "time": {"$date": {"$numberLong": str(1000 * START)}},
                "text": text,
                "label": label,
            }
        ],
        {"id": "_id", "time": "time"},
    ),
    "label list": (lambda n, text, label: [{"text": text, "label": [label]}], {}),
    "each event twice": (
        lambda n, text, label: [
            {"msg_id": n, "text": text},
            {"msg_id": n, "text": text, "label": label},
        ],
        {"id": "msg_id"},
    ),
    "nanoseconds": (
        lambda n, text, label: [{"ts": (START + n) * 10**9, "text": text, "label": label}],
        {"time": "ts"},
    ),
    "time array": (
        lambda n, text, label: [
            {"createdAt": [2024, 3, 13, 9, n // 2], "text": text, "label": label}
        ],
        {"time": "createdAt"},
    ),
    "date as a number": (
        lambda n, text, label: [{"time": 20240301 + n // 4, "text": text, "label": label}],
        {"time": "time", "time_unit": "yyyymmdd"},
    ),
    "date and hour as a number": (
        lambda n, text, label: [{"time": 2024030100 + n // 4, "text": text, "label": label}],
        {"time": "time", "time_unit": "yyyymmdd"},
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_records_as_other_tools_write_them(drafted, messages, name):
    shape, keys = SHAPES[name]
    config, warnings, summary = drafted(
        row for n, message in enumerate(messages) for row in shape(n, *message)
    )
    assert (config["events"], warnings) == (keys | {"label": "label"}, "")
    assert config["features"]["text"] == {"type": "text"}
    is_change_feed = "change feed" in name or name == "row as text"
    assert config.get("labels") == ({"same_id": "update"} if is_change_feed else None)
    assert (summary.scored, summary.accuracy > 0.9) == (80, True)


def test_a_change_feed_without_its_settings_names_same_id(backtest, write, messages):
    shape = SHAPES["change feed"][0]
    rows = (row for n, message in enumerate(messages) for row in shape(n, *message))
    path = write("log", "\n".join(map(json.dumps, rows)))
    said = "".join(backtest(path, events={"id": "after.pk_id", "label": "after.label"}).warnings)
    assert ('events.envelope = "debezium"' in said, "labels.same_id" in said) == (True, True)


def test_a_change_feed_without_a_key_is_warned_of(drafted, messages):
    rows = (
        change({"text": text, "label": label}, "c", n) for n, (text, label) in enumerate(messages)
    )
    assert "no field looks like its primary key" in drafted(rows)[1]


def test_labels_that_the_draft_cannot_join_are_warned_of(drafted, messages):
    rows = [{"id": n, "text": text} for n, (text, _) in enumerate(messages)]
    rows += ({"id": f"m{n}", "label": label} for n, (_, label) in enumerate(messages))
    assert "no label in the sample finds its event" in drafted(rows)[1]


def test_what_the_join_does_to_the_sample_is_passed_on(drafted, messages):
    rows = [
        {"id": n // 2, "text": text, "label": label} for n, (text, label) in enumerate(messages)
    ]
    assert "labels.same_id" in drafted([*rows, {"id": 0, "text": "edited"}])[1]


def test_the_dates_that_a_table_is_sorted_by_are_its_time(drafted, messages):
    rows = (f"{28 - n // 3}.02.2024;{text};{label}" for n, (text, label) in enumerate(messages))
    config, _, _ = drafted("\n".join(["Buchungstag;Zweck;label", *rows]))
    assert (config["events"]["time"], config["source"]["order"]) == ("Buchungstag", "time")


def test_jiras_tags_are_not_its_label(drafted, messages):
    rows = (f"{text},{label},web," for text, label in messages)
    config, _, summary = drafted("\n".join(["Summary,Issue Type,Labels,Labels", *rows]))
    assert (config["events"]["label"], summary.accuracy > 0.9) == ("Issue Type", True)


def payments(spell):
    chance = random.Random(0)
    labels = chance.choices(["ok", "bad"], k=150)
    return [
        {"sum": spell(chance.gauss(500 + 300 * (label == "bad"), 100)), "label": label}
        for label in labels
    ]


@pytest.mark.parametrize("spell", [lambda x: str(round(100 * x)), "{:.2f}".format])
def test_numbers_in_quotes_are_declared_or_else_warned_of(drafted, backtest, tmp_path, spell):
    config, _, summary = drafted(payments(spell))
    assert (config["features"], summary.warnings) == ({"sum": {"type": "gaussian"}}, [])
    assert summary.accuracy > 0.85
    assert 'features.sum.type = "gaussian"' in "".join(backtest(tmp_path / "log").warnings)


def test_money_is_a_number_in_a_table_and_a_warning_in_json(drafted, backtest, tmp_path):
    rows = payments("${:.2f}".format)
    assert (
        drafted("sum,label\n" + "".join(f"{row['sum']},{row['label']}\n" for row in rows))[
            2
        ].accuracy
        > 0.85
    )
    assert "write plain numbers" in drafted(rows)[1]
    assert "amounts written as text" in "".join(backtest(tmp_path / "log").warnings)


def test_numbers_with_a_unit_are_warned_of(drafted):
    rows = "".join(f"{row['sum']},{row['label']}\n" for row in payments("{:.2f} CR".format))
    assert '"sum" holds numbers with a unit' in drafted("sum,label\n" + rows)[1]


def test_json_in_a_string_is_named(drafted, messages):
    with pytest.raises(InputError, match='"message" holds JSON as text'):
        drafted({"message": json.dumps({"text": text, "label": label})} for text, label in messages)
    rows = ({"message": json.dumps({"text": text}), "label": label} for text, label in messages)
    assert "holds JSON as text" in drafted(rows)[1]


def test_days_since_1970_need_their_unit(drafted, messages):
    rows = [
        {"time": 19784 + n, "text": text, "label": label}
        for n, (text, label) in enumerate(messages)
    ]
    config, warnings, _ = drafted(rows)
    assert (config["events"]["time"], "events.time_unit" in warnings) == ("", True)
    assert drafted(rows, events={"time_unit": "days"})[0]["events"]["time"] == "time"


@pytest.mark.parametrize(
    ("header", "label"),
    [
        ("type,smell,place", "type"),
        ("smell,edible,place,date", "edible"),
        ("smell,edible,result", "edible"),
        ("smell,Issue Type,reviewer", "Issue Type"),
    ],
)
def test_a_label_without_a_telling_name(drafted, header, label):
    chance = random.Random(0)
    values = {"smell": "abcd", "place": "uvwxyz", "reviewer": ["ann", "bob"]}
    values |= dict.fromkeys(("date", "result"), ("2024-01-01", "2024-01-02"))
    rows = (
        [chance.choice(values.get(column, "ep")) for column in header.split(",")] for _ in range(60)
    )
    config, warnings, _ = drafted("\n".join([header, *map(",".join, rows)]))
    assert (config["events"]["label"], "--label" in warnings) == (label, True)


def test_a_label_that_could_be_one_of_two_is_asked_for(drafted):
    rows = "".join(f"{n},{'ep'[n % 2]},{'uvwxyz'[n % 6]}\n" for n in range(60))
    with pytest.raises(InputError, match='any of "edible", "place" may be the label'):
        drafted("size,edible,place\n" + rows)


def test_a_draft_does_as_well_as_none(drafted, backtest, tmp_path, messages):
    # Without an id, nothing shows that each text comes twice. So it looks like a category.
    rows = [
        row
        for text, label in messages[:40]
        for row in ({"text": text}, {"text": text, "label": label})
    ]
    config, _, summary = drafted(rows)
    assert config["features"] == {"text": {"type": "text"}}
    assert summary.accuracy == backtest(tmp_path / "log").accuracy > 0.9


def test_a_field_that_tells_the_label_is_ignored_unless_no_other_does(drafted, messages):
    def rows(telling):
        for n, (text, label) in enumerate(messages):
            yield {"text": text if telling else f"a b {n % 3}", "queue": label[0], "label": label}

    assert drafted(rows(True))[0]["features"]["queue"] == {"type": "ignore"}
    _, warnings, summary = drafted(rows(False))
    assert ("gives the label away" in warnings, summary.accuracy > 0.9) == (True, True)


def test_a_time_that_later_rows_lack_is_dropped(drafted, messages):
    rows = [{"sent": "2024-01-01", "text": text, "label": label} for text, label in messages * 2]
    config, warnings, _ = drafted(rows[:120] + [row | {"sent": "pending"} for row in rows[120:]])
    assert "time" not in config["events"]
    assert config["features"]["sent"]["type"] == "ignore"
    assert '40 of its values are none, such as "pending"' in warnings


def test_no_config_is_written_for_a_log_that_would_be_rejected(drafted, messages):
    with pytest.raises(InputError, match="most records cannot be used"):
        drafted(
            ({"text": text, "y": [label, "x"]} for text, label in messages), events={"label": "y"}
        )


def test_null_words_are_no_class(drafted, messages):
    rows = [f"{text},{'NA' if n % 4 == 0 else label}" for n, (text, label) in enumerate(messages)]
    config, _, summary = drafted("\n".join(["text,label", *rows]))
    assert config["events"]["rename_labels"] == {"NA": ""}
    assert (list(summary.classes), summary.scored) == (["ham", "spam"], 60)


def test_a_pipe(monkeypatch):
    reading_end, writing_end = os.pipe()
    with open(writing_end, "w") as pipe:
        pipe.write("date,x,label\n31/01/2024,1,a\n01/02/2024,2,b\n")
    with open(reading_end) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        text, warnings, *_ = draft_config(["-"], validate_settings({}))
    assert ("2 events of stdin" in text, 'time = "date"' in text, warnings) == (True, True, [])


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (["ham", "Ham ", "spam"], '"Ham ", "ham" differ only in case or spaces'),
        (["ham", "ham.", "spam"], '"ham", "ham." differ only in punctuation'),
        (["ham", "ｈａｍ"], "differ only"),
        (["ham", "ham\u200b"], "differ only"),
        (["not spam", "not_spam"], "differ only"),
        (["ham", "NA", "spam"], '"NA" is learned as a class'),
        (["0", "1", "\\N"], "is learned as a class"),
        (["true"], "only one class"),
        (["EU", "NA", "APAC"], None),
        (["-1", "1", "1.5", "15", "C", "C++", "C#", "<=50K", ">50K", "none", "!", "."], None),
        ([], None),
    ],
)
def test_label_warnings(classes, words):
    assert [words in warning for warning in label_warnings(classes)] == [True] * bool(words)


@pytest.mark.parametrize(
    ("other", "words"),
    [("ham.", "differ only"), ("NA", "is learned as a class"), (None, "only one")],
)
def test_a_replay_warns_of_its_labels_too(backtest, write, other, words):
    rows = ({"text": "some words", "label": label} for label in ("ham", other) * 5)
    (warning,) = backtest(write("log", "\n".join(map(json.dumps, rows)))).warnings
    assert words in warning
