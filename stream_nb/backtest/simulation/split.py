"""Splits a backtest's error on a stationary synthetic stream into its three sources.

Three classifiers are marked on the same labels: the best possible, plain Naive Bayes with the
true distribution of each feature, and the model.

    bayes        the first one's error rate
    model        the second's less the first's: the price of assuming independence
    estimation   the model's less the second's

They add up to the model's error rate. For plain Naive Bayes the last is the price of too little
data. A calibrated model is not plain: its field weights win back part of the model error, so
`estimation` is that price less the winnings, and is negative where they are the greater.
"""

from collections import OrderedDict

import msgspec

from stream_nb.engine.results import Result
from stream_nb.events.event import Event, Id
from stream_nb.model.model import Model

_MAX_WAITING = 250_000  # above the simulator's longest label delay plus a batch


class _Oracle(msgspec.Struct, gc=False):
    bayes: str
    naive: str


class _Simulated(msgspec.Struct, gc=False):
    oracle: _Oracle | None = None


_parse = msgspec.json.Decoder(_Simulated).decode


class ErrorSplit:
    def __init__(self, model: Model) -> None:
        self._renamed = model.settings.events.rename_labels
        self._simulated = True
        # A label alone cannot carry the guesses: any other key would be read as a feature.
        self._waiting: OrderedDict[Id, _Oracle] = OrderedDict()
        self._outcomes = self._bayes_wrong = self._naive_wrong = self._model_wrong = 0

    def add(self, result: Result) -> None:
        """The first event that is not from a stationary simulation ends the work for good."""
        if not self._simulated:
            return
        waiting, inline = self._waiting, {}
        for event in result.predictions.events:
            oracle = _oracle(event)
            if oracle is None:
                self._simulated = False
                waiting.clear()
                return
            if event.label is None and event.id is not None:
                waiting[event.id] = oracle
            inline[id(event)] = oracle

        outcomes, renamed = result.outcomes, self._renamed
        truths, mistakes = outcomes.rows["truth"].tolist(), outcomes.wrong.tolist()
        for event, column, wrong in zip(result.answer.judged, truths, mistakes, strict=True):
            oracle = (
                waiting.pop("" if event.id is None else event.id, None)
                or inline.get(id(event))
                or _oracle(event)
            )
            if oracle is not None:
                truth = outcomes.classes[column]
                self._outcomes += 1
                self._bayes_wrong += renamed.get(oracle.bayes, oracle.bayes) != truth
                self._naive_wrong += renamed.get(oracle.naive, oracle.naive) != truth
                self._model_wrong += wrong
        while len(waiting) > _MAX_WAITING:
            waiting.popitem(last=False)

    def figures(self) -> dict[str, float] | None:
        """Shares of the outcomes. None for any other log, and before the first outcome."""
        if not self._simulated or not self._outcomes:
            return None
        return {
            "bayes": self._bayes_wrong / self._outcomes,
            "model": (self._naive_wrong - self._bayes_wrong) / self._outcomes,
            "estimation": (self._model_wrong - self._naive_wrong) / self._outcomes,
        }


def _oracle(event: Event) -> _Oracle | None:
    try:
        return _parse(event.record.value).oracle
    except (ValueError, RecursionError):
        return None
