"""The scores behind one prediction, as a row of floats that any worker can read.

A row names its classes and fields by key, because each worker numbers them in its own order:

    classes C, fields M, the likeliest class's place
    C class keys (-1 for a class with no label yet), C log priors, C probabilities, C streaks
    M times: a field's key, C scores

Rows are remembered until their label comes, so this layout is part of the stored format.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.classes import Classes
from stream_nb.model.layout import Row, Work

_HEAD = 3
_CLASSES, _FIELDS, _LIKELIEST = range(_HEAD)
_BY_CLASS = 4  # runs of one number for each class

_CLIP = 8.0
_INDEPENDENT_FIELDS = 2.25


class ScoreRows(NamedTuple):
    """A row for each scored step, then the recalled rows in reverse.

    So for a negative `judged`, -2 is the first recalled row, and -3 the second.
    """

    pool: Array
    starts: Array


class ScoreRow(NamedTuple):
    """One row's head, and where each of its runs starts in the pool."""

    classes: int
    fields: int
    likeliest: int
    class_keys: int
    log_priors: int
    probabilities: int
    streaks: int
    by_field: int


def row_bytes(classes: int, fields: int) -> int:
    return 8 * (_HEAD + _BY_CLASS * classes + fields * (classes + 1))


def write_rows(
    work: Work, log_priors: Array, classes: Classes, calibrate: bool, recalled: list[bytes]
) -> ScoreRows:
    steps, width = len(work.steps), len(classes.names)
    room = steps * row_bytes(width, 0) // 8 + len(work.evidence) * (width + 1)
    earlier = b"".join(reversed(recalled))
    pool = np.empty(room + len(earlier) // 8)
    rows = ScoreRows(pool, np.empty(steps + len(recalled) + 1, np.int64))
    used = _write(work, log_priors, classes.keys, classes.by_name, calibrate, rows)
    if recalled:
        pool[used : used + len(earlier) // 8] = np.frombuffer(earlier, "<f8")
        rows.starts[steps:] = np.cumsum([used, *(len(row) // 8 for row in reversed(recalled))])
    return rows


@part
def read_row(rows: ScoreRows, number: int) -> ScoreRow:
    """A row that does not add up has no classes and no fields."""
    pool, start, end = rows.pool, rows.starts[number], rows.starts[number + 1]
    classes = fields = likeliest = 0
    if end - start >= _HEAD:
        width, height = pool[start + _CLASSES], pool[start + _FIELDS]
        whole = _HEAD + _BY_CLASS * width + height * (width + 1) == end - start
        if whole and 0 <= width <= end and 0 <= height <= end:
            classes, fields, likeliest = int(width), int(height), int(pool[start + _LIKELIEST])
    return _laid_out(start, classes, fields, likeliest)


@part
def _laid_out(start: int, classes: int, fields: int, likeliest: int) -> ScoreRow:
    keys = start + _HEAD
    priors, probabilities, streaks = keys + classes, keys + 2 * classes, keys + 3 * classes
    by_field = keys + _BY_CLASS * classes
    return ScoreRow(classes, fields, likeliest, keys, priors, probabilities, streaks, by_field)


@part
def field_at(row: ScoreRow, number: Row) -> tuple[Row, Row]:
    """Where a field's key is, and where its scores start."""
    key = row.by_field + number * (row.classes + 1)
    return key, key + 1


@kernel
def _write(
    work: Work, log_priors: Array, keys: Array, by_name: Array, calibrate: bool, rows: ScoreRows
) -> int:
    values, evidence, pool = work.values, work.evidence, rows.pool
    end: int = 0
    for number in range(len(work.steps)):
        step = work.steps[number]
        rows.starts[number] = start = end
        if not step.scored:
            continue
        likeliest, highest, possible, fields, untexted = -1, -math.inf, 0, 0, 0
        row = _laid_out(start, len(keys), fields, likeliest)
        for column in by_name:
            likelihood = 0.0
            for index in range(step.first_value, step.end_value):
                likelihood += evidence[index, column]
            live = log_priors[number, column] > -math.inf
            pool[row.class_keys + column] = keys[column] if live else -1
            pool[row.log_priors + column] = -math.inf
            if live and likelihood > -math.inf:
                pool[row.log_priors + column] = log_priors[number, column]
                possible += 1
                if likelihood > highest:
                    likeliest, highest = column, likelihood
        for index in range(step.first_value, step.end_value):
            untexted += values[index].known > 0 and not work.fields[values[index].field].text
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
                pool[key] = traits.key
                for column in range(row.classes):
                    score = evidence[index, column] - centre
                    if calibrate:
                        score = _tempered(score, traits, value.known, untexted)
                    pool[scores + column] = (
                        score if pool[row.log_priors + column] > -math.inf else 0
                    )
                fields += 1
        pool[start + _CLASSES], pool[start + _FIELDS] = row.classes, fields
        pool[start + _LIKELIEST] = likeliest
        end, _ = field_at(row, fields)
    rows.starts[len(work.steps)] = end
    return end


@part
def _tempered(score: float, traits: Row, tokens: int, untexted: int) -> float:
    """The words of a text, and an event's other values, are far from independent: n of them
    count as about the root of n."""
    if traits.text:
        return score / math.sqrt(tokens)
    return min(max(score, -_CLIP), _CLIP) * math.sqrt(min(_INDEPENDENT_FIELDS / untexted, 1.0))
