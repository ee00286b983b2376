"""A user's own vectors: scored as NumPy would, and as exact to undo, merge and save as counts."""

import json
import math
import pickle

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.engine.repair import Erase, Undo
from stream_nb.errors import InputError, StateError
from stream_nb.model.inspect.description import describe
from stream_nb.model.store import saved
from tests.backtest.conftest import cli as cli
from tests.backtest.conftest import write_log as write_log
from tests.model.teaching import answers, labelled, new_model, reloaded, taught, teach, unlearn
from tests.support.engine import Stream, counts

SIZE = 6
FEATURES = {"v": {"type": "vector"}}
PLAIN = {"calibrate": False}
EXACT = {"model": PLAIN, "features": FEATURES}


def points(count, seed=0, classes="abc", offset=0):
    """The classes overlap, and share a covariance that is far from diagonal."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    means, mixing = fixed.normal(size=(3, SIZE)), fixed.normal(size=(SIZE, SIZE))
    events = []
    for number, label in enumerate(random.choice(list(classes), count).tolist()):
        vector = means["abc".index(label)] + random.normal(size=SIZE) @ mixing + offset
        event = labelled(label, v=vector.astype(np.float32).tolist())
        events.append(event | {"id": f"{seed}-{number}", "time": 1.7e9 + 60 * number})
    return events


def flat(events):
    """As the events' reader hands lists on, for a model that is taught directly."""
    return [
        it | {"features": {f"v.{n}": x for n, x in enumerate(it["features"]["v"])}} for it in events
    ]


EVENTS, QUERIES = points(120), points(20, seed=1)


def served(model, queries=QUERIES):
    return answers(model, flat(queries))


def alike(model, other, tolerance=1e-9):
    return served(model) == pytest.approx(served(other), abs=tolerance)


def reference(events, weights):
    """Linear discriminant analysis, with the covariance drawn towards a diagonal prior."""
    x, y = np.array([it["features"]["v"] for it in events]), [it["label"] for it in events]
    names, columns = np.unique(y, return_inverse=True)
    sizes = np.bincount(columns, weights)
    means = (np.eye(len(names))[columns].T * weights) @ x / sizes[:, None]
    scatter = ((x - means[columns]).T * weights) @ (x - means[columns])
    variances = np.diag(np.cov(x.T, aweights=weights, ddof=0))
    freedom, strength = sizes.sum() - len(names), 2.5 * SIZE
    shares = variances ** (sizes.sum() / (sizes.sum() + 20))
    trace = (np.trace(scatter) + variances.sum() / 2) / (freedom + 1)
    covariance = (scatter + strength * np.diag(trace * shares / shares.sum())) / (
        freedom + strength
    )
    expected = {}
    for number, query in enumerate(QUERIES):
        gaps = query["features"]["v"] - means
        distances = (gaps @ np.linalg.inv(covariance) * gaps).sum(axis=1)
        odds = sizes * np.exp(-distances / 2 / (1 + 1 / sizes))
        expected |= {(number, it): p for it, p in zip(names, odds / odds.sum(), strict=True)}
    return pytest.approx(expected, abs=1e-9)


def classifier(events=EVENTS, **parameters):
    model = NaiveBayes(FEATURES, **parameters)
    model.learn_many([it["features"] for it in events], [it["label"] for it in events])
    return model


def probabilities(model):
    return model.predict_proba_many([it["features"] for it in QUERIES])


@pytest.mark.parametrize("count", [12, 120])
def test_the_scores_are_those_of_numpy(count):
    model = taught(flat(EVENTS[:count]), **EXACT)
    assert served(model) == reference(EVENTS[:count], np.ones(count))


@pytest.mark.parametrize("half_life", [20, "20m"])
def test_a_half_life_weighs_the_vectors_by_their_age(half_life):
    model = taught(flat(EVENTS), model=PLAIN | {"half_life": half_life}, features=FEATURES)
    assert served(model) == reference(EVENTS, 0.5 ** (np.arange(120)[::-1] / 20))


def test_rescaling_the_sums_keeps_the_weights():
    events = points(1500)
    model = taught(flat(events), model=PLAIN | {"half_life": 10}, features=FEATURES)
    assert model.clock.era > 0
    assert served(model) == reference(events, 0.5 ** (np.arange(1500)[::-1] / 10))


def test_the_covariance_tells_apart_what_single_numbers_cannot():
    def accuracy(**sections):
        events = points(600)
        found = Stream(**sections).send(*events)
        return np.mean([a["label"] == b["label"] for a, b in zip(found, events, strict=True)][300:])

    assert accuracy(features=FEATURES) > accuracy(model={"interactions": False}) + 0.1


@pytest.mark.parametrize("outlier", [1, 1e12, 1e38])
def test_unlearning_gives_the_model_that_never_had_the_labels(outlier):
    model = new_model(**EXACT)
    teach(model, flat(EVENTS[:50]))
    strays = [*points(10, seed=2), labelled("a", v=[outlier] * SIZE), labelled("z", v=[2] * SIZE)]
    updates = teach(model, flat(strays))
    teach(model, flat(EVENTS[50:]))
    unlearn(model, updates)
    assert served(model) == reference(EVENTS, np.ones(120))


def test_unlearning_everything_leaves_nothing():
    model = new_model(features=FEATURES)
    unlearn(model, teach(model, flat(EVENTS)))
    assert counts(model) == {}
    assert saved.export(model).tables == {}


@pytest.mark.parametrize("order", [Undo("job"), Erase(where={"user": "eve"})])
def test_undo_and_erase_take_the_vectors_out(order):
    stream = Stream(**EXACT)
    stream.send(*EVENTS[:60])
    wrong = [it | labelled("a", **it["features"], user="eve") for it in points(30, seed=2)]
    stream.send(*wrong, source="job")
    stream.send(*EVENTS[60:])
    assert stream.repair(order).labels == 30
    stream.model.purge("user", "eve")
    assert served(stream.model) == reference(EVENTS, np.ones(120))


def test_python_refuses_to_unlearn_a_vector_that_cannot_have_been_learned():
    model = classifier(calibrate=False)
    before = probabilities(model)
    with pytest.raises(InputError, match='counts of "v" do not hold it'):
        model.unlearn_one({"v": [1000] * SIZE}, "a")
    assert probabilities(model) == before
    for event in EVENTS:
        model.unlearn_one(event["features"], event["label"])
    assert probabilities(model) == [{}] * len(QUERIES)


@pytest.mark.parametrize("half_life", [None, 5])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_python_unlearns_every_vector_that_was_learned(half_life, offset):
    events = [*points(40, offset=offset), labelled("a", v=[1e12] * SIZE)]
    model = classifier(events, half_life=half_life)
    for number in np.random.default_rng(0).permutation(len(events)).tolist():
        model.unlearn_one(events[number]["features"], events[number]["label"], number + 1)
    assert counts(model._current()) == {}


def test_merged_classes_are_as_if_they_had_been_one():
    model = reloaded(
        taught(flat(EVENTS), **EXACT),
        model=PLAIN | {"merge_classes": {"c": "a"}},
        features=FEATURES,
    )
    renamed = [it | {"label": it["label"].replace("c", "a")} for it in EVENTS]
    assert served(model) == reference(renamed, np.ones(120))


@pytest.mark.parametrize("offset", [0, np.array([500, 0, 0, 0, 0, 0])])
def test_a_dropped_class_leaves_only_its_share_of_the_covariance(offset):
    events, queries = points(600, offset=offset), points(40, seed=1, offset=offset)
    sections = {"model": PLAIN | {"merge_classes": {"c": ""}}, "features": FEATURES}
    model = reloaded(taught(flat(events), **EXACT), **sections)
    never = taught(flat([it for it in events if it["label"] != "c"]), **EXACT)
    assert counts(model) == pytest.approx(counts(never))
    assert served(model, queries) == pytest.approx(served(never, queries), abs=0.12)
    assert served(reloaded(model), queries) == served(model, queries)


def test_two_merged_models_are_one_that_learned_both():
    first, second = points(50, classes="ab"), points(70, seed=2, classes="cb")
    model = taught(flat(first), **EXACT)
    saved.merge(model, saved.export(taught(flat(second), **EXACT)))
    assert served(model) == reference(first + second, np.ones(120))


@pytest.mark.parametrize("step", [1, -1])
def test_the_older_of_two_merged_models_has_faded(step):
    sections = {"model": PLAIN | {"half_life": "20m"}, "features": FEATURES}
    model, other = [taught(flat(own), **sections) for own in (EVENTS[:70], EVENTS[70:])][::step]
    saved.merge(model, saved.export(other))
    assert served(model) == reference(EVENTS, 0.5 ** (np.arange(120)[::-1] / 20))


def test_a_model_with_longer_vectors_is_not_merged():
    model = classifier()
    before = probabilities(model)
    with pytest.raises(StateError, match='"v" has 7 numbers, and ours has 6'):
        model.merge(classifier([labelled("z", v=[1] * 7)]))
    assert probabilities(model) == before


@pytest.mark.parametrize("parameters", [{}, PLAIN, {"half_life": 30}])
def test_a_saved_or_pickled_model_goes_on_bit_for_bit(parameters, tmp_path):
    model = classifier(EVENTS[:101], **parameters)
    model.save(tmp_path / "model.snb")
    copies = NaiveBayes.load(tmp_path / "model.snb"), pickle.loads(pickle.dumps(model))
    for event in EVENTS[101:]:
        assert [probabilities(copy) for copy in copies] == [probabilities(model)] * 2
        for own in (model, *copies):
            own.learn_one(event["features"], event["label"])
    for copy in copies:
        with pytest.raises(InputError, match="earlier vectors had 6"):
            copy.predict_one({"v": [1, 2]})


@pytest.mark.parametrize("model", [{}, PLAIN, {"half_life": 1.5}, {"half_life": "90s"}])
def test_any_batching_gives_the_same_bits(model):
    events = []
    for number, event in enumerate(EVENTS):
        events.append(event | ({"label": None} if number % 3 == 0 else {}))
        if number % 7 == 0:
            events.append(event | labelled(event["label"], other=number % 2) | {"id": number})
        if number > 20 and number % 4 == 0:
            events.append({"id": f"0-{number - 20}", "label": event["label"]})
        if number > 20 and number % 11 == 0:
            events.append({"id": f"0-{number - 7}", "retract": True})

    def run(batch):
        stream = Stream(model=model, features=FEATURES)
        return stream.send(*events, batch=batch), counts(stream.model)

    assert run(1) == run(7) == run(5000)


@pytest.mark.parametrize("calibrate", [True, False])
def test_an_explanation_adds_up(calibrate):
    model = classifier(calibrate=calibrate)
    for query, chances in zip(QUERIES, probabilities(model), strict=True):
        why = model.explain_one(query["features"])
        (part,) = why["for"] + why["against"]
        assert (part["field"], part["value"]) == ("v", "(a vector)")
        odds = math.log(chances[why["label"]] / chances[why["versus"]])
        assert why["prior"] + part["weight"] == pytest.approx(odds)


def test_inspection_shows_the_length_and_the_counts(cli):
    events = [it | labelled(it["label"], **it["features"], text=it["label"] * 3) for it in EVENTS]
    model = classifier(events)
    described = describe(model._current(), 3)
    (field,) = [it for it in described["fields"] if it["name"] == "v"]
    in_a = sum(it["label"] == "a" for it in events)
    assert (field["dimensions"], field["classes"]["a"]) == (SIZE, {"count": in_a})
    assert "aaa" in [it["value"] for it in described["telling"]["a"]]
    model.save("model.snb")
    assert "vector" in cli("model", "inspect", "model.snb", "--field", "v").out
    assert field in cli("model", "inspect", "model.snb", "--json").json["fields"]


BAD = [
    ([1, 2, 3], '"v" has 3 numbers, but earlier vectors had 6'),
    ([1] * 7, '"v" has 7 numbers, but earlier vectors had 6'),
    ([1, 2, None, 4, 5, 6], 'number 3 of "v" is missing'),
    ([1, 2, 3, 1e39, 5, 6], 'number 4 of "v" is missing, NaN or too large'),
    ("[1, nan, 3, 4, 5, 6]", 'number 2 of "v" is missing, NaN'),
    ([1, 2, "three", 4, 5, 6], '"v" is not a list of numbers'),
    ("a text", '"v" is not a list of numbers'),
    (3.5, "a list of numbers"),
    ([0.5] * 4097, '"v" has over 4,096 numbers'),
    ([[1, 2, 3, 4, 5, 6]], '"v" is not a list of numbers'),
    ([1, 2, 3, 4, 5, 6, [7]], '"v" is not a list of numbers'),
    ({"1": 0.5, "4": 0.1}, '"v" is not a list of numbers'),
]
BAD_IN_PYTHON = [
    (np.array([1, np.nan, 3, 4, 5, 6]), 'number 2 of "v" is missing, NaN'),
    (np.array([1, 2, 3, 4, 5, -np.inf], np.float32), 'number 6 of "v" is missing, NaN'),
    (np.full(SIZE, np.nan), 'number 1 of "v" is missing, NaN'),
    (np.ones((1, SIZE)), '"v" is not a list of numbers'),
    (np.ones(5000), '"v" has over 4,096 numbers'),
]


@pytest.mark.parametrize(("vector", "message"), BAD + BAD_IN_PYTHON, ids=lambda it: str(it)[:20])
def test_python_refuses_a_bad_vector_and_learns_none_of_it(vector, message):
    model, bad = classifier(), {"v": vector, "text": "hello"}
    before = counts(model._current())
    for call in (
        lambda: model.learn_one(bad, "z"),
        lambda: model.learn_many([QUERIES[0]["features"], bad], ["a", "z"]),
        lambda: model.unlearn_one(bad, "a"),
        lambda: model.predict_one(bad),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert counts(model._current()) == before


@pytest.mark.parametrize(("vector", "message"), BAD, ids=lambda it: str(it)[:20])
def test_replay_skips_a_bad_vector(vector, message, cli, write_log):
    def replay(events):
        flags = "--set", "features.v.type=vector", "--json", "--save-model", "model.snb"
        done = cli("replay", write_log(events), *flags)
        return done.err, counts(NaiveBayes.load("model.snb")._current())

    said, learned = replay([*EVENTS[:20], labelled("z", v=vector, text="hello"), *EVENTS[20:40]])
    assert message in said
    assert learned == replay(EVENTS[:40])[1]


def test_replay_takes_the_length_from_a_saved_model(cli, write_log):
    classifier().save("model.snb")
    log = write_log([labelled("a", v=[1, 2]), *QUERIES])
    done = cli("replay", log, "--model", "model.snb", "--save-model", "next.snb")
    assert "earlier vectors had 6" in done.err
    assert NaiveBayes.load("next.snb")._current().learned == 140


def test_in_python_only_a_learned_vector_sets_the_length():
    model = NaiveBayes(FEATURES, classes=["a", "b", "c"])
    model.predict_one({"v": [1, 2]})
    model.predict_many([{"v": [1, 2, 3]}])
    for call in (
        lambda: model.learn_many([{"v": [1]}, {"v": [1, 2]}], ["a", "b"]),
        lambda: model.learn_one({"v": [1, 2]}, "z"),
        lambda: model.unlearn_one({"v": [1, 2]}, "a"),
    ):
        with pytest.raises(InputError):
            call()
    model.learn_one({"v": [1] * SIZE}, "a")
    with pytest.raises(InputError, match="earlier vectors had 6"):
        model.learn_one({"v": [1, 2]}, "a")


def test_an_event_with_a_bad_feature_does_not_set_the_length():
    stream = Stream(features=FEATURES | {"amount": {"type": "gaussian"}})
    stream.send(labelled("a", v=[1, 2], amount="much"), *EVENTS)
    assert (len(stream.rejections), stream.model.learned) == (1, 120)


@pytest.mark.parametrize("form", [np.array, np.float32, tuple, json.dumps])
def test_any_form_of_a_vector_is_the_same_vector(form):
    events = [labelled(it["label"], v=form(it["features"]["v"])) for it in EVENTS]
    assert probabilities(classifier(events)) == probabilities(classifier())


@pytest.mark.parametrize("nothing", [None, [], "", [None] * SIZE, math.nan], ids=repr)
def test_an_event_may_have_no_vector(nothing):
    model = classifier()
    assert model.predict_proba_one({"v": nothing}) == model.predict_proba_one({})


def test_the_longest_vector_is_taken():
    model = NaiveBayes(FEATURES)
    assert model.predict_one({"v": np.ones(4096)}) is None
    with pytest.raises(InputError, match="over 4,096"):
        model.predict_one({"v": np.ones(4097)})
