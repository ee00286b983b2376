"""Labels that come by id: late, early, twice, wrong, or not at all."""

import pytest

from stream_nb.engine import room
from stream_nb.engine.join.clock import LEAST_QUORUM
from stream_nb.engine.store import cleaning
from stream_nb.errors import InputError
from stream_nb.metrics.tally import Tally
from tests.support.engine import Stream, counts
from tests.support.events import as_they_arrive, labelled

DAY = 86400
START = 1_700_000_000
CASH, LUNCH = {"text": "win cash now", "amount": 9}, {"text": "lunch at noon", "amount": 2}
HISTORY = [
    {"features": features, "label": label, "time": START + second}
    for second, (features, label) in enumerate([(CASH, "spam"), (LUNCH, "ham")] * 3)
]
QUERY = {"text": "cash for lunch", "amount": 5}
EVENT = {"id": "a", "features": QUERY, "time": START + 10}
HALF_LIVES = pytest.mark.parametrize("half_life", [None, 3, "5s"])


def after(*events, batch=5000, **sections):
    stream = Stream(**sections)
    stream.send(*HISTORY, *events, batch=batch)
    return stream


def label(name, event_id="a", **more):
    return {"id": event_id, "label": name, **more}


@pytest.mark.parametrize("batch", [1, 5000])
@pytest.mark.parametrize(
    "events",
    [
        [EVENT, label("ham")],
        [label("ham"), EVENT],
        [label("ham"), label("ham"), EVENT, label("ham")],
        [label("spam"), label("ham"), EVENT],
        [EVENT, EVENT, label("ham"), EVENT],
        [EVENT, EVENT | label("ham")],
        [EVENT | label("ham")] * 3,
        [label("ham"), EVENT | label("spam"), EVENT | label("spam")],
    ],
    ids=str,
)
def test_a_label_is_learned_and_judged_once(events, batch):
    stream, direct = after(*events, batch=batch), after(EVENT | label("ham"))
    assert counts(stream.model) == counts(direct.model)
    assert stream.tally.confusion == direct.tally.confusion
    assert stream.probabilities(QUERY) == direct.probabilities(QUERY)


@HALF_LIVES
@pytest.mark.parametrize("inside_the_event", [False, True])
def test_corrections_leave_the_counts_of_the_last_label(half_life, inside_the_event):
    later = [it | {"time": START + 20} for it in HISTORY]
    first, *rest = [
        EVENT | label(name) if inside_the_event else label(name)
        for name in ("spam", "spam", "ham", "ham", "ham")
    ]
    stream = after(EVENT, first, *later, *rest, model={"half_life": half_life})
    direct = after(EVENT | label("ham"), *later, model={"half_life": half_life})
    assert counts(stream.model) == pytest.approx(counts(direct.model), rel=1e-12)
    assert stream.tally.count == direct.tally.count, "an event is judged once"
    assert (stream.total("corrected"), stream.total("repeated")) == (1, 3)


@pytest.mark.parametrize("half_life", [None, "5s"])
def test_a_withdrawal_takes_everything_back(half_life):
    later = [it | {"time": START + 1000} for it in HISTORY]
    event = {"id": "a", "features": {"text": "refund cash", "new": True}, "time": START + 999}
    model = {"half_life": half_life, "calibrate": False}
    stream = after(event | label("billing"), *later, {"id": "a", "retract": True}, model=model)
    never = after(*later, model=model)
    assert counts(stream.model) == pytest.approx(counts(never.model), rel=1e-12)
    asked = event["features"]
    assert stream.probabilities(asked) == pytest.approx(never.probabilities(asked), rel=1e-9)


def test_a_withdrawal_under_a_half_life_in_labels_leaves_only_its_tick():
    event = {"id": "a", "features": {"text": "refund"}, "label": "billing"}
    stream = after(event, {"id": "a", "retract": True}, model={"half_life": 1})
    aged = counts(after(model={"half_life": 1}).model)
    expected = {key: n if key[0] == "labels" else n / 2 for key, n in aged.items()}
    assert counts(stream.model) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "outcome"), [(label("ham"), [EVENT | label("ham")]), ({"retract": True}, [])]
)
@pytest.mark.parametrize("overtakes", [False, True])
def test_a_redelivered_event_undoes_no_correction_or_withdrawal(change, outcome, overtakes):
    original, change = EVENT | label("spam"), {"id": "a", **change}
    stream = after(*([change, original] if overtakes else [original, change]), original)
    assert counts(stream.model) == counts(after(*outcome).model)


def test_a_label_after_a_withdrawal_is_learned_but_not_judged():
    stream = after(EVENT, label("spam"), {"id": "a", "retract": True}, label("ham"))
    assert counts(stream.model) == counts(after(EVENT | label("ham")).model)
    assert stream.tally.count == len(HISTORY) + 1


def test_the_same_features_in_another_order_are_a_redelivery():
    shuffled = EVENT | {"features": {"gone": None, "amount": 5.0, "text": QUERY["text"]}}
    assert after(EVENT | label("ham"), shuffled | label("ham")).model.learned == len(HISTORY) + 1


def test_an_id_with_other_features_is_another_event():
    stream = after(EVENT | label("ham"), {"id": "a", "features": CASH, "label": "ham"})
    assert stream.model.learned == len(HISTORY) + 2


@pytest.mark.parametrize("batch", [1, 5000])
def test_a_late_label_is_judged_as_its_event_was_served(batch):
    stream = after()
    a, _, c = stream.send(
        *({"id": name, "features": QUERY} for name in "ab"),
        label("spam", "b"),
        {"id": "c", "features": QUERY},
        label("ham", "a"),
        batch=batch,
    )
    assert c["probabilities"] == pytest.approx(
        after(EVENT | label("spam")).probabilities(QUERY), rel=1e-9
    )
    assert c["probabilities"] != a["probabilities"]
    assert stream.results[-1].outcomes.rows["truth_probability"][-1] == a["probabilities"]["ham"]


def test_a_class_that_was_unknown_when_served_is_a_miss_without_a_log_loss():
    stream = after(EVENT, label("billing"), batch=1)
    assert stream.tally.classes["billing"].recall == 0
    assert stream.results[-1].outcomes.log_losses.tolist() == [
        pytest.approx(float("nan"), nan_ok=True)
    ]


def test_delay_is_measured_between_the_two_times():
    assert after(EVENT, label("ham", time=START + 70)).results[-1].plan.delays.tolist() == [60]


@pytest.mark.parametrize("batch", [1, 5000])
def test_events_and_early_labels_expire_by_age(batch):
    later = {"features": LUNCH, "time": START + 8 * DAY}
    stream = after(
        EVENT, label("ham", "b"), *[later] * (LEAST_QUORUM + 1), label("ham"), batch=batch
    )
    assert stream.model.learned == len(HISTORY)
    assert stream.lost("events") == 1
    assert stream.lost("labels") == 1
    assert stream.store.early_labels == 1


def test_scores_of_many_classes_count_towards_the_bytes():
    stream = Stream(labels={"max_disk_bytes": "150KB"})
    stream.send(*({"features": {"text": f"a w{n}"}, "label": n} for n in range(100)))
    stream.send(*({"id": n, "features": {"text": "a"}} for n in range(100)))
    assert (
        50_000 < sum(table.rows["served_size"].sum() for table in stream.store.tables()) < 100_000
    )


@pytest.mark.parametrize("wild", ["2999-01-01", "2100-01-01", "1970-01-01T00:00:00Z", 1e30])
def test_one_wild_date_wrecks_neither_forgetting_nor_the_label_window(wild):
    def stream(time):
        odd = {"features": LUNCH, "label": "ham", "time": time}
        return after(EVENT, odd, label("spam", time=START + 11), model={"half_life": "1h"})

    assert counts(stream(wild).model) == counts(stream(START + 10).model)


def test_a_jump_in_time_is_believed_when_enough_events_agree():
    moved = [it | {"time": it["time"] + 1000 * DAY} for it in HISTORY * 4]
    assert after(*moved).engine.partition(0).time == moved[-1]["time"]


def test_a_half_life_in_time_needs_times():
    with pytest.raises(InputError, match=r"log:1: model.half_life is a duration.*events.time"):
        Stream(model={"half_life": "7d"}).learn(CASH, "spam")


def test_a_label_whose_id_is_on_another_partition_is_counted():
    stream = after(EVENT, labels={"routing": "key"})
    stream.send(label("ham"), label("ham", "unheard of"), partition=1)
    assert (stream.total("misrouted"), stream.total("early")) == (1, 2)


def test_without_learning_labels_are_judged_and_change_nothing():
    stream = after(EVENT)
    before = counts(stream.model), stream.probabilities(QUERY)
    stream.send(label("ham"), *labelled(20), learning=False)
    assert (counts(stream.model), stream.probabilities(QUERY)) == before
    assert stream.tally.count == len(HISTORY) + 21


@HALF_LIVES
def test_batching_changes_no_join_even_at_the_bounds(half_life, monkeypatch):
    monkeypatch.setattr(room, "_POINTS_IN_CAP", 8)
    # How much room replaced records take does depend on the batches.
    monkeypatch.setattr(cleaning, "_LOGS_SHARE", 10)
    events = [it | {"time": START + n} for n, it in enumerate(as_they_arrive(200, delay=15))]
    sections = {
        "model": {"half_life": half_life, "max_vocabulary": 300},
        "labels": {"window": "90s", "max_disk_bytes": "18KB"},
    }
    streams = [Stream(**sections) for _ in range(3)]
    sent = [
        it.send(*events, batch=size, cut=True)
        for it, size in zip(streams, (2, 7, 5000), strict=True)
    ]
    assert sent[0] == sent[1] == sent[2]
    assert counts(streams[0].model) == counts(streams[1].model) == counts(streams[2].model)
    assert len({stream.lost("labels") for stream in streams}) == 1
    assert streams[0].total("corrected")
    assert streams[0].lost("kept_pushed_out")


def test_a_long_delay_does_not_make_calibration_overshoot():
    events = list(labelled(4000))
    unlabelled = [{"id": it["id"], "features": it["features"]} for it in events[500:2500]]
    late = [label(it["label"], it["id"]) for it in events[500:2500]]
    losses = []
    for middle in (events[500:2500], unlabelled + late):
        stream = Stream()
        stream.send(*events[:500], *middle)
        stream.tally = Tally()
        stream.send(*events[2500:], learning=False)
        losses.append(stream.tally.log_loss)
    assert losses[1] < 1.25 * losses[0]
