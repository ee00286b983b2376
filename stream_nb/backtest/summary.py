"""What a backtest found. The field names are those of `--json`, and so are kept for good.

A ratio without support is None, never 0. With a holdout, the fields from `predictions` on
describe the holdout alone.
"""

from dataclasses import dataclass

from stream_nb.engine.dissent import Dissent
from stream_nb.metrics.estimates import Estimate
from stream_nb.metrics.tally import Tally
from stream_nb.metrics.tenants import TenantFigures


@dataclass(frozen=True)
class ClassFigures:
    precision: float | None
    recall: float | None
    f1: float | None
    support: int  # labels of this class


@dataclass(frozen=True)
class Baseline:
    accuracy: float | None
    classes: dict[str, ClassFigures]


@dataclass(frozen=True)
class ActionFigures:
    count: int
    share: float | None  # of the predictions that have a decision
    cost_if_always: float | None  # the mean cost, had every event been given this action
    precision: float | None  # absent for an action that is right for no class
    expected_precision: float | None  # from the probabilities alone


@dataclass(frozen=True)
class ClassEstimates:
    precision: Estimate | None
    recall: Estimate | None


@dataclass(frozen=True)
class ActionEstimates:
    precision: Estimate | None


@dataclass(frozen=True)
class Estimates:
    """Holds estimates for all events from the labels that were asked for, each with its 95%
    interval.
    """

    accuracy: Estimate | None
    classes: dict[str, ClassEstimates]
    actions: dict[str, ActionEstimates]
    labels: int  # that they rest on
    requested: int  # labels that the audit asked for
    arrived: int  # of those
    arrived_share: float | None


@dataclass(frozen=True)
class ClassThreshold:
    threshold: float
    precision: Estimate
    predictions: int  # that reach it
    share: float  # of all predictions


@dataclass(frozen=True)
class ThresholdAdvice:
    precision: float  # that was wanted
    classes: dict[str, ClassThreshold | None]  # None where no threshold reaches it
    review_share: float | None  # of predictions that would reach none of these thresholds


@dataclass(frozen=True)
class TradePoint:
    threshold: float  # on the probability of the most probable class
    share: float | None
    precision: float | None


@dataclass(frozen=True)
class Automation:
    share: float | None  # of the predictions, those that were decided without a person
    precision: float | None  # of those; absent without a fair sample of them
    estimate: Estimate | None  # of that precision, where only a sample was asked for
    by_threshold: list[TradePoint]  # what one threshold for every class would have given


@dataclass(frozen=True)
class Difference:
    value: float  # this model's figure less that of the model that answers
    interval: tuple[float, float] | None  # 95%; None with too few labels


@dataclass(frozen=True)
class ModelFigures:
    answers: bool
    scored: int
    accuracy: float | None
    log_loss: float | None
    cost: float | None
    classes: dict[str, ClassFigures]
    differences: dict[str, Difference]  # by figure; empty for the model that answers
    missing_labels: int  # that the model before it had, and it has not learned in full


@dataclass(frozen=True)
class DriftMark:
    outcome: int  # how many scored labels came before it
    time: float | None  # epoch seconds, where the log has times
    place: str  # file and line
    error_before: float
    error_after: float


@dataclass(frozen=True)
class Summary:
    logs: list[str]
    protocol: str  # in words
    events: int  # usable ones, of every kind
    bad_lines: int
    bad_lines_by_reason: dict[str, int]
    learned: int  # labels in the model at the end
    holdout: int | None  # events

    predictions: int
    scored: int  # labels that were held against their prediction
    accuracy: float | None
    log_loss: float | None
    calibration_error: float | None
    classes: dict[str, ClassFigures]  # in sort order
    confusion: dict[str, dict[str, int]]  # by true, then predicted class; zeros are left out
    unpredicted: int  # scored labels whose event had no prediction: they count as wrong
    baselines: dict[str, Baseline]  # "majority" and "last_label"
    label_coverage: float | None  # scored labels for each prediction
    label_delay: float | None  # mean seconds, over the labels that came apart from their event
    cost: float | None  # the mean for each scored label, under the loss matrix
    actions: dict[str, ActionFigures]  # empty where a decision is only ever a class
    tenants: dict[str, TenantFigures]  # worst first
    automation: Automation | None  # where the rule can decline to decide
    drifts: list[DriftMark]
    error_split: dict[str, float] | None  # for a stationary simulated stream
    warnings: list[str]
    expected_precision: dict[str, float]  # by class, from the probabilities alone
    estimates: Estimates | None  # under a label policy, or where labels are selective
    thresholds: ThresholdAdvice | None  # for a wanted precision
    models: dict[str, ModelFigures]  # empty without named models
    dissenting_sources: dict[str, Dissent]  # that disagree far more than the others


def class_figures(tally: Tally) -> dict[str, ClassFigures]:
    return {
        name: ClassFigures(counts.precision, counts.recall, counts.f1, tally.labels[name])
        for name, counts in tally.classes.items()
    }
