"""The sample decides how `init` reads a column, whatever the column is called."""

import csv
import io
import json
import random
import tomllib

import pytest

from stream_nb.settings.loading import validate_settings
from stream_nb.sources.infer.draft import draft_config

CLASSES = ["rot", "grün", "blau"]


@pytest.fixture
def chance():
    return random.Random(0)


@pytest.fixture
def drafted(write, backtest):
    """Drafts a config for some rows, and returns its features, its warnings and its accuracy."""

    def drafted(rows, kind="csv", later=()):
        def written(name, rows):
            text = io.StringIO()
            csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
            lines = "\n".join(map(json.dumps, rows))
            return write(f"{name}.{kind}", text.getvalue() if kind == "csv" else lines)

        draft = draft_config([str(written("log", rows))], validate_settings({}))
        config = tomllib.loads(draft.text)
        summary = backtest(written("all", [*rows, *later]), **config)
        assert summary.bad_lines == 0
        return config.get("features", {}), "\n".join(draft.warnings), summary.accuracy

    return drafted


@pytest.mark.parametrize("spell", ["{} {}", "{}*{}", "{}{}"])
def test_a_payee_with_a_reference_stays_text(drafted, chance, spell):
    shops = ["BÄCKEREI", "TANKHOF", "KINOWELT", "MARKTHAUS", "RADLADEN", "BUCHECKE"]

    def rows(references):
        for n in chance.choices(range(6), k=200):
            yield {"wer": spell.format(shops[n], next(references) + n), "label": CLASSES[n % 3]}

    new = iter(range(2000, 9000, 7))
    features, _, accuracy = drafted(list(rows(iter([1000] * 200))), later=list(rows(new)))
    assert (features, accuracy > 0.95) == ({"wer": {"type": "text"}}, True)


@pytest.mark.parametrize(("kind", "spell"), [("csv", int), ("jsonl", float), ("jsonl", str)])
def test_codes_are_categories_and_measures_are_not(drafted, chance, kind, spell):
    codes = chance.sample(range(5000, 5400), 30)
    rows = [
        {"art": spell(codes[n]), "größe": round(chance.gauss(90 + n % 3 * 9, 20))}
        | {"label": CLASSES[n % 3]}
        for n in chance.choices(range(30), k=500)
    ]
    features, _, accuracy = drafted(rows, kind)
    assert accuracy > 0.88
    # A code in quotes is one word, so it may do as well undeclared.
    assert features == {"art": {"type": "category"}} or (spell is str and not features)


@pytest.mark.parametrize("lengths", [(1, 2, 5), (3,)])
@pytest.mark.parametrize(
    ("kind", "spell"), [("jsonl", list), ("csv", str), ("csv", lambda ids: "|".join(map(str, ids)))]
)
def test_lists_of_ids_are_sets(drafted, chance, kind, spell, lengths):
    ids = chance.sample(range(900), 45)
    rows = [
        {"korb": spell(chance.sample(ids[n::3], chance.choice(lengths))), "label": CLASSES[n]}
        for n in chance.choices(range(3), k=300)
    ]
    features, _, accuracy = drafted(rows, kind)
    assert accuracy > 0.9
    assert features["korb"]["type"] in (("set",) if kind == "jsonl" else ("set", "text"))


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_which_column_is_empty_is_evidence(drafted, chance, kind):
    rows = []
    for _ in range(400):
        paid, rent, amount = chance.random() < 0.6, chance.random() < 0.5, chance.randrange(999) / 7
        rows.append(
            {"zweck": "miete" if rent else "laden", "soll": amount if paid else None}
            | {"haben": None if paid else amount, "label": f"{paid} {rent}"}
        )
    features, _, accuracy = drafted(rows, kind)
    assert features["has soll"] == {"type": "joint", "fields": ["soll"], "presence": True}
    assert ("has haben" in features, accuracy > 0.95) == (False, True)


@pytest.mark.parametrize("length", [3, 12])
@pytest.mark.parametrize("spell", [str, lambda numbers: ";".join(map(str, numbers))])
def test_a_cell_of_numbers_is_a_vector(drafted, chance, length, spell):
    rows = [
        {"v": spell([round(chance.gauss(n, 0.4), 3) for _ in range(length)]), "label": CLASSES[n]}
        for n in chance.choices(range(3), k=200)
    ]
    features, _, accuracy = drafted(rows)
    assert (features, accuracy > 0.88) == ({"v": {"type": "vector"}}, True)


def test_cells_of_several_lengths_are_warned_of(drafted, chance):
    rows = [{"v": str([chance.random()] * (2 + n % 3)), "label": n % 2} for n in range(60)]
    assert '"v" holds lists' in drafted(rows)[1]


@pytest.mark.parametrize("blank", [None, 0])
def test_a_field_that_comes_only_with_the_label_is_ignored(drafted, chance, blank):
    rows = [
        {"ort": chance.choice("xyz"), "stimmen": n + chance.randrange(2), "label": CLASSES[n]}
        | ({"stimmen": blank, "label": None} if chance.random() < 0.3 else {})
        for n in chance.choices(range(3), k=200)
    ]
    features, warnings, _ = drafted(rows)
    assert features["stimmen"] == {"type": "ignore"}
    assert ('"stimmen" comes only with the label' in warnings, "ort" in warnings) == (True, False)


def test_a_measure_that_sorts_the_rows_is_no_id(drafted, chance):
    rows = [
        {"zeile": n, "km": km, "label": CLASSES[min(int(abs(chance.gauss(km, 5e3))) // 70_000, 2)]}
        for n, km in enumerate(sorted(chance.sample(range(200_000), 300)))
    ]
    features, warnings, _ = drafted(rows)
    assert (features, "km" in warnings) == ({"zeile": {"type": "ignore"}}, False)


def test_rows_that_repeat_are_no_leak(drafted, chance, messages):
    rows = [
        {"text": text, "bytes": size, "an": person, "label": label}
        for (text, label), size in zip(messages, chance.sample(range(10**5), 80), strict=True)
        for person in chance.sample("abcde", chance.choice((2, 3)))
    ]
    features, warnings, _ = drafted(rows)
    assert ("away" in warnings, features["text"]) == (False, {"type": "text"})
    assert "bytes" not in features
