"""Test-then-train accuracy and log loss with no config, beside River and Vowpal Wabbit."""

import json
import math
from collections.abc import Iterable, Iterator

from benchmarks.harness import Bench, Event
from benchmarks.peers import river_for, river_loop, wabbit_loop
from tests.support.cli import stream_nb

STREAMS = ("sms", "enron1", "youtube", "banking77", "electricity", "adult", "letter")


def accuracy(bench: Bench) -> Iterator[str]:
    yield "| Stream | Events | stream-nb | its calibration error | River | Vowpal Wabbit |"
    yield "|---|---:|---:|---:|---:|---:|"
    for stream in STREAMS:
        events = bench.events(stream)
        river = river_loop(river_for(events[0]), (json.dumps(event).encode() for event in events))
        peers = " | ".join(_figures(events, answers) for answers in (river, wabbit_loop(events)))
        yield f"| {stream} | {len(events):,} | {_ours(bench, stream)} | {peers} |"
    forgetting = _ours(bench, "electricity", "--set", "model.half_life=100")
    yield f"| electricity, half-life 100 | | {forgetting} | | |"


def _ours(bench: Bench, stream: str, *options: str) -> str:
    summary = json.loads(stream_nb("replay", bench.path(stream), "--json", *options).stdout)
    figures = f"{summary['accuracy']:.2%}, {summary['log_loss']:.3f}"
    return f"{figures} | {summary['calibration_error']:.3f}"


def _figures(events: list[Event], predictions: Iterable[dict[str, float]]) -> str:
    seen, correct, losses = set(), 0, []
    for event, probabilities in zip(events, predictions, strict=True):
        label = event["label"]
        correct += max(probabilities, key=probabilities.__getitem__, default=None) == label
        if label in seen:
            losses.append(-math.log(max(probabilities.get(label, 0), 1e-15)))
        seen.add(label)
    return f"{correct / len(events):.2%}, {sum(losses) / len(losses):.3f}"
