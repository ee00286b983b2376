"""The Python API, as a River user meets it."""

import copy
import doctest
import enum
import math
import pickle
import subprocess
import sys
import warnings
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, evaluate, feature_extraction, metrics, preprocessing

import stream_nb
from stream_nb import InputError, NaiveBayes, StateError, modelfile
from tests.model.families import FEATURES, synthetic
from tests.support.engine import TEXTBOOK, Stream, counts


def taught(events, *arguments, **parameters):
    model = NaiveBayes(*arguments, **parameters)
    for event in events:
        model.learn_one(event["features"], event["label"], event.get("time"))
    return model


def counted(model):
    return counts(model._current())


def mail(**parameters):
    model = NaiveBayes(**parameters)
    model.learn_one({"text": "win cash", "size": 3.0, "new": True}, "spam")
    model.learn_one({"text": "win big", "size": 5.0, "new": True}, "spam")
    model.learn_one({"text": "lunch today", "size": 1.0, "new": False}, "ham")
    return model


def test_rivers_checks_pass_with_none_skipped():
    assert NaiveBayes()._unit_test_skips() == set()
    checks.check_estimator(NaiveBayes())


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/how-to/python.md").read_text().replace("```", "")
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(text, {}, "python.md", None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed


def test_the_public_names_are_few_and_load_lazily():
    assert stream_nb.__all__ == ["InputError", "NaiveBayes", "StateError", "StreamNBError"]
    assert not hasattr(stream_nb, "Other")
    heavy = "import sys, stream_nb; sys.exit(bool({'numpy', 'river'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", heavy], check=True)


@pytest.mark.parametrize("model", [{}, {"half_life": 20}, {"half_life": "30m"}, TEXTBOOK])
def test_results_equal_the_engines(model):
    events = synthetic(1200)
    served = Stream(model=model).send(*events)
    eager, queued = NaiveBayes(**model), taught(events[:-1], **model)
    for event, prediction in zip(events[:200], served, strict=False):
        assert (
            eager.predict_proba_one(event["features"], event["time"]) == prediction["probabilities"]
        )
        eager.learn_one(event["features"], event["label"], event["time"])
    last = events[-1]
    assert queued.predict_proba_one(last["features"], last["time"]) == served[-1]["probabilities"]


def test_in_a_pipeline_under_progressive_validation():
    pipeline = compose.Discard("age_of_domain") | preprocessing.StandardScaler() | NaiveBayes()
    score = evaluate.progressive_val_score(
        datasets.Phishing().take(400), pipeline, metrics.Accuracy() + metrics.LogLoss()
    )
    accuracy, log_loss = score.get()
    assert accuracy > 0.8
    assert log_loss < 0.7


def test_a_pipeline_passes_the_time_on():
    pipeline = compose.Discard("id") | NaiveBayes(half_life="1h")
    pipeline.learn_one({"x": True}, "old", t=0)
    pipeline.learn_one({"x": True}, "new", t=7200)
    assert pipeline.predict_proba_one({}) == pytest.approx({"new": 0.8, "old": 0.2})


class Colour(enum.Enum):
    RED, GREEN = range(2)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([True, False], [True, False]),
        ([1, 0], [1, 0]),
        ([2.5, 1.0], [2.5, 1.0]),
        (["1", "true"], ["1", "true"]),
        ([np.True_, np.int8(7)], [True, 7]),
        ([np.str_("a"), "b"], ["a", "b"]),
        (list(Colour), list(Colour)),
    ],
)
def test_labels_come_back_as_they_were_given(given, expected, tmp_path):
    model = NaiveBayes()
    for word, label in zip(("yes", "no"), given, strict=True):
        model.learn_one(word, label)
    model.save(tmp_path / "model")
    merged = NaiveBayes()
    merged.merge(model)
    copies = [model, merged, pickle.loads(pickle.dumps(model))]
    copies += [] if Colour.RED in given else [NaiveBayes.load(tmp_path / "model")]
    for it in copies:
        why = it.explain_one("yes")
        for found in (
            [it.predict_one("yes"), it.decide_one("no")],
            [why["label"], why["versus"]],
            sorted(it.predict_proba_one("yes"), key=expected.index),
        ):
            assert list(map(repr, found)) == list(map(repr, expected))


def test_labels_that_are_one_key_or_one_name_are_one_class():
    model = NaiveBayes()
    for label in (1, True, 1.0, "1", 0):
        model.learn_one({}, label)
    assert model.predict_proba_one({}) == pytest.approx({0: 0.2, 1: 0.8})


def test_priors_and_losses_name_labels_in_their_own_type():
    loss = {True: {False: 1}, False: {True: 20}}
    model = NaiveBayes(class_prior={True: 0.1, False: 0.9}, rule="risk", loss=loss)
    assert (model.decide_one({}), model.risks_one({}), model.explain_one({})) == (None, {}, None)
    model.learn_many(pd.Series(["a", "b"]), [True, False])
    assert model.risks_one({}) == pytest.approx({True: 0.9, False: 2})
    assert (model.predict_one({}), model.decide_one({})) == (False, True)


def test_numpy_and_pandas_values_and_other_keys_count_like_plain_ones():
    plain = {"0": 1.5, "1": 2, "b": True, "s": "hi", "d": 0.5, "v": [1, 2], "n": {"7": 3}}
    fancy = {
        0: np.float32(1.5),
        np.int64(1): np.uint8(2),
        "b": np.True_,
        "s": np.str_("hi"),
        "d": Decimal("0.5"),
        "v": np.array([1, 2]),
        "n": {7: np.int64(3)},
    }
    missing = dict(zip("pqrtu", (np.nan, pd.NA, pd.NaT, None, -math.inf), strict=True))
    plainly, *others = (
        counted(taught([{"features": x, "label": "a"}]))
        for x in (plain, fancy | missing, pd.Series(fancy))
    )
    assert others == [plainly, plainly]


def test_half_an_emoji_is_no_error():
    model = mail()
    model.learn_one({"text": "win \ud83d", "\ud83d": True}, "spam")
    assert model.predict_one("win \ud83d") == "spam"


def test_a_frame_is_like_its_rows():
    events = synthetic(2500)
    frame = pd.DataFrame([it["features"] for it in events], index=range(7, 2507))
    model = NaiveBayes(half_life="1h")
    times = pd.to_datetime([it["time"] for it in events], unit="s")
    model.learn_many(frame, pd.Series([it["label"] for it in events]), times)
    by_row = taught(events, half_life="1h")
    assert counted(model) == counted(by_row)
    probabilities, labels = model.predict_proba_many(frame), model.predict_many(frame)
    assert list(probabilities.index) == list(labels.index) == list(frame.index)
    for row in (0, 1234, 2499):
        assert probabilities.iloc[row].to_dict() == by_row.predict_proba_one(
            events[row]["features"]
        )
        assert labels.iloc[row] == by_row.predict_one(events[row]["features"])


def test_frames_before_any_label_and_without_rows():
    texts = pd.Series(["win", "lunch"])
    assert NaiveBayes().predict_proba_many(texts).shape == (2, 0)
    assert NaiveBayes().predict_many(texts).isna().all()
    assert mail().predict_proba_many(texts[:0]).shape == (0, 2)
    assert mail().predict_many(texts).tolist() == ["spam", "ham"]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.learn_one({"size": "lots"}, "new"), '"size" is text, expected a number'),
        (lambda it: it.learn_one({"x": object()}, "new"), '"x" is not a boolean'),
        (lambda it: it.learn_one(nested(500), "new"), "nested past"),
        (lambda it: it.learn_one([1, 2], "new"), "not a list"),
        (lambda it: it.learn_one("a", None), "label is missing"),
        (lambda it: it.learn_one("a", np.nan), "label is missing"),
        (lambda it: it.learn_one("a", ["spam"]), "cannot be a list"),
        (lambda it: it.learn_one("a", "x" * 300), "at most 256"),
        (lambda it: it.learn_one("a", "new", t="noon"), "datetime or epoch seconds"),
        (lambda it: it.learn_many(pd.DataFrame({"size": [1, "x"]}), "ab"), 'row 1: "size"'),
        (lambda it: it.learn_many(pd.Series(["a", "b"]), ["spam"]), "2 rows, but y has 1"),
        (lambda it: it.learn_many(pd.Series(["a", "b"]), ["c", "d"]), "max_classes"),
        (lambda it: it.predict_many("one text"), "data frame"),
        (lambda it: it.merge(mail()), "features.size.type"),
        (lambda it: it.merge("file"), "expected a NaiveBayes"),
    ],
)
def test_bad_input_is_refused_at_the_call_and_changes_nothing(call, message):
    model, twin = (mail(features={"size": "gaussian"}, max_classes=3) for _ in range(2))
    with pytest.raises(InputError, match=message):
        call(model)
    assert pickle.dumps(model) == pickle.dumps(twin)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"smothing": "mle"}, "did you mean smoothing"),
        ({"alpha": -1}, "model.alpha"),
        ({"features": {"x": "number"}}, "features.x.type"),
        ({"features": ["x"]}, "features"),
        ({"rule": "risk"}, "loss"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        NaiveBayes(**parameters)


@pytest.mark.parametrize("half_life", [None, 10, "10m"])
@pytest.mark.parametrize("family", FEATURES)
def test_whatever_was_learned_can_be_unlearned(family, half_life):
    events = synthetic(30)
    model = taught(events, FEATURES[family], half_life=half_life)
    for number in np.random.default_rng(0).permutation(len(events)):
        event = events[number]
        t = number + 1 if half_life == 10 else event["time"]
        model.unlearn_one(event["features"], event["label"], t)
    assert counted(model) == {}


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("win cash", "other"),
        ("win cash", "ham"),
        ("win unheard", "spam"),
        ({"unheard": True}, "spam"),
        ({"text": "win cash", "size": 3.0, "new": False}, "spam"),
        ({"text": "win cash", "size": 5.2, "new": True}, "spam"),
        ({"text": "lunch today"}, "ham"),
        ({}, "ham"),
    ],
)
def test_what_was_evidently_never_learned_is_refused(x, y):
    model = mail()
    before = counted(model)
    with pytest.raises(InputError, match=f'not learned as "{y}"'):
        model.unlearn_one(x, y)
    assert counted(model) == before


def test_an_example_is_unlearned_only_as_often_as_it_was_learned():
    model = mail()
    example = {"text": "win cash", "size": 3.0, "new": True}
    model.unlearn_one(example, "spam")
    with pytest.raises(InputError, match="not learned"):
        model.unlearn_one(example, "spam")


def test_a_pruned_example_can_still_be_unlearned():
    events = [{"features": f"steady u{number}", "label": "a"} for number in range(50)]
    pruned = taught(events, {"text": {"tokenizer": "words"}}, max_vocabulary=10)
    merged = NaiveBayes({"text": {"tokenizer": "words"}})
    merged.merge(pruned)
    for model in (pruned, merged):
        model.unlearn_one("steady u0", "a")
        assert counted(model)["labels", "a"] == 49


def test_a_half_life_asks_for_the_time():
    model, noon = NaiveBayes(half_life="1h"), datetime(2025, 1, 1, 12, tzinfo=UTC)
    with pytest.raises(InputError, match="time as t"):
        model.learn_one("win", "spam")
    model.learn_one("win", "spam", noon)
    with pytest.raises(InputError, match="needs t"):
        model.unlearn_one("win", "spam")
    with pytest.raises(InputError, match="as late as that"):
        model.unlearn_one("win", "spam", noon + timedelta(hours=1))


def test_merging_equals_learning_both():
    events = synthetic(100)
    ours, theirs = taught(events[:40], **TEXTBOOK), taught(events[40:], **TEXTBOOK)
    ours.merge(theirs)
    assert counted(ours) == pytest.approx(counted(taught(events, **TEXTBOOK)))
    assert counted(theirs) == counted(taught(events[40:], **TEXTBOOK))


def test_copies_go_on_alike_and_apart(tmp_path):
    events = synthetic(200)
    parameters = {"features": {"colour": "category"}, "half_life": 50, "max_vocabulary": 300}
    model, whole = taught(events[:100], **parameters), taught(events, **parameters)
    copies = [model.clone(include_attributes=True), copy.deepcopy(model)]
    model.save(str(tmp_path / "model"))
    copies += [pickle.loads(pickle.dumps(model)), NaiveBayes.load(tmp_path / "model")]
    for it in [*copies, model]:
        for event in events[100:]:
            it.learn_one(event["features"], event["label"])
        query = events[0]["features"]
        assert it.predict_proba_one(query) == whole.predict_proba_one(query)
        assert it.clone().predict_proba_one(query) == {}
        assert it.clone()._model.settings == whole._model.settings


def test_files_are_those_of_the_command_line(tmp_path):
    path, events = tmp_path / "model", synthetic(50)
    stream = Stream(features=FEATURES["joint"])
    stream.send(*events)
    modelfile.save(stream.model, path)
    query = {"flag": True, "colour": "red"}
    assert NaiveBayes.load(path).predict_proba_one(query) == stream.probabilities(query)
    taught(events, FEATURES["joint"]).save(path)
    assert Stream(modelfile.load(path)).probabilities(query) == stream.probabilities(query)


def test_loading_takes_a_new_prior_and_refuses_a_new_tokenizer(tmp_path):
    path = tmp_path / "model"
    mail().save(path)
    assert NaiveBayes.load(path, class_prior="uniform").predict_proba_one({})["ham"] == 0.5
    with pytest.raises(StateError, match=r"features\.text\.tokenizer"):
        NaiveBayes.load(path, features={"text": {"tokenizer": "words"}})
    with pytest.raises(InputError, match="cannot read"):
        NaiveBayes.load(tmp_path / "absent")


def test_saving_replaces_only_a_model_or_an_empty_file(tmp_path):
    path, model = tmp_path / "y.csv", taught(synthetic(5))
    path.write_text("a,b\n")
    with pytest.raises(InputError, match="not a stream-nb model"):
        model.save(path)
    assert path.read_text() == "a,b\n"
    path.write_text("")
    NaiveBayes().save(path)
    model.save(path)
    assert modelfile.load(path).learned == 5


def test_word_counts_get_one_warning_and_a_wide_table_none():
    pipeline, wide = feature_extraction.BagOfWords() | NaiveBayes(), NaiveBayes()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for n in range(30):
            wide.learn_one(dict.fromkeys(range(150), n), n % 2)
        assert not caught
        for n in range(200):
            pipeline.learn_one(f"the word{n} and word{n + 1}", n % 2)
    assert ["Remove BagOfWords" in str(it.message) for it in caught] == [True]


def test_an_alpha_implies_laplace_however_it_is_given(tmp_path):
    events = synthetic(50)
    query, plain = events[0]["features"], taught(events, calibrate=False)
    before = plain.predict_proba_one(query)
    laplace = taught(events, smoothing="laplace", alpha=0.01, calibrate=False)
    assert plain.clone({"alpha": 0.01})._model.settings == laplace._model.settings
    plain.save(tmp_path / "model")
    plain.mutate({"alpha": 0.01})
    for it in (plain, NaiveBayes.load(tmp_path / "model", alpha=0.01)):
        assert it.predict_proba_one(query) == pytest.approx(laplace.predict_proba_one(query))
        assert it.predict_proba_one(query) != before
    with pytest.raises(StateError, match="half_life"):
        plain.mutate({"half_life": 5})
    assert (plain.alpha, plain.half_life) == (0.01, None)
    with pytest.raises(InputError, match="alpha is for"):
        NaiveBayes(smoothing="proportional", alpha=0.01)


def test_thresholds_without_their_rule_are_warned_of():
    with pytest.warns(UserWarning, match='without rule="threshold"'):
        NaiveBayes(thresholds={"*": 0.99}, otherwise="review")
