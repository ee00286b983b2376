"""Newcomers are kept as columns. The ledger must be the same as if each had its entry at once."""

import random

import pytest

from stream_nb.engine import serving
from stream_nb.engine.ledger.store import encoded
from tests.support.engine import Stream, counts
from tests.support.events import labelled

START = 1_700_000_000
SETTINGS = {
    "plain": {},
    "crowded": {"labels": {"max_bytes": "150KB"}},
    "a short window": {"labels": {"window": "10m"}, "model": {"half_life": "1h"}},
    "a dropped class": {"model": {"merge_classes": {"billing": ""}}},
    "edits": {"labels": {"same_id": "update"}},
}


def traffic(seed):
    """Mostly labelled events under new ids, among all that may happen to an id."""
    rng, records = random.Random(seed), []
    for number, event in enumerate(labelled(1500, seed)):
        time = START + number + 10**7 * (number > 1200)  # a pause, which the clock first doubts
        event = event | {"id": f"e{number}", "time": time}
        other = f"e{rng.randrange(number + 50)}"
        variants = [
            event | {"id": other},
            event | {"id": None},
            event | {"time": None},
            event | {"label": None},
            {"id": other, "label": event["label"], "time": time},
            {"id": other, "retract": True},
        ]
        records.append(event if rng.random() < 0.7 else rng.choice(variants))
    return records


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sections", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("has_journal", [False, True])
def test_columns_change_no_entry_and_no_answer(sections, seed, has_journal, monkeypatch):
    in_columns, built = Stream(**sections), Stream(**sections)
    in_columns.engine.has_journal = has_journal
    monkeypatch.setattr(serving, "takes_notes", lambda models: models is built.engine.models)
    streams, records = (in_columns, built), traffic(seed)
    for start, end, learning in ((0, 600, True), (600, 900, False), (900, None, True)):
        part = records[start:end]
        ours, theirs = (it.send(*part, batch=300, learning=learning) for it in streams)
        assert ours == theirs
        ours, theirs = (encoded(it.engine.ledger(0)) for it in streams)
        assert ours == theirs
    for ours, theirs in zip(in_columns.results, built.results, strict=True):
        assert ours.plan.newcomers
        assert not theirs.plan.newcomers
        assert ours.entries == (theirs.entries if has_journal else [])
    assert counts(in_columns.model) == counts(built.model)
    assert in_columns.tally.confusion == built.tally.confusion
