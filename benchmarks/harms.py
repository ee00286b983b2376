"""What is left of each model after an ordinary accident. The accidents are synthetic.

Each model learns a stream's first events, meets the accident, and is then scored on the rest
without learning. The peers cannot take a label back, so for them an undo changes nothing.
"""

import math
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Bench, Event
from benchmarks.peers import Wabbit, river_for
from stream_nb.engine.repair import Undo
from tests.support import harms
from tests.support.engine import Stream

_TAUGHT, _WARM_UP, _DELAY = 3000, 500, 50


class _Ours:
    def __init__(self, events: list[Event]) -> None:
        self._stream = Stream(events={"label_source": "by"})

    def learn(self, events: list[Event]) -> None:
        self._stream.send(*events)

    def undo(self) -> None:
        self._stream.repair(Undo("job"))

    def predict(self, events: list[Event]) -> list[dict[str, float]]:
        asked = ({"id": event["id"], "features": event["features"]} for event in events)
        return [answer["probabilities"] for answer in self._stream.send(*asked)]

    def hear(self, events: list[Event]) -> None:
        self._stream.send(*({"id": event["id"], "label": event["label"]} for event in events))


class _River:
    def __init__(self, events: list[Event]) -> None:
        self._model: Any = river_for(events[0])

    def learn(self, events: list[Event]) -> None:
        for event in events:
            self._model.learn(event["features"], event["label"])

    def undo(self) -> None:
        pass

    def predict(self, events: list[Event]) -> list[dict[str, float]]:
        return [self._model.predict(event["features"]) for event in events]

    hear = learn


class _Wabbit(_River):
    def __init__(self, events: list[Event]) -> None:
        self._model = Wabbit(sorted({event["label"] for event in events}))


_MODELS = {"stream-nb": _Ours, "River": _River, "Vowpal Wabbit": _Wabbit}


def after_accidents(bench: Bench) -> Iterator[str]:
    events = [event | {"id": f"m{n}"} for n, event in enumerate(bench.events("sms"))]
    taught, rest = events[:_TAUGHT], events[_TAUGHT:]
    again = [event | {"id": f"j{event['id']}"} for event in taught]
    spam = next(event for event in taught if event["label"] == "spam")
    usual = [event["label"] for event in taught] * 5
    cases = {
        "no accident": [],
        "50 flipped labels": harms.flipped(again[:50]),
        "500 flipped labels, undone": harms.flipped(again[:500]),
        "one spam, 10,000 times": harms.copies(spam, 10_000),
        "the same, each with its own number": harms.copies(spam, 10_000, numbered=True),
        "2,000 spam of random words": harms.random_words(["spam"] * 2000),
        "15,000 of random words, in the usual shares": harms.random_words(usual),
    }
    yield f"SMS: accuracy, log loss and spam caught, for {', '.join(_MODELS)}"
    for case, accident in cases.items():
        figures = []
        for kind in _MODELS.values():
            model = kind(events)
            model.learn(taught + accident)
            if "undone" in case:
                model.undo()
            figures.append(_figures(rest, model.predict(rest), "spam"))
        yield f"{case}: {' | '.join(figures)}"
    for stream in ("sms", "adult"):
        events = [e | {"id": f"m{n}"} for n, e in enumerate(bench.events(stream)[:20_000])]
        for case, hears in (("frozen", False), ("only mistakes get labels", True)):
            figures = (_on_mistakes(kind(events), events, hears) for kind in _MODELS.values())
            yield f"{stream} after {_WARM_UP} labels, {case}: {' | '.join(figures)}"


def _on_mistakes(model: Any, events: list[Event], hears: bool) -> str:
    """Scores the stream's second half."""
    model.learn(events[:_WARM_UP])
    answers: list[dict[str, float]] = []
    for start in range(_WARM_UP, len(events), _DELAY):
        part = events[start : start + _DELAY]
        answers += (own := model.predict(part))
        if hears:
            model.hear(
                [e for e, shares in zip(part, own, strict=True) if _best(shares) != e["label"]]
            )
    half = len(events) // 2
    return _figures(events[-half:], answers[-half:])


def _best(shares: dict[str, float]) -> str:
    return max(shares, key=shares.__getitem__)


def _figures(events: list[Event], answers: list[dict[str, float]], caught: str = "") -> str:
    pairs = [(event["label"], shares) for event, shares in zip(events, answers, strict=True)]
    right = [label for label, shares in pairs if _best(shares) == label]
    loss = -sum(math.log(max(shares[label], 1e-15)) for label, shares in pairs) / len(pairs)
    figures = f"{len(right) / len(pairs):.1%}, {loss:.3f}"
    return f"{figures}, {right.count(caught)}" if caught else figures
