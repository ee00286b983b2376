"""Tells the labels that calibration must not learn from, since they are no sample of the stream."""

import math

import numpy as np

from stream_nb.compiled import Array, part
from stream_nb.model.calibration.parameters import RUN, STREAK, VALUE
from stream_nb.model.layout import Row

# Part of the stored format.
GUARD = np.dtype(
    [
        ("alarm", "<f8"),  # the log of how much better pure chance explains the latest labels
        ("alarmed", "<f8"),  # labels since the alarm was last quiet
        ("contradictions", "<f8"),  # those of them that the model had thought unlikely
        ("habit", "<f8"),  # the recent alarms. Where they are common, they belong to the stream
        ("suspicion", "<f8"),  # that only mistakes get labels, as minus the log of a chance
        ("trust", "<f8"),  # above 0 while a right prediction has lately had such a label
        ("damps", "<f8"),  # 1 while reported mistakes weigh less in the counts
    ]
)
SELECTION = ["suspicion", "trust", "damps"]  # what it knows of how this stream gets its labels
# Calibration stops at the first suspicion. The figures wait, since to drop errors would bias them.
_WARY_OF_MISTAKES, SURE_OF_MISTAKES = 7.0, 12.0

_SORTED_RUN = 20.0  # as minus the log of its chance
_FADING = 0.8

_BY_SURPRISE, _ALARMED, _MOST_ALARM = 3.0, 5.5, 12.0  # so one label alone raises no alarm
_MOST_PATIENCE, _PATIENCE_SHARE = 120, 1 / 8  # in labels, and of the labels so far
_HABIT_KEPT, _HABITUAL = 0.9997, 2.5
_UNLIKELY, _MOSTLY = 0.1, 0.7

_FIRST_DOUBT, _MOST_SUSPICION, _RUN_LENGTH = 4.0, 24.0, 6
_TRUSTED_LABELS = 100.0  # so many labels of other kinds end the trust
# The most that one label moves the suspicion.
_BY_MISTAKE, _BY_RIGHT_ANSWER, _BY_DENSE_LABEL = 3.0, 6.0, 1.0


@part
def in_sorted_run(biases: Array, label: int, surprise: float) -> bool:
    """A run of one label too long for chance is a sorted file or a bulk upload.

    The lean that its first labels gave fades away.
    """
    run: float = biases[label, RUN] + min(max(surprise, 0.0), _SORTED_RUN / 3)
    for column in range(len(biases)):
        biases[column, RUN] = run if column == label else 0.0
        if run > _SORTED_RUN:
            biases[column, VALUE] *= _FADING
            biases[column, STREAK] *= _FADING
    return run > _SORTED_RUN


@part
def in_accident(guard: Row, probability: float, classes: int, updates: int) -> bool:
    """A burst of labels that fit chance better than the model is an accident.

    That does not hold if it lasts, or if such bursts are common. This is Page's CUSUM test. The
    `probability` is the one that the label was given.
    """
    surprise = min(-math.log(max(probability * classes, 1e-300)), _BY_SURPRISE)
    guard.alarm = min(max(guard.alarm + surprise, 0.0), _MOST_ALARM)
    guard.habit *= _HABIT_KEPT
    if guard.alarm <= _ALARMED:
        if not guard.alarm:
            guard.alarmed = guard.contradictions = 0.0
        return False
    guard.habit += not guard.alarmed
    guard.alarmed += 1
    guard.contradictions += probability < _UNLIKELY
    if guard.contradictions > _MOSTLY * max(guard.alarmed, _MOST_PATIENCE):
        guard.suspicion = 0.0  # reported mistakes are mostly close calls, so this is a reversal
    patience = min(_MOST_PATIENCE, _PATIENCE_SHARE * updates)
    if guard.alarmed > patience:
        guard.habit = max(guard.habit, _HABITUAL + 1)
    return bool(guard.habit <= _HABITUAL)


@part
def may_be_reported(guard: Row, is_sparse: bool) -> bool:
    """Where most predictions get no label, labels teach only once a right one has had its own."""
    guard.trust = max(guard.trust - (not is_sparse), 0.0)
    return is_sparse and bool(guard.suspicion > _WARY_OF_MISTAKES or not guard.trust)


@part
def watch_for_mistakes(guard: Row, served: Array, predicted: int, label: int) -> None:
    """Takes a label of a stream in which most predictions get none.

    When far more of those in a row are wrong than was to be expected, only mistakes get labels.
    """
    if predicted == label:
        guard.suspicion, guard.trust = max(guard.suspicion - _BY_RIGHT_ANSWER, 0.0), _TRUSTED_LABELS
    elif predicted >= 0 and not math.isnan(served[label]):  # a new class is wrong anyway
        surprise = -math.log(max(1 - served[predicted], math.exp(-_BY_MISTAKE)))
        if guard.trust and _FIRST_DOUBT < guard.suspicion < SURE_OF_MISTAKES:
            surprise /= _RUN_LENGTH  # the labels were fair, and a model's errors can come in runs
        guard.suspicion = min(guard.suspicion + surprise, _MOST_SUSPICION)


@part
def ease_suspicion(guard: Row) -> None:
    """Takes a label of a stream in which most predictions get one, right or wrong.

    Such a stream looks sparse now and then. Its mistakes of those moments must not add up.
    """
    guard.suspicion = max(guard.suspicion - _BY_DENSE_LABEL, 0.0)
