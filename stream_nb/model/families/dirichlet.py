"""Dirichlet counts: text (binary, multinomial, complement), booleans, categories, bins, joints.

Under every smoothing, a value's probability in a class is linear in three numbers: the class's
count of the value, all classes' count of it, and its prior count.
"""

import math
from functools import partial

import numpy as np

from stream_nb.compiled import Array, interpreted, kernel, part
from stream_nb.model import layout
from stream_nb.model.families.family import Description, Inquiry
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.keyed_rows import Store, count_token, locate
from stream_nb.model.families.keyed_view import Beta
from stream_nb.model.input import scalars
from stream_nb.model.input.tokens import LENGTH, text_traits
from stream_nb.model.layout import LAPLACE, MLE, PROPORTIONAL, Row, Work, changed
from stream_nb.settings.model import FeatureSettings

# One message adds at most this to its class's share, so that a huge one cannot dilute the class.
MAX_MESSAGE_MASS = 1000
_MAX_COMBINATIONS = 1e200

_TERMS = np.dtype(  # of one class
    [
        *((coefficient, "f8") for coefficient in ("own", "pooled", "prior")),
        ("strength", "f8"),  # of the posterior
        ("seen", "f8"),  # while a token is scored: its count
        ("product", "f8"),  # of the latest tokens' probabilities
    ]
)


class Dirichlet(KeyedTable):
    def fit(self, fields: int, classes: int) -> None:
        super().fit(fields, classes)
        self._terms = np.zeros(classes, _TERMS)

    def run(self, work: Work, first: int, end: int) -> int:
        return _sweep(self.store, work, first, end, self._terms)

    def posterior(self, inquiry: Inquiry, counts: Array, listed: Array) -> Beta:
        field, traits, classes = inquiry.field, inquiry.traits, counts.shape[1]
        terms, mean = np.zeros(classes, _TERMS).view(np.recarray), np.full(counts.shape, np.nan)
        possible = self._possible(inquiry)
        if interpreted(_set_terms)(self.store, inquiry.now, field, traits, possible, terms):
            probability = interpreted(_probability)
            for value, column in np.ndindex(counts.shape):
                own, pooled = float(counts[value, column]), counts[value].sum()
                pseudo = float(listed[value] or traits.alpha)
                mean[value, column] = probability(terms[column], own, pooled, pseudo)
        return Beta(mean, np.array(terms["strength"]))

    def _possible(self, inquiry: Inquiry) -> float:
        """As for an event that has every field."""
        values = np.zeros(len(inquiry.fields), layout.FIELD_VALUE).view(np.recarray)
        values["field"] = np.arange(len(values))
        return interpreted(_possible_values)(self.distinct, inquiry.field, values, inquiry.fields)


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
    """A joint's members are counted too, but only to know how many values each has."""

    name, part = "values", "category_values"

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type in ("boolean", "category", "binned", "joint", "member")

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        if options.edges:
            return scalars.AS_NUMBER._replace(convert=partial(scalars.interval, options.edges))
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
def _sweep(store: Store, work: Work, first: int, end: int, terms: Array) -> int:
    family = store.index.head[0].family
    for number in range(first, end):
        if not locate(store.index, work, number):
            return number
        step = work.steps[number]
        values = work.values[step.first_value : step.end_value]
        for index in range(step.first_value, step.end_value if step.scored else 0):
            field = work.values[index].field
            traits = work.fields[field]
            if traits.family == family and not traits.silent:
                possible = _possible_values(store.distinct, field, values, work.fields)
                if _set_terms(store, step, field, traits, possible, terms):
                    _score(store, work, index, traits, terms)
        for index in range(step.first_value, step.end_value if step.weight else 0):
            value = work.values[index]
            if work.fields[value.field].family == family:
                size = 0
                for place in range(value.first_token, value.end_token):
                    count_token(store, step, value, work.tokens[place], work.text)
                    size += work.tokens[place].count
                amount = step.weight * min(size, MAX_MESSAGE_MASS)
                mass = store.mass[value.field, step.label]
                store.mass[value.field, step.label] = changed(mass, amount, step.scale)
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
    """The prior and the posterior. Returns False for a field with no counts."""
    total = mass = 0.0
    for column in range(len(terms)):
        total += store.totals[field, column]
        mass += store.mass[field, column]
    if total <= 0 or mass <= 0:
        return False
    classes = step.live if traits.smoothing == PROPORTIONAL else 1
    prior = traits.alpha * classes * possible + traits.listed
    for column in range(len(terms)):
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
        terms[column].own = own * step.scale / denominator
        terms[column].pooled = pooled * step.scale / denominator
        terms[column].prior = classes / denominator
        terms[column].strength = strength * denominator
        terms[column].product = 1.0
    return True


@part
def _probability(term: Row, count: float, total: float, pseudo: float) -> float:
    counted: float = max(count * term.own + total * term.pooled, 0.0)
    prior: float = pseudo * term.prior
    return counted + prior


@part
def _score(store: Store, work: Work, index: int, traits: Row, terms: Array) -> None:
    value, evidence, classes = work.values[index], work.evidence, len(terms)
    rows, cells = store.index.rows, store.index.cells
    # A complement's probability is a divisor, so even under MLE it must not be 0.
    sign, least = (-1.0, 1e-30) if traits.complement else (1.0, 0.0)
    # A logarithm costs as much as twenty products, so take one for several smoothed tokens.
    run, pending = 8 if traits.alpha > 1e-15 else 1, 0
    for number in range(value.first_token, value.end_token):
        token = work.tokens[number]
        total = rows[token.row].total if token.row >= 0 else 0.0
        if not (total > 0 or token.pseudo or traits.domain or traits.joint):
            continue
        if token.form >= LENGTH and not value.known:
            continue  # a text of unknown words is not judged by its length alone
        value.known += token.count
        pseudo = token.pseudo if token.pseudo else traits.alpha
        first = end = 0
        if token.row >= 0:
            first = rows[token.row].first
            end = first + rows[token.row].size
        for place in range(first, end):
            terms[cells[place].column].seen = cells[place].count
        repeats, explained = token.count, len(work.token_evidence) > 0
        for column in range(classes if explained or repeats > 1 else 0):
            probability = _probability(terms[column], terms[column].seen, total, pseudo)
            log = sign * repeats * math.log(max(probability, least))
            if explained:
                work.token_evidence[number, column] = log
            if repeats > 1:
                evidence[index, column] += log
        for column in range(classes):
            term = terms[column]
            probability = _probability(term, term.seen, total, pseudo)
            term.product *= max(probability, least) if repeats == 1 else 1.0
            term.seen = 0.0
        pending += 1
        if pending == run:
            pending = _flush(terms, sign, evidence, index)
    if pending:
        _flush(terms, sign, evidence, index)


@part
def _flush(terms: Array, sign: float, evidence: Array, index: int) -> int:
    for column in range(len(terms)):
        evidence[index, column] += sign * math.log(terms[column].product)
        terms[column].product = 1.0
    return 0
