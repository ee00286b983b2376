"""Columns that matter together are learned by default, and keep every promise of the counts."""

import json
import math
import pickle

import numpy as np
import pytest

from stream_nb import NaiveBayes, modelfile
from stream_nb.engine.repair import Erase, Undo
from stream_nb.model.families.multivariate.separate import MOST_NUMBERS
from stream_nb.model.families.pairs import MOST_COLUMNS
from stream_nb.model.input.features import pack
from stream_nb.model.input.fields import INTERACTIONS
from stream_nb.model.inspect.description import describe
from stream_nb.model.store import saved
from tests.backtest.conftest import cli as cli
from tests.model.teaching import answers, labelled, new_model, reloaded, taught, teach, unlearn
from tests.support.data import ROOT
from tests.support.engine import Stream, counts

OFF = {"interactions": False}


def xor(random):
    left, right = random.integers(2, size=2).tolist()
    return labelled("ab"[left ^ right], left="lr"[left], right="ud"[right])


def correlated(random):
    """Each number alone has the same distribution in both classes."""
    sign, (x, noise) = random.choice([-1, 1]), random.normal(size=2).tolist()
    return labelled("ab"[int(sign > 0)], x=x, y=float(sign * 0.98 * x + 0.2 * noise))


def mixed(random):
    """Three classes, in which categories and numbers both interact. Any value may be missing."""
    label, left = random.integers(3, size=2).tolist()
    x, y, z = random.normal(size=3).tolist()
    features = {"left": "lmr"[left], "right": "uvw"[(label + left) % 3]}
    features |= {"x": x, "y": (label - 1) * x + y / 2, "z": z + label / 2}
    return labelled("abc"[label], **{k: v for k, v in features.items() if random.random() > 0.1})


def drawn(kind, count, seed=0):
    random = np.random.default_rng(seed)
    return [kind(random) | {"id": f"{seed}-{n}", "time": 1.7e9 + 60 * n} for n in range(count)]


EVENTS, QUERIES = drawn(mixed, 300), drawn(mixed, 30, seed=1)


def accuracy(events, **sections):
    found = Stream(**sections).send(*events)
    right = [ours["label"] == event["label"] for ours, event in zip(found, events, strict=True)]
    return np.mean(right[len(right) // 2 :])


def interactions(model):
    return {key: n for key, n in counts(model).items() if key[:2] in INTERACTIONS}


def same(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9)


def evidence(model, queries=QUERIES):
    """What the interactions say before calibration, once their covariance is up to date."""
    model = reloaded(model)
    unlearn(model, teach(model, [labelled("a", x=0, y=0) | {"time": model.clock.latest}]))
    work = model.score([pack(it["features"]) for it in queries], [0] * len(queries)).work
    return {
        (value["step"], model.fields.names[value["field"]].type, name): row[column]
        for value, row in zip(work.values, work.evidence, strict=True)
        if model.fields.names[value["field"]] in INTERACTIONS
        for name, column in model.classes.columns.items()
    }


@pytest.mark.parametrize(("kind", "least"), [(xor, 0.99), (correlated, 0.88)])
def test_they_are_learned_by_default_and_not_when_turned_off(kind, least):
    events = drawn(kind, 1000)
    assert accuracy(events) > least
    assert accuracy(events, model=OFF) < 0.65


def test_they_cost_nothing_where_the_columns_are_independent():
    def independent(random):
        label = int(random.integers(2))
        numbers = (random.normal(size=6) + label / 2).tolist()
        return labelled("ab"[label], **{f"x{n}": x for n, x in enumerate(numbers)})

    events = drawn(independent, 3000)
    assert accuracy(events) > accuracy(events, model=OFF) - 0.01


@pytest.mark.parametrize("model", [OFF, {"calibrate": False}])
def test_nothing_is_counted_when_they_are_off(model):
    assert interactions(taught(EVENTS))
    assert not interactions(taught(EVENTS, model=model))


def test_missing_numbers_leave_the_others_to_interact():
    def gappy(random):
        event, (before, after) = correlated(random), random.normal(size=2).tolist()
        extras = [{"w": value if random.random() < 0.5 else None} for value in (before, after)]
        return event | {"features": extras[0] | event["features"] | {"z": extras[1]["w"]}}

    assert accuracy(drawn(gappy, 1000)) > 0.86


def test_a_missing_number_is_the_same_however_it_is_written():
    model = taught(EVENTS)
    forms = {}, {"z": None}, {"z": math.nan}, {"z": math.inf}
    first, *others = (answers(model, [labelled("a", x=1, y=-1, **form)]) for form in forms)
    assert others == [first] * 3


def test_the_order_of_the_columns_does_not_matter():
    turned = [it | {"features": dict(reversed(it["features"].items()))} for it in QUERIES]
    model = taught(EVENTS)
    assert answers(model, turned) == same(answers(model, QUERIES))


@pytest.mark.parametrize("outlier", [1, 1e9])
def test_unlearning_gives_the_model_that_never_had_the_labels(outlier):
    model = taught(EVENTS[:100])
    strays = [*drawn(mixed, 20, seed=2), labelled("a", x=outlier, y=-outlier, left="new")]
    updates = teach(model, strays)
    teach(model, EVENTS[100:])
    unlearn(model, updates)
    assert counts(model) == same(counts(taught(EVENTS)))
    assert evidence(model) == same(evidence(taught(EVENTS)))


def test_the_largest_numbers_leave_the_model_usable():
    model = taught([*EVENTS[:100], labelled("a", x=1e300, y=-1e300), *EVENTS[100:]])
    found = answers(reloaded(model), [*QUERIES, labelled("a", x=-1e300, y=1e300)])
    assert sum(found.values()) == pytest.approx(len(QUERIES) + 1)


def test_unlearning_everything_leaves_nothing():
    model = new_model()
    unlearn(model, teach(model, EVENTS))
    assert saved.export(model).tables == {}


@pytest.mark.parametrize("order", [Undo("job"), Erase(where={"user": "eve"})])
def test_undo_and_erase_take_them_out(order):
    stream = Stream()
    stream.send(*EVENTS[:100])
    wrong = [it | labelled("a", **it["features"], user="eve") for it in drawn(mixed, 30, seed=2)]
    stream.send(*wrong, source="job")
    stream.send(*EVENTS[100:])
    assert stream.repair(order).labels == 30
    assert interactions(stream.model) == same(interactions(taught(EVENTS)))


@pytest.mark.parametrize(
    ("features", "value"),
    [({}, "eve"), ({"user": {"type": "category"}}, 7), ({"user": {"type": "binned"}}, 7)],
)
def test_erasing_a_value_of_a_saved_model_purges_its_pairs(features, value):
    kept, erased = (
        labelled("a", user=user, place="here", flag=True) for user in (value * 9, value)
    )
    stream = Stream(reloaded(taught([kept, erased], features=features)))
    assert len(stream.model.keyed["pairs"]) == 9
    stream.predict({"flag": True})
    stream.repair(Erase(where={"user": str(value)}))
    left = interactions(taught([kept], features=features))
    assert len(stream.model.keyed["pairs"]) == 6
    assert interactions(stream.model).keys() == left.keys()


@pytest.mark.parametrize("half_life", [1, "1m"])
def test_they_fade_with_the_half_life(half_life):
    model, expected = taught(EVENTS, model={"half_life": half_life}), {}
    assert model.clock.era > 0
    for age, event in enumerate(EVENTS[:-41:-1]):
        for key, count in interactions(taught([event])).items():
            expected[key] = expected.get(key, 0) + count * 0.5**age
    found = interactions(model)
    assert {key: found.get(key, 0) for key in expected} == same(expected)


def test_a_half_life_lets_them_follow_a_change():
    flipped = [it | {"label": "ba"["ab".index(it["label"])]} for it in drawn(correlated, 600, 1)]
    assert accuracy(drawn(correlated, 400) + flipped, model={"half_life": 30}) > 0.8


@pytest.mark.parametrize("heir", ["a", ""])
def test_merged_classes_are_as_if_they_had_been_so(heir):
    model = reloaded(taught(EVENTS), model={"merge_classes": {"c": heir}})
    renamed = [it | {"label": it["label"].replace("c", heir)} for it in EVENTS]
    always = taught([it for it in renamed if it["label"]])
    assert counts(model) == same(counts(always))
    assert evidence(model) == same(evidence(always))


def test_two_merged_models_are_one_that_learned_both():
    turned = [it | {"features": dict(reversed(it["features"].items()))} for it in EVENTS[150:]]
    model, both = taught(EVENTS[:150]), taught(EVENTS)
    saved.merge(model, saved.export(taught(turned)))
    assert counts(model) == same(counts(both))
    assert evidence(model) == same(evidence(both))


@pytest.mark.parametrize("parameters", [{}, {"half_life": 30}, {"max_pairs": 200}])
def test_a_saved_or_pickled_model_goes_on_bit_for_bit(parameters, tmp_path):
    model, queries = NaiveBayes(**parameters), [it["features"] for it in QUERIES]
    model.learn_many(*zip(*((it["features"], it["label"]) for it in EVENTS[:271]), strict=True))
    model.save(tmp_path / "model.snb")
    copies = NaiveBayes.load(tmp_path / "model.snb"), pickle.loads(pickle.dumps(model))
    for event in EVENTS[271:]:
        expected = model.predict_proba_many(queries)
        assert [copy.predict_proba_many(queries) for copy in copies] == [expected] * 2
        for own in (model, *copies):
            own.learn_one(event["features"], event["label"])


@pytest.mark.parametrize("model", [{}, {"half_life": 1.5}, {"half_life": "1h", "max_pairs": 100}])
def test_any_batching_gives_the_same_bits(model):
    events = [labelled("a", x=1.5) | {"id": "first", "time": 1.7e9}]
    for number, event in enumerate(EVENTS[:150]):
        late = {"late": number % 5} if number > 90 else {}
        label = None if number % 3 == 0 else event["label"]
        events.append(event | labelled(label, **event["features"], **late))
        if number > 20 and number % 4 == 0:
            events.append({"id": f"0-{number - 20}", "label": event["label"]})
        if number > 20 and number % 11 == 0:
            events.append({"id": f"0-{number - 7}", "retract": True})

    def run(batch):
        stream = Stream(model=model)
        return stream.send(*events, batch=batch), counts(stream.model)

    assert run(1) == run(7) == run(5000)


@pytest.mark.parametrize(
    ("kind", "reason"), [(xor, "(pairs of values)"), (correlated, "(the numbers together)")]
)
def test_an_explanation_names_them_and_adds_up(kind, reason):
    stream = Stream(predictions={"explain": True, "explain_top": 100})
    predictions = stream.send(*drawn(kind, 400))[-50:]
    for prediction in predictions:
        why, chances = prediction["explanation"], prediction["probabilities"]
        odds = math.log(chances[prediction["label"]] / chances[why["versus"]])
        weights = sum(part["weight"] for part in why["for"] + why["against"])
        assert why["prior"] + weights == pytest.approx(odds)
    assert sum(it["explanation"]["for"][0]["value"] == reason for it in predictions) > 35


def test_inspection_shows_how_far_they_are_trusted(cli, tmp_path):
    model = taught(drawn(xor, 400))
    described = describe(model, 3)
    assert described["interactions"]["pairs"] > 0.1
    assert [it["name"] for it in described["fields"]] == ["left", "right"]
    assert not [it for own in described["telling"].values() for it in own if "(" in it["field"]]
    modelfile.save(model, tmp_path / "model.snb")
    assert "nteractions" in cli("model", "inspect", "model.snb").out


def wide(random):
    label = random.choice(["a", "b"]).item()
    return labelled(label, **{f"x{n}": x for n, x in enumerate(random.normal(size=100).tolist())})


def test_only_the_first_columns_of_a_wide_table_interact():
    model = taught(drawn(wide, 1))
    assert len(model.keyed["pairs"]) == MOST_COLUMNS * (MOST_COLUMNS + 1) // 2
    numbers = {name for key in interactions(model) if key[1] == "covariance" for name, _ in key[2]}
    assert len(numbers) == MOST_NUMBERS


def test_the_cap_on_pairs_holds_and_unlearning_stays_sound():
    model = new_model(model={"max_pairs": 1000})
    updates = teach(model, drawn(wide, 60))
    assert 500 < model.sizes()["pairs"][0] <= 1000
    assert model.cap_hits()["pairs"] > 0
    unlearn(model, updates)
    assert counts(model) == {}


def test_a_model_without_them_gains_them_with_no_change_in_its_answers():
    events = drawn(xor, 800)
    before = taught(events[:200], model=OFF)
    model = reloaded(before, model={"interactions": True})
    assert answers(model, events[:20]) == answers(before, events[:20])
    assert accuracy(events[200:], start_from=model) > 0.99


def test_an_event_from_before_they_began_is_not_unlearned_from_them():
    before = new_model(model=OFF)
    updates = teach(before, EVENTS[:100])
    model = reloaded(before, model={"interactions": True})
    unlearn(model, updates[:10])
    teach(model, EVENTS[100:])
    model = reloaded(model)
    unlearn(model, updates[10:])
    assert counts(model) == same(counts(taught(EVENTS[100:])))


def test_in_python_an_event_from_before_leaves_no_negative_sums():
    """Python's `unlearn_one` is not told when its example was learned."""
    model, early = NaiveBayes(interactions=False), [*EVENTS[:50], labelled("a", x=1e4, y=1e4)]
    for event in early:
        model.learn_one(event["features"], event["label"])
    model.mutate({"interactions": True})
    for event in EVENTS[50:70]:
        model.learn_one(event["features"], event["label"])
    for event in early[::-1]:
        model.unlearn_one(event["features"], event["label"])
        for (_, kind, key, _), count in interactions(model._current()).items():
            is_square = kind == "pairs" or key[0] == key[1]
            assert count > 0 or not is_square


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_release_s_model_gains_them_with_no_change_in_its_answers(version):
    folder = ROOT / f"tests/fixtures/v{version}"
    after, model = (
        json.loads((folder / "after.json").read_text()),
        modelfile.load(folder / "model.snb"),
    )
    assert model.settings.model.interacts
    for own in (model, reloaded(model)):
        found = [it["probabilities"] for it in Stream(own).send(*after["queries"])]
        assert found == [same(answer) for answer in after["answers"]]
    assert not interactions(model)
    events = [it | {"time": model.clock.latest} for it in EVENTS[:20]]
    updates = teach(model, events)
    expected = interactions(model)
    assert expected == same(interactions(taught(events)))
    features, label, stamp, _ = updates[0]
    unlearn(model, [(features, label, stamp, 0)])  # the serial of the stored model's first label
    assert interactions(model) == expected


def test_they_start_anew_when_a_column_is_ignored():
    model = new_model()
    updates = teach(model, EVENTS[:100])
    ignoring = {"features": {"x": {"type": "ignore"}}}
    model = reloaded(model, **ignoring)
    assert not interactions(model)
    teach(model, EVENTS[100:])
    unlearn(model, updates)
    assert counts(model) == same(counts(taught(EVENTS[100:], **ignoring)))
