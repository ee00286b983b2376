"""Accidents under default settings, and their repairs. The accidents are synthetic."""

import math
import random

import pytest

from stream_nb.engine import dissent
from stream_nb.engine.repair import Erase, Undo, labels_before
from stream_nb.model.inspect.top_features import top_features
from stream_nb.model.store import saved
from tests.support import harms
from tests.support.engine import TEXTBOOK, Stream, counts, public_stream
from tests.support.events import labelled

BY = {"events": {"label_source": "by"}}


def numbered(name, count=None):
    return [event | {"id": f"m{n}"} for n, event in enumerate(public_stream(name)[:count])]


@pytest.fixture(scope="module")
def sms():
    return numbered("sms")


def asked(events):
    return [{"id": event["id"], "features": event["features"]} for event in events]


def figures(events, answers):
    """Returns the accuracy, the log loss, and how many spam were caught."""
    pairs = list(zip(events, answers, strict=True))
    right = [event["label"] for event, answer in pairs if answer["label"] == event["label"]]
    loss = -sum(math.log(answer["probabilities"][event["label"]]) for event, answer in pairs)
    return len(right) / len(pairs), loss / len(pairs), right.count("spam")


def after(sms, *accident, repair=None, **sections):
    stream = Stream(**BY, **sections)
    stream.send(*sms[:3000], *accident)
    if repair:
        stream.repair(repair)
    return figures(sms[3500:], stream.send(*asked(sms[3500:])))


@pytest.mark.parametrize("half_life", [None, 300, 100_000])
@pytest.mark.parametrize("way", ["undone", "withdrawn", "corrected", "erased"])
def test_labels_that_are_taken_back_leave_no_harm(sms, way, half_life):
    job, ids = harms.flipped(sms[3000:3500]), [event["id"] for event in sms[3000:3500]]
    records = {
        "withdrawn": [{"id": key, "retract": True} for key in ids],
        "corrected": [{"id": event["id"], "label": event["label"]} for event in sms[3000:3500]],
    }.get(way, [])
    repair, model = {"undone": Undo("job"), "erased": Erase(ids)}.get(way), {"half_life": half_life}
    clean = after(sms, *sms[3000:3500] * (way == "corrected"), model=model)
    accuracy, loss, _ = after(sms, *job, *records, repair=repair, model=model)
    assert after(sms, *job, model=model)[0] < 0.9
    assert accuracy > clean[0] - 0.005
    # The job's labels still aged the others, which a short half-life feels.
    assert loss < clean[1] * (1.5 if half_life == 300 else 1.1)


def test_an_undo_amid_good_labels_leaves_no_harm(sms):
    mixed = [*sms[1000:3000], *harms.flipped(sms[3000:3500])]
    random.Random(0).shuffle(mixed)
    stream = Stream(**BY)
    stream.send(*sms[:1000], *mixed)
    stream.repair(Undo("job"))
    assert figures(sms[3500:], stream.send(*asked(sms[3500:])))[1] < 1.1 * after(sms)[1]


def test_after_an_undo_as_many_tickets_go_to_review_as_before():
    tickets, shares = numbered("banking77", 5000), []
    decision = {"rule": "threshold", "thresholds": {"*": 0.8}, "otherwise": "review"}
    for job in ([], harms.at_random(tickets[3000:4000])):
        stream = Stream(**BY, decision=decision)
        stream.send(*tickets[:3000], *job)
        stream.repair(Undo("job"))
        shares.append(
            sum(one["decision"] == "review" for one in stream.send(*asked(tickets[4000:])))
        )
    assert shares[1] == pytest.approx(shares[0], abs=30)


def test_a_saved_model_goes_back_to_its_own_calibration(sms):
    first = Stream()
    first.send(*sms[:3000])
    stream = Stream(saved.restore(saved.export(first.model)))
    stream.model.calibration.rebase(stream.model.classes.keys)
    job = harms.flipped(sms[3000:3500])
    stream.send(*job, *({"id": event["id"], "retract": True} for event in job))
    query = sms[4000]["features"]
    assert stream.probabilities(query) == pytest.approx(first.probabilities(query))


def test_batching_changes_no_recovery(sms):
    job = harms.flipped(sms[400:500])
    pairs = zip(job, asked(sms[500:600]), strict=True)
    mended = [
        record for wrong, query in pairs for record in ({"id": wrong["id"], "retract": True}, query)
    ]
    sent = [Stream().send(*sms[:400], *job, *mended, batch=size) for size in (7, 5000)]
    assert sent[0] == sent[1]


def test_a_correction_now_and_then_costs_no_refit():
    events, stream = list(labelled(600)), Stream()
    for start in range(0, 600, 30):
        stream.send(*events[start : start + 30], {"id": events[start]["id"], "label": "eggs"})
    assert not any(result.has_refitted for result in stream.results)


def test_a_few_flipped_labels_that_stay_do_little_harm(sms):
    assert after(sms, *harms.flipped(sms[3000:3050]))[0] > after(sms)[0] - 0.03


def test_a_real_reversal_is_followed(sms):
    stream, reversed_ = Stream(**BY, model={"half_life": 300}), harms.flipped(sms[2500:])
    answers = stream.send(*sms[:2500], *reversed_)
    assert figures(reversed_[-1500:], answers[-1500:])[0] > 0.95


def floods(sms):
    spam = next(event for event in sms if event["label"] == "spam")
    return {
        "copies": harms.copies(spam, 10_000),
        "numbered": harms.copies(spam, 10_000, numbered=True),
        "noise": harms.random_words(["spam"] * 2000),
    }


@pytest.mark.parametrize("kind", ["copies", "numbered", "noise"])
def test_a_flood_does_not_drown_a_class(sms, kind):
    (accuracy, _, caught), clean = after(sms, *floods(sms)[kind]), after(sms)
    assert caught >= clean[2] - 15
    assert accuracy > clean[0] - 0.01


@pytest.mark.parametrize("half_life", [None, 20_000])
@pytest.mark.parametrize("kind", ["copies", "numbered", "noise"])
def test_a_flood_is_unlearned_exactly_in_any_order(sms, kind, half_life):
    flood, stream = floods(sms)[kind][:300], Stream(model={"half_life": half_life})
    stream.send(*sms[:1000])
    before, rows = counts(stream.model), len(stream.model.keyed["vocabulary"])
    stream.send(*flood)
    assert stream.results[-1].answer.scored.steps["is_faint"].sum() > 250
    assert all(feature.value for feature in top_features(stream.model, 200)["spam"])
    random.Random(0).shuffle(flood)
    stream.send(*({"id": event["id"], "retract": True} for event in flood))
    assert len(stream.model.keyed["vocabulary"]) == rows
    faded = 2 ** (-300 / half_life) if half_life else 1
    now = counts(stream.model)
    assert now.keys() == before.keys()
    assert now["weight", "spam"] == pytest.approx(before["weight", "spam"] * faded)
    assert half_life or now == before


def test_the_textbook_and_a_table_count_every_copy(sms):
    row = {"features": {"job": "Machine operator and inspector", "city": "Lyon"}, "label": "a"}
    for stream, events in (
        (Stream(model=TEXTBOOK), sms[:1000] + floods(sms)["copies"][:500]),
        (Stream(), [row] * 500),
    ):
        stream.send(*events)
        assert stream.model.classes.weights.sum() == len(events)


def on_mistakes(events, hears=True, batch=5000, **sections):
    stream, answers = Stream(**sections), []
    stream.send(*events[:500])
    for start in range(500, len(events), 100):
        part = events[start : start + 100]
        answers += (own := stream.send(*asked(part)))
        wrong = [e for e, answer in zip(part, own, strict=True) if answer["label"] != e["label"]]
        stream.send(*({"id": e["id"], "label": e["label"]} for e in wrong * hears), batch=batch)
    half = len(events) // 2
    return stream, figures(events[-half:], answers[-half:])


@pytest.mark.parametrize("given", ["any", "mistakes"])
@pytest.mark.parametrize("name", ["adult", "sms", "youtube"])
def test_labels_for_mistakes_alone_are_no_worse_than_none(name, given):
    events = numbered(name, 20_000)
    _, frozen = on_mistakes(events, hears=False)
    stream, taught = on_mistakes(events, labels={"given": given})
    assert taught[0] > frozen[0] + {"adult": 0, "sms": -0.005, "youtube": 0.05}[name]
    assert taught[1] < 1.1 * frozen[1]
    assert stream.tally.count < 520
    assert stream.model.calibration.suspects_only_mistakes == (given == "any")


def test_reported_mistakes_are_unlearned_exactly_and_fair_labels_end_the_damping():
    events = numbered("adult", 3000)
    stream, _ = on_mistakes(events[:2000])
    assert counts(on_mistakes(events[:2000], batch=1)[0].model) == counts(stream.model)
    assert stream.model.classes.weights.sum() < 600 < stream.model.learned
    stream.send(*({"id": event["id"], "retract": True} for event in events[500:2000]))
    assert stream.model.classes.weights.sum() == stream.model.learned == 500
    stream.send(
        *asked(events[2000:]), *({"id": e["id"], "label": e["label"]} for e in events[2000:2300])
    )
    assert not stream.model.calibration.suspects_only_mistakes
    assert stream.model.classes.weights.sum() > 780


def test_a_fair_sample_of_labels_loses_no_outcome_to_runs_of_errors():
    events, rng, records = numbered("electricity", 20_000), random.Random(0), []
    for event, earlier in zip(asked(events[5:]), events, strict=False):
        records += [
            event,
            *[{"id": earlier["id"], "label": earlier["label"]}] * (rng.random() < 0.3),
        ]
    stream = Stream()
    stream.send(*asked(events[:5]), *records)
    assert stream.tally.count == stream.model.learned > 5000


def test_the_source_that_disagrees_is_named(sms):
    stream = Stream(**BY)
    stream.send(*(event | {"by": f"agent{n % 2}"} for n, event in enumerate(sms[:3000])))
    stream.send(*harms.flipped(sms[3000:3050]))
    verdicts = sum(map(dissent.verdicts, stream.results[1:]), dissent.verdicts(stream.results[0]))
    assert list(dissent.dissenting(verdicts)) == ["job"]


@pytest.mark.parametrize("kind", ["text", "category"])
def test_erasing_a_value_takes_its_own_counts_from_events_beyond_reach(kind):
    def ticket(key, customer, time):
        features = {"customer": customer, "text": "help"}
        return {"id": key, "features": features, "label": "a", "time": 1.7e9 + time}

    stream = Stream(labels={"keep": "100s"}, features={"customer": {"type": kind}})
    stream.send(ticket("old", "Ursula Smith", 0))
    stream.send(*(ticket(f"t{n}", "Ivo Smith", 5 * n) for n in range(1, 41)))
    stream.send(ticket("new", "Ursula Smith", 201))
    report = stream.repair(Erase(where={"customer": "Ursula Smith"}))
    assert report.events == 1
    assert report.forgotten + labels_before(stream.engine) == 41 - len(stream.store) > 0
    letters = b"".join(own["letters"] for own in saved.export(stream.model).tables.values()).lower()
    assert b"ursul" not in letters
    assert b"ivo smith" in letters


def test_an_event_without_a_known_field_says_so_and_goes_to_review():
    decision = {"rule": "threshold", "thresholds": {"*": 0.6}, "otherwise": "review"}
    stream = (
        Stream(decision=decision).learn({"text": "hello"}, "ham", 9).learn({"text": "win"}, "spam")
    )
    renamed, unknown_words = stream.predict({"body": "win"}), stream.predict({"text": "zebra"})
    assert (renamed["decision"], unknown_words["decision"]) == ("review", "ham")
    assert "renamed" in renamed["reason"]
    assert "reason" not in unknown_words


def test_a_joints_text_is_still_counted(sms):
    events = [event | {"features": event["features"] | {"tenant": "a"}} for event in sms[:1500]]
    stream = Stream(features={"x": {"type": "joint", "fields": ["tenant", "text"]}})
    stream.send(*events)
    assert stream.tally.accuracy > 0.97
