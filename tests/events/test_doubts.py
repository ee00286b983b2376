import json

import pytest

from stream_nb.events.builder import MAX_WARNINGS
from tests.events.building import NOON, builder_for, record_of
from tests.events.envelopes import CONNECT, change, encoded


def warnings(make, **sections):
    builder = builder_for(**sections)
    builder.build(record_of(make(n), timestamp=NOON) for n in range(60))
    return builder.warnings


@pytest.mark.parametrize(
    ("make", "cure", "mended"),
    [
        (
            lambda n: {"cents": str(n * 917)},
            'features.cents.type = "gaussian"',
            {"features": {"cents": {"type": "gaussian"}}},
        ),
        (
            lambda n: {"a": 1, "time": 45300 + n / 4},
            "a spreadsheet's date",
            {"events": {"time_unit": "seconds"}},
        ),
        (
            lambda n: {"a": 1, "time": 19000 + n},
            'events.time_unit to "days"',
            {"events": {"time_unit": "days"}},
        ),
        (
            lambda n: {"a": 1, "created": [2023, 3, 13, 9, n]},
            "name it in events.time",
            {"events": {"time": "created"}},
        ),
        (lambda n: {"a": 1, "time": "2999-01-01"}, "in the future", {"events": {"time": "at"}}),
        (
            lambda n: {"message": json.dumps({"text": "a", "label": "x"})},
            '"message" holds JSON as a string',
            {"features": {"message": {"type": "text"}}},
        ),
    ],
    ids=["numbers", "spreadsheet", "days", "jackson", "future", "json-in-string"],
)
def test_a_likely_misread_gets_a_warning_whose_cure_ends_it(make, cure, mended):
    (warning,) = warnings(make)
    assert cure in warning
    assert warning.startswith("events: ")
    assert warnings(make, **mended) == []


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["12.5", "7", "830.25"], "numbers written as text"),
        ([str(37 * n) for n in range(8)], "numbers written as text"),
        (["1.250,00 €", "17,90 €", "5,00 €"], "amounts written as text"),
    ],
)
def test_a_few_records_are_enough_to_show_numbers_written_as_text(values, said):
    builder = builder_for()
    builder.build([record_of({"total": value}) for value in values])
    (warning,) = builder.warnings
    assert f'"total" holds {said}' in warning


def test_decimals_without_their_schema_get_a_warning():
    (warning,) = warnings(
        lambda n: change("c", {"amount": encoded(n * 917)[:3] + "=" if n % 2 else encoded(n)}),
        events={"envelope": "debezium"},
    )
    assert "decimal.handling.mode" in warning


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"id": str(n), "label": str(n), "time": str(NOON - n), "a": 1},
        lambda n: {"day": str(n % 7)},
        lambda n: {"zip": f"{n:05}"},
        lambda n: {"text": str(n) if n % 10 else "hello"},
        lambda n: {"a": 1, "time": n * 500},
        lambda n: {"point": [n, 2, 3]},
        lambda n: {"features": {"a": 1}, "trace": str(n)},
    ],
    ids=["parts", "codes", "padded", "text", "seconds", "list", "beside"],
)
def test_an_ordinary_stream_gets_none(make):
    assert warnings(make) == []


def test_a_later_file_or_a_later_change_of_shape_is_looked_at_too():
    plain = [record_of({"a": 1}, source="a.jsonl", partition=None)] * 500
    builder = builder_for()
    builder.build([*plain, record_of(CONNECT, source="b.jsonl", partition=None)])
    assert len(builder.warnings) == 1
    builder = builder_for()
    builder.build([record_of({"a": 1})] * 500)
    for _ in range(100):
        builder.build([record_of(CONNECT)])
    assert len(builder.warnings) == 1


def test_warnings_are_bounded():
    assert len(warnings(lambda n: {f"f{k}": str(n) for k in range(100)})) == MAX_WARNINGS
