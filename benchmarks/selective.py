"""Quality when only some predictions get labels, after a warm-up in which all do."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench
from benchmarks.quality import STREAMS
from stream_nb.backtest.protocol.options import Protocol, parse_protocol
from stream_nb.backtest.replay import Listeners, replay
from stream_nb.backtest.summary import Summary
from stream_nb.engine.engine import Engine
from stream_nb.metrics.outcomes import Outcomes, joined
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings

WARM_UP = 500
SEEDS = 100
# So that 600 replays take minutes: each is of a stream's start, and labels come in large batches.
REVIEW_EVENTS, REVIEW_DELAY = 4000, "250"
REVIEW = {"rule": "threshold", "thresholds": {"*": 0.9}, "otherwise": "review"}

# The accuracy and log loss of the first release, with every label.
RELEASED = {
    "sms": (0.9885, 0.042),
    "enron1": (0.9836, 0.050),
    "youtube": (0.9371, 0.165),
    "banking77": (0.8245, 0.637),
    "electricity": (0.9051, 0.240),
    "adult": (0.8558, 0.313),
}


def targets(bench: Bench) -> Iterator[str]:
    for table in (all_labels, mistakes, intervals):
        yield ""
        yield from table(bench)


def mistakes(bench: Bench) -> Iterator[str]:
    """Target: no worse than the frozen model, within 0.3 points and 2% of log loss."""
    yield "| Second half | Frozen | Taught by its mistakes | Target |"
    yield "|---|---:|---:|---|"
    for stream in STREAMS:
        log, count = bench.path(stream), len(bench.events(stream))
        frozen = _last(count // 2, log, parse_protocol(holdout=str(count - WARM_UP)))
        protocol = parse_protocol(policy="mistakes", warm_up=WARM_UP)
        taught = _last(count // 2, log, protocol, labels={"given": "mistakes"})
        met = taught[0] >= frozen[0] - 0.003 and taught[1] <= 1.02 * frozen[1]
        yield f"| {stream} | {_shown(*frozen)} | {_shown(*taught)} | {_verdict(met)} |"


def intervals(bench: Bench) -> Iterator[str]:
    """Target: 90% of the 95% intervals of each class's precision and recall hold the truth."""
    yield f"| {SEEDS} audits of 5% | Intervals | Hold the truth | Mean width | Labelled | Target |"
    yield "|---|---:|---:|---:|---:|---|"
    protocol = parse_protocol(delay=REVIEW_DELAY, policy="review", warm_up=WARM_UP)
    for stream in STREAMS:
        start = (json.dumps(it).encode() for it in bench.events(stream)[:REVIEW_EVENTS])
        log, held, widths, given = bench.write("start.jsonl", start), 0, [], 0.0
        for seed in range(SEEDS):
            audit = {"share": 0.05, "always": ["review"], "seed": seed}
            summary = _replay(log, protocol, Listeners(), decision=REVIEW, audit=audit)
            assert summary.estimates
            given += summary.learned / summary.events / SEEDS
            for name, estimates in summary.estimates.classes.items():
                for figure in ("precision", "recall"):
                    if it := getattr(estimates, figure):
                        held += it.low <= getattr(summary.classes[name], figure) <= it.high
                        widths.append(it.high - it.low)
        share, width = held / len(widths), sum(widths) / len(widths)
        figures = f"{len(widths):,} | {share:.1%} | {100 * width:.1f} points | {given:.0%}"
        yield f"| {stream} | {figures} | {_verdict(share >= 0.9)} |"


def all_labels(bench: Bench) -> Iterator[str]:
    """Target: no figure is worse than the first release's, as they are printed."""
    yield "| Every label | First release | Now | Target |"
    yield "|---|---:|---:|---|"
    for stream, before in RELEASED.items():
        summary = _replay(bench.path(stream), Protocol(), Listeners())
        now = round(summary.accuracy or 0, 4), round(summary.log_loss or 0, 3)
        met = now[0] >= before[0] and now[1] <= before[1]
        yield f"| {stream} | {_shown(*before)} | {_shown(*now)} | {_verdict(met)} |"


def _replay(log: Path, protocol: Protocol, listeners: Listeners, **sections: Any) -> Summary:
    engine = Engine(Model(validate_settings(sections)))
    return replay([str(log)], engine, protocol, listeners)


def _last(count: int, log: Path, protocol: Protocol, **sections: Any) -> tuple[float, float]:
    parts: list[Outcomes] = []
    listeners = Listeners(results=lambda result: parts.append(result.outcomes))
    _replay(log, protocol, listeners, **sections)
    tally = Tally(joined(parts)[-count:])
    return tally.accuracy or 0, tally.log_loss or 0


def _shown(accuracy: float, log_loss: float) -> str:
    return f"{accuracy:.2%}, {log_loss:.3f}"


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
