"""`labels undo`, `labels erase` and `explain`, on a group with a broker in memory."""

import json
import tempfile
import threading
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

import pytest
import zstandard
from typer.testing import CliRunner

from stream_nb.changelog import repairs, stores
from stream_nb.cli import build_app
from stream_nb.cli.labels import _moment, undo
from stream_nb.errors import InputError, Unavailable
from stream_nb.model.store import saved
from stream_nb.worker.maintenance import Maintenance
from tests.support.engine import Stream, counts
from tests.support.events import labelled
from tests.support.kafka_clients import until
from tests.support.memory_broker.cluster import POINTS
from tests.support.memory_group import MemoryGroup
from tests.worker.streams import by_customer

START = 1_700_000_000
KNOWN = [it | {"time": START + number} for number, it in enumerate(labelled(40))]
SOURCES = {"events": {"label_source": "by"}}
PRIVATE = {"text": "quetzal xylograph word1", "customer": "ursula"}


def unlabelled(events):
    return [{key: it for key, it in event.items() if key != "label"} for event in events]


def labels(events, by, label=None, after=100):
    return [
        {"id": it["id"], "label": label or it["label"], "by": by, "time": it["time"] + after}
        for it in events
    ]


def replayed(events):
    stream = Stream()
    stream.send(*events)
    return counts(stream.model)


@pytest.fixture
def run(monkeypatch):
    def run(group, *arguments):
        monkeypatch.setattr("stream_nb.kafka.connect", group.cluster.connect)
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def poisoned(group):
    """People label the first 30, and then a job calls the last 20 spam."""
    group.send(*unlabelled(KNOWN), *labels(KNOWN[:30], "people"))
    group.send(*labels(KNOWN[20:], "job", "spam", after=1000))
    group.settle()


@pytest.mark.parametrize("routing", ["key", "id"])
def test_undo_restores_what_stood_before_and_a_redelivery_changes_nothing(run, routing):
    with MemoryGroup({"events": 3}, labels={"routing": routing}, **SOURCES) as group:
        group.start(2)
        poisoned(group)
        before = counts(group.model())
        assert "Would undo 20 labels" in run(group, "labels", "undo", "--source=job", "--dry-run")
        assert counts(group.model()) == before != replayed(KNOWN[:30])
        said = run(group, "labels", "undo", "--source=job")
        assert "Undid 20 labels" in said
        assert "with none: 10" in said
        assert counts(group.model()) == replayed(KNOWN[:30])
        group.send(*labels(KNOWN[20:], "job", "spam", after=1000))
        group.settle()
        assert "Undid 0 labels" in run(group, "labels", "undo", "--source=job")
        assert counts(group.model()) == replayed(KNOWN[:30])


def test_undo_keeps_to_its_span(run):
    with MemoryGroup({"events": 2}, **SOURCES) as group:
        group.start()
        poisoned(group)
        span = f"--since={START + 1030}", "--until=2023-11-14T22:30:35Z"
        assert "Undid 5 labels" in run(group, "labels", "undo", "--source=job", *span)
        left = [it | {"label": "spam"} for it in KNOWN[20:30] + KNOWN[35:]]
        assert counts(group.model()) == replayed(KNOWN[:20] + left)


@pytest.mark.parametrize("text", ["20250131", "2025013112", "2025", "2"])
def test_undo_takes_no_date_or_bare_duration_for_an_epoch(text):
    with pytest.raises(InputError, match="expected a time such as"):
        _moment("--since", text)
    assert _moment("--since", "2025-01-31") == _moment("--since", "1738281600") == 1738281600


def test_undo_shows_how_it_read_an_empty_span():
    with pytest.raises(InputError, match=r"\(2999-01-01T00:00:00Z\).*counts back from now"):
        undo("job", since="2999-01-01", until="1h")


def test_undo_says_what_is_too_old_to_reach(run):
    with MemoryGroup({"events": 1}, labels={"keep": "10s"}, **SOURCES) as group:
        group.start()
        group.send(*(it | {"by": "job"} for it in KNOWN))
        group.settle()
        said = run(group, "labels", "undo", "--source=job")
        assert "Undid 11 labels" in said
        assert "Too old to reach: 29" in said
        assert counts(group.model()) == replayed(KNOWN[:29])


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("nth", [3, 4, 5])
def test_an_undo_is_done_once_although_a_commit_fails(run, point, nth):
    with MemoryGroup({"events": 2}, **SOURCES) as group:
        group.start()
        poisoned(group)
        first = group.cluster.commits
        group.cluster.fail_commit(nth, at=point)
        assert "Undid 20 labels" in run(group, "labels", "undo", "--source=job")
        assert group.cluster.commits >= first + nth
        assert counts(group.model()) == replayed(KNOWN[:30])


def test_without_a_worker_nothing_is_changed_then_or_later(run, monkeypatch):
    monkeypatch.setattr(repairs, "ANSWER_SECONDS", 0.2 - 45)
    with MemoryGroup({"events": 1}, **SOURCES) as group:
        group.start()
        poisoned(group)
        group.stop()
        before = counts(group.model())
        with pytest.raises(Unavailable, match="start a worker"):
            run(group, "labels", "undo", "--source=job", "--set=kafka.session_timeout_ms=45000")
        group.start()
        assert counts(group.model()) == before


def on_disk():
    found = []
    for path in Path(tempfile.gettempdir()).rglob("*.db*"):
        with suppress(FileNotFoundError):  # a worker deletes its journal when it closes the file
            found.append(path.read_bytes())
    return b"".join(found)


def readable(group):
    """All that the state topics, the local files and an export hold, unpacked."""
    return b"".join(
        [group.stored(), on_disk(), zstandard.decompress(saved.dumps(group.model())[10:])]
    )


@pytest.mark.parametrize("routing", ["key", "id"])
@pytest.mark.parametrize("chosen", [["--where=customer=ursula"], ["--id=u1", "--id=u2", "--id=u3"]])
def test_erased_values_are_in_no_record_no_file_and_no_export(
    run, routing, chosen, monkeypatch, temporary_folder
):
    monkeypatch.setattr(stores, "_SAVE_BYTES", 0)
    with MemoryGroup({"events": 3}, labels={"routing": routing}) as group:
        group.start()
        first_version = {"id": "u1", "features": PRIVATE | {"text": "zeppelin"}, "label": "ham"}
        private = [{"id": it, "features": PRIVATE} for it in ("u1", "u2", "u3")]
        key = by_customer if routing == "id" else itemgetter("id")  # so that some are forwarded
        group.send(*KNOWN[:20], first_version, *private, {"id": "u2", "label": "rare"}, key=key)
        group.send(*KNOWN[20:])
        group.settle()
        words = b"quetzal", b"xylograph", b"ursula", b"zeppelin"
        until(lambda: all(word in on_disk() for word in words))
        group.start(worker={"directory": str(temporary_folder / "second")})
        assert all(word in group.stored() for word in words)
        said = run(group, "labels", "erase", *chosen)
        assert "Erased 4 events, of which 2 had been learned" in said
        assert not any(word in readable(group) for word in words)
        assert counts(group.model()) == replayed(KNOWN)
        assert "reach: 0" in run(group, "labels", "undo", "--source=events", "--dry-run")
        group.stop()
        group.start()
        assert counts(group.model()) == replayed(KNOWN)


def test_erasing_by_an_ignored_field_is_refused(run):
    with MemoryGroup({"events": 1}, features={"customer": {"type": "ignore"}}) as group:
        group.start()
        with pytest.raises(InputError, match="is ignored, so it is never stored"):
            run(group, "labels", "erase", "--where=customer=ursula")


def test_explain_gives_what_was_served_the_reasons_and_the_labels(run):
    with MemoryGroup({"events": 2}, **SOURCES) as group:
        group.start()
        group.send(*labelled(300, seed=1))
        group.settle()
        group.send(*unlabelled(KNOWN[:1]))
        group.settle()
        (served,) = group.predictions()
        waiting = json.loads(run(group, "explain", served["id"], "--json"))
        group.send(*labels(KNOWN[:1], "job", "billing"), *labels(KNOWN[:1], "people", after=200))
        group.settle()
        account = json.loads(run(group, "explain", served["id"], "--json", "--versus=billing"))
        for each in (waiting, account):
            assert each["served"]["label"] == served["label"]
            assert each["served"]["probabilities"] == pytest.approx(served["probabilities"])
        assert account["explanation"]["versus"] == "billing"
        assert [it["source"] for it in account["labels"]] == ["job", "people"]
        assert "not those of the moment" in run(group, "explain", served["id"])
        with pytest.raises(InputError, match="does not remember"):
            run(group, "explain", "nobody")


def test_an_erasure_reaches_events_that_have_yet_to_move_to_their_owners(run, monkeypatch):
    with MemoryGroup({"events": 2}) as group:
        group.start(labels={"routing": "key"})
        group.send(*({"id": f"u{n}", "features": PRIVATE} for n in range(20)), partition=1)
        group.settle()
        group.stop()
        asked, send_to_owners = threading.Event(), Maintenance._send_to_owners
        is_sorted = repairs._is_sorted

        def slowly(work, number):
            while number == 1 and not asked.wait(0.01):
                yield
            yield from send_to_owners(work, number)

        monkeypatch.setattr(Maintenance, "_send_to_owners", slowly)
        monkeypatch.setattr("stream_nb.worker.maintenance._TURN_SECONDS", 0.02)
        monkeypatch.setattr(repairs, "_is_sorted", lambda state: asked.set() or is_sorted(state))
        group.workers += group.launch(), group.launch()
        assert "Erased 20 events" in run(group, "labels", "erase", "--where=customer=ursula")
        assert b"ursula" not in readable(group)
