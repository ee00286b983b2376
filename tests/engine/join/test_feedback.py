"""Labels as other services send them: with other fields, from ranked sources, and after edits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import Stream, counts
from tests.support.events import labelled

START = 1_700_000_000
HISTORY = [it | {"time": START} for it in labelled(40)]
EVENT = {"id": "m1", "text": "zebra offer", "queue": "web"}
BY = {"events": {"label_source": "by"}}
RANKED = BY | {"labels": {"rank": ["person", "rule"]}}
UPDATES = {"labels": {"same_id": "update"}}


def after(*events, batch=5000, **sections):
    stream = Stream(**sections)
    stream.send(*HISTORY)
    stream.served = stream.send(*events, batch=batch)
    return stream


def learned(*events):
    return counts(after(*events).model)


def label(name, by, time=None, event_id="m1"):
    said = {"retract": True} if name is None else {"label": name}
    return {"id": event_id, "by": by, **said} | ({} if time is None else {"time": START + time})


@pytest.mark.parametrize(
    "beside",
    [
        {"text": None, "queue": None},
        {"features": {}},
        {"features": None},
        {"reviewer": "r7"},
        {"queue": "web"},
        {"queue": "web", "text": None, "reviewer": {"team": "trust"}},
    ],
    ids=str,
)
def test_a_label_joins_beside_null_added_and_echoed_fields(beside):
    stream = after(EVENT, {"id": "m1", "label": "spam"} | beside)
    assert counts(stream.model) == learned(EVENT | {"label": "spam"})
    assert stream.results[-1].labels["joined"] == 1


def test_a_label_that_changes_a_field_is_another_event_and_the_cause_is_named():
    other = {"id": "m1", "queue": "mail", "label": "spam"}
    stream = after(EVENT, other)
    assert counts(stream.model) == learned(other)
    assert stream.results[-1].plan.misses == {("label_differs", "queue"): 1}


def test_an_input_of_labels_may_hold_anything_and_come_first():
    stream = after(inputs={"reviews": {"role": "labels", "id": "case.ref", "label": "verdict"}})
    stream.send({"case": {"ref": "m1"}, "verdict": "spam", "text": "my note"}, source="reviews")
    stream.send(EVENT)
    assert counts(stream.model) == learned(EVENT | {"label": "spam"})


def test_a_record_that_fits_no_rule_is_rejected_and_its_event_is_kept():
    features = {"text": {"type": "text"}, "*": {"type": "ignore"}}
    stray = {"id": "m1", "verdict": "spam"}
    stream = after(EVENT, stray, {"id": "m1", "label": "spam"}, features=features)
    direct = after(EVENT | {"label": "spam"}, features=features)
    assert counts(stream.model) == counts(direct.model)
    assert ["events.label" in it.detail for it in stream.rejections] == [True]


@pytest.mark.parametrize(
    ("sections", "labels", "standing"),
    [
        (BY, [("spam", "a", 1), ("ham", "a", 2), ("spam", "a", 1)], "ham"),
        (BY, [("ham", "a", 2), ("spam", "b", 1)], "ham"),
        (BY, [("ham", "a", 2), ("spam", "b")], "spam"),
        (BY, [("ham", "a", 1), ("spam", "b", 2), (None, "b", 3)], None),
        (RANKED, [("ham", "person", 1), ("spam", "rule", 2)], "ham"),
        (RANKED, [("spam", "rule"), ("ham", "person"), ("spam", "rule")], "ham"),
        (RANKED, [("spam", "rule", 1), ("ham", "person", 2), (None, "person", 3)], "spam"),
        (RANKED, [("ham", "person", 1), (None, "rule", 2)], "ham"),
        (RANKED, [("ham", "rule", 1), ("spam", "unlisted", 2)], "ham"),
    ],
    ids=str,
)
def test_the_standing_label(sections, labels, standing):
    stream = after(EVENT, *(label(*it) for it in labels), **sections)
    assert counts(stream.model) == learned(EVENT | {"label": standing})


def test_a_best_label_survives_a_flood_of_worse_ones():
    flood = [label(("spam", "billing")[n % 2], "rule", n) for n in range(50)]
    stream = after(EVENT, label("ham", "person", 0), *flood, **RANKED)
    assert counts(stream.model) == learned(EVENT | {"label": "ham"})
    assert max(table.rows["history"].max(initial=0) for table in stream.store.tables()) == 8


@pytest.mark.parametrize("batch", [1, 5000])
def test_a_correction_turns_a_miss_into_a_hit_and_a_withdrawal_leaves_the_figures(batch):
    event = {"id": "m1", "features": HISTORY[0]["features"]}
    right = HISTORY[0]["label"]
    stream = after(event, label("other", "rule"), label(right, "person"), batch=batch, **RANKED)
    direct = after(event | {"label": right})
    assert stream.served[0]["label"] == right
    assert stream.tally.confusion == direct.tally.confusion
    window = stream.engine.partitions[0].windows["default"]
    assert len(window.outcomes()) == direct.tally.count
    stream.send(label(None, "person"), label(None, "rule"), batch=batch)
    assert stream.tally.confusion == after().tally.confusion
    assert len(window.outcomes()) == direct.tally.count - 1


def test_labels_without_events_take_up_no_class():
    stream = after(model={"max_classes": 4})
    stream.send(*({"id": f"x{n}", "label": f"class{n}"} for n in range(254)))
    stream.send(EVENT | {"label": "real"})
    assert not stream.rejections
    assert "real" in stream.model.classes.names


def test_labels_without_events_push_no_event_out():
    stream = after(EVENT, labels={"max_disk_bytes": "100KB"})
    stream.send(*({"id": f"x{n}", "label": "spam"} for n in range(2000)))
    assert ("labels_pushed_out", "") in stream.results[-1].plan.misses
    stream.send({"id": "m1", "label": "spam"})
    assert counts(stream.model) == learned(EVENT | {"label": "spam"})


@pytest.mark.parametrize("batch", [1, 5000])
@pytest.mark.parametrize("labelled_first", [False, True])
def test_an_edit_replaces_its_event_keeps_its_label_and_is_judged_once(batch, labelled_first):
    edited, said = EVENT | {"text": "zebra offer, reworded"}, {"id": "m1", "label": "spam"}
    events = (said, edited) if labelled_first else (edited, said)
    stream = after(EVENT, *events, batch=batch, **UPDATES)
    assert counts(stream.model) == learned(edited | {"label": "spam"})
    assert stream.tally.count == after().tally.count + 1


def test_an_older_version_that_comes_again_undoes_no_edit():
    old, new = EVENT | {"time": START + 1}, EVENT | {"text": "reworded", "time": START + 2}
    stream = after(old, new, old, {"id": "m1", "label": "spam"}, **UPDATES)
    assert counts(stream.model) == learned(new | {"label": "spam"})


def test_labelled_events_are_answered_on_request_with_the_likeliest_classes():
    def answers(**predictions):
        result = after(EVENT | {"label": "spam"}, predictions=predictions).results[-1]
        return result.predictions.objects(result.predictions.answered())

    assert not list(answers())
    (whole,), (cut,) = answers(labelled=True), answers(labelled=True, top=2)
    likeliest = sorted(whole["probabilities"].items(), key=lambda it: -it[1])
    assert len(likeliest) == 3
    assert cut["probabilities"] == dict(likeliest[:2])


SOURCES = ("person", "rule", "other", "another")
SAYINGS = st.lists(
    st.tuples(st.sampled_from(("ham", "spam", "billing", None)), st.sampled_from(SOURCES)),
    max_size=6,
)


def standing(sayings, ranked):
    """Worked out apart from the product. The sayings are in order of their dates."""
    if not ranked:
        return sayings[-1][0] if sayings else None
    last_words = {source: (date, name) for date, (name, source) in enumerate(sayings)}
    merit = {"person": 2, "rule": 1}
    live = [(merit.get(by, 0), *word) for by, word in last_words.items() if word[1] is not None]
    return max(live)[2] if live else None


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(SAYINGS, min_size=1, max_size=3), st.booleans(), st.randoms(), st.integers(1, 9))
def test_any_order_gives_the_counts_of_the_standing_labels(histories, ranked, rng, batch):
    events = [{"id": it["id"], "features": it["features"]} for it in labelled(len(histories), 5)]
    records = events + [
        label(name, by, date, event["id"])
        for event, sayings in zip(events, histories, strict=True)
        for date, (name, by) in enumerate(sayings)
    ]
    records += rng.choices(records, k=rng.randrange(6))
    rng.shuffle(records)
    stream, direct = Stream(**(RANKED if ranked else BY)), Stream()
    stream.send(*records, batch=batch)
    pairs = zip(events, histories, strict=True)
    direct.send(*(event | {"label": standing(sayings, ranked)} for event, sayings in pairs))
    assert not stream.rejections
    assert counts(stream.model) == counts(direct.model)
