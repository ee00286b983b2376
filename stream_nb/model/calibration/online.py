"""Turns scores into probabilities, and learns online how far to trust each field.

The probabilities are a softmax of: the log prior, the class's bias, its streak (the recent labels'
surprise) times a weight, and each field's score times a weight. Weights and biases learn by
AdaGrad, from an event's scores just before its label is counted. A late label's event is scored
again for that, with the streaks that it was served under. Uncalibrated, only the log prior and the
fields' scores remain, which is the plain posterior.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.calibration import guards, sharing
from stream_nb.model.calibration.guards import GUARD
from stream_nb.model.calibration.parameters import (
    SQUARES,
    STREAK,
    VALUE,
    KeyedParameters,
    sound,
)
from stream_nb.model.calibration.score_rows import ScoreRow, Scoring, field_at, room_for, write_row
from stream_nb.model.calibration.sharing import ALONE, HEADS, PARTLY, SHARED
from stream_nb.model.classes import Classes
from stream_nb.model.layout import Row, Work
from stream_nb.model.steps import Served
from stream_nb.storage.encoding import Natural, from_bytes, to_bytes

_RATE = 0.2
_SQUARES_KEPT = 0.9995  # below 1, so that the steps never shrink to nothing
_STREAK_KEPT = 0.95


class SavedCalibration(msgspec.Struct, array_like=True):
    updates: Natural
    weights: bytes  # rows of a field's key, its value and its squares
    biases: bytes  # rows of a class's key, its value, its squares, its streak and its run
    streak_weight: bytes
    guard: bytes = bytes(GUARD.itemsize)
    # How many disturbances it has recovered from: for now, and for good.
    previewed: Natural = 0
    settled: Natural = 0
    head_weights: list[bytes] = []  # like `weights`, for the heads of tenants that depart

    @property
    def rank(self) -> tuple[int, int, int]:
        """Workers all take the calibration that ranks highest."""
        return self.previewed, self.settled, self.updates


class Parameters(NamedTuple):
    weighted: bool
    biased: bool
    weights: Array  # by field: the value, and its decayed sum of squared gradients
    biases: Array  # by class: likewise, its streak, and the surprise of its run of labels
    streak_weight: Array
    most_streak_weight: float
    guard: Array
    updates: int
    partly: Array  # like `weights`, for the heads of tenants that depart
    alone: Array
    is_own: Array  # by field: whether it holds a tenant's own evidence
    tenants: Array
    shares: Array  # room: of the heads, in a step's weights
    chances: Array  # room: that each head gives to a label


class Calibration:
    def __init__(self, enabled: bool, biased: bool, merged: dict[float, float | None]) -> None:
        self.enabled = enabled
        self._biased = enabled and biased
        self._merged = merged
        self._weights = KeyedParameters(1, 0)
        self._biases = KeyedParameters(0, 0, 0, 0)
        self._heads = {head: KeyedParameters(0, 0) for head in (PARTLY, ALONE)}
        self._is_own = np.zeros(0, bool)
        self._room = np.zeros(HEADS), np.zeros(HEADS)
        self.streak_weight = np.zeros((1, 2))
        self.guard = np.zeros(1, GUARD)
        self.updates = self.previewed = self.settled = 0
        self.base = self.export(np.zeros(0))  # what it was before the kept events taught it
        self._most_streak_weight = math.inf

    @property
    def rank(self) -> tuple[int, int, int]:
        return self.previewed, self.settled, self.updates

    @property
    def suspects_only_mistakes(self) -> bool:
        return bool(self.guard["suspicion"][0] >= guards.SURE_OF_MISTAKES)

    @property
    def weights(self) -> Array:
        return self._weights.values

    @property
    def biases(self) -> Array:
        return self._biases.values

    def fit(self, fields: Array, class_keys: Array) -> None:
        self._weights.fit(fields["key"], fields["first_weight"])
        self._biases.fit(class_keys)
        self._is_own = fields["own_weight"] > 0
        for head, weights in self._heads.items() if self._is_own.any() else ():
            weights.fit(fields["key"], sharing.first_weights(fields, head))

    def export(self, class_keys: Array) -> SavedCalibration:
        self._biases.fit(class_keys)
        arrays = self._weights.export(), self._biases.export(), to_bytes(self.streak_weight, "<f8")
        recovered = self.previewed, self.settled
        heads = [weights.export() for weights in self._heads.values() if len(weights.keys)]
        return SavedCalibration(self.updates, *arrays, self.guard.tobytes(), *recovered, heads)

    def adopt(self, saved: SavedCalibration, class_keys: Array) -> None:
        self.previewed, self.settled, self.updates = saved.rank
        self.guard[:] = sound(from_bytes(saved.guard, "<f8", 1, GUARD.itemsize // 8)).view(GUARD)
        self.streak_weight[:] = sound(from_bytes(saved.streak_weight, "<f8", 1, 2))
        self._weights.adopt(saved.weights)
        for weights, stored in zip(
            self._heads.values(), [*saved.head_weights, b"", b""], strict=False
        ):
            if stored or len(weights.keys):
                weights.adopt(stored)
        self._biases.fit(class_keys)
        self._biases.adopt(saved.biases, self._merged)

    def rebase(self, class_keys: Array) -> None:
        """Call it when a saved model begins on a stream, without its kept events."""
        self.guard[guards.SELECTION] = self.previewed = self.settled = 0
        self.base = self.export(class_keys)

    def start_over(self, other: "Calibration", class_keys: Array) -> None:
        """Goes back to where the other began.

        Labels that were late will now come at once, which must not make the streak seem better.
        """
        self.adopt(other.base, class_keys)
        self._most_streak_weight = float(other.streak_weight[0, VALUE])

    def take_over(self, other: "Calibration", class_keys: Array, labels: int) -> None:
        """Takes the weights and biases that the other has learned from so many labels."""
        learned = other.export(other._biases.keys)
        learned.previewed, learned.settled = self.previewed, self.settled
        learned.updates, selection = self.updates + labels + 1, self.guard.copy()
        self.adopt(learned, class_keys)
        self.guard[guards.SELECTION] = selection[guards.SELECTION]

    def sweep(
        self, work: Work, log_priors: Array, classes: Classes, served: Served, tenants: Array
    ) -> tuple[Array, Array]:
        """Returns each step's probabilities, and pools that are laid out alike.

        They hold the score rows, and the biases and weights that each was given. Tenants need
        a third, as room for their heads.
        """
        probabilities = np.zeros(log_priors.shape)
        pools = np.empty((2 + (len(tenants) > 1), room_for(work, len(classes.names))))
        parameters = Parameters(
            self.enabled,
            self._biased,
            self._weights.values,
            self._biases.values,
            self.streak_weight,
            self._most_streak_weight,
            self.guard,
            self.updates,
            self._heads[PARTLY].values,
            self._heads[ALONE].values,
            self._is_own,
            tenants,
            *self._room,
        )
        by_name, described = classes.by_name, len(classes.declared)
        self.updates += _sweep(
            work, log_priors, parameters, by_name, described, served, probabilities, pools
        )
        return probabilities, pools


@kernel
def _sweep(
    work: Work,
    log_priors: Array,
    parameters: Parameters,
    by_name: Array,
    described: int,
    served: Served,
    probabilities: Array,
    pools: Array,
) -> int:
    pool, used, spare = pools[0], pools[1], pools[-1]
    scoring, guard = Scoring(by_name, parameters.weighted, described), parameters.guard[0]
    start = updates = 0
    for number in range(len(work.steps)):
        step = work.steps[number]
        tenant, heads = parameters.tenants[step.tenant], parameters.shares
        if step.tenant and step.weight:
            sharing.count_label(tenant, step)
        if step.is_sparse:
            answer, shares = _most_probable(served, step.served, by_name), served.probabilities
            guards.watch_for_mistakes(guard, shares[step.served], answer, step.label)
            step.is_suspect = guard.suspicion >= guards.SURE_OF_MISTAKES
        elif step.is_dense:
            guards.ease_suspicion(guard)
        if not step.scored:
            continue
        row, likeliest = write_row(work, step, log_priors[number], scoring, pool, start)
        step.score_row, step.likeliest = start, likeliest
        start, is_late = field_at(row, row.fields)[0], step.served >= 0 and not step.serves
        for column in range(row.classes):
            today = parameters.biases[column, STREAK]
            pool[row.streaks + column] = served.streaks[step.served, column] if is_late else today
        heads[SHARED] = 1.0
        if len(parameters.alone):
            sharing.write_shares(tenant.leads, heads)
        _weigh(pool, row, parameters, used)
        for column in range(row.classes):
            probabilities[number, column] = used[row.probabilities + column]
        if step.serves:
            served.likeliest[step.served] = likeliest
            for column in range(row.classes):
                if log_priors[number, column] > -math.inf:
                    served.probabilities[step.served, column] = used[row.probabilities + column]
                    served.streaks[step.served, column] = pool[row.streaks + column]
        if not (parameters.weighted and step.calibrates and row.fields) or step.is_faint:
            continue
        label = step.label if step.label >= 0 else _most_probable(served, step.served, by_name)
        if label >= 0 and pool[row.log_priors + label] > -math.inf:
            own = spare if step.tenant else used
            if step.tenant and not _teach_heads(pool, spare, row, label, step, parameters):
                updates += 1
                continue
            probability, so_far = own[row.probabilities + label], parameters.updates + updates
            is_odd = guards.in_accident(guard, probability, step.live, so_far)
            is_odd |= guards.may_be_reported(guard, step.is_sparse)
            if not is_odd:
                surprise = -pool[row.log_priors + label]
                is_odd = guards.in_sorted_run(parameters.biases, label, surprise)
            if not is_odd:
                _learn(pool, own, row, label, parameters)
            updates += 1
    return updates


@part
def _teach_heads(
    pool: Array, spare: Array, row: ScoreRow, truth: int, step: Row, parameters: Parameters
) -> bool:
    """Teaches the heads of departing tenants, each by its share in this tenant's weights.

    Returns whether the label may teach the shared head, whose verdict it leaves in `spare`.
    """
    tenant, heads, chances = parameters.tenants[step.tenant], parameters.shares, parameters.chances
    sharing.write_shares(tenant.leads, heads)
    shares = heads[SHARED], heads[PARTLY], heads[ALONE]
    for head in range(HEADS - 1, -1, -1):
        for other in range(HEADS):
            heads[other] = other == head
        _weigh(pool, row, parameters, spare)
        chances[head] = spare[row.probabilities + truth]
        weights = parameters.alone if head == ALONE else parameters.partly
        for number in range(row.fields if head != SHARED else 0):
            field, scores = field_at(row, number)
            if head == PARTLY or parameters.is_own[int(pool[field])]:
                gradient = shares[head] * _gradient(pool, spare, row, scores, truth)
                _descend(weights, int(pool[field]), gradient, 0.0)
    is_trusted = (
        shares[SHARED] > 0.5 and tenant.chance < sharing.WORSE_THAN_GUESSES and not step.is_withheld
    )
    sharing.keep_score(tenant, chances, step.live)
    return bool(is_trusted)


@part
def _most_probable(served: Served, number: int, by_name: Array) -> int:
    best, highest = -1, 0.0
    for column in by_name:
        if served.probabilities[number, column] > highest:
            best, highest = column, served.probabilities[number, column]
    return best


@part
def _weigh(pool: Array, row: ScoreRow, parameters: Parameters, used: Array) -> None:
    """Writes a row's probabilities to `used`, with the biases and weights that gave them."""
    biases, logits, heads = row.log_priors, row.probabilities, parameters.shares
    for column in range(row.classes):
        used[biases + column] = 0.0
        # An event that tells us nothing gets the plain prior.
        if parameters.biased and row.fields:
            lean = parameters.streak_weight[0, VALUE] * pool[row.streaks + column]
            used[biases + column] = (parameters.biases[column, VALUE] + lean) * heads[SHARED]
        used[logits + column] = pool[row.log_priors + column] + used[biases + column]
    for number in range(row.fields):
        field, scores = field_at(row, number)
        weight = parameters.weights[int(pool[field]), VALUE] if parameters.weighted else 1.0
        if heads[SHARED] < 1:
            weight *= heads[SHARED]
            weight += heads[PARTLY] * parameters.partly[int(pool[field]), VALUE]
            weight += heads[ALONE] * parameters.alone[int(pool[field]), VALUE]
        used[field] = weight
        for column in range(row.classes):
            used[logits + column] += weight * pool[scores + column]
    highest, total = -math.inf, 0.0
    for column in range(row.classes):
        highest = max(highest, used[logits + column])
    for column in range(row.classes):
        used[logits + column] = math.exp(used[logits + column] - highest)
        total += used[logits + column]
    for column in range(row.classes):
        used[logits + column] = used[logits + column] / total if total > 0 else 0.0


@part
def _learn(pool: Array, used: Array, row: ScoreRow, truth: int, parameters: Parameters) -> None:
    for number in range(row.fields):
        field, scores = field_at(row, number)
        gradient = _gradient(pool, used, row, scores, truth)
        if not parameters.is_own[int(pool[field])]:
            _descend(parameters.weights, int(pool[field]), gradient, 0.0)
    if parameters.biased:
        gradient = _gradient(pool, used, row, row.streaks, truth)
        _descend(parameters.streak_weight, np.int64(0), gradient, 0.0)
        streak_weight = parameters.streak_weight[0]
        streak_weight[VALUE] = min(streak_weight[VALUE], parameters.most_streak_weight)
        for column in range(row.classes):
            error = used[row.probabilities + column] - (column == truth)
            if abs(error) <= 1:
                _descend(parameters.biases, column, error, -math.inf)
                streak = parameters.biases[column, STREAK]
                parameters.biases[column, STREAK] = _STREAK_KEPT * streak - error


@part
def _gradient(pool: Array, used: Array, row: ScoreRow, scores: int, truth: int) -> float:
    """Returns the gradient of the log loss by the weight on these scores."""
    gradient: float = -pool[scores + truth]
    for column in range(row.classes):
        gradient += used[row.probabilities + column] * pool[scores + column]
    return gradient


@part
def _descend(values: Array, index: Row, gradient: float, least: float) -> None:
    if abs(gradient) < 1e40:
        values[index, SQUARES] = _SQUARES_KEPT * values[index, SQUARES] + gradient**2
        step = _RATE * gradient / math.sqrt(values[index, SQUARES] + 1)
        values[index, VALUE] = max(values[index, VALUE] - step, least)
