"""`[classes]` closes the list of classes, and its descriptions answer before any label."""

import math
import pickle
import random

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.errors import InputError
from stream_nb.model.inspect.description import describe
from tests.backtest.conftest import cli as cli
from tests.backtest.conftest import write_log as write_log
from tests.model.teaching import labelled
from tests.support.encoders import FILLERS, TOPICS, tiny_encoder
from tests.support.engine import Stream, counts

CLASSES = {topic: "about " + " ".join(words[:5]) for topic, words in TOPICS.items()}


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    return {"text": {"encoder": str(tiny_encoder(tmp_path_factory.mktemp("encoder")))}}


@pytest.fixture(params=["words", "encoder"])
def features(request, encoded):
    return encoded if request.param == "encoder" else {}


def messages(count, seed=0):
    """Each has two words of its topic, and three that say nothing."""
    draw, events = random.Random(seed), []
    for number in range(count):
        topic = draw.choice(list(TOPICS))
        words = draw.sample(TOPICS[topic], 2) + draw.sample(FILLERS, 3)
        events.append(labelled(topic, text=" ".join(draw.sample(words, 5))) | {"id": number})
    return events


HELD_OUT = messages(300, seed=99)
TEXTS = [it["features"] for it in HELD_OUT]


def accuracy(model):
    return np.mean(np.array(model.predict_many(TEXTS)) == [it["label"] for it in HELD_OUT])


def learn(model, events):
    model.learn_many([it["features"] for it in events], [it["label"] for it in events])
    return model


def test_a_description_answers_before_any_label(features):
    stream = Stream(classes=CLASSES, features=features)
    prediction = stream.predict({"text": "my parcel is not here"})
    assert prediction["label"] == "delivery"
    assert prediction["probabilities"].keys() == CLASSES.keys()
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)


def test_only_an_encoder_knows_words_that_no_description_has(encoded):
    texts = [words[-1] for words in TOPICS.values()]
    assert NaiveBayes(encoded, classes=CLASSES).predict_many(texts) == list(TOPICS)
    even = pytest.approx(dict.fromkeys(TOPICS, 0.2))
    assert NaiveBayes(classes=CLASSES).predict_proba_many(texts) == [even] * 5


@pytest.mark.parametrize("name", ["locked_account", "locked-account", "lockedAccount"])
def test_an_empty_description_is_the_name(features, name):
    named = NaiveBayes(features, classes={name: "", "rain": ""})
    spelled_out = NaiveBayes(features, classes={name: "locked account", "rain": "rain"})
    assert named.predict_one("i am locked out of my account") == name
    assert named.predict_proba_many(TEXTS) == spelled_out.predict_proba_many(TEXTS)


def test_each_of_a_list_of_examples_counts(features):
    model = NaiveBayes(features, classes={"x": ["a refund", "the storm"], "y": ["my parcel", ""]})
    assert model.predict_many(["refund", "storm", "parcel"]) == ["x", "x", "y"]


def test_descriptions_without_a_word_say_nothing(features):
    model = NaiveBayes(features, classes=["_", "-"])
    assert model.predict_proba_one("my parcel") == pytest.approx({"_": 0.5, "-": 0.5})


def test_a_table_s_classes_need_no_text():
    model = NaiveBayes(classes=[0, 1, 2])
    assert model.predict_proba_one({"x": 1}) == pytest.approx(dict.fromkeys(range(3), 1 / 3))
    for number in range(60):
        model.learn_one({"x": number % 2 * 5 + number / 60, "y": number % 7}, number % 2)
    assert model.predict_many([{"x": 0.5, "y": 1}, {"x": 5.5, "y": 1}]) == [0, 1]


def test_descriptions_are_no_labels(features):
    model = NaiveBayes(features, classes=CLASSES, min_labels=2, otherwise="review")
    assert (model.predict_one("refund"), model.decide_one("refund")) == ("money", "review")
    assert (model._current().learned, counts(model._current())) == (0, {})
    for text, label in [("cash", "money"), ("fee", "money"), ("rain", "weather")]:
        model.learn_one(text, label)
        assert model.decide_one("refund") == "review"
    model.learn_one("snow", "weather")
    assert (model.decide_one("refund"), model._current().learned) == ("money", 4)


def test_python_refuses_a_label_outside_the_list_and_names_the_nearest():
    model = NaiveBayes(classes=CLASSES)
    with pytest.raises(InputError, match=r'"Delivry" is not in .* the nearest is "delivery"'):
        model.learn_many(["cash", "parcel"], ["money", "Delivry"])
    assert counts(model._current()) == {}


def test_replay_skips_a_label_outside_the_list_and_names_the_nearest(cli, write_log):
    NaiveBayes(classes=CLASSES).save("model.snb")
    late = [{"id": "x", "features": {"text": "rain"}}, {"id": "x", "label": "wether"}]
    log = write_log([labelled("Delivry", text="parcel"), *late, *messages(10)])
    done = cli("replay", log, "--model", "model.snb", "--save-model", "next.snb")
    assert 'the nearest is "delivery"' in done.err
    assert 'the nearest is "weather"' in done.err
    expected = learn(NaiveBayes(classes=CLASSES), messages(10))
    assert counts(NaiveBayes.load("next.snb")._current()) == counts(expected._current())


@pytest.mark.parametrize("seed", range(3))
def test_the_first_labels_do_not_make_it_worse(features, seed):
    model = NaiveBayes(features, classes=CLASSES)
    at_first = accuracy(model)
    assert at_first > 0.7
    for event in messages(25, seed):
        assert accuracy(learn(model, [event])) > at_first - 0.05
    assert accuracy(learn(model, messages(200, seed))) > 0.98


def test_labels_overrule_a_wrong_description(features):
    swapped = CLASSES | {"money": CLASSES["fault"], "fault": CLASSES["money"]}
    model = NaiveBayes(features, classes=swapped)
    assert accuracy(model) < 0.7
    assert accuracy(learn(model, messages(300))) > 0.95


def test_unlearning_every_label_goes_back_to_the_descriptions(features):
    model, events = NaiveBayes(features, classes=CLASSES, calibrate=False), messages(20)
    at_first = model.predict_proba_many(TEXTS)
    assert learn(model, events).predict_proba_many(TEXTS) != at_first
    for event in events:
        model.unlearn_one(event["features"], event["label"])
    assert model.predict_proba_many(TEXTS) == [pytest.approx(it) for it in at_first]


def test_descriptions_do_not_fade(features):
    model = NaiveBayes(features, classes=CLASSES, half_life=1, calibrate=False)
    learn(model, [labelled("money", amount=1)] * 300)
    assert model._current().clock.era > 0
    assert model.predict_one("rain snow") == "weather"


@pytest.mark.parametrize("labels", [0, 3, 40])
def test_a_saved_or_pickled_model_goes_on_bit_for_bit(features, labels, tmp_path):
    model = learn(NaiveBayes(features, classes=CLASSES), messages(labels))
    model.save(tmp_path / "model.snb")
    copies = NaiveBayes.load(tmp_path / "model.snb"), pickle.loads(pickle.dumps(model))
    for events in ([], messages(30, seed=1)):
        found = [learn(own, events).predict_proba_many(TEXTS) for own in (model, *copies)]
        assert found[0] == found[1] == found[2]


def test_any_batching_gives_the_same_bits(features):
    events = [it | {"label": None} if it["id"] % 3 == 0 else it for it in messages(60)]
    events += [{"id": 3, "label": "money"}, {"id": 4, "retract": True}, *messages(70, 1)[60:]]
    found = [Stream(classes=CLASSES, features=features).send(*events, batch=n) for n in (1, 7, 99)]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("labels", [0, 10])
def test_a_changed_description_acts_as_if_it_had_always_been_so(features, labels, tmp_path):
    changed = CLASSES | {"money": "thunder frost", "other": "the price"}
    before, always = (
        learn(NaiveBayes(features, classes=own, calibrate=False), messages(labels))
        for own in (CLASSES, changed)
    )
    before.save(tmp_path / "model.snb")
    found = NaiveBayes.load(tmp_path / "model.snb", classes=changed).predict_proba_many(TEXTS)
    assert found == [pytest.approx(it) for it in always.predict_proba_many(TEXTS)]
    assert found != before.predict_proba_many(TEXTS)


def test_a_class_that_leaves_the_list_is_no_longer_predicted(features):
    model = learn(NaiveBayes(features, classes=CLASSES), messages(100))
    model.mutate({"classes": {name: CLASSES[name] for name in ("money", "fault")}})
    assert model.predict_proba_one("rain").keys() == {"money", "fault"}
    assert model.predict_many(["cash rain snow", "crash rain snow"]) == ["money", "fault"]


def test_a_class_that_joins_the_list_keeps_its_type(tmp_path):
    model = NaiveBayes(classes=[1, 2])
    model.save(tmp_path / "model.snb")
    model.mutate({"classes": [1, 2, 3]})
    loaded = NaiveBayes.load(tmp_path / "model.snb", classes=[1, 2, 3])
    loaded.save(tmp_path / "model.snb")
    for own in (model, loaded, NaiveBayes.load(tmp_path / "model.snb")):
        assert list(own.predict_proba_one("hello")) == [1, 2, 3]


def test_a_merged_class_gives_its_description_to_its_heir(features):
    model = NaiveBayes(features, classes=CLASSES, merge_classes={"weather": "fault"})
    assert model.predict_many(["rain", "crash"]) == ["fault", "fault"]
    assert "weather" not in model.predict_proba_one("rain")


def test_merging_two_models_counts_the_descriptions_once(features):
    events = messages(30)
    model, other, both = (
        learn(NaiveBayes(features, classes=CLASSES, calibrate=False), own)
        for own in (events[:10], events[10:], events)
    )
    model.merge(other)
    expected = both.predict_proba_many(TEXTS)
    assert model.predict_proba_many(TEXTS) == [pytest.approx(it) for it in expected]


@pytest.mark.parametrize("labels", [0, 30])
def test_an_explanation_names_the_described_word_and_adds_up(features, labels):
    model = learn(NaiveBayes(features, classes=CLASSES), messages(labels))
    why, chances = model.explain_one("my parcel", top=99), model.predict_proba_one("my parcel")
    assert ("text", "parcel") in [(it["field"], it.get("token")) for it in why["for"]]
    weights = sum(part["weight"] for part in why["for"] + why["against"])
    odds = math.log(chances["delivery"] / chances[why["versus"]])
    assert why["prior"] + weights == pytest.approx(odds)


@pytest.mark.parametrize("labels", [0, 2])
def test_inspection_lists_the_classes_that_have_no_label(features, labels, cli):
    model = learn(NaiveBayes(features, classes=CLASSES), messages(labels))
    described = describe(model._current(), 3)
    assert (described["learned"], list(described["classes"])) == (labels, sorted(CLASSES))
    model.save("model.snb")
    printed = cli("model", "inspect", "model.snb").out
    assert all(name in printed for name in CLASSES)
