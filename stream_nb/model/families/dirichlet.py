"""Dirichlet counts: text (binary, multinomial, complement), booleans, categories, bins, joints.

Under every smoothing, a value's probability in a class is linear in three numbers: the class's
count of the value, all classes' count of it, and its prior count.
"""

import math
from functools import partial

import numpy as np

from stream_nb.compiled import Array, kernel, part, unsigned
from stream_nb.model import layout
from stream_nb.model.families import floods
from stream_nb.model.families.family import Description, Inquiry
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.keyed_rows import (
    Store,
    Update,
    count_token,
    find_row,
    locate,
    update_of,
)
from stream_nb.model.families.keyed_view import Beta
from stream_nb.model.input import scalars
from stream_nb.model.input.tokens import BARE, LENGTH, TWIN, WORD, text_traits
from stream_nb.model.layout import LAPLACE, MLE, PROPORTIONAL, Row, Work, changed
from stream_nb.settings.model import FeatureSettings

# One message adds at most this to its class's share, so that a huge one cannot dilute the class.
MAX_MESSAGE_MASS = 1000
_MAX_COMBINATIONS = 1e200
_MOSTLY = 0.8  # an event is faint when so many of its tokens are

# The rows of `terms`, which has a column for each class. Rows let loops over classes be vectorised.
_OWN, _POOLED, _PRIOR = range(3)  # the coefficients of the three numbers
_STRENGTH = 3  # of the posterior
_SEEN = 4  # the count of the token that is being scored
_PRODUCT = 5  # of the latest tokens' probabilities
_TERMS = 6
_SMALLEST_PRODUCT = 1e-280


class Dirichlet(KeyedTable):
    def fit(self, fields: int, classes: int) -> None:
        super().fit(fields, classes)
        self._terms, self._scratch = np.zeros((_TERMS, classes)), np.zeros(1, layout.TOKEN)

    def run(self, work: Work, first: int, end: int) -> int:
        return _sweep(self.store, work, first, end, self._terms, self._scratch)

    def posterior(self, inquiry: Inquiry, counts: Array, listed: Array) -> Beta:
        field, traits, classes = inquiry.field, inquiry.traits, counts.shape[1]
        terms, mean = np.zeros((_TERMS, classes)), np.full(counts.shape, np.nan)
        possible = self._possible(inquiry)
        if _set_terms(self.store, inquiry.now, field, traits, possible, terms):
            probability = _probability
            for value, column in np.ndindex(counts.shape):
                own, pooled = float(counts[value, column]), counts[value].sum()
                pseudo = float(listed[value] or traits.alpha)
                mean[value, column] = probability(terms, column, own, pooled, pseudo)
        return Beta(mean, terms[_STRENGTH])

    def _possible(self, inquiry: Inquiry) -> float:
        """Returns how many values the field can take, in an event that has every field."""
        values = np.zeros(len(inquiry.fields), layout.FIELD_VALUE).view(np.recarray)
        values["field"] = np.arange(len(values))
        return _possible_values(self.distinct, inquiry.field, values, inquiry.fields)


class Text(Dirichlet):
    name = part = "vocabulary"

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type == "text"

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        return scalars.AS_CATEGORY

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        return text_traits(options) | {
            "repeats": options.counting in ("multinomial", "complement"),
            "complement": options.counting == "complement",
            "listed": sum(options.prior.values()),
        }


class Categorical(Dirichlet):
    """Counts whole values. A joint's members are counted only to know how many values each has."""

    name, part = "values", "category_values"

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type in ("boolean", "category", "binned", "joint", "member")

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        if options.edges:
            return scalars.Conversion(
                partial(scalars.interval, options.edges), scalars.AS_NUMBER.never_refuses
            )
        conversions = {"boolean": scalars.AS_BOOLEAN, "binned": scalars.AS_NUMBER}
        return conversions.get(options.type, scalars.AS_CATEGORY)

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        return {
            "cutting": layout.BIN if field_type == "binned" and not options.edges else layout.WHOLE,
            "joint": field_type == "joint",
            "silent": field_type == "member",
            "domain": 2 if field_type == "boolean" and not options.prior else 0,
            "listed": sum(options.prior.values()),
        }

    def describe(self, inquiry: Inquiry) -> Description:
        if inquiry.type != "joint":
            return super().describe(inquiry)
        fields, classes = inquiry.fields, inquiry.now.live
        members = (fields["group"] == inquiry.traits.group) & ~fields["joint"]
        sizes = np.maximum(self.distinct[members], 2).tolist()
        combinations = min(math.prod(sizes), 10**200)
        return {
            "combinations": combinations,
            "parameters": classes * (combinations - 1),
            "naive_parameters": classes * (sum(sizes) - len(sizes)),
        } | super().describe(inquiry)


@kernel
def _sweep(store: Store, work: Work, first: int, end: int, terms: Array, scratch: Array) -> int:
    family = store.index.head[0].family
    for number in range(first, end):
        step, notes = work.steps[number], 0
        values = work.values[step.first_value : step.end_value]
        for index in range(len(values) if step.weight > 0 else 0):
            field = values[index].field
            notes += floods.NOTES * floods.is_guarded(store, field, work.fields[field])
        if not locate(store.index, work, number, notes):
            return number
        for index in range(step.first_value, step.end_value if step.scored else 0):
            field = work.values[index].field
            traits = work.fields[field]
            if traits.family == family and not traits.silent:
                possible = _possible_values(store.distinct, field, values, work.fields)
                if _set_terms(store, step, field, traits, possible, terms):
                    _score(store, work, index, traits, terms)
        faint = tokens = 0
        for index in range(step.first_value, step.end_value if step.weight else 0):
            value = work.values[index]
            traits, count = work.fields[value.field], value.end_token - value.first_token
            tokens += count * (traits.role == layout.OWN)
            if traits.family == family:
                update, size, share = update_of(step, value), 0, 1.0
                if traits.text and not step.is_old:
                    share = floods.share_of(store, work, value, update, scratch)
                update = Update(value.field, step.label, step.weight * share, *update[3:])
                for place in range(value.first_token, value.end_token):
                    token = work.tokens[unsigned(place)]
                    count_token(store, update, token, work.text)
                    size += token.count
                amount = update.weight * min(size, MAX_MESSAGE_MASS)
                mass = store.mass[value.field, step.label]
                store.mass[value.field, step.label] = changed(mass, amount, step.scale)
                faint += count * (share < 1)
        step.is_faint |= faint > _MOSTLY * tokens
    return end


@part
def _possible_values(distinct: Array, field: int, values: Array, fields: Array) -> float:
    traits = fields[field]
    if not traits.joint:
        return float(traits.domain if traits.domain else distinct[field])
    combinations = 1.0
    for index in range(len(values)):
        member = values[index].field
        if fields[member].group == traits.group and member != field:
            combinations = min(combinations * max(distinct[member], 2), _MAX_COMBINATIONS)
    return combinations


@part
def _set_terms(
    store: Store, step: Row, field: int, traits: Row, possible: float, terms: Array
) -> bool:
    """Sets each class's coefficients for one field. Returns False if the field has no counts."""
    total = mass = 0.0
    for column in range(terms.shape[1]):
        total += store.totals[field, column]
        mass += store.mass[field, column]
    if total <= 0 or mass <= 0:
        return False
    classes = step.live if traits.smoothing == PROPORTIONAL else 1
    prior = traits.alpha * classes * possible + traits.listed
    for column in range(terms.shape[1]):
        own_total, share = store.totals[field, column], store.mass[field, column] / mass
        if traits.complement:
            own_total, share = max(total - own_total, 0.0), 1 - share
        own, pooled, strength = 1.0, 0.0, 0.0 if traits.smoothing == MLE else 1.0
        if traits.smoothing != LAPLACE and (own_total <= 0 or share < 1e-100):
            # The class knows nothing of this field, so it takes the view of all classes together.
            own, pooled, own_total, strength = 0.0, 1.0, total, 0.0
        elif traits.smoothing == PROPORTIONAL:
            own, own_total, strength = 1 / share, total, share
        if traits.complement and own:
            own, pooled = -own, own
        denominator = own_total * step.scale + prior
        terms[_OWN, column] = own * step.scale / denominator
        terms[_POOLED, column] = pooled * step.scale / denominator
        terms[_PRIOR, column] = classes / denominator
        terms[_STRENGTH, column] = strength * denominator
        terms[_PRODUCT, column] = 1.0
    return True


@part
def _probability(terms: Array, column: int, count: float, total: float, pseudo: float) -> float:
    counted: float = max(count * terms[_OWN, column] + total * terms[_POOLED, column], 0.0)
    prior: float = pseudo * terms[_PRIOR, column]
    return counted + prior


@part
def _score(store: Store, work: Work, index: int, traits: Row, terms: Array) -> None:
    """Adds one value's log-likelihood in each class to its evidence."""
    value, evidence, classes = work.values[index], work.evidence, terms.shape[1]
    rows, cells, explained = store.index.rows, store.index.cells, len(work.token_evidence) > 0
    alpha, scores_unseen = traits.alpha, traits.domain > 0 or traits.joint
    # A complement's probability is a divisor, so even under MLE it must not be 0.
    sign, least = (-1.0, 1e-30) if traits.complement else (1.0, 0.0)
    # A logarithm costs as much as twenty products, so probabilities are multiplied for as long as
    # `bound`, which no class's product is below, shows that none can underflow.
    bound, least_prior, known = 1.0, math.inf, 0
    for column in range(classes):
        least_prior = min(least_prior, terms[_PRIOR, column])
    for number in range(value.first_token, value.end_token):
        token = work.tokens[unsigned(number)]
        found = np.int64(token.row)
        if found < 0 and (token.form == WORD or token.form == BARE):
            found = find_row(store.index, token.key ^ TWIN)  # the word with marks, or without
        total = rows[unsigned(found)].total if found >= 0 else 0.0
        if not (total > 0 or token.pseudo or scores_unseen):
            continue
        if token.form >= LENGTH and not known:
            continue  # a text of unknown words is not judged by its length alone
        repeats, pseudo = token.count, token.pseudo if token.pseudo else alpha
        if known and bound * pseudo * least_prior < _SMALLEST_PRODUCT:
            _flush(terms, sign, evidence, index)
            bound = 1.0
        bound *= min(pseudo * least_prior, 1.0)
        known += repeats
        if found >= 0:
            row = rows[unsigned(found)]
            for place in range(row.first, row.first + max(row.size, 2)):
                cell = cells[unsigned(place)]
                terms[_SEEN, unsigned(cell.column)] += cell.count
        for column in range(classes if explained or repeats > 1 else 0):
            probability = _probability(terms, column, terms[_SEEN, column], total, pseudo)
            log = sign * repeats * math.log(max(probability, least))
            if explained:
                work.token_evidence[number, column] = log
            if repeats > 1:
                evidence[index, column] += log
                terms[_SEEN, column] = 0.0
        for column in range(classes if repeats == 1 else 0):
            probability = _probability(terms, column, terms[_SEEN, column], total, pseudo)
            terms[_PRODUCT, column] *= max(probability, least)
            terms[_SEEN, column] = 0.0
    value.known, value.has_counts = known, True
    if known:
        _flush(terms, sign, evidence, index)


@part
def _flush(terms: Array, sign: float, evidence: Array, index: int) -> None:
    for column in range(terms.shape[1]):
        evidence[index, column] += sign * math.log(terms[_PRODUCT, column])
        terms[_PRODUCT, column] = 1.0
