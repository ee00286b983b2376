"""Writes a distribution's samples as events, with drift and late labels.

A stream depends on its `Simulation` alone: a shorter one has the first events of a longer one.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from stream_nb.backtest.simulation.distribution import Distribution
from stream_nb.settings.events import EventSettings

# A stationary stream's events carry the two best guesses under this key, beside "features".
ORACLE = "oracle"
_START = 1_704_067_200  # 2024-01-01T00:00:00Z; events are one second apart
_NUMBERS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Simulation:
    seed: int = 0
    classes: int = 2
    features: int = 8
    dependence: float = 0.0  # from 0 to below 1
    drift: int | None = None  # the distribution is drawn anew after this many events
    label_delay: int = 0  # each label comes alone, this many events after its own


def simulate(
    simulation: Simulation, events: int | None = None, keys: EventSettings | None = None
) -> Iterator[dict[str, Any]]:
    """Generates synthetic events as JSON objects; without `events` for ever, in constant memory.

    >>> endless = simulate(Simulation(drift=5000, label_delay=1))
    >>> [list(next(endless)) for _ in range(3)]
    [['id', 'time', 'features'], ['id', 'time', 'features'], ['id', 'time', 'label']]
    """
    keys = keys or EventSettings()
    id_key, time_key, label_key = keys.id, keys.time, keys.label
    delay = simulation.label_delay
    late: deque[dict[str, Any]] = deque()
    for number, (label, features, oracle) in enumerate(islice(_samples(simulation), events)):
        # The seed keeps the ids of two streams apart, should both reach one model.
        event_id, time = f"s{simulation.seed}-{number + 1}", _START + number
        event = {id_key: event_id, time_key: time, "features": features}
        if delay:
            late.append({id_key: event_id, time_key: time + delay, label_key: label})
        else:
            event[label_key] = label
        if not simulation.drift:
            event[ORACLE] = oracle
        yield event
        if len(late) > delay:
            yield late.popleft()
    yield from late


def _samples(simulation: Simulation) -> Iterator[tuple[str, dict[str, float], dict[str, str]]]:
    random = np.random.default_rng(simulation.seed)
    classes, fields = _names("c", simulation.classes), _names("x", simulation.features)
    most = max(_NUMBERS_AT_ONCE // max(len(classes), len(fields)), 1)
    period = simulation.drift
    while True:
        distribution = Distribution.drawn(random, len(classes), len(fields), simulation.dependence)
        for done in range(0, period, most) if period else count():
            labels, values = distribution.sample(
                random, min(most, period - done) if period else most
            )
            columns = (labels, values, *distribution.best_guesses(values))
            for label, row, bayes, naive in zip(
                *(column.tolist() for column in columns), strict=True
            ):
                features = dict(zip(fields, row, strict=False))
                yield classes[label], features, {"bayes": classes[bayes], "naive": classes[naive]}


def _names(prefix: str, how_many: int) -> list[str]:
    return [f"{prefix}{number:0{len(str(how_many))}}" for number in range(1, how_many + 1)]
