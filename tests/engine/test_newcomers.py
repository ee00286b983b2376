"""Newcomers are taken by column. All must be as if the state machine had taken each of them."""

import random

import pytest

from stream_nb.engine import serving
from stream_nb.engine.ledger import store
from stream_nb.engine.ledger.packing import checked, checked_entries, decoded, encoded
from stream_nb.engine.repair import Erase, Report, repair
from stream_nb.errors import StateError
from tests.support.engine import Stream, counts
from tests.support.events import labelled

START = 1_700_000_000
SETTINGS = {
    "plain": {},
    "crowded": {"labels": {"max_bytes": "150KB"}},
    "a short window": {"labels": {"window": "10m"}, "model": {"half_life": "1h"}},
    "a dropped class": {"model": {"merge_classes": {"billing": ""}}},
    "a cap on classes": {"model": {"max_classes": 2}},
    "edits": {"labels": {"same_id": "update"}},
}


def traffic(seed):
    """Mostly labelled events under new ids, among all that may happen to an id."""
    rng, records = random.Random(seed), []
    for number, event in enumerate(labelled(1800, seed)):
        time = START + number + rng.uniform(-20, 5)
        time += 10**7 * (number > 1290)  # a pause, which the clock first doubts
        event = event | {"id": f"é{number}", "time": time, "by": rng.choice(["rule", "person"])}
        other = f"é{rng.randrange(number + 50)}"
        variants = [
            event | {"id": other},
            event | {"id": None},
            event | {"time": None},
            event | {"id": None, "label": None},
            event | {"features": {"text": None}, "label": None},
            *[event | {"label": None}] * 4,
            {"id": other, "label": event["label"], "time": time},
            {"id": other, "retract": True},
        ]
        records.append(event if rng.random() < 0.5 else rng.choice(variants))
    return records


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("has_journal", [False, True])
def test_columns_change_no_entry_and_no_answer(name, seed, has_journal, monkeypatch):
    sections = SETTINGS[name] | {"events": {"label_source": "by"}}
    in_columns, built = Stream(**sections), Stream(**sections)
    in_columns.engine.has_journal = has_journal
    monkeypatch.setattr(serving, "takes_notes", lambda models: models is built.engine.models)
    streams, records = (in_columns, built), traffic(seed)
    for start, end, learning in ((0, 600, True), (600, 900, False), (900, None, True)):
        part = records[start:end]
        ours, theirs = (it.send(*part, batch=300, learning=learning) for it in streams)
        assert ours == theirs
        ours, theirs = (it.engine.ledger(0) for it in streams)
        assert encoded(ours) == encoded(theirs)
        assert (ours.timeline, ours.claims, ours.size) == (
            theirs.timeline,
            theirs.claims,
            theirs.size,
        )
    for ours, theirs in zip(in_columns.results, built.results, strict=True):
        assert not theirs.plan.newcomers
        assert described(ours.plan) == described(theirs.plan)
        assert decoded(ours.entries) == (decoded(theirs.entries) if has_journal else [])
    # Not where a class is new or refused, nor where a time is doubted.
    by_column = [n for n, it in enumerate(in_columns.results) if it.plan.newcomers]
    assert by_column == ([] if name == "a cap on classes" else [1, 2, 3, 5])
    assert counts(in_columns.model) == counts(built.model)
    assert in_columns.tally.confusion == built.tally.confusion


def described(plan):
    names = [*plan.classes, None]
    steps = [(names[label], change, *rest) for change, label, *rest in plan.steps.tolist()]
    return steps, plan.features, plan.labels, plan.losses


def with_blocks():
    stream = Stream()
    stream.send(*traffic(0)[:1200], batch=300)
    return stream.engine


@pytest.mark.parametrize("page_bytes", [5000, 10**6])
@pytest.mark.parametrize("fresh_bytes", [1000, 10**9], ids=["compressed", "fresh"])
def test_a_ledger_with_blocks_is_restored_from_its_pages(page_bytes, fresh_bytes, monkeypatch):
    expected = list(with_blocks().ledger(0))
    monkeypatch.setattr(store, "_FRESH_BYTES", fresh_bytes)
    engine = with_blocks()
    restored = engine.new_ledger()
    for page in engine.ledger(0).pages(page_bytes):
        restored.write(checked(page))
    assert list(restored) == expected
    assert restored.find([it.key for it in expected]) == {it.key: it for it in expected}


def test_a_page_keeps_nothing_of_an_entry_that_has_left_its_block():
    stream = Stream().learn({"text": "first"}, "ham")
    stream.send(*({"id": f"id{n}.", "features": {"text": f"word{n}."}} for n in range(200)))
    for plan in filter(None, repair(stream.engine, 0, Erase(["id7."]), Report())):
        stream.engine.remember(stream.engine.run(plan))
    (page,) = stream.engine.ledger(0).pages()
    assert len(page) < len(decoded(page)) == 199
    assert b"word8." in b"".join(page)
    assert b"word7." not in b"".join(page)
    assert b"id7." not in b"".join(page)


def test_a_damaged_block_is_refused_or_can_be_read():
    stream, rng, refused = Stream().learn({"text": "first"}, "ham"), random.Random(0), 0
    events = [{"id": f"é{n}", "features": {"a": n}, "label": "ham" * (n % 2)} for n in range(70)]
    stream.send(*events)
    block = stream.results[-1].entries[-1]
    assert len(decoded([block])) == 6
    for _ in range(1500):
        damaged = bytearray(block)
        damaged[rng.randrange(len(block))] = rng.choice([0, 0x7F, 0xFF, rng.randrange(256)])
        try:
            checked([bytes(damaged)])
        except StateError:
            refused += 1
        else:
            assert len(checked_entries(encoded(decoded([bytes(damaged)])))) == 6
    assert 0 < refused < 1500
