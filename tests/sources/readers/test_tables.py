import gzip
import json
import os
import subprocess
import sys

import duckdb
import pytest
from msgspec.msgpack import decode as unpack

from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.settings import Settings
from stream_nb.sources import open_log

HEADER = "id,time,text,amount,zip,new,label\n"
ROWS = (
    '001,2024-01-02T10:00:00,"win, ""now""",1234.5,01234,true,1\n'
    "002,2024-01-13T11:30:00,héllo,-3,02134,false,0\n"
    "003,2024-02-03T12:00:00,,0.25,00501,false,0\n"
)
CLEAN = HEADER + ROWS
EVENTS = [
    dict(zip(HEADER.strip().split(","), row, strict=True))
    for row in [
        ("001", "2024-01-02T10:00:00+00:00", 'win, "now"', 1234.5, "01234", True, "1"),
        ("002", "2024-01-13T11:30:00+00:00", "héllo", -3, "02134", False, "0"),
        ("003", "2024-02-03T12:00:00+00:00", None, 0.25, "00501", False, "0"),
    ]
]


def separated(separator):
    return CLEAN.replace(",", separator).replace(f"win{separator}", "win,")


VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r").rstrip(),
    "tabs": separated("\t"),
    "pipes": separated("|"),
    "spaces after commas": separated(", "),
    "decimal comma": separated(";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "accounting": CLEAN.replace("-3", "(3)"),
    "dollars": CLEAN.replace("1234.5", '"$1,234.50"')
    .replace("-3", "($3.00)")
    .replace("0.25", "$0.25"),
    "euros": separated(";")
    .replace("1234.5", "1\u202f234,50\xa0€")
    .replace("-3", "-3 €")
    .replace("0.25", "0,25 €"),
    "currency codes": CLEAN.replace("1234.5", "CHF 1'234.50").replace("-3", "CHF 3.00-"),
    "percent": CLEAN.replace("0.25", "25%"),
    "typographic minus": CLEAN.replace("-3", "−3"),
    "sep line": "sep=;\n" + separated(";"),
    "title": "Report,,,,,,\n\n# Exported: today\n" + CLEAN,
    "group names": "Keys,,Values,,,,\n" + CLEAN,
    "empty rows": HEADER + "\n  \n" + ROWS + ",,,,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + ROWS.replace("\n", ",\n"),
    "case": CLEAN.replace("id,time", " ID ,Time").replace("label", "LABEL").replace("true", "TRUE"),
    "label with a point": CLEAN.replace(",1\n", ",1.0\n"),
    "row numbers": "".join(f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
    "header again": CLEAN.replace("003,", HEADER + "003,"),
    "backslashes": CLEAN.replace('""now"""', '\\"now\\""'),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it(read, write, name):
    found = read(write("table", VARIANTS[name]), need_label=True)
    assert (found.events, found.rejections) == (EVENTS, [])


def test_every_format_gives_the_engine_the_same_events(read, write, tmp_path):
    nested = [
        {key: event[key] for key in ("id", "time", "label")}
        | {"features": {key: event[key] for key in ("text", "amount", "zip", "new")}}
        for event in EVENTS
    ]
    table, lines = write("t.csv", CLEAN), write("t.jsonl", "\n".join(map(json.dumps, nested)))
    flat, deep = tmp_path / "flat[1].parquet", tmp_path / "deep.parquet"
    duckdb.sql(
        "SELECT id AS ID, time::TIMESTAMP AS time, text, amount::FLOAT AS amount, zip, "
        f"new::BOOLEAN AS new, label::DOUBLE AS Label FROM read_csv('{table}', all_varchar = true)"
    ).write_parquet(str(flat))
    duckdb.sql(f"FROM read_json('{lines}')").write_parquet(str(deep))
    packed = write("t.parquet.gz", gzip.compress(flat.read_bytes()))

    def decoded(path):
        events, rejections = EventBuilder(Settings()).build(read(path, need_label=True).records)
        assert (len(events), rejections) == (3, [])
        return [(event.id, event.time, event.label, unpack(event.features)) for event in events]

    for path in (table, flat, deep, packed):
        assert decoded(path) == decoded(lines)


def test_parquet_values_and_faults(read, write, tmp_path):
    path = tmp_path / "t.parquet"
    duckdb.sql(
        "SELECT '31/01/2024' AS time, 'NaN'::DOUBLE AS x, 0.1::FLOAT AS y, '12' AS code, "
        "'?' AS gap, 1.50::DECIMAL(4, 2) AS price, now() AS seen, 'a' AS \"k\"\"ind\""
    ).write_parquet(str(path))
    (event,) = read(path, source={"missing": "?"}).events
    assert isinstance(event.pop("seen"), str)
    assert list(event.values()) == ["2024-01-31T00:00:00+00:00", None, 0.1, "12", None, 1.5, "a"]
    with pytest.raises(InputError, match='no label column "label" among "time", "x"'):
        read(path, need_label=True)
    with pytest.raises(InputError, match="cannot read it as Parquet"):
        read(write("cut.parquet", path.read_bytes()[:-20]))


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("2024-01-31 14:30", None),
        ("2024/1/31 14:30", None),
        ("31/01/2024 14:30", None),
        ("1/31/24 2:30 PM", None),
        ("31.01.2024 14:30:00", None),
        ("31 Jan 2024 14:30", None),
        ("Wed, 31 Jan 2024 09:30:00 EST", None),
        ("Wed Jan 31 2024 15:30:00 GMT+0100", None),
        ("31/Jan/2024:14:30:00 +0000", None),
        ("2024-01-31 14:30:00 UTC", None),
        ("20240131143000", None),
        ("1706711400000", None),
        ("45322.604166667", "spreadsheet"),
        ("14h30 31-2024-01", "%Hh%M %d-%Y-%m"),
    ],
)
def test_dates(read, write, cell, time_format):
    found = read(write("t.csv", f'time,x,label\n"{cell}",1,a'), source={"time_format": time_format})
    assert EventBuilder(Settings()).build(found.records)[0][0].time == 1706711400


def test_day_and_month_are_never_guessed(read, write):
    path = write("t.csv", "time,label\n01/01/2024,a\n01/02/2024,b\n")
    with pytest.raises(InputError, match=r't\.csv:3: .*"01/02/2024".*source\.time_format'):
        read(path)
    for order, date in (("day-first", "2024-02-01"), ("month-first", "2024-01-02")):
        assert read(path, source={"time_format": order}).events[1]["time"].startswith(date)
    settled = write("t.csv", path.read_text() + "13/02/2024,a\n")
    assert read(settled).events[1]["time"].startswith("2024-02-01")


@pytest.mark.parametrize(
    "cell", ["Lunch", "10:30", "May", "2 Jan 2024 10:00 +99:99", "2 Jan 1:" + "9" * 30]
)
def test_a_column_called_time_may_be_a_feature(read, write, cell):
    path = write("t.csv", f"time,label\n{cell},a\n")
    with pytest.raises(InputError, match=r'events\.time = ""'):
        read(path)
    assert read(path, events={"time": ""}).events == [{"time": cell, "label": "a"}]


def test_a_thousands_mark_is_never_guessed(read, write):
    path = write("t.csv", "x;label\n7;a\n1.234;b\n")
    with pytest.raises(InputError, match=r't\.csv:3: "1\.234".*source\.decimal'):
        read(path)
    assert read(path, source={"decimal": ","}).events[1]["x"] == 1234
    assert read(path, source={"decimal": "."}).events[1]["x"] == 1.234
    assert read(write("t.csv", "x;y;label\n1.234;0,5;b\n")).events[0]["x"] == 1234


def test_cells_follow_declared_types_and_missing_markers(read, write):
    path = write("t.csv", "Code,x,land,label\n12,1,NA,a\n1.0,NA,?,\n")
    found = read(path, features={"code": {"type": "category"}}, source={"missing": ["?"]})
    assert found.events == [
        {"code": "12", "x": 1, "land": "NA", "label": "a"},
        {"code": "1.0", "x": None, "land": None, "label": None},
    ]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("x,label\n1,a\n2,b\nabout 3,a\n", 't.csv:4: column "x" holds numbers, but "about 3"'),
        ("x,label\n1 kg,a\n2 kg,b\n", 'because of the unit in "1 kg"'),
        ("x,label\n12.50 CR,a\n7.00 DR,b\n", 'because of the unit in "12.50 CR"'),
        ("x,label\n$1,a\n2 €,b\n", 'mixes "$", "€"'),
        ("name,x,label\np,1,a\nTotal,1,\n", "t.csv:3: read a row of totals"),
        ("Title\nx,label\n1,a\n", "above line 2"),
        ("", "empty"),
    ],
)
def test_doubts_are_warned_of(read, write, text, warning):
    assert warning in read(write("t.csv", text)).warnings


def test_a_broken_row_costs_only_its_own_line(read, write):
    found = read(write("t.csv", 'x,label\n"two\nlines",a\n"open,b\nfine,a\n1,2,3\n"q",b\n"end,a'))
    assert [event["x"] for event in found.events] == ["two\nlines", "fine", "q"]
    assert found.lines == [2, 5, 7]
    assert [rejection.record.offset for rejection in found.rejections] == [4, 6, 8]
    assert "3 cells, expected 2" in found.rejections[1].detail


def test_quotes_that_never_close_are_refused_in_bounded_time(read, write, monkeypatch):
    monkeypatch.setattr("stream_nb.sources.readers.tables.rows._MAX_LINES_READ_AGAIN", 10**5)
    with pytest.raises(InputError, match=r"source\.quotes"):
        read(write("t.csv", "x,label\n1,a\n" + 'a","b\n' * 10_000), source={"separator": ","})


def test_tabs_with_quotes_that_are_only_text(read, write):
    path = write("t", 'ham\t"Hi\nspam\twin\nham\t"so"\nham\tsay "x" now\n')
    found = read(path, source={"columns": "label,text"})
    assert [event["text"] for event in found.events] == ['"Hi', "win", '"so"', 'say "x" now']


def test_a_table_without_a_header(read, write):
    path = write("t.csv", "1,0.5,up\n2,0.7,down\n")
    assert read(path).events[0] == {"column1": 1, "column2": 0.5, "column3": "up"}
    assert read(path, source={"columns": "a,b,label"}).events[0] == {
        "a": 1,
        "b": 0.5,
        "label": "up",
    }
    with pytest.raises(InputError, match=r"3 cells, but source\.columns has 2 names"):
        read(path, source={"columns": "a,label"})


def test_columns_replace_a_skipped_header(read, write):
    path = write("t.csv", "x,x\n1,up\n")
    assert 'repeats "x"' in read(path).warnings
    found = read(path, source={"columns": "x,label", "skip_lines": 1})
    assert found.events == [{"x": 1, "label": "up"}]


def test_a_missing_label_column_lists_the_columns(read, write):
    path = write("t.csv", "text,Kind\x1b\nhi,a\n")
    with pytest.raises(InputError, match=r'no label column "label" among "text", "Kind\\x1b"'):
        read(path, need_label=True)
    assert len(read(path).events) == 1


def test_a_column_called_features_is_a_feature(read, write):
    found = read(write("t.csv", "features,x,label\nwifi,1,a\n"))
    assert found.events == [{"label": "a", "features": {"features": "wifi", "x": 1}}]


def test_another_encoding_is_asked_for_by_line(read, write):
    path = write("t.csv", CLEAN.encode("cp1252"))
    with pytest.raises(InputError, match=r"t\.csv:3: not UTF-8.*source\.encoding"):
        read(path)
    assert read(path, source={"encoding": "cp1252"}).events == EVENTS


def test_whole_dollars_have_thousands_and_errors_are_missing(read, write):
    found = read(write("t.csv", 'x,label\n"$1,234",a\n$56,\\N\n#DIV/0!,#N/A\n$1$,NA\n-$7,a'))
    assert [list(event.values()) for event in found.events] == [
        [1234, "a"],
        [56, None],
        [None, None],
        ["$1$", "NA"],
        [-7, "a"],
    ]


def test_repeated_columns_are_one_field(read, write):
    text = "id,Labels,Labels,n,n,id,label\n1,web,urgent,1,2,1,a\n2,,web,3,,2,b\n3,,,,,4,a"
    found = read(write("jira.csv", text))
    events, (rejection,) = EventBuilder(Settings()).build(found.records)
    assert [(event.id, unpack(event.features)) for event in events] == [
        ("1", {"Labels": "web\nurgent", "n.0": 1, "n.1": 2}),
        ("2", {"Labels": "web", "n.0": 3, "n.1": None}),
    ]
    assert rejection.record.offset == 4


def test_parquet_times_do_not_follow_the_machines_zone(tmp_path):
    path = tmp_path / "t.parquet"
    seen = "'2024-01-01 23:30:00+00'::TIMESTAMPTZ"
    duckdb.sql(f"SELECT {seen} AS seen, {{'at': {seen}}} AS inner").write_parquet(str(path))
    # DuckDB asks for the zone once in a process.
    script = (
        "import sys; from stream_nb.settings import Settings;"
        "from stream_nb.sources import open_log;"
        "print(next(open_log(sys.argv[1:], Settings()).batches()).records[0].body)"
    )
    environment = os.environ | {"TZ": "Asia/Tokyo"}
    printed = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    assert printed.count(b"2024-01-01 23:30:00+00") == 2


def test_parquet_text_is_read_as_numbers_where_they_are_declared(read, tmp_path):
    duckdb.sql("SELECT '$1,234.50' AS x").write_parquet(str(path := tmp_path / "t.parquet"))
    assert read(path, features={"x": {"type": "gaussian"}}).events == [{"x": 1234.5}]


def test_parquet_decimals_without_a_fraction_keep_every_digit(read, tmp_path):
    duckdb.sql(
        f"SELECT {2**60 + 1}::DECIMAL(38, 0) AS id, {10**30 + 1}::DECIMAL(38, 0) AS code, "
        "NULL::DECIMAL(9, 0) AS gap"
    ).write_parquet(str(path := tmp_path / "t.parquet"))
    assert read(path).events == [{"id": 2**60 + 1, "code": str(10**30 + 1), "gap": None}]


def test_batches_of_rows_are_bounded_in_bytes(write, tmp_path):
    table = write("t.csv", "text,label\n" + f"{'word ' * 10_000},a\n" * 100)
    duckdb.sql(f"FROM '{table}'").write_parquet(str(parquet := tmp_path / "t.parquet"))
    for path in (table, parquet):
        sizes = [len(batch.records) for batch in open_log([str(path)], Settings()).batches()]
        assert (sum(sizes), max(sizes) <= 21) == (100, True)
    (batch,) = open_log([str(parquet)], Settings(events={"max_bytes": 1000})).batches()
    assert [rejection.reason for rejection in batch.rejections] == ["too_large"] * 100


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__label__ham lunch, then\n__label__spam win\n", "fastText"),
        ("lunch __label__ham\nwin __label__spam\n", "fastText"),
        ("+1 1:0.5 7:1\n-1 2:1e-3 # note\n", "libsvm"),
        ("% Notes\n\n@RELATION pay\n@attribute x numeric\n@data\n1\n", "ARFF"),
        ('k1\t{"label": "a"}\nnull\t{"label": "b"}\n', "key or another prefix"),
        ('k1:{"label": "a"}\nk2:{"label": "b"}\n', "key or another prefix"),
        ('{"id":1}\t{"label": "a"}\n{"id":2}\t{"label": "b"}\n', "key or another prefix"),
    ],
)
def test_other_formats_are_refused_by_name(read, write, text, cause):
    with pytest.raises(InputError, match=cause):
        read(write("log.txt", text))
