"""Bernoulli text, where absent words count too, at a cost that follows the message.

The evidence of an empty message is the sum over the lexicon of log(1 - n/M), for a word in n of a
class's messages and M = messages + prior. For rare words that sum is a short series in the power
sums of n, which are kept up to date. The few frequent words are kept in a list and summed directly.
"""

import math

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.families.family import Context, Inquiry
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.keyed_rows import (
    CELL,
    Store,
    count_token,
    find_cell,
    locate,
    update_of,
)
from stream_nb.model.families.keyed_view import Beta
from stream_nb.model.input import scalars
from stream_nb.model.input.tokens import text_traits
from stream_nb.model.layout import LAPLACE, MLE, PROPORTIONAL, Row, Work, changed, resized
from stream_nb.settings.model import FeatureSettings

_POWERS = 12  # with n/M below 1/6, the series is cut at 1e-11 a word
_FREQUENT = 1 / 8
_RARE, _LAST = 0, -1  # a cell's link is one of these, or the next frequent row plus 1

_SUMMARY = np.dtype(
    [
        ("powers", "f8", _POWERS),  # sums of (n / unit) ** k over the rare words
        ("unit", "f8"),  # 0 until the summary is built
        ("peak", "f8"),  # the most messages since then
        ("first", "i8"),
    ]
)


class Bernoulli(KeyedTable):
    name, part = "bernoulli", "vocabulary"
    cell = np.dtype([*CELL.descr, ("link", "<i4")])

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._summaries = np.zeros((0, 0), _SUMMARY)  # field by class

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type == "text" and options.counting == "bernoulli"

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        return scalars.AS_CATEGORY

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        return text_traits(options)

    def observations(self) -> Array:
        return self.mass

    def recount(self) -> None:
        super().recount()
        self._summaries = self._summaries[:0, :0]

    def run(self, work: Work, first: int, end: int) -> int:
        self._summaries = resized(self._summaries, *self.totals.shape)
        return _sweep(self.store, self._summaries, work, first, end)

    def posterior(self, inquiry: Inquiry, counts: Array, listed: Array) -> Beta:
        messages, traits = self.mass[inquiry.field], inquiry.traits
        prior = _prior(inquiry.now, traits, messages, messages.sum() or 1.0)
        whole = messages + 2 * prior
        mean = (counts + prior) / np.where(whole > 0, whole, np.nan)
        return Beta(mean, whole * inquiry.now.scale * (traits.smoothing != MLE))


@kernel
def _sweep(store: Store, summaries: Array, work: Work, first: int, end: int) -> int:
    for number in range(first, end):
        if not locate(store.index, work, number, 0):
            return number
        step = work.steps[number]
        for index in range(step.first_value, step.end_value):
            value = work.values[index]
            if work.fields[value.field].family == store.index.head[0].family:
                if step.scored and store.distinct[value.field]:
                    _score(store, summaries, work, step, index)
                if step.weight:
                    _count(store, summaries, step, value, work.tokens, work.text)
    return end


@part
def _prior(step: Row, traits: Row, messages: Row, everyone: float) -> Row:
    """Returns a class's prior count of a word's presence, and of its absence, in stored units."""
    prior = traits.alpha / step.scale
    if traits.smoothing == PROPORTIONAL:
        return prior * (step.live * messages / everyone)
    return prior


@part
def _score(store: Store, summaries: Array, work: Work, step: Row, index: int) -> None:
    value, evidence, token_evidence = work.values[index], work.evidence, work.token_evidence
    traits, classes = work.fields[value.field], evidence.shape[1]
    everyone, best = 0.0, -math.inf
    for column in range(classes):
        everyone += store.mass[value.field, column]
    for column in range(classes):
        messages = store.mass[value.field, column]
        if messages <= 0 and traits.smoothing != LAPLACE:
            evidence[index, column] = math.nan
            continue
        prior = _prior(step, traits, messages, everyone)
        total, certain = _all_absent(store, summaries, value.field, column, prior)
        value.known = 0
        for number in range(value.first_token, value.end_token):
            row = work.tokens[number].row
            if row >= 0:
                value.known += 1
                place = _place(store, row, column)
                count = store.index.cells[place].count if place >= 0 else 0.0
                absent = messages + prior - count
                if absent <= 0:
                    certain, absent = certain - 1, messages + prior
                swap = math.log((count + prior) / absent)
                total += swap
                if len(token_evidence):
                    token_evidence[number, column] = swap
        value.known = max(value.known, 1)
        evidence[index, column] = -math.inf if certain else total
        best = max(best, evidence[index, column])
    for column in range(classes):
        # A class that knows nothing of this field is not held back by it.
        if math.isnan(evidence[index, column]):
            evidence[index, column] = best if value.known else 0.0


@part
def _all_absent(
    store: Store, summaries: Array, field: int, column: int, prior: float
) -> tuple[float, int]:
    """Returns the log-probability of an empty message.

    Words that every message has are left out of it, and their number is returned too.
    """
    messages = store.mass[field, column]
    bound = messages + prior
    total = store.distinct[field] * math.log(bound / (bound + prior))
    if messages <= 0:
        return total, 0
    summary = _summary(store, summaries, field, column)
    ratio, series = summary.unit / bound, 0.0
    for power in range(_POWERS, 0, -1):
        series = (series + summary.powers[power - 1] / power) * ratio
    total -= series
    certain, link = 0, summary.first
    while link != _LAST:
        cell = store.index.cells[_place(store, link - 1, column)]
        absent = bound - cell.count
        if absent > 0:
            total += math.log(absent / bound)
        else:
            certain += 1
        link = cell.link
    return total, certain


@part
def _summary(store: Store, summaries: Array, field: int, column: int) -> Row:
    """Builds the summary anew once the class has shrunk, or grown, too far for the series."""
    summary = summaries[field, column]
    messages = store.mass[field, column]
    if not 0.75 * summary.peak <= messages <= 1e6 * summary.unit or summary.unit == 0:
        summary.unit = summary.peak = messages
        summary.first = _LAST
        for power in range(_POWERS):
            summary.powers[power] = 0.0
        for row in range(store.index.head[0].rows):
            place = _place(store, row, column) if store.index.rows[row].field == field else -1
            if place >= 0:
                _file(summary, row, store.index.cells[place], messages)
    summary.peak = max(summary.peak, messages)
    return summary


@part
def _place(store: Store, row: Row, column: Row) -> np.int64:
    return find_cell(store.index.cells, store.index.rows[row], column)


@part
def _file(summary: Row, row: int, cell: Row, messages: float) -> None:
    if cell.count > _FREQUENT * messages:
        cell.link, summary.first = summary.first, row + 1
    else:
        cell.link = _RARE
        _add_powers(summary, cell.count, 1.0)


@part
def _add_powers(summary: Row, count: float, sign: float) -> None:
    if count > 0 and summary.unit > 0:
        ratio = count / summary.unit
        for power in range(_POWERS):
            sign *= ratio
            summary.powers[power] += sign


@part
def _count(
    store: Store, summaries: Array, step: Row, value: Row, tokens: Array, text: Array
) -> None:
    column, update = step.label, update_of(step, value)
    messages = changed(store.mass[value.field, column], step.weight, step.scale)
    store.mass[value.field, column] = messages
    summary = _summary(store, summaries, value.field, column)
    for number in range(value.first_token, value.end_token):
        token = tokens[number]
        before = count_token(store, update, token, text)
        if before >= 0:
            cell = store.index.cells[_place(store, token.row, column)]
            if cell.link == _RARE:
                _add_powers(summary, before, -1.0)
                _file(summary, token.row, cell, messages)
    link, summary.first = summary.first, _LAST
    while link != _LAST:
        row = link - 1
        cell = store.index.cells[_place(store, row, column)]
        link = cell.link
        _file(summary, row, cell, messages)
