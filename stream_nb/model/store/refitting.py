"""Learns a model's calibration again, from labelled events that are in its counts.

Calibration is no sum, so a label cannot be taken out of it. Instead, a copy of the model unlearns
the latest events, goes back to the calibration that the model began with, and learns them again.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model.model import Model
from stream_nb.model.steps import REPORTED_WEIGHT, Steps
from stream_nb.model.store import saved
from stream_nb.tenancy import tenant_of

MOST_EXAMPLES = 4096  # about twice what calibration remembers

# Work is reckoned as bytes of features times classes.
_MOST_WORK, _BATCH_WORK = 400 * 10**6, 8 * 10**6
_FADED_HALF_LIVES = 2


class Example(NamedTuple):
    features: bytes  # as they came
    label: str
    stamp: float  # in the model's clock
    is_fair: bool = True  # it may teach calibration
    is_reported: bool = False  # it is a reported mistake, and weighs less
    is_withheld: bool = False  # the shared counts have taken it only faintly


def refit(model: Model, examples: Sequence[Example]) -> None:
    """The examples are oldest first. The counts stay as they are."""
    if not model.calibration.enabled:
        return
    latest, work = list[Example](), 0
    for example in reversed(examples[-MOST_EXAMPLES:]):
        if (work := work + _work(model, example)) > _MOST_WORK:
            break
        latest.append(example)
    clock = model.clock
    span = clock.now - latest[-1].stamp if latest else 0
    if clock.half_life and span > _FADED_HALF_LIVES * clock.half_life:
        copy = Model(model.settings, model.edition)  # little is left of what came before them
    else:
        copy = saved.restore(saved.export(model), model.settings)
        teach(copy, latest, unlearn=True)
        copy.clock.ticks -= len(latest) * clock.in_labels
    copy.calibration.start_over(model.calibration, copy.classes.keys)
    # The other tenants' standings rest on more labels than they have among these.
    unsettled = model.tenants.unsettled() & {tenant_of(own.features) or "" for own in latest}
    copy.tenants.forget_standings(np.array([*map(copy.tenants.number, unsettled)], int))
    teach(copy, latest[::-1], calibrate=True)
    model.tenants.take_over(copy.tenants, unsettled)
    model.fit()
    model.calibration.take_over(copy.calibration, model.classes.keys, len(latest))


def teach(
    model: Model, examples: Iterable[Example], *, calibrate: bool = False, unlearn: bool = False
) -> None:
    for batch in _batches(model, examples):
        steps, weights = Steps(0, 0, None), []  # with no count of its own, it keeps the stamps
        for features, label, stamp, is_fair, is_reported, is_withheld in batch:
            if (name := model.classes.merged(label)) is None:
                continue
            weights.append(REPORTED_WEIGHT if is_reported else 1.0)
            steps.withheld += [len(steps)] * is_withheld
            if unlearn:
                steps.unlearn(features, model.classes.add(name), stamp)
            else:
                steps.learn(features, model.classes.add(name), stamp, calibrate and is_fair)
        model.apply(steps, weights=weights)


def _batches(model: Model, examples: Iterable[Example]) -> Iterator[list[Example]]:
    batch, work = list[Example](), 0
    for example in examples:
        batch.append(example)
        if (work := work + _work(model, example)) > _BATCH_WORK:
            yield batch
            batch, work = [], 0
    yield batch


def _work(model: Model, example: Example) -> int:
    return (len(example.features) + 100) * (len(model.classes) + 8)
