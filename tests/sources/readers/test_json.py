import bz2
import gzip
import importlib
import json
import lzma
import os
import random
import sys
import tracemalloc
from itertools import pairwise

import pytest

from stream_nb.errors import InputError
from stream_nb.settings import Settings
from stream_nb.sources import open_log
from stream_nb.sources.lines import read_lines

zstd = importlib.import_module(
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
)

EVENTS = [{"id": f"m{n}", "features": {"text": f"é ]{n}"}, "label": "ab"[n % 2]} for n in range(5)]
LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_pass_untouched_with_their_true_numbers(read, write, end):
    found = read(write("log", "\ufeff" + end.join(['{"a": 1}', "", " \t", "broken", '{"a":2}'])))
    assert [record.value for record in found.records] == [b'{"a": 1}', b"broken", b'{"a":2}']
    assert found.lines == [1, 4, 5]


def test_where_blocks_end_changes_nothing():
    chance = random.Random(1)
    for _ in range(300):
        content = bytes(chance.choices(b"aaab \r\n", k=60))
        cuts = [0, *sorted(chance.sample(range(1, 60), 12)), 60]
        batches = list(read_lines([content[a:b] for a, b in pairwise(cuts)], "log", 5))
        lines = list(enumerate(content.splitlines(), 1))
        assert [(r.offset, r.value) for batch in batches for r in batch.records] == [
            (number, line) for number, line in lines if line.strip() and len(line) <= 5
        ]
        assert [r.record.offset for batch in batches for r in batch.rejections] == [
            number for number, line in lines if len(line) > 5
        ]


def test_a_huge_line_is_rejected_without_being_held(write):
    path = write("log.gz", gzip.compress(b'{"a":"' + b"x" * 60 * 10**6 + b'"}\n{"a":2}\n', 1))
    tracemalloc.start()
    batches = list(open_log([str(path)], Settings()).batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(r.reason, r.record.offset) for r in batches[0].rejections] == [("too_large", 1)]
    assert [(r.value, r.offset) for r in batches[1].records] == [(b'{"a":2}', 2)]
    assert peak < 20 * 10**6


@pytest.mark.parametrize("library", [gzip, bz2, lzma, zstd])
def test_compression_is_told_by_content_and_damage_is_named(read, write, library):
    packed = library.compress(LINES.encode())
    assert read(write("log", packed + packed)).events == EVENTS + EVENTS
    with pytest.raises(InputError, match="cut short or damaged"):
        read(write("log", packed[:-12]))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=2),
        "\n".join(json.dumps(event, indent="\t") for event in EVENTS),
    ],
)
def test_arrays_and_indented_objects(read, write, text):
    found = read(write("log.json", text))
    assert found.events == EVENTS
    assert all("{" in text.split("\n")[line - 1] for line in found.lines)


def test_a_long_array_is_read_across_blocks(read, write):
    events = [{"n": n, "text": "é" * 500} for n in range(2500)]
    found = read(write("log.json", json.dumps(events, indent=1, ensure_ascii=False)))
    assert found.events == events
    assert found.lines[-1] == 2 + 4 * 2499


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": oops}\n]', "log.json:3: not valid JSON"),
        ('[{"a": 1},', "never ends"),
        (LINES.encode("utf-16"), 'set source.encoding = "utf-16"'),
        (b"PK\x03\x04 and so on", "zip archive or workbook is cut short"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, write, content, message):
    with pytest.raises(InputError, match=message):
        read(write("log.json", content))


def test_another_encoding(read, write):
    path = write("log.jsonl", LINES.encode("utf-16"))
    assert read(path, source={"encoding": "utf-16"}).events == EVENTS


def test_a_log_that_starts_in_mid_line_is_still_json(read, write):
    assert read(write("log.1", LINES[9:])).events[1:] == EVENTS[1:]


def test_a_missing_file_is_named_before_anything_is_read(write):
    with pytest.raises(InputError, match=r"absent\.jsonl: cannot read it"):
        open_log([str(write("log", LINES)), "absent.jsonl"], Settings())


def test_progress_rises_to_one_and_files_can_be_read_again(write):
    log = open_log([str(write(name, LINES * 9000)) for name in "ab"], Settings())
    for _ in range(2):
        steps = [(len(batch.records), log.progress) for batch in log.batches()]
        sizes, shares = zip(*steps, strict=True)
        assert (sum(sizes), max(sizes)) == (90_000, 16_384)
        assert list(shares) == sorted(shares)
        assert shares[0] < 0.3
        assert log.progress == 1


@pytest.mark.parametrize("lines", [(b'{"a":1}\n', b'{"a":2}\n'), (b"a\n1\n", b"2\n")])
def test_a_pipe_gives_what_has_arrived(monkeypatch, lines):
    reading_end, writing_end = os.pipe()
    with open(reading_end) as stdin, open(writing_end, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        log = open_log(["-"], Settings())
        batches = log.batches()
        for number, line in enumerate(lines, 1):
            pipe.write(line)
            assert [r.body or json.loads(r.value) for r in next(batches).records] == [{"a": number}]
        assert (log.rereadable, log.progress) == (False, None)
        batches.close()


def test_a_folder_of_logs_is_read_by_name(read, write, tmp_path):
    write("logs/part-1.jsonl.gz", gzip.compress(b'{"n":1}'))
    write("logs/part-0.jsonl", '{"n":0}')
    write("logs/_SUCCESS", "")
    assert read(tmp_path / "logs").events == [{"n": 0}, {"n": 1}]


def test_time_order_merges_files_and_keeps_timeless_records_in_place(read, write):
    first = write("a", '{"n":4,"at":{"t":40}}\n{"n":2,"at":{"t":"1970-01-01T00:00:20Z"}}\n{"n":3}')
    second = write("b", '{"n":5,"at":{"t":40}}\n{"n":1,"at":{"t":"10"}}')
    found = read(first, second, source={"order": "time"}, events={"time": "at.t"})
    assert [event["n"] for event in found.events] == [1, 2, 3, 4, 5]
    assert found.records[0].place == f"{second}:2"
    assert "1 of 5 records have no time" in found.warnings
    assert found.log.progress == 1


def test_a_kcat_dump_gives_the_topics_records(read, write):
    def line(partition, time, **more):
        envelope = {"topic": "t", "partition": partition, "offset": 7, "tstype": "create"}
        return json.dumps(envelope | {"ts": time, "key": None, "payload": '{"a":1}'} | more) + "\n"

    path = write("dump", line(0, 2000, key="k", headers=["h", "v"]) + "oops\n" + line(1, 1500))
    found = read(path)
    first = found.records[0]
    assert (first.value, first.place, first.timestamp) == (b'{"a":1}', "t[0]@7", 2)
    assert (first.key, first.headers) == (b"k", [("h", b"v")])
    assert [rejection.record.offset for rejection in found.rejections] == [2]
    assert "source.order" in found.warnings
    merged = read(path, source={"order": "time"}).records
    assert [(r.partition, r.key) for r in merged] == [(1, None), (0, b"k")]
    assert list(merged[1].headers) == [("h", b"v")]
