"""What `init` drafts for vectors, for short texts, and for a log without labels."""

import csv
import io
import json
import random
import re
import tomllib

import duckdb
import pytest
from typer.testing import CliRunner

from stream_nb import encoders
from stream_nb.cli import build_app
from stream_nb.settings.loading import validate_settings
from stream_nb.sources.infer.draft import draft_config

ENCODER = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def _no_encoder_is_loaded(monkeypatch):
    monkeypatch.setattr(encoders, "_load", lambda *_: pytest.fail("init loaded an encoder"))


@pytest.fixture
def draft(write):
    def draft(rows, name="log.jsonl", **sections):
        text = "\n".join(map(json.dumps, rows)) if name.endswith("jsonl") else table(rows)
        return draft_config([str(write(name, text))], validate_settings(sections))

    return draft


def table(rows):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def features(text):
    return tomllib.loads(text).get("features", {})


def uncommented(text):
    return re.sub(r"^# (encoder =|\[classes]|card_arrival|lost_card)", r"\1", text, flags=re.M)


def vectors(length, spell=lambda numbers: numbers):
    chance = random.Random(0)
    return [
        {
            "v": spell([round(chance.gauss(n % 2, 1), 4) for _ in range(length)]),
            "label": "ab"[n % 2],
        }
        for n in range(100)
    ]


def texts(classes, count, *, telling=0.3, length=8):
    """Random words, of which the first names the class in a share of the texts."""
    chance = random.Random(0)
    for n in range(count):
        words = [f"w{chance.choice('abcdefgh')}{chance.choice('abcdefgh')}" for _ in range(length)]
        if chance.random() < telling:
            words[0] = "topic" + "abcdefghijklmnopqrstuvwxyz"[n % classes] * 2
        yield {"text": " ".join(words), "label": f"c{n % classes}"}


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("log.jsonl", list),
        ("log.jsonl", str),
        ("log.csv", str),
        ("log.csv", lambda numbers: str(numbers).replace(", ", "\n ")),
    ],
)
def test_an_embedding_is_one_vector(draft, name, spell):
    drafted = draft(vectors(1536, spell), name)
    assert features(drafted.text) == {"v": {"type": "vector"}}
    assert "lists of 1,536 numbers" in drafted.text
    assert len(drafted.text.splitlines()) < 15
    assert drafted.warnings == drafted.hints == []


def test_a_parquet_list_is_a_vector(write, tmp_path):
    log, path = write("log.jsonl", "\n".join(map(json.dumps, vectors(16)))), tmp_path / "v.parquet"
    duckdb.sql(f"COPY (SELECT v::FLOAT[] AS v, label FROM '{log}') TO '{path}'")
    text = draft_config([str(path)], validate_settings({})).text
    assert features(text) == {"v": {"type": "vector"}}


@pytest.mark.parametrize(
    "rows",
    [
        vectors(2),
        vectors(40, lambda numbers: [number for number in numbers if number > 0]),
        vectors(16, lambda numbers: list(map(str, numbers))),
    ],
    ids=["a place", "varying lengths", "strings"],
)
def test_other_lists_stay_undeclared(draft, rows):
    assert features(draft(rows).text) == {}


def test_a_vector_of_whole_numbers_is_no_set(draft):
    rows = vectors(16, lambda numbers: [round(1000 * number) for number in numbers])
    assert features(draft(rows).text) in ({}, {"v": {"type": "vector"}})


def test_a_few_missing_or_broken_vectors_change_nothing(draft):
    rows = [row | {"land": "xy"[n % 3 % 2]} for n, row in enumerate(vectors(16))]
    rows[3]["v"], rows[7]["v"] = None, [0.5]
    assert features(draft(rows).text) == {"v": {"type": "vector"}, "land": {"type": "category"}}


def test_a_leak_stays_ignored_beside_a_vector(draft):
    rows = [row | {"copy": row["label"].upper()} for row in vectors(16)]
    assert features(draft(rows).text)["copy"] == {"type": "ignore"}


@pytest.mark.parametrize("given", [{}, {"features": {"text": {"type": "text"}}}])
def test_short_texts_with_few_labels_get_an_encoder_to_uncomment(draft, given):
    rows = [row | {"channel": "xyz"[n % 3]} for n, row in enumerate(texts(20, 400))]
    drafted = draft(rows, **given)
    assert features(drafted.text)["text"] == {"type": "text"}
    settings = validate_settings(tomllib.loads(uncommented(drafted.text)))
    named = {name: own.encoder for name, own in settings.features.items() if own.encoder}
    assert named == {"text": ENCODER}
    why, how = drafted.hints
    assert why.startswith('"text" is short text')
    assert "English" in how
    assert "pip install 'stream-nb[embeddings]'" in how


@pytest.mark.parametrize(
    "rows",
    [
        list(texts(2, 400, telling=1)),
        list(texts(2, 1200)),
        list(texts(20, 100, length=300)),
        [row | {f"x{k}": n * k % 7 for k in range(8)} for n, row in enumerate(texts(20, 400))],
        [text | {"v": row["v"]} for text, row in zip(texts(20, 100), vectors(16), strict=True)],
    ],
    ids=["tokens do well", "many labels", "long texts", "a table", "has a vector"],
)
def test_no_encoder_is_offered_where_it_would_not_pay(draft, rows):
    drafted = draft(rows)
    assert drafted.hints == []
    assert "encoder" not in drafted.text.split("\n", 1)[1]


def test_a_named_encoder_is_kept_and_not_loaded(draft):
    given = {"text": {"encoder": "./nowhere", "encoding": "static"}}
    drafted = draft(list(texts(20, 100)), features=given)
    assert features(drafted.text)["text"].items() >= given["text"].items()
    assert drafted.hints == []


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
@pytest.mark.parametrize("empty", [{}, {"label": None}])
def test_a_log_without_labels_is_pointed_to_classes(draft, name, empty):
    rows = [{"id": f"m{n}", "text": row["text"]} | empty for n, row in enumerate(texts(2, 50))]
    drafted = draft(rows, name)
    assert tomllib.loads(drafted.text)["events"] == {"id": "id"}
    assert "[classes]" in drafted.hints[0]
    config = tomllib.loads(uncommented(drafted.text))
    assert config["classes"] == {"card_arrival": "my card has not arrived", "lost_card": ""}
    assert validate_settings(config).features["text"].encoder == ENCODER


def test_the_command_can_be_told_that_there_is_no_label(write, tmp_path):
    rows = [{"text": row["text"], "channel": row["label"]} for row in texts(2, 50)]
    log, output = write("log.csv", table(rows)), tmp_path / "draft.toml"
    said = CliRunner().invoke(build_app(), ["init", str(log), "--label=", "-o", str(output)]).stderr
    assert "pip install 'stream-nb[embeddings]'" in said
    assert "Next: stream-nb review" in said
    assert "label" not in tomllib.loads(output.read_text())["events"]
    assert features(output.read_text())["channel"] == {"type": "category"}
