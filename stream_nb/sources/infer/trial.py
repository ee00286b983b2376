"""Tries a config on a sample, as a backtest would, to see what it rejects and how well it does."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from stream_nb.engine.engine import Engine
from stream_nb.engine.join.misses import advice
from stream_nb.events.builder import EventBuilder
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings

_REJECTIONS_SHOWN = 3
_INFORMED = 0.9  # a log loss below this share of guessing's shows that something was learned


class Trial(NamedTuple):
    rejections: list[Rejection]
    accuracy: float
    informed: bool  # it does better than guessing by the classes' shares
    warnings: list[str]  # of what the join did with the records


def try_settings(records: Sequence[Record], settings: Settings) -> Trial:
    events, rejections = EventBuilder(settings).build(records)
    result = Engine(Model(settings)).process(events)
    tally = Tally(result.outcomes)
    tally.revise(result.answer.revisions)
    counts = Counter(event.label for event in events if event.label is not None)
    guessing = -sum(n * math.log(n / counts.total()) for n in counts.values()) / (
        counts.total() or 1
    )
    informed = tally.log_loss is not None and tally.log_loss < _INFORMED * guessing
    warnings = [*map(str, result.plan.rejections[:_REJECTIONS_SHOWN])]
    warnings += {cause: advice(cause, detail) for cause, detail in result.plan.misses}.values()
    if counts and not tally.count:
        warnings.append("no label in the sample finds its event; name their common id in events.id")
    return Trial(rejections + result.plan.rejections, tally.accuracy or 0, informed, warnings)
