"""The model as a scikit-learn classifier. It needs `pip install 'stream-nb[sklearn]'`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from river.utils import dataframe
from scipy import sparse

from stream_nb.compiled import Array
from stream_nb.errors import InputError, listed
from stream_nb.estimator.classifier import NaiveBayes, Time
from stream_nb.estimator.natives import TEXT_FIELD

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags, assert_all_finite, check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    error.add_note("stream_nb.sklearn needs scikit-learn: pip install 'stream-nb[sklearn]'")
    raise

__all__ = ["NaiveBayesClassifier"]


class NaiveBayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Calibrated Naive Bayes on raw text, arrays, and pandas or polars frames.

    It needs no vectorizer, encoder, imputer or scaler. `X` is a list or series of texts, a list of
    dictionaries, a data frame or a two-dimensional array, whose columns are numbered from 0.
    Rows are learned in order. If they are sorted by class and there is no half-life, they are
    shuffled first, always in the same way.

    Parameters
    ----------
    features : dict, default=None
        Each declared column's type, or a table of its options. Others are typed by their values.
        A list of texts is the column "text".
    classes : dict or list, default=None
        The only classes, each with a description or a list of examples, or just their names.
    tenant : str, default=None
        The column that names each row's tenant. A row is then given only its tenant's classes.
    interactions : bool, default=True
        Whether to learn which columns matter together. It needs `calibrate`.
    smoothing : {"proportional", "laplace", "mle"}, default=None
        By default proportional, or Laplace if `alpha` is not 1.
    alpha : float, default=1.0
        Laplace's prior count.
    calibrate : bool, default=True
        Whether to learn how far to trust each column. False gives the plain posterior.
    class_prior : {"learned", "uniform"} or dict, default="learned"
        A dictionary gives each class's share.
    half_life : int or str, default=None
        A number of rows, or a duration such as "7d", which needs `t` in `fit`.
    merge_classes : dict, default=None
        The new name of each old class, or None to drop it.
    rule : {"map", "ml", "risk", "threshold"}, default="map"
        How `predict` chooses. The last two may choose an action that is no class.
    loss : dict, default=None
        The costs for the rule "risk", by action and true class. A missing one is 0.
    thresholds : dict, default=None
        Each class's least probability for the rule "threshold", with "*" for the rest.
    otherwise : str, default=None
        What `predict` gives below a threshold, or when the model cannot answer.
    min_labels : int, default=0
        How many labels two classes need before `predict` answers.
    max_vocabulary, max_category_values, max_pairs : int, default=None
        The most tokens, category values and pairs of values kept. None is the setting's default.
    max_fields, max_classes, max_tokens : int, default=None
        The most columns, classes, and tokens read from one text.
    max_tenants, max_tenant_values : int, default=None
        The most tenants, and the most tokens and values kept for single tenants.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    model_ : NaiveBayes
        The fitted model, which explains its answers and saves a file for the worker.
    n_features_in_, feature_names_in_
        The number and the names of the columns, if `X` had any.

    Examples
    --------
    >>> texts = ["win cash", "lunch today", "cash prize", "lunch at noon"]
    >>> classifier = NaiveBayesClassifier().fit(texts, ["spam", "ham", "spam", "ham"])
    >>> classifier.predict(["a cash prize", "lunch?"]).tolist()
    ['spam', 'ham']
    """

    def __init__(
        self,
        features: Mapping[Any, str | Mapping[str, Any]] | None = None,
        *,
        classes: Mapping[Any, str | Sequence[str]] | Sequence[Any] | None = None,
        tenant: str | None = None,
        interactions: bool = True,
        smoothing: str | None = None,
        alpha: float = 1.0,
        calibrate: bool = True,
        class_prior: str | Mapping[Any, float] = "learned",
        half_life: float | str | None = None,
        merge_classes: Mapping[Any, Any] | None = None,
        rule: str = "map",
        loss: Mapping[Any, Mapping[Any, float]] | None = None,
        thresholds: Mapping[Any, float] | None = None,
        otherwise: str | None = None,
        min_labels: int = 0,
        max_vocabulary: int | None = None,
        max_category_values: int | None = None,
        max_pairs: int | None = None,
        max_fields: int | None = None,
        max_classes: int | None = None,
        max_tokens: int | None = None,
        max_tenants: int | None = None,
        max_tenant_values: int | None = None,
    ) -> None:
        self.features = features
        self.classes = classes
        self.tenant = tenant
        self.interactions = interactions
        self.smoothing = smoothing
        self.alpha = alpha
        self.calibrate = calibrate
        self.class_prior = class_prior
        self.half_life = half_life
        self.merge_classes = merge_classes
        self.rule = rule
        self.loss = loss
        self.thresholds = thresholds
        self.otherwise = otherwise
        self.min_labels = min_labels
        self.max_vocabulary = max_vocabulary
        self.max_category_values = max_category_values
        self.max_pairs = max_pairs
        self.max_fields = max_fields
        self.max_classes = max_classes
        self.max_tokens = max_tokens
        self.max_tenants = max_tenants
        self.max_tenant_values = max_tenant_values

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, t: Iterable[Time] | None = None
    ) -> Self:
        """Learns a new model. `t` holds each row's time, which a half-life such as "7d" needs."""
        for fitted in ("model_", "classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(fitted, None)
        return self.partial_fit(X, y, sample_weight=sample_weight, t=t)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        t: Iterable[Time] | None = None,
    ) -> Self:
        """Learns more rows. `classes` names labels still to come, and is never required."""
        is_first = not self.__sklearn_is_fitted__()
        if y is None:
            raise InputError("this classifier requires y to be passed, but the target y is None")
        examples, y = self._examples(X, is_first), column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        weights = np.ones(len(y)) if sample_weight is None else _weights(sample_weight)
        if is_first and not weights.any():
            raise InputError("every sample_weight is zero, so there is nothing to learn")
        given = {name: value for name, value in self.get_params().items() if value is not None}
        model = NaiveBayes(**given) if is_first else self.model_
        if not len(examples) == len(y) == len(weights):
            lengths = f"{len(examples):,}, {len(y):,} and {len(weights):,}"
            raise InputError(f"X, y and sample_weight have inconsistent lengths: {lengths}")
        if self.half_life is None and _are_grouped(y):
            _learn_shuffled(model, examples, y, weights)
        else:
            model.learn_many(examples, y.tolist(), t, w=weights.tolist())

        known = [y, *([] if classes is None else [classes]), *([] if is_first else [self.classes_])]
        labels = np.unique(np.concatenate(known))
        if self.classes is not None or self.merge_classes:
            kept = set(labels.tolist()) - set(self.merge_classes or ())
            kept |= set(model._probabilities([])[1])
            labels = _array(sorted(kept, key=lambda label: (isinstance(label, str), label)))
        self.model_: NaiveBayes = model
        self.classes_: Array = labels
        return self

    def predict_proba(self, X: Any) -> Array:
        """Returns a row of probabilities for each row of `X`, in the order of `classes_`."""
        check_is_fitted(self)
        known, labels = self.model_._probabilities(self._examples(X))
        column = {label: number for number, label in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(known), len(column)))
        probabilities[:, [column[label] for label in labels]] = known
        if not self.tenant:  # a tenant without classes must not be given the others'
            probabilities[~known.any(axis=1)] = 1 / len(column)
        return probabilities

    def predict(self, X: Any) -> Array:
        """Returns the choice of `rule` for each row, which by default is the likeliest class."""
        check_is_fitted(self)
        if self.rule == "map" and not (self.otherwise or self.min_labels or self.tenant):
            return self.classes_.take(self.predict_proba(X).argmax(axis=1))  # type: ignore[no-any-return]
        return _array([self.model_.decide_one(example) for example in self._examples(X)])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.string = inputs.dict = inputs.allow_nan = True
        return tags

    def _examples(self, X: Any, is_first: bool = False) -> list[Any]:
        """Returns the rows of `X`. As everywhere in scikit-learn, columns match by position."""
        if sparse.issparse(X):
            raise InputError(
                "sparse input is not supported; leave out the vectorizer, and pass text"
            )
        if hasattr(X, "columns"):
            frame = dataframe.into_frame(X)
            names: list[Any] = frame.columns
            rows: Iterable[Any] = frame.rows()
        else:
            title = getattr(X, "name", None)
            X = X if isinstance(X, list | tuple) else np.asarray(X)
            kinds = set(map(type, X)) if getattr(X, "ndim", 1) == 1 else set()
            if any(issubclass(kind, Mapping) for kind in kinds):
                self._columns: list[str] = [] if is_first else self._columns
                return list(X)
            if any(issubclass(kind, str) for kind in kinds):
                if is_first:
                    self._columns = [str(title) if title in (self.features or ()) else TEXT_FIELD]
                if len(self._columns) > 1:
                    raise InputError(f"X is one column, but fit had {listed(self._columns)}")
                return [{(*self._columns, TEXT_FIELD)[0]: text} for text in X]
            # As objects, a list's numbers stay numbers beside its strings.
            X = np.array(X, object) if isinstance(X, list | tuple) else X
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
            names, rows = list(range(X.shape[1])), X.tolist()
        validate_data(self, X, reset=is_first, skip_check_array=True)
        if is_first:
            self._columns = list(map(str, names))
        names = self._columns if len(self._columns) == len(names) else names
        return [dict(zip(names, row, strict=True)) for row in rows]


def _are_grouped(y: Array) -> bool:
    """Returns whether the label changes from row to row less than half as often as by chance."""
    shares = np.unique(y, return_counts=True)[1] / len(y)
    return bool(np.count_nonzero(y[1:] != y[:-1]) < (len(y) - 1) * (1 - shares @ shares) / 2)


def _learn_shuffled(model: NaiveBayes, examples: list[Any], y: Array, weights: Array) -> None:
    """Calibration learns from each row in turn, so it would take a sorted table for drift."""
    order = np.random.default_rng(0).permutation(len(y))
    try:
        model.learn_many([examples[row] for row in order], y[order].tolist(), w=weights[order])
    except InputError:
        pass  # nothing was learned, and the same fault now comes with the row's own number
    else:
        return
    model.learn_many(examples, y.tolist(), w=weights)


def _weights(given: Any) -> Array:
    return column_or_1d(given, dtype=float)  # type: ignore[no-any-return]


def _array(labels: list[Any]) -> Array:
    """NumPy would turn numbers into text beside an action's name."""
    return np.array(labels, object if len(set(map(type, labels))) > 1 else None)
