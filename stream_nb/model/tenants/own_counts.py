"""Every tenant's own counts, in one bounded table, and the evidence that they give.

A row's key is its token's plus its tenant's, and its spelling is the tenant's key. Beside its
tokens, a tenant has a row with its classes' labels, and one with each field's mass. A vector is
counted as tokens too, so that a tenant costs no more than its labels do.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array, kernel, part, unsigned
from stream_nb.model.families.dirichlet import MAX_MESSAGE_MASS
from stream_nb.model.families.family import SLACK, Description, Example, Inquiry
from stream_nb.model.families.floods import FAINT
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.keyed_rows import Store, Update, count_token, find_row, locate
from stream_nb.model.families.keyed_view import Beta
from stream_nb.model.input.tokens import BIN_SHIFT, LENGTH, NOTE
from stream_nb.model.layout import (
    EMBEDDING,
    FIELD_VALUE,
    INTERACTION,
    NUMBER,
    OWN,
    TOKEN,
    VECTOR,
    Row,
    Work,
    combine,
)
from stream_nb.settings.model import FeatureSettings

# A tenant's evidence comes in these fields, whose values end every step, in this order.
KINDS = "own words", "own values", "own vectors", "own classes"
_WORDS, _VALUES, _VECTORS, _CLASSES = range(4)
_OWN_WEIGHTS = 1.0, 1.0, 0.5, 1.0
_PRIOR_COUNTS = 0.2, 1.0, 0.2  # for each class

_PRIOR_LABELS = 4.0  # that the shared class prior is worth to a tenant
_CLIP, _INDEPENDENT_FIELDS = 8.0, 2.25
_SIGNS, _BANDS = 6, 64  # a long vector's tokens are the signs of so many numbers each
_SHORT_VECTOR = 32  # numbers; such a one has a token for each, as a table's row has
_LARGEST_PRODUCT = 1e250
_BUCKETS = 2**20
_KEY_BYTES = 8
_FIELD_KEYS = np.uint64(2**52)  # a field's key lies below this, and few tokens' do


class _Scratch(NamedTuple):
    tokens: Array
    ends: Array  # by value of the step: where its tokens end
    inverses: Array  # by class: one over its share of the field's prior; 0 if it has no share
    products: Array
    logs: Array
    keys: Array  # by tenant
    letters: Array  # the same bytes


class OwnCounts(KeyedTable):
    name = part = "tenant_values"
    kept_share = 0.35  # most of its rows are new, so it is pruned often
    counts_other_fields = True

    tenant_keys = np.zeros(1, np.uint64)  # the model keeps them current

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type in KINDS

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        weight = _OWN_WEIGHTS[KINDS.index(field_type)]
        return {"role": INTERACTION, "is_tempered": True, "first_weight": 0, "own_weight": weight}

    def run(self, work: Work, first: int, end: int) -> int:
        steps, classes = work.steps[first:end], self.totals.shape[1]
        values = int((steps["end_value"] - steps["first_value"]).max())
        own = work.values[steps["first_value"][0] : steps["end_value"][-1]]
        sizes = own["end_token"] - own["first_token"] + 2 + _BANDS * (own["kind"] >= VECTOR)
        tokens = np.zeros(int(np.bincount(own["step"] - first, sizes).max()), TOKEN)
        keys = np.ascontiguousarray(self.tenant_keys)
        ends, (inverses, products, logs) = np.zeros(values, np.int64), np.zeros((3, classes))
        scratch = _Scratch(tokens, ends, inverses, products, logs, keys, keys.view(np.uint8))
        return _sweep(self.store, work, first, end, scratch)

    @property
    def owners(self) -> Array:
        """Each row's tenant, by its key."""
        return self.letters.view("<u8")

    def class_weights(self, key: np.uint64) -> Array:
        """Returns the weight of each class in one tenant's labels, in stored units."""
        row = _row_of(self.store, key)
        weights: Array = self.counts(np.array([row] if row >= 0 else [], int)).sum(axis=0)
        return weights

    def worth(self) -> Array:
        """A row is worth less the more rows its tenant has, so a busy one pushes out its own."""
        rows, buckets = self.rows, (self.owners % np.uint64(_BUCKETS - 3)).astype(np.int32)
        worth: Array = rows["total"] / np.bincount(buckets)[buckets]
        # Without the rows of its classes and its fields, a tenant's other rows would be useless.
        labels = rows["key"] - self.owners
        (notes,) = np.nonzero((labels < _FIELD_KEYS) & (worth > 0))
        notes = notes[np.isin(labels[notes], [0, *self.context.field_keys().tolist()])]
        worth[notes] = np.where(labels[notes] == 0, np.inf, 1e300)
        return worth

    def recount(self) -> None:
        super().recount()
        self.distinct[:] = 0  # its rows are no values of their fields

    def counted(self) -> Array:
        return np.flatnonzero(np.isin(self.context.field_types(), KINDS) & bool(len(self)))

    def posterior(self, inquiry: Inquiry, counts: Array, listed: Array) -> Beta:
        raise TypeError("a tenant's counts are described as a model of their own")

    def describe(self, inquiry: Inquiry) -> Description:
        return {"value_count": len(self)}

    def lacking(self, example: Example) -> list[int]:
        work, column, weight, _, scale = example
        step = work.steps[0]
        own = self.class_weights(self.tenant_keys[step["tenant"]])[column] * scale
        weight /= FAINT if step["is_withheld"] else 1.0
        return [int(work.values["field"][-1])] * bool(own < weight - SLACK)


def with_own_values(values: Array, steps: Array, fields: Array) -> Array:
    """Returns the values with one for each of the fields of `KINDS` after every step's own."""
    extended = np.zeros(len(values) + len(fields) * len(steps), FIELD_VALUE)
    _extend(values, steps, fields, extended)
    return extended


@kernel
def _extend(values: Array, steps: Array, fields: Array, extended: Array) -> None:
    count = 0
    for number in range(len(steps)):
        step, first = steps[number], count
        for index in range(step.first_value, step.end_value):
            extended[count] = values[index]
            count += 1
        for field in fields:
            value = extended[count]
            value.step, value.field, value.kind, value.normal = number, field, -1, True
            count += 1
        step.first_value, step.end_value = first, count


@kernel
def restrict(work: Work, log_priors: Array, is_closed: bool, is_learned: bool) -> None:
    """Leaves each step its tenant's classes, unless the list `is_closed`, and its own class prior.

    The sweep has left the classes' weights as evidence. They become odds against the shared prior.
    """
    for number in range(len(work.steps)):
        step = work.steps[number]
        if not step.scored:
            continue
        weights, priors, live = work.evidence[step.end_value - 1], log_priors[number], 0
        for column in range(len(priors)):
            if not (is_closed or weights[column] > 0):
                priors[column] = -math.inf
            if priors[column] > -math.inf:
                ratio = weights[column] * math.exp(-max(priors[column], -_CLIP)) / _PRIOR_LABELS
                weights[column], live = math.log1p(ratio), live + 1
        step.live, work.values[step.end_value - 1].known = live, is_learned


@kernel
def _row_of(store: Store, key: np.uint64) -> int:
    return int(find_row(store.index, key))


@kernel
def _sweep(store: Store, work: Work, first: int, end: int, scratch: _Scratch) -> int:
    tokens = scratch.tokens
    own = Work(work.steps, work.values, tokens, *work[3:])
    for number in range(first, end):
        step = work.steps[number]
        if not (step.tenant and (step.scored or step.weight)):
            continue
        last, kinds = work.values[step.end_value - 1], step.end_value - len(KINDS)
        last.first_token, last.end_token = 0, _write_tokens(work, step, scratch)
        has_room = locate(store.index, own, number, 0)
        last.end_token = 0
        if not has_room:
            return number
        if step.scored:
            _score(store, work, step, scratch)
        if step.weight:
            weight, start = step.weight / (FAINT if step.is_withheld else 1.0), 1
            update = Update(last.field, step.label, weight, step.scale, step.generation)
            count_token(store, update, tokens[0], scratch.letters)
            for index in range(step.first_value, kinds):
                update = Update(work.values[index].field, *update[1:])
                for place in range(start, scratch.ends[index - step.first_value]):
                    count_token(store, update, tokens[unsigned(place)], scratch.letters)
                start = scratch.ends[index - step.first_value]
    return end


@part
def _write_tokens(work: Work, step: Row, scratch: _Scratch) -> int:
    """Writes the row of the classes, and then for each value its field's row and its tokens."""
    tokens, count, previous = scratch.tokens, 1, np.uint64(0)
    tokens[0].key, tokens[0].count = 0, 1
    for index in range(step.first_value, step.end_value - len(KINDS)):
        value = work.values[index]
        traits, head = work.fields[value.field], count
        # A number comes twice in a row, as it has two fields.
        if traits.role == OWN and not traits.silent and value.route != previous:
            count, previous = count + 1, value.route
            if value.kind >= VECTOR:
                count = _write_vector(work.text, value, traits.key, tokens, count)
            elif value.kind == NUMBER and (
                traits.is_number or value.end_token == value.first_token
            ):
                bits = np.float64(value.number).view(np.uint64) >> BIN_SHIFT
                tokens[count].key, tokens[count].count = combine(traits.key, bits), 1
                count += 1
            else:
                for place in range(value.first_token, value.end_token):
                    token = work.tokens[unsigned(place)]
                    tokens[unsigned(count)].key, tokens[unsigned(count)].count = token.key, 1
                    count += token.form < LENGTH
            tokens[head].key, tokens[head].count = (
                traits.key,
                min(count - head - 1, MAX_MESSAGE_MASS),
            )
            count -= count == head + 1
        scratch.ends[index - step.first_value] = count
    for place in range(count):
        token = tokens[unsigned(place)]
        token.key += scratch.keys[step.tenant]
        token.start, token.length, token.form = _KEY_BYTES * step.tenant, _KEY_BYTES, NOTE
        token.pseudo = 1.0  # so that it is no value of its field
    return count


@part
def _write_vector(text: Array, value: Row, field: np.uint64, tokens: Array, count: int) -> int:
    """Nearby vectors share the signs of many of their numbers."""
    width = 2 if value.kind == EMBEDDING else 4
    size = (value.end - value.start) // width
    is_short = size < _SHORT_VECTOR
    for band in range(size if is_short else min(size // _SIGNS, _BANDS)):
        bits = np.int64(0)
        for offset in range(1 if is_short else _SIGNS):
            high = value.start + width * (band + 1 if is_short else band * _SIGNS + offset + 1) - 1
            # The high byte has the sign and most of the exponent.
            own = np.int64(text[high])
            if is_short:
                bits = own >> (2 if width == 2 else 0)
            else:
                bits = 2 * bits + (1 if 0 < own < 0x80 else 0)
        tokens[count].key, tokens[count].count = combine(field, np.uint64(256 * band + bits)), 1
        count += 1
    return count


@part
def _score(store: Store, work: Work, step: Row, scratch: _Scratch) -> None:
    tokens, kinds, rows = scratch.tokens, step.end_value - len(KINDS), store.index.rows
    if tokens[0].row < 0:
        return
    classes, start = rows[unsigned(tokens[0].row)], 1
    for place in range(classes.first, classes.first + classes.size):
        cell = store.index.cells[unsigned(place)]
        work.evidence[kinds + _CLASSES, cell.column] = cell.count * step.scale
    for index in range(step.first_value, kinds):
        value, end = work.values[index], scratch.ends[index - step.first_value]
        is_text = work.fields[value.field].text
        kind = _VECTORS if value.kind >= VECTOR else _WORDS if is_text else _VALUES
        if end > start and tokens[start].row >= 0:
            known = _write_logs(store, tokens[start:end], _PRIOR_COUNTS[kind], step.scale, scratch)
            evidence, temper = work.evidence[kinds + kind], 1 / math.sqrt(max(known, 1))
            for column in range(len(evidence) if known else 0):
                log = scratch.logs[column]
                evidence[column] += (
                    min(max(log, -_CLIP), _CLIP) if kind == _VALUES else log * temper
                )
            work.values[kinds + kind].known += known > 0
        start = end
    fields, evidence = work.values[kinds + _VALUES].known, work.evidence[kinds + _VALUES]
    for column in range(len(evidence) if fields > _INDEPENDENT_FIELDS else 0):
        evidence[column] *= math.sqrt(_INDEPENDENT_FIELDS / fields)


@part
def _write_logs(store: Store, tokens: Array, alpha: float, scale: float, scratch: _Scratch) -> int:
    """Scores one field under proportional smoothing, against all classes' counts together.

    The first token is the field's own row. Returns how many of the others had been seen.
    """
    rows, cells = store.index.rows, store.index.cells
    inverses, products, logs = scratch.inverses, scratch.products, scratch.logs
    mass, classes = rows[unsigned(tokens[0].row)], 0
    for column in range(len(logs)):
        inverses[column], products[column], logs[column] = 0.0, 1.0, 0.0
    for place in range(mass.first, mass.first + mass.size):
        classes += cells[unsigned(place)].count > 0
    unit = scale / (alpha * max(classes, 2))
    for place in range(mass.first, mass.first + mass.size):
        cell = cells[unsigned(place)]
        inverses[cell.column] = unit * mass.total / cell.count if cell.count > 0 else 0.0
    known, pooled, pooled_log = 0, 1.0, 0.0
    for number in range(1, len(tokens)):
        if tokens[number].row < 0:
            continue
        row, known = rows[unsigned(tokens[number].row)], known + 1
        if (pooled := pooled * (1 + row.total * unit)) > _LARGEST_PRODUCT:
            pooled, pooled_log = 1.0, pooled_log + math.log(pooled)
        for place in range(row.first, row.first + row.size):
            cell = cells[unsigned(place)]
            at = unsigned(cell.column)
            products[at] *= 1 + cell.count * inverses[at]
            if products[at] > _LARGEST_PRODUCT:
                products[at], logs[at] = 1.0, logs[at] + math.log(products[at])
    pooled_log += math.log(pooled)
    for column in range(len(logs)):
        if inverses[column]:
            logs[column] += math.log(products[column]) - pooled_log
    return known
