"""The scores behind each prediction of a batch, as rows of floats in one pool:

classes C, fields M
C log priors, C probabilities, C streaks
M times: a field's number, C scores
"""

import math
from typing import NamedTuple

from stream_nb.compiled import Array, part
from stream_nb.model.layout import INTERACTION, OWN, Row, Work

_HEAD = 2
_CLASSES, _FIELDS = range(_HEAD)
_BY_CLASS = 3  # runs of one number for each class

_CLIP = 8.0
_INDEPENDENT_FIELDS = 2.25
# The first counts are mostly noise, and would drown the descriptions. They get half of their weight
# at so many labels for each class.
_LABELS_TO_MATCH = 2.0


class Scoring(NamedTuple):
    by_name: Array  # the classes' columns, in the order that breaks ties
    calibrate: bool
    described: int  # so many classes can be told apart without a label


class ScoreRow(NamedTuple):
    """One row's head, and where each of its runs starts in the pool."""

    classes: int
    fields: int
    log_priors: int
    probabilities: int
    streaks: int
    by_field: int


def room_for(work: Work, classes: int) -> int:
    """Returns the length of a pool that can hold a row for every step."""
    return len(work.steps) * (_HEAD + _BY_CLASS * classes) + len(work.evidence) * (classes + 1)


def read_row(pool: Array, start: int) -> ScoreRow:
    classes, fields = int(pool[start + _CLASSES]), int(pool[start + _FIELDS])
    return _laid_out(start, classes, fields)


@part
def _laid_out(start: int, classes: int, fields: int) -> ScoreRow:
    priors = start + _HEAD
    probabilities, streaks, by_field = priors + classes, priors + 2 * classes, priors + 3 * classes
    return ScoreRow(classes, fields, priors, probabilities, streaks, by_field)


@part
def field_at(row: ScoreRow, number: Row) -> tuple[Row, Row]:
    """Returns where a field's number is, and where its scores start."""
    key = row.by_field + number * (row.classes + 1)
    return key, key + 1


@part
def write_row(
    work: Work, step: Row, log_priors: Array, scoring: Scoring, pool: Array, start: int
) -> tuple[ScoreRow, int]:
    """Writes a step's row. Returns it, and the column with the highest likelihood, or -1."""
    values, evidence, (by_name, calibrate, described) = work.values, work.evidence, scoring
    likeliest, highest, possible, fields, untexted = -1, -math.inf, 0, 0, 0
    row = _laid_out(start, len(by_name), fields)
    for column in by_name:
        likelihood = 0.0
        for index in range(step.first_value, step.end_value):
            if work.fields[values[index].field].role != INTERACTION:
                likelihood += evidence[index, column]
        live = log_priors[column] > -math.inf
        pool[row.log_priors + column] = -math.inf
        if live and likelihood > -math.inf:
            pool[row.log_priors + column] = log_priors[column]
            possible += 1
            if likelihood > highest:
                likeliest, highest = column, likelihood
    step.is_blank = step.learned > 0 or not described
    trust = trust_in_counts(step.learned, described)
    for index in range(step.first_value, step.end_value):
        value, traits = values[index], work.fields[values[index].field]
        is_given = traits.role == OWN and not traits.is_presence
        step.is_blank &= not (is_given and (value.known or value.has_counts))
        untexted += value.known > 0 and not (traits.text or traits.is_tempered)
    for index in range(step.first_value, step.end_value if possible else 0):
        value, traits = values[index], work.fields[values[index].field]
        if value.known:
            mean, best = 0.0, -math.inf
            for column in range(row.classes):
                if pool[row.log_priors + column] > -math.inf:
                    mean += evidence[index, column] / possible
                    best = max(best, evidence[index, column])
            # One hopeless class can drag the mean so far that the others round to one value.
            centre = mean if calibrate else best
            key, scores = field_at(row, fields)
            pool[key] = value.field
            for column in range(row.classes):
                score = evidence[index, column] - centre
                if calibrate and not traits.is_tempered:
                    score = trust * _tempered(score, traits, value.known, untexted)
                pool[scores + column] = score if pool[row.log_priors + column] > -math.inf else 0
            fields += 1
    pool[start + _CLASSES], pool[start + _FIELDS] = row.classes, fields
    return _laid_out(start, row.classes, fields), likeliest


@part
def trust_in_counts(labels: int, described: int) -> float:
    return labels / (labels + _LABELS_TO_MATCH * described) if described else 1.0


@part
def _tempered(score: float, traits: Row, tokens: int, untexted: int) -> float:
    """The words of a text, and an event's other values, are far from independent: n of them
    count as about the root of n."""
    if traits.text:
        return score / math.sqrt(tokens)
    return min(max(score, -_CLIP), _CLIP) * math.sqrt(min(_INDEPENDENT_FIELDS / untexted, 1.0))
