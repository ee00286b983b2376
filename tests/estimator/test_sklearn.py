import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from stream_nb import InputError, NaiveBayes
from stream_nb.settings.model import ModelSettings
from stream_nb.sklearn import NaiveBayesClassifier

TEXTS = ["win cash", "lunch today", "cash prize", "lunch at noon"] * 5
LABELS = ["spam", "ham"] * 10
TABLE = {"body": TEXTS, "links": [3, 0, None, 1] * 5, "known": [False, True] * 10}
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": (
        "calibration scores each row before it is counted, so a repeated row is scored by a model "
        "that has seen it, and a weighted row is not"
    )
}


@parametrize_with_checks([NaiveBayesClassifier()], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_without_calibration_a_weight_is_a_repeat():
    weighted = NaiveBayesClassifier(calibrate=False).fit(
        [[1], [2], [5], [7]], list("aabb"), [2] * 4
    )
    repeated = NaiveBayesClassifier(calibrate=False).fit([[1], [2], [5], [7]] * 2, list("aabb") * 2)
    assert weighted.predict_proba([[3]]) == pytest.approx(repeated.predict_proba([[3]]))


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_texts_in_any_container_give_the_river_classifiers_answers(container):
    river = NaiveBayes()
    river.learn_many(TEXTS, LABELS)
    fitted = NaiveBayesClassifier().fit(container(TEXTS), container(LABELS))
    expected = list(river.predict_proba_one("cash today").values())
    assert fitted.predict_proba(container(["cash today"]))[0] == pytest.approx(expected)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_equals_its_rows_as_dictionaries(frame):
    rows = pl.DataFrame(TABLE).to_dicts()
    fitted = NaiveBayesClassifier({"links": "poisson"}).fit(frame(TABLE), LABELS)
    expected = NaiveBayesClassifier({"links": "poisson"}).fit(rows, LABELS).predict_proba(rows)
    assert fitted.predict_proba(frame(TABLE)) == pytest.approx(expected)
    assert fitted.feature_names_in_.tolist() == list(TABLE)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame(dict(reversed(TABLE.items()))))
    with pytest.raises(InputError, match="one column, but fit had"):
        fitted.predict(TEXTS)


def test_a_declaration_reaches_a_series_of_its_name():
    fitted = NaiveBayesClassifier({"body": "ignore"}).fit(pd.Series(TEXTS, name="body"), LABELS)
    assert fitted.predict_proba(["cash"])[0] == pytest.approx([0.5, 0.5], abs=0.05)


def test_pipelines_and_searches_work_on_raw_text():
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), NaiveBayesClassifier())
    assert cross_val_score(pipeline, TEXTS, LABELS, scoring="roc_auc").tolist() == [1] * 5
    grid = {"features": [{"text": "ignore"}, None], "max_tokens": [None, 5]}
    search = GridSearchCV(NaiveBayesClassifier(), grid, scoring="neg_log_loss").fit(TEXTS, LABELS)
    assert search.best_params_["features"] is None


def test_a_vectorizer_is_refused_with_advice():
    with pytest.raises(InputError, match="leave out the vectorizer"):
        make_pipeline(CountVectorizer(), NaiveBayesClassifier()).fit(TEXTS, LABELS)


def test_rows_sorted_by_class_give_as_good_a_model():
    X, y = load_digits(return_X_y=True)
    losses = [
        log_loss(y[1::2], NaiveBayesClassifier().fit(X[rows], y[rows]).predict_proba(X[1::2]))
        for rows in (np.arange(0, len(y), 2), 2 * np.argsort(y[::2], kind="stable"))
    ]
    assert losses[1] < 1.15 * losses[0]


def test_a_bad_row_keeps_its_number_in_a_sorted_table():
    rows = [{"n": "many" if number == 3 else 1} for number in range(20)]
    with pytest.raises(InputError, match="row 3:"):
        NaiveBayesClassifier({"n": "gaussian"}).fit(rows, sorted(LABELS))


def test_partial_fit_goes_on_and_takes_new_classes():
    fitted = (
        NaiveBayesClassifier().partial_fit(TEXTS[:8], LABELS[:8]).partial_fit(TEXTS[8:], LABELS[8:])
    )
    whole = NaiveBayesClassifier().fit(TEXTS, LABELS)
    assert fitted.predict_proba(TEXTS) == pytest.approx(whole.predict_proba(TEXTS))
    fitted.partial_fit(["your invoice"], ["bill"], classes=["later"])
    assert fitted.classes_.tolist() == ["bill", "ham", "later", "spam"]
    assert fitted.predict_proba(["invoice"])[0, 2] == 0


def test_declared_and_merged_classes_are_the_columns():
    declared = NaiveBayesClassifier(classes=[1, 2, 3]).fit(TEXTS, [1, 2] * 10)
    assert declared.classes_.tolist() == [1, 2, 3]
    assert declared.score(TEXTS, [1, 2] * 10) == 1
    merged = NaiveBayesClassifier(merge_classes={"spam": "junk"}).fit(TEXTS, LABELS)
    assert merged.classes_.tolist() == ["ham", "junk"]
    assert merged.predict(["cash"]).tolist() == ["junk"]


def test_predict_follows_the_decision_rule():
    careful = NaiveBayesClassifier(rule="threshold", thresholds={"*": 0.7}, otherwise="review")
    assert careful.fit(TEXTS, [1, 0] * 10).predict(["win cash", "?"]).tolist() == [1, "review"]


def test_a_tenant_is_given_no_class_of_another():
    rows = [{"who": who, "text": text} for who, text in zip("ab" * 10, TEXTS, strict=True)]
    fitted = NaiveBayesClassifier(tenant="who").fit(rows, LABELS)
    asked = [{"who": who, "text": "win cash"} for who in "bc"]
    assert fitted.predict(asked).tolist() == ["ham", None]
    assert fitted.predict_proba(asked).tolist() == [[1, 0], [0, 0]]


def test_both_classifiers_take_and_document_every_parameter():
    names = {*inspect.signature(NaiveBayes).parameters, *ModelSettings.model_fields} - {"caps"}
    assert set(NaiveBayesClassifier().get_params()) == names
    for classifier in (NaiveBayes, NaiveBayesClassifier):
        listed = classifier.__doc__.partition("Parameters")[2].partition("Examples")[0]
        assert {name for name in names if name not in listed} == set()


def test_scikit_learn_is_optional():
    script = "import sys; sys.modules['sklearn'] = None; from stream_nb import NaiveBayes; print(1)"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; import stream_nb.sklearn"],
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1\n"
    assert "pip install 'stream-nb[sklearn]'" in done.stderr
