"""Labels that come long after their events, in any shape, and logs that come twice."""

import csv
import random

import pytest

from stream_nb.engine.store.store import WAITING_LOG
from tests.support.engine import Stream, public_stream

START, DAY = 1_700_000_000, 86400
LITTLE_MEMORY = "--set=labels.max_bytes=200KB"


def late(events, delay):
    records = [(number, event | {"label": None}) for number, event in enumerate(events)]
    for number, event in enumerate(events):
        records.append((number + delay, {"id": event["id"], "label": event["label"]}))
    return [record for _, record in sorted(records, key=lambda pair: pair[0])]


def wide(count):
    rng = random.Random(0)
    return [
        {
            "id": f"e{number}",
            "features": {f"x{field}": rng.random() for field in range(500)},
            "label": f"c{number % 77}",
        }
        for number in range(count)
    ]


def flat(event):
    return {key: value for key, value in event.items() if key != "features"} | event["features"]


def test_wide_events_join_labels_that_are_600_late(backtest):
    summary, _ = backtest(late(wide(700), 600), LITTLE_MEMORY)
    assert summary["scored"] == summary["learned"] == 700


def test_a_wide_event_waits_in_10_kb():
    stream, events = Stream(), wide(100)
    stream.send(*events[:80], *(event | {"label": None} for event in events[80:]))
    print("WIDE", stream.store.logs[WAITING_LOG].extent.size / 20)
    assert 4000 < stream.store.logs[WAITING_LOG].extent.size / 20 <= 10_000


def test_memory_changes_no_answer(backtest, messages):
    records = late(messages(4000), 3000)
    summary, served = backtest(records, LITTLE_MEMORY)
    assert summary["scored"] == 4000
    assert (summary, served) == backtest(records)


def test_a_folder_that_cannot_be_written_matters_only_when_it_is_needed(cli, write_log, messages):
    # A file in the folder's place stops root too, which permissions would not.
    log = write_log(late(messages(4000), 3000))
    flags = "replay", log, "--json", f"--set=worker.directory={log}/cache"
    assert cli(*flags).json["scored"] == 4000
    done = cli(*flags, LITTLE_MEMORY, expect=1)
    assert f"cannot write to {log}/cache" in done.err
    assert "worker.directory" in done.err


@pytest.mark.parametrize(
    "beside",
    [{"reviewer": "bob"}, {"reviewer": "Bo Li", "note": "I am quite sure"}, {"seconds": 4}],
    ids=str,
)
def test_a_flat_label_after_its_window_is_unmatched(backtest, messages, beside):
    events = list(map(flat, messages(300)))
    plain = late(events, 100)
    records = [record | beside if record["label"] else record for record in plain]
    summary, served = backtest(records, "--set=labels.window=1h")
    assert (summary["learned"], summary["predictions"]) == (61, 300)
    assert "239 labels met no event" in "".join(summary["warnings"])
    assert served == backtest(plain, "--set=labels.window=1h")[1]


def test_a_flat_label_before_its_event_waits(backtest, messages):
    events = list(map(flat, messages(300)))
    plain = [events[0] | {"label": None}, *late(events[1:], -5)]
    summary, served = backtest([r | {"reviewer": "bob"} if r["label"] else r for r in plain])
    assert (summary["learned"], summary["predictions"]) == (299, 300)
    assert served == backtest(plain)[1]


@pytest.mark.parametrize(
    ("waiting", "labelled"),
    [
        (lambda n: {"text": "hi"}, lambda n: {"text": "win", "channel": "sms"}),
        (lambda n: {"text": "see you soon"}, lambda n: {"body": "win cash now"}),
        (lambda n: {"text": "hi", "queue": "web"}, lambda n: {"body": "win", "queue": "web"}),
        (
            lambda n: {"text": "see you at lunch tomorrow", "queue": "web", "size": 3},
            lambda n: {"body": "win cash now", "queue": "web", "size": 4},
        ),
        (lambda n: {f"w{n}": 1, f"w{n + 1}": 1}, lambda n: {f"w{n + 500}": 1}),
        (lambda n: {"Size": n, "Age": 3}, lambda n: {"size": n, "age": 4}),
        (lambda n: {f"w{n % 9}": 1}, lambda n: {f"w{n % 12}": 1}),
    ],
    ids=[
        "extra",
        "only one renamed",
        "renamed",
        "longest renamed",
        "sparse",
        "numbers",
        "few and sparse",
    ],
)
def test_a_flat_labelled_event_is_not_taken_for_a_label(backtest, waiting, labelled):
    records = [{"id": f"a{n}"} | waiting(n) for n in range(100)]
    records += [{"id": f"b{n}", "label": f"c{n % 2}"} | labelled(n) for n in range(100)]
    assert backtest(records)[0]["learned"] == 100


@pytest.mark.parametrize("flags", [[], ["--set=model.half_life=7d"], [LITTLE_MEMORY]], ids=str)
@pytest.mark.parametrize("delay", [None, 50])
def test_a_log_of_21_days_that_is_sent_twice_is_learned_once(backtest, messages, flags, delay):
    events = [
        event | {"time": START + 21 * DAY * number // 3000}
        for number, event in enumerate(messages(3000))
    ]
    summary, _ = backtest(2 * (late(events, delay) if delay else events), *flags)
    assert summary["learned"] == summary["scored"] == 3000


def test_sms_in_a_file_of_tickets_and_one_of_reviews(cli):
    events = list(enumerate(public_stream("sms")))
    tickets = [("id", "text"), *((n, event["features"]["text"]) for n, event in events)]
    reviews = [("id", "label"), *((n, event["label"]) for n, event in events)]
    for name, rows in (("tickets.csv", tickets), ("reviews.csv", reviews)):
        with open(name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    summary = cli("replay", "tickets.csv", "reviews.csv", "--json").json
    assert summary["accuracy"] == pytest.approx(0.9885, abs=0.0005)
