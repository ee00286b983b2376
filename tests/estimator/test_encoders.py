"""A text's encoder, in the Python class and in the models that `replay` saves."""

import math
import pickle
import shutil

import pandas as pd
import pytest

from stream_nb import NaiveBayes, encoders
from stream_nb.errors import InputError, StateError
from tests.backtest.conftest import backtest as backtest
from tests.backtest.conftest import cli as cli
from tests.backtest.conftest import write_log as write_log
from tests.encoders.conftest import start as start
from tests.encoders.conftest import tables as tables
from tests.model.counts import counts
from tests.model.teaching import labelled
from tests.support.encoders import FILLERS, TOPICS, tiny_encoder

# No lesson has a topic's last three words, so only their meaning can place the questions.
LESSONS = [
    (f"{FILLERS[n]} {words[n]} {words[(n + 1) % 7]}", topic)
    for n in range(7)
    for topic, words in TOPICS.items()
]
QUESTIONS = [" ".join(words[7:]) for words in TOPICS.values()]
EVENTS = [labelled(topic, text=text) for text, topic in LESSONS]

pytestmark = pytest.mark.usefixtures("start")


@pytest.fixture
def folder(tmp_path):
    return tiny_encoder(tmp_path / "tiny")


@pytest.fixture(params=["full", "static"])
def features(request, folder):
    return {"text": {"encoder": str(folder), "encoding": request.param}}


def naming(folder):
    return {"text": {"encoder": str(folder)}}


def trained(features, lessons=LESSONS, **parameters):
    model = NaiveBayes(features, **parameters)
    for text, topic in lessons:
        model.learn_one(text, topic)
    return model


def answers(model):
    return [model.predict_proba_one(text) for text in QUESTIONS]


def replace_weights(folder):
    """Puts another encoder in the folder, for a process that starts afterwards."""
    tiny_encoder(folder, seed=1)
    encoders._load.cache_clear()


def test_it_knows_words_that_it_was_never_taught(features):
    assert [trained(features).predict_one(text) for text in QUESTIONS] == list(TOPICS)
    assert trained(None).predict_many(QUESTIONS) != list(TOPICS)


@pytest.mark.parametrize("column", [list, pd.Series, lambda it: pd.Series(it, name="message")])
def test_many_at_once_are_as_one_by_one(features, column):
    model, (texts, topics) = NaiveBayes(features), zip(*LESSONS, strict=True)
    model.learn_many(column(texts), topics)
    assert model.predict_proba_many(QUESTIONS) == answers(model) == answers(trained(features))


def test_unlearning_gives_the_model_that_never_had_the_label(features):
    model = trained(features, [("frost thunder", "money"), *LESSONS], calibrate=False)
    model.unlearn_one("frost thunder", "money")
    never = trained(features, calibrate=False)
    assert counts(model._current()) == pytest.approx(counts(never._current()))
    assert answers(model) == [pytest.approx(it, rel=1e-6) for it in answers(never)]


@pytest.mark.parametrize("text", ["", " ", None, "zzz", 12, ["rain", "fog"]], ids=repr)
def test_any_text_or_none_is_learned_and_unlearned(features, text):
    model = trained(features)
    before = counts(model._current())
    model.learn_one({"text": text, "flag": True}, "money")
    assert sum(model.predict_proba_one({"text": text}).values()) == pytest.approx(1)
    model.unlearn_one({"text": text, "flag": True}, "money")
    assert counts(model._current()) == pytest.approx(before)


def test_an_explanation_names_the_meaning_and_adds_up(features):
    model = trained(features)
    why, chances = model.explain_one("my frost", top=99), model.predict_proba_one("my frost")
    assert (why["for"][0]["field"], why["for"][0]["value"]) == ("text", "(its meaning)")
    weights = sum(part["weight"] for part in why["for"] + why["against"])
    odds = math.log(chances["weather"] / chances[why["versus"]])
    assert why["prior"] + weights == pytest.approx(odds)


def test_a_saved_pickled_or_cloned_model_answers_bit_for_bit(features, tmp_path):
    model = trained(features)
    pickled = pickle.dumps(model)
    model.save(tmp_path / "model.snb")
    encoders._load.cache_clear()
    copies = NaiveBayes.load(tmp_path / "model.snb"), pickle.loads(pickled)
    for copy in (*copies, model.clone(include_attributes=True)):
        assert answers(copy) == answers(model)


def test_a_text_is_encoded_once_for_its_prediction_and_its_label(folder, monkeypatch):
    model, encoder, seen = NaiveBayes(naming(folder)), encoders.load(str(folder)), []
    encode = encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda texts: seen.extend(texts) or encode(texts))
    for text, topic in LESSONS:
        model.predict_one(text)
        model.learn_one(text, topic)
    assert seen == [text for text, _ in LESSONS]


def test_the_same_encoder_is_taken_from_another_folder(folder, tmp_path):
    model = trained(naming(folder))
    model.save(tmp_path / "model.snb")
    expected, pickled = answers(model), pickle.dumps(model)
    moved = naming(shutil.move(folder, tmp_path / "moved"))
    encoders._load.cache_clear()
    assert answers(NaiveBayes.load(tmp_path / "model.snb", features=moved)) == expected
    unpickled = pickle.loads(pickled)
    unpickled.mutate({"features": moved})
    assert answers(unpickled) == expected


def test_another_encoder_or_encoding_is_refused(folder, tmp_path):
    trained(naming(folder)).save(tmp_path / "model.snb")
    other = naming(tiny_encoder(tmp_path / "other", seed=1))
    static = {"text": {"encoder": str(folder), "encoding": "static"}}
    for features in (other, static, {"text": "text"}):
        with pytest.raises(StateError, match=r"features\.text\.encod"):
            NaiveBayes.load(tmp_path / "model.snb", features=features)


def test_other_weights_in_the_same_folder_are_refused_at_once(folder, tmp_path):
    model = trained(naming(folder))
    model.save(tmp_path / "model.snb")
    unpickled = pickle.loads(pickle.dumps(model))
    replace_weights(folder)
    for call in (
        lambda: NaiveBayes.load(tmp_path / "model.snb"),
        lambda: unpickled.learn_one("rain", "weather"),
        lambda: unpickled.predict_one("rain"),
    ):
        with pytest.raises(InputError, match="learned with the encoder whose digest is"):
            call()
    assert counts(unpickled._current()) == counts(model._current())


def test_a_model_without_a_label_takes_any_encoder(folder, tmp_path):
    NaiveBayes(naming(folder), classes=list(TOPICS)).save(tmp_path / "model.snb")
    other = naming(tiny_encoder(tmp_path / "other", seed=1))
    loaded = NaiveBayes.load(tmp_path / "model.snb", features=other)
    assert answers(loaded) == answers(NaiveBayes(other, classes=list(TOPICS)))


def test_models_merge_only_under_one_encoder(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    model = trained(naming(folder), LESSONS[:15], calibrate=False)
    model.merge(trained(naming(copy), LESSONS[15:], calibrate=False))
    both = answers(trained(naming(folder), calibrate=False))
    assert answers(model) == [pytest.approx(it, rel=1e-6) for it in both]
    before = counts(model._current())
    replace_weights(folder)
    with pytest.raises(StateError, match="another encoder"):
        model.merge(trained(naming(folder), calibrate=False))
    assert counts(model._current()) == before


def test_replay_saves_the_model_that_python_learns(features, backtest):
    flags = [f"--set=features.text.{key}={value}" for key, value in features["text"].items()]
    backtest(EVENTS, *flags, "--save-model", "model.snb")
    assert answers(NaiveBayes.load("model.snb")) == answers(trained(features))


def test_replay_takes_a_copy_of_the_encoder_and_refuses_another(folder, tmp_path, backtest, cli):
    backtest(EVENTS, f"--set=features.text.encoder={folder}", "--save-model", "model.snb")
    questions = [labelled(topic, text=text) for topic, text in zip(TOPICS, QUESTIONS, strict=True)]
    _, expected = backtest(questions, "--model", "model.snb")
    assert [it["label"] for it in expected] == list(TOPICS)
    copy = shutil.copytree(folder, tmp_path / "copy")
    replace_weights(folder)
    _, found = backtest(questions, "--model", "model.snb", f"--set=features.text.encoder={copy}")
    assert [it["probabilities"] for it in found] == [it["probabilities"] for it in expected]
    assert "digest" in cli("replay", "log.jsonl", "--model", "model.snb", expect=2).err
    other = f"--set=features.text.encoder={tiny_encoder(tmp_path / 'other', seed=2)}"
    said = cli("replay", "log.jsonl", "--model", "model.snb", other, expect=2).err
    assert "features.text.encoder was" in said


def test_inspection_needs_no_encoder(folder, cli):
    model = trained(naming(folder), classes=list(TOPICS))
    model.save("model.snb")
    digest = encoders.load(str(folder)).digest
    shutil.rmtree(folder)
    encoders._load.cache_clear()
    assert cli("model", "inspect", "model.snb", "--json").json["encoders"] == {"text": digest}
