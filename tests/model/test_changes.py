"""Fields come and go, and classes merge, without losing the other counts."""

import pickle

import numpy as np
import pytest

from stream_nb.errors import BadEvent, InputError
from stream_nb.model.store import fingerprint, saved
from stream_nb.settings.loading import validate_settings
from tests.model.counts import counts
from tests.model.families import FEATURES, synthetic
from tests.model.teaching import answers, labelled, new_model, reloaded, taught, teach, unlearn
from tests.support.engine import Stream

EVENTS = synthetic(120)
DECLARED = {"colour": {"type": "category"}, "flag": {"type": "boolean"}}
PAIR = {"pair": {"type": "joint", "fields": ["flag", "colour"]}}
IGNORED = {"type": "ignore"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"new": {"type": "poisson"}}),
        ({"new": {"type": "poisson"}}, {}),
        (DECLARED, DECLARED | PAIR),
    ],
)
def test_a_declaration_with_no_counts_comes_and_goes(before, after):
    model = taught(EVENTS, features=before)
    changed = reloaded(model, features=after)
    assert answers(changed, EVENTS) == answers(model, EVENTS)
    assert counts(changed) == counts(model)


@pytest.mark.parametrize("name", ["text", "amount", "colour", "pair"])
def test_an_ignored_field_loses_its_counts_and_no_other_field_does(name):
    model = taught(EVENTS, features=DECLARED | PAIR)
    changed = reloaded(model, features=DECLARED | PAIR | {name: IGNORED})
    # Interactions cannot be parted from a field that they have counted, so they start again.
    lost = name, "(interactions)"
    rest = {key: it for key, it in counts(model).items() if not key[0].startswith(lost)}
    assert counts(changed) == rest != counts(model)
    others = [{"features": {"links": it}} for it in range(4)]
    assert answers(changed, others) == answers(model, others)
    assert changed.calibration.updates == model.calibration.updates > 0


@pytest.mark.parametrize("way", [[DECLARED | PAIR], [DECLARED | {"text": IGNORED}, DECLARED]])
def test_an_event_is_not_unlearned_from_a_field_that_came_after_it(way):
    model = new_model(features=DECLARED)
    earlier = teach(model, EVENTS[:60])
    for features in way:
        model = reloaded(model, features=features)
    later = teach(model, EVENTS[60:])
    model = reloaded(model)
    unlearn(model, earlier)
    assert counts(model) == pytest.approx(counts(taught(EVENTS[60:], features=way[-1])))
    unlearn(model, later)
    assert counts(model) == {}


def test_a_change_of_meaning_lists_each_setting():
    model = taught(EVENTS, features=DECLARED)
    features = {"text": {"tokenizer": "words"}, "flag": DECLARED["flag"], "unused": {}}
    with pytest.raises(fingerprint.ChangedMeaning) as refusal:
        reloaded(model, model={"half_life": "1d"}, features=features)
    assert sorted(pickle.loads(pickle.dumps(refusal.value)).changes) == [
        ("features.colour.type", "category", None),
        ("features.text.tokenizer", "default", "words"),
        ("model.half_life", None, "1d"),
    ]


def test_a_joint_of_all_undeclared_features_cannot_lose_one():
    everything = {"all": {"type": "joint", "fields": "*"}}
    model = taught(EVENTS, features=everything)
    assert counts(reloaded(model, features=everything | {"new": IGNORED})) == counts(model)
    with pytest.raises(fingerprint.ChangedMeaning, match=r"features\.flag\.type"):
        reloaded(model, features=everything | {"flag": IGNORED})


def test_a_field_whose_counts_are_gone_may_change_its_type():
    model = taught(EVENTS)
    unlearn(model, teach(model, [labelled("a", code="x")]))
    assert reloaded(model, features={"code": {"type": "poisson"}}).learned == len(EVENTS)


@pytest.mark.parametrize("merges", [{"c": "a"}, {"c": ""}, {"a": "new", "b": "a"}])
@pytest.mark.parametrize("family", FEATURES)
def test_merged_classes_count_as_if_they_had_always_been(family, merges):
    sections = {"model": {"merge_classes": merges}, "features": FEATURES[family]}
    model = taught(EVENTS, features=FEATURES[family])
    merged, into_empty = reloaded(model, **sections), new_model(**sections)
    saved.merge(into_empty, saved.export(model))
    renamed = [it | {"label": merged.classes.merged(it["label"])} for it in EVENTS]
    always = taught([it for it in renamed if it["label"]], **sections)
    assert set(merged.classes.names) == set(always.classes.names) != set(model.classes.names)
    assert counts(merged) == counts(into_empty) == pytest.approx(counts(always))
    again = reloaded(merged)
    assert saved.dumps(reloaded(again)) == saved.dumps(again)
    assert answers(again, EVENTS) == pytest.approx(answers(merged, EVENTS))


def test_a_renamed_class_keeps_its_calibration():
    model = taught(EVENTS)
    renamed = reloaded(model, model={"merge_classes": {"a": "z"}})
    expected = {(n, name.replace("a", "z")): it for (n, name), it in answers(model, EVENTS).items()}
    assert answers(renamed, EVENTS) == expected


def test_a_fixed_class_prior_is_merged_too():
    prior = {"class_prior": {"a": 1, "b": 2, "c": 5}}
    merged = reloaded(taught(EVENTS, model=prior), model=prior | {"merge_classes": {"b": "a"}})
    assert answers(merged, [{"features": {}}]) == pytest.approx({(0, "a"): 3 / 8, (0, "c"): 5 / 8})


def test_a_prediction_from_before_a_merge_is_judged_in_todays_classes():
    before = Stream(taught(EVENTS))
    served = before.send({"id": "x", "amount": 3.5})[0]["probabilities"]
    merged = Stream(reloaded(before.model, model={"merge_classes": {"c": "b"}}))
    merged.engine.partitions = before.engine.partitions
    merged.send({"id": "x", "label": "b"})
    (judged,) = merged.results[-1].outcomes.rows["truth_probability"]
    assert judged == pytest.approx(served["b"] + served["c"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"merge_classes": {"a": "b", "b": "a"}}, '"a" into "b" into "a"'),
        ({"merge_classes": {"a": "a"}}, "never ends"),
        ({"merge_classes": {"": "a"}}, "needs a name"),
        ({"merge_classes": {"a": ""}, "class_prior": {"a": 1}}, "drops every class"),
    ],
)
def test_impossible_merges_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        validate_settings({"model": model})


def test_withdrawn_classes_make_room_for_real_ones():
    model = taught(EVENTS[:50], model={"max_classes": 4})
    for number in range(20):
        names = f"x{number}", f"y{number}"
        model.classes.check(*names)
        updates = teach(model, [labelled(name, text="wau", amount=1.0) for name in names])
        with pytest.raises(BadEvent, match="max_classes"):
            model.classes.check("one too many")
        unlearn(model, updates)
    assert len(model.classes) == 4
    assert sorted(reloaded(model).classes.names) == ["a", "b"]
    model.classes.check("c")
    column = model.classes.add("c")
    model.fit()
    assert not np.any(model.calibration.biases[column])
    teach(model, EVENTS[50:])
    assert counts(model) == pytest.approx(counts(taught(EVENTS)))


def test_a_class_that_is_about_to_be_taught_keeps_its_column():
    classes = new_model(model={"max_classes": 2}).classes
    assert [classes.add("a"), classes.add("b")] == [0, 1]
    with pytest.raises(BadEvent):
        classes.check("c")


def test_the_digest_follows_the_models_settings_alone():
    def digest(**sections):
        return fingerprint.digest(validate_settings(sections))

    same = [{}, {"model": {"alpha": 1}}, {"kafka": {"group": "other"}}]
    assert {digest(**it) for it in same} == {"d905e156"}
    assert digest(features=DECLARED) == digest(features=dict(reversed(DECLARED.items())))
    others = [{"model": {"alpha": 2}}, {"features": {"x": {}}}, {"decision": {"rule": "ml"}}]
    assert len({digest(**it) for it in [{}, *others]}) == 4
