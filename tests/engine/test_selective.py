"""Thresholds, the audit sample, and labels that come only for mistakes."""

import random

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.engine.engine import Engine
from stream_nb.errors import InputError
from stream_nb.metrics.estimates import ACCURACY, Sample, Samples
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings
from stream_nb.starting import first_engine
from tests.support.engine import TEXTBOOK, Stream, counts
from tests.support.events import labelled

THRESHOLDS = {"rule": "threshold", "otherwise": "review", "thresholds": {"spam": 0.9, "*": 0.6}}
LOSS = {"keep": {"spam": 1}, "remove": {"ham": 9}}
MISTAKES = {"given": "mistakes"}
CONFIRMING = MISTAKES | {"confirm_after": "1h"}
NO_FREE_TEXT = {"features": {"text": {"tokenizer": "words"}}}  # since it has few words
START = 1_700_000_000


def taught(**sections):
    stream = Stream(model=TEXTBOOK, features={"text": {"tokenizer": "words"}}, **sections)
    return stream.learn({"text": "win cash"}, "spam", 3).learn({"text": "nice song"}, "ham", 3)


def unlabelled(event):
    return {key: value for key, value in event.items() if key != "label"}


def warmed_up(**sections):
    stream = Stream(**sections)
    stream.send(*(it | {"time": START} for it in labelled(100, seed=1)))
    stream.tally = Tally()
    return stream


def calibration(stream):
    model = stream.model
    return model.calibration.export(model.classes.keys)


def test_each_class_has_its_threshold_and_the_rest_fall_back():
    stream = taught(decision=THRESHOLDS)
    served = [stream.predict({"text": it}) for it in ("win", "win cash", "song", "hello")]
    assert served[0]["probabilities"]["spam"] == pytest.approx(0.8)
    assert [it["decision"] for it in served] == ["review", "spam", "ham", "review"]
    assert [it["label"] for it in served[:3]] == ["spam", "spam", "ham"]


@pytest.mark.parametrize("otherwise", [{}, {"otherwise": "review"}])
@pytest.mark.parametrize(
    "rule", [{"rule": "risk", "loss": LOSS}, {"rule": "threshold", "thresholds": {"*": 0.9}}]
)
def test_one_spam_label_removes_no_lovely_song(rule, otherwise):
    stream = Stream(decision=rule | otherwise)
    assert stream.predict({"text": "lovely song"})["decision"] == otherwise.get("otherwise")
    stream.learn({"text": "win cash"}, "spam")
    assert stream.predict({"text": "lovely song"})["decision"] == otherwise.get("otherwise")


@pytest.mark.parametrize("batch", [1, 100])
def test_no_action_is_taken_until_two_classes_have_enough_labels(batch):
    events = [{"features": {"text": it}, "label": it} for it in "aaaabbbaa"]
    served = Stream(decision={"min_labels": 3, "otherwise": "wait"}).send(*events, batch=batch)
    assert [it["decision"] for it in served] == ["wait"] * 7 + ["a"] * 2
    assert "min_labels" in served[6]["reason"]


def test_a_model_with_thresholds_decides_alike_in_python_and_from_its_file(tmp_path):
    features = {"text": {"tokenizer": "words"}}
    model = NaiveBayes(features, **TEXTBOOK, **THRESHOLDS)
    model.learn_many(["win cash"] * 3, ["spam"] * 3)
    assert model.decide_one("win cash") == "review"
    model.learn_many(["nice song"] * 3, ["ham"] * 3)
    model.save(tmp_path / "model.snb")
    for each in (model, NaiveBayes.load(tmp_path / "model.snb")):
        decided = [each.decide_one(it) for it in ("win", "win cash", "song")]
        assert decided == ["review", "spam", "ham"]


@pytest.mark.parametrize(
    ("sections", "cure"),
    [
        ({"decision": {"rule": "threshold"}}, "needs a .decision.thresholds"),
        ({"decision": {"thresholds": {"a": 0.5}}}, 'rule = "threshold"'),
        ({"labels": {"confirm_after": "1h"}}, 'given = "mistakes"'),
        ({"labels": CONFIRMING | {"window": "1h"}}, "raise the one"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(sections, cure):
    with pytest.raises(InputError, match=cure):
        validate_settings(sections)


def test_the_audit_draws_its_share_by_id_alone():
    def drawn(text, **audit):
        events = ({"id": n, "features": {"text": text}} for n in range(4000))
        return {it["id"] for it in taught(audit=audit).send(*events) if it.get("audit")}

    sample = drawn("win", share=0.1)
    assert 340 < len(sample) < 460
    assert sample == drawn("song", share=0.1)
    assert sample != drawn("win", share=0.1, seed=1)
    assert not drawn("win")


def test_labels_that_nobody_asked_for_teach_the_counts_and_leave_the_estimates():
    def run(volunteers):
        stream, events = warmed_up(audit={"share": 0.25}), list(labelled(400))
        served = stream.send(*map(unlabelled, events))
        stream.send(
            *(
                {"id": event["id"], "label": event["label"]}
                for event, it in zip(events, served, strict=True)
                if it.get("audit") or (volunteers and it["label"] != event["label"])
            )
        )
        samples = Samples()
        samples.add(stream.results[-1].outcomes)
        return samples[ACCURACY], calibration(stream).updates, stream.model.learned

    asked, volunteered = run(False), run(True)
    assert volunteered[:2] == asked[:2]
    assert volunteered[2] > asked[2]


def test_a_label_is_weighed_as_its_prediction_was_served():
    stream = taught(decision=THRESHOLDS, audit={"share": 0.5, "always": ["review"]})
    texts = ["win", "song"] * 10
    served = stream.send(*({"id": n, "features": {"text": it}} for n, it in enumerate(texts)))
    partitions, stream.engine = (
        stream.engine.partitions,
        Engine(taught(audit={"share": 0.01}).model),
    )
    stream.engine.partitions = partitions
    stream.send(*({"id": n, "label": "ham"} for n in range(20)))
    outcomes = stream.results[-1].outcomes
    weights = [1 if it["decision"] == "review" else 2 * it.get("audit", 0) for it in served]
    assert outcomes.decided["weight"].tolist() == weights
    assert {*weights} == {0, 1, 2}
    assert [outcomes.actions[it] for it in outcomes.decided["action"]] == ["review", "ham"] * 10


@pytest.mark.parametrize(("right", "reviewed"), [(0.998, 0.1), (0.9, 0.3), (0.6, 0)])
def test_the_intervals_hold_the_truth(right, reviewed):
    draw, held, widths = np.random.default_rng(0), 0, []
    for _ in range(300):
        weights = np.where(draw.random(4000) < reviewed, 1, 20)
        hits = draw.random(4000) < np.where(weights == 1, 0.6, right)
        asked = draw.random(4000) < 1 / weights
        sides = weights[asked & hits], weights[asked & ~hits]
        sums = *(it.sum() for it in sides), *((it * (it - 1)).sum() for it in sides)
        estimate = Sample(asked.sum(), *sums).estimate(0.05)
        held += estimate.low <= hits.mean() <= estimate.high
        widths.append(estimate.high - estimate.low)
    assert held >= 0.92 * 300
    assert np.mean(widths) < 0.15


def test_a_reported_mistake_teaches_the_counts_alone():
    stream, events = warmed_up(labels=MISTAKES), list(labelled(20))
    before = calibration(stream)
    stream.send(*map(unlabelled, events), *({"id": it["id"], "label": "ham"} for it in events))
    assert (stream.model.learned, stream.tally.count) == (120, 0)
    assert calibration(stream) == before


def label_in_a_burst(stream, events, wrong):
    """Every prediction gets its label, and the first few labels say that it was wrong."""
    served = stream.send(*map(unlabelled, events))
    for number, answer in enumerate(served):
        label = min(answer["probabilities"], key=answer["probabilities"].get)
        stream.send({"id": answer["id"], "label": label if number < wrong else answer["label"]})


def test_mistakes_whose_labels_lead_their_bursts_are_not_taken_for_reports():
    stream, events = warmed_up(**NO_FREE_TEXT), list(labelled(200))
    for start in range(0, 200, 10):
        label_in_a_burst(stream, events[start : start + 10], wrong=1)
        assert not stream.model.calibration.suspects_only_mistakes
    assert stream.model.classes.weights.sum() == stream.tally.count + 100 == 300


def test_labels_for_every_prediction_end_a_suspicion_that_began_as_they_lagged():
    stream, events = warmed_up(**NO_FREE_TEXT), list(labelled(60))
    label_in_a_burst(stream, events[:22], wrong=7)
    assert any(result.saw_only_mistakes for result in stream.results)
    for event in events[22:]:
        label_in_a_burst(stream, [event], wrong=0)
    assert not stream.model.calibration.suspects_only_mistakes


def at(minutes, name, **more):
    return {"id": name, "time": START + 60 * minutes, **(more or {"features": {"text": "word1"}})}


def test_a_prediction_that_nobody_corrects_counts_as_right_and_teaches_no_count():
    stream = warmed_up(labels=CONFIRMING)
    updates = calibration(stream).updates
    served = stream.send(*(at(0, it) for it in "abcd"), at(1, "a", label="spam"), at(59, "e"))
    assert {it["label"] for it in served[:4]} == {"ham"}
    assert (stream.model.learned, stream.tally.count) == (101, 0)
    learned = counts(stream.model)
    stream.send(at(62, "f"))
    assert stream.tally.confusion == {("ham", "ham"): 3, ("spam", "ham"): 1}
    assert calibration(stream).updates == updates + 4
    assert counts(stream.model) == learned


def test_a_label_after_the_confirmation_is_learned_and_moves_the_figures():
    stream = warmed_up(labels=CONFIRMING)
    stream.send(*(at(0, it) for it in "abc"), at(61, "d"))
    stream.send(at(62, "a", label="spam"), at(62, "b", label="ham"))
    assert stream.tally.confusion == {("ham", "ham"): 2, ("spam", "ham"): 1}
    assert stream.model.learned == 102


def test_silence_is_no_answer_to_an_audit():
    stream = warmed_up(labels=CONFIRMING, audit={"share": 1})
    stream.send(at(0, "a"), at(0, "b"), at(0, "b", label="spam"), at(61, "c"))
    decided = stream.results[-1].outcomes.decided
    assert decided[["weight", "requested"]].tolist() == [(0, False), (1, True)]


def test_batching_changes_no_confirmation_in_any_model():
    draw, timeline = random.Random(0), []
    for minute, event in enumerate(labelled(300)):
        timeline.append((minute, at(minute, event["id"], features=event["features"])))
        for news in ({"label": event["label"]}, {"retract": True}):
            if draw.random() < 0.2:
                timeline.append((minute + draw.uniform(0, 90), {"id": event["id"], **news}))
    events = [event for _, event in sorted(timeline, key=lambda it: it[0])]

    def run(batch):
        sections = {"labels": CONFIRMING, "models": {"next": {"model": {"alpha": 9}}}}
        stream = Stream(**sections)
        stream.engine = first_engine(Model(validate_settings(sections)))
        served = stream.send(*events, batch=batch)
        models = stream.engine.models
        judged = [stream.engine.partitions[0].windows[key].held() for key in models]
        truths = [[it.classes[n] if n >= 0 else None for n in it.rows["truth"]] for it in judged]
        calibrations = [it.calibration.export(it.classes.keys) for it in models.values()]
        return served, truths, calibrations, stream.tally.confusion

    whole = run(1000)
    assert len(whole[1][0]) > 150
    assert whole[1][0] == whole[1][1]
    assert whole == run(1) == run(37)
