"""Pairs of an event's values: how much commoner each is in a class than its two values let expect.

The table counts every value and every pair, by class. A pair's evidence is the log of its count
over the count that independence would give. So it adds only what the fields cannot say one by one,
and a pair that has seldom been seen adds little.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array, kernel, part, unsigned
from stream_nb.model.families.family import Description, Example, Inquiry
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.keyed_rows import Store, count_token, locate, update_of
from stream_nb.model.families.keyed_view import Beta
from stream_nb.model.input.tokens import BIN_SHIFT, NOTE
from stream_nb.model.layout import (
    INTERACTION,
    NUMBER,
    OWN,
    STRING,
    TOKEN,
    Row,
    Work,
    changed,
    combine,
    hash_span,
)
from stream_nb.settings.model import FeatureSettings

MOST_COLUMNS = 24  # of one event. The work grows with the square of this

_LONGEST_VALUE = 40  # bytes. A longer text is prose, which never recurs
_PRIOR = 1.0  # added to a pair's count, and to the count that is expected
_HALF = np.uint64(32)  # a pair's key is its two values' keys side by side
_LOW_HALF = np.uint64(2**32 - 1)
_WIDEST_PRODUCT = 1e200


class _Scratch(NamedTuple):
    counts: Array  # by column of the event and class: its value's count, with the prior
    inverse_labels: Array  # by class; 0 for one that has none
    expected: Array
    seen: Array
    products: Array


class Pairs(KeyedTable):
    name = part = "pairs"

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type == cls.name

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        return {"role": INTERACTION, "is_tempered": True, "first_weight": 0}

    def fit(self, fields: int, classes: int) -> None:
        super().fit(fields, classes)
        self._tokens = np.zeros(MOST_COLUMNS * (MOST_COLUMNS + 1) // 2, TOKEN)
        self._tokens[["count", "form"]] = 1, NOTE
        self._scratch = _Scratch(np.zeros((MOST_COLUMNS, classes)), *np.zeros((4, classes)))

    def run(self, work: Work, first: int, end: int) -> int:
        return _sweep(self.store, work._replace(tokens=self._tokens), first, end, self._scratch)

    def posterior(self, inquiry: Inquiry, counts: Array, listed: Array) -> Beta:
        raise TypeError("pairs have no spelling, so none is described")

    def describe(self, inquiry: Inquiry) -> Description:
        return {"value_count": len(self)}

    def lacking(self, example: Example) -> list[int]:
        return []  # the fields' own tables tell

    def rows_with(self, work: Work, value: Row) -> Array:
        """Returns the rows that count a value, alone or in a pair."""
        with np.errstate(over="ignore"):
            key, keys = _key(work.text, value), self.rows["key"]
        return np.flatnonzero((keys >> _HALF == key) | (keys & _LOW_HALF == key))


@kernel
def _sweep(store: Store, work: Work, first: int, end: int, scratch: _Scratch) -> int:
    """A step's tokens are made as it is reached, so that they stay in the processor's cache."""
    family = store.index.head[0].family
    for number in range(first, end):
        step = work.steps[number]
        index = step.end_value - 1
        while index >= step.first_value and work.fields[work.values[index].field].family != family:
            index -= 1
        columns = _write_tokens(work, step) if index >= step.first_value else 0
        if columns < 2:
            continue
        value, count = work.values[index], columns * (columns + 1) // 2
        value.first_token, value.end_token = 0, count
        has_room = locate(store.index, work, number, 0)
        value.end_token = 0
        if not has_room:
            return number
        if step.scored:
            labels = store.mass[value.field]
            value.known = _score(store, work.tokens, columns, labels, step.scale, scratch)
            _write_evidence(work.evidence[index], scratch, value.known)
        if step.weight:
            update = update_of(step, value)
            for place in range(count):
                count_token(store, update, work.tokens[unsigned(place)], work.text)
            labelled = store.mass[value.field, step.label]
            store.mass[value.field, step.label] = changed(labelled, step.weight, step.scale)
    return end


@part
def _write_tokens(work: Work, step: Row) -> int:
    """Writes a token for each of the step's columns, and then one for each two of them."""
    tokens, columns, previous = work.tokens, 0, np.uint64(0)
    for index in range(step.first_value, step.end_value):
        value = work.values[index]
        traits = work.fields[value.field]
        is_plain = 0 <= value.kind <= STRING and value.end - value.start <= _LONGEST_VALUE
        is_own = traits.role == OWN and not (traits.joint or traits.silent)
        # A number comes twice in a row, as it has two fields.
        if is_plain and is_own and value.route != previous and columns < MOST_COLUMNS:
            tokens[columns].key, previous = _key(work.text, value), value.route
            columns += 1
    place = columns
    for one in range(columns):
        for other in range(one):
            a, b = tokens[unsigned(one)].key, tokens[unsigned(other)].key
            tokens[unsigned(place)].key = max(a, b) << _HALF | min(a, b)
            place += 1
    return columns


@part
def _key(text: Array, value: Row) -> np.uint64:
    if value.kind == NUMBER:
        own = np.float64(value.number).view(np.uint64) >> BIN_SHIFT
    else:
        own = hash_span(text, value.start, value.end)
    return combine(value.route, own) >> _HALF


@part
def _score(
    store: Store, tokens: Array, columns: int, labels: Array, scale: float, scratch: _Scratch
) -> int:
    """Multiplies the pairs' ratios into the products. Returns how many pairs had been seen."""
    counts, inverse_labels, expected, seen, products = scratch
    classes, everyone = len(seen), 0.0
    for column in range(classes):
        everyone += labels[column]
        inverse_labels[column] = 1 / (labels[column] * scale) if labels[column] * scale else 0.0
        products[column] = 1.0
    for one in range(columns if everyone > 0 else 0):
        own = counts[one]
        for column in range(classes):
            own[column] = labels[column] / everyone
        _add_counts(store, tokens[one].row, scale, own)
    known, place = 0, columns
    for one in range(columns if everyone > 0 else 0):
        first = counts[one]
        for other in range(one):
            row, second, total = tokens[unsigned(place)].row, counts[other], 0.0
            place += 1
            if row < 0:
                continue
            for column in range(classes):
                expected[column] = first[column] * second[column] * inverse_labels[column]
                total += expected[column]
                seen[column] = _PRIOR
            _add_counts(store, row, scale, seen)
            share = store.index.rows[unsigned(row)].total * scale / max(total, 1e-300)
            for column in range(classes):
                product = products[column] * (seen[column] / (expected[column] * share + _PRIOR))
                products[column] = min(max(product, 1 / _WIDEST_PRODUCT), _WIDEST_PRODUCT)
            known += 1
    return known


@part
def _add_counts(store: Store, number: int, scale: float, counts: Array) -> None:
    if number >= 0:
        row = store.index.rows[unsigned(number)]
        for place in range(row.first, row.first + max(row.size, 2)):
            cell = store.index.cells[unsigned(place)]
            counts[unsigned(cell.column)] += cell.count * scale


@part
def _write_evidence(evidence: Array, scratch: _Scratch, pairs: int) -> None:
    """Pairs share their values, so n of them count as about the root of n."""
    for column in range(len(evidence) if pairs else 0):
        evidence[column] = 2 * math.log(scratch.products[column]) / math.sqrt(pairs)
