import json
import random
import tomllib

import pytest

from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.settings.loading import validate_settings
from stream_nb.sources import batch, open_log
from stream_nb.sources.infer import sample
from stream_nb.sources.infer.draft import draft_config


def draft(path, **sections):
    """The drafted config and its warnings, once the config has been shown to read the whole log."""
    text, warnings, *_ = draft_config([str(path)], validate_settings(sections))
    config = tomllib.loads(text)
    settings = validate_settings(config)
    batches = list(open_log([str(path)], settings, need_label=True).batches())
    events, rejections = EventBuilder(settings).build(r for batch in batches for r in batch.records)
    assert rejections == []
    assert len({event.label for event in events} - {None}) == 2
    return config, "\n".join(warnings)


def types(config):
    return {name: feature["type"] for name, feature in config.get("features", {}).items()}


def orders():
    chance = random.Random(0)
    rows = ["Export", "Order ID;Created At;Note;Land;ZIP;Amount;Token;Row;Refund;Is Fraud;Risk"]
    for n in range(200):
        fraud = chance.random() < 0.3
        cells = (
            f"o{n}",
            f"{28 - n // 10}/01/2024",
            f"please send {n} of these",
            chance.choice(["Peru", "Togo", "?"]),
            chance.choice(["01234", "90210"]),
            f"{chance.randrange(900)},5",
            f"{chance.getrandbits(64):x}z",
            n,
            chance.randrange(50) if fraud else "",
            "yes" if fraud else "no",
            f"{fraud + chance.random():.4f}".replace(".", ","),
        )
        rows.append(";".join(map(str, cells)))
    return "\n".join(rows)


def test_an_unseen_table(write):
    path = write("orders.csv", orders())
    config, warnings = draft(path)
    assert config["events"] == {"label": "Is Fraud", "time": "Created At", "id": "Order ID"}
    assert config["source"] == {"skip_lines": 1, "missing": ["?"], "time_format": "day-first"}
    assert types(config) == {
        "Note": "text",
        "Land": "category",
        "ZIP": "category",
        **dict.fromkeys(("Token", "Row", "Refund", "Risk"), "ignore"),
    }
    for words in ('"Token" is unique', '"Row" is unique', '"Refund" gives', '"Risk" gives'):
        assert words in warnings
    assert "Note" not in warnings


def test_odd_names_stay_valid_toml(write):
    names = ["a.b", 'say "x"', "back\\slash", "new\nline", "]\x7f\x1b", "名前", "*", "time", "id"]
    rows = [dict.fromkeys(names, "ab"[n % 3 % 2]) | {"y": n % 2} for n in range(400)]
    config, _ = draft(write("odd\n.jsonl", "\n".join(map(json.dumps, rows))))
    assert config["events"] == {"label": "y", "time": "", "id": ""}
    assert set(types(config)) == set(names) - {"*"}


def test_json_with_a_features_object_and_late_labels(write):
    rows = []
    for n in range(40):
        rows.append({"id": n, "meta": {"ts": 1.7e9 + n}, "features": {"user": {"plan": "free"}}})
        rows.append({"id": n, "verdict": n % 2 == 0})
    config, _ = draft(write("log.jsonl", "\n".join(map(json.dumps, rows))))
    assert config["events"] == {"label": "verdict", "time": "meta.ts", "id": "id"}
    assert types(config) == {"user.plan": "category"}


def test_a_table_sorted_by_label_and_without_a_header(write, monkeypatch):
    monkeypatch.setattr("stream_nb.sources.infer.sample._MOST_RECORDS", 200)
    rows = [f"{n % 7},{n % 5}.5,{'up' if n < 240 else 'down'}" for n in range(300)]
    config, warnings = draft(write("t.csv", "\n".join(rows)))
    assert config["source"] == {"columns": ["column1", "column2", "column3"]}
    assert config["events"] == {"label": "column3"}
    assert "--label" in warnings


def test_a_wide_table_is_sampled_to_its_end_and_few_of_its_rows_are_converted(write, monkeypatch):
    monkeypatch.setattr(sample, "_SAMPLE_BYTES", 2**16)
    monkeypatch.setattr(batch, "BATCH_BYTES", 2**16)
    cells = ",".join(["0.5"] * 20)
    rows = [f"{row},{cells},{'up' if row < 19_000 else 'down'}" for row in range(20_000)]
    header = ",".join(["line", *(f"column {n}" for n in range(20)), "label"])
    path, converted = write("t.csv", "\n".join([header, *rows])), []
    monkeypatch.setattr(batch, "size_of", lambda record: converted.append(1) or 400)
    config, warnings = draft_config([str(path)], validate_settings({}))[:2]
    assert len(converted) < len(rows) / 5
    assert "2 classes" in config
    assert warnings == ['"line" is unique per row, so nothing can be learned from it (ignored)']


def test_newest_first_is_put_in_time_order(write):
    rows = "".join(f"2024-01-{day},{day % 3},{day % 2}\n" for day in range(28, 10, -1))
    assert draft(write("t.csv", "date,x,class\n" + rows))[0]["source"] == {"order": "time"}


def test_doubtful_dates_are_left_out_until_settled(write):
    path = write("t.csv", "date,x,class\n01/02/2024,1,a\n01/03/2024,2,b\n")
    config, warnings = draft(path)
    assert "time" not in config["events"]
    assert "source.time_format" in warnings
    config, _ = draft(path, source={"time_format": "month-first"})
    assert (config["events"]["time"], config["source"]) == ("date", {"time_format": "month-first"})


def test_the_only_feature_is_never_ignored(write):
    config, warnings = draft(write("t.csv", "word,label\n" + "hi,ham\nwin,spam\n" * 30))
    assert types(config) == {"word": "category"}
    assert "gives the label away" in warnings


@pytest.mark.parametrize(
    ("text", "message"), [('{"x": 0.1, "label": 0.2}\n', "--label"), ("x,label\n", "no events")]
)
def test_nothing_to_go_on(write, text, message):
    with pytest.raises(InputError, match=message):
        draft(write("log", text))


@pytest.mark.parametrize("name", ["Ticket No", "ticket_number", "Ticket #"])
def test_a_serial_number_is_the_id_if_it_never_repeats(write, name):
    def table(distinct):
        rows = (f"{7 * (n % distinct)},some text,{'ab'[n % 2]}" for n in range(40))
        return write("t.csv", "\n".join([f"{name},text,label", *rows]))

    assert draft(table(40))[0]["events"]["id"] == name
    text, *_ = draft_config([str(table(39))], validate_settings({}))
    assert "id" not in tomllib.loads(text)["events"]
    assert "late need events.id" in text
