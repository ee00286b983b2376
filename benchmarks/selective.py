"""Quality when only some predictions get labels, after a warm-up in which all do."""

import json
from collections.abc import Iterator

from benchmarks.harness import Bench
from benchmarks.internals import figures_of_last, summary_of
from benchmarks.quality import STREAMS

WARM_UP = 500
SEEDS = 100
# So that 600 replays take minutes: each is of a stream's start, and labels come in large batches.
REVIEW_EVENTS, REVIEW_DELAY = 4000, "250"
REVIEW = {"rule": "threshold", "thresholds": {"*": 0.9}, "otherwise": "review"}


def targets(bench: Bench) -> Iterator[str]:
    for table in (mistakes, intervals):
        yield ""
        yield from table(bench)


def mistakes(bench: Bench) -> Iterator[str]:
    """Target: no worse than the frozen model, within 0.3 points and 2% of log loss."""
    yield "| Second half | Frozen | Taught by its mistakes | Target |"
    yield "|---|---:|---:|---|"
    for stream in STREAMS:
        log, count = bench.path(stream), len(bench.events(stream))
        frozen = figures_of_last(count // 2, log, {"holdout": str(count - WARM_UP)})
        protocol = {"policy": "mistakes", "warm_up": WARM_UP}
        taught = figures_of_last(count // 2, log, protocol)
        met = taught[0] >= frozen[0] - 0.003 and taught[1] <= 1.02 * frozen[1]
        yield f"| {stream} | {_shown(*frozen)} | {_shown(*taught)} | {_verdict(met)} |"


def intervals(bench: Bench) -> Iterator[str]:
    """Target: 90% of the 95% intervals of each class's precision and recall hold the truth."""
    yield f"| {SEEDS} audits of 5% | Intervals | Hold the truth | Mean width | Labelled | Target |"
    yield "|---|---:|---:|---:|---:|---|"
    protocol = {"delay": REVIEW_DELAY, "policy": "review", "warm_up": WARM_UP}
    for stream in STREAMS:
        start = (json.dumps(event).encode() for event in bench.events(stream)[:REVIEW_EVENTS])
        log, held, widths, given = bench.write("start.jsonl", start), 0, [], 0.0
        for seed in range(SEEDS):
            audit = {"share": 0.05, "always": ["review"], "seed": seed}
            summary = summary_of(log, protocol, decision=REVIEW, audit=audit)
            assert summary.estimates
            given += summary.learned / summary.events / SEEDS
            for name, estimates in summary.estimates.classes.items():
                for figure in ("precision", "recall"):
                    if interval := getattr(estimates, figure):
                        held += (
                            interval.low <= getattr(summary.classes[name], figure) <= interval.high
                        )
                        widths.append(interval.high - interval.low)
        share, width = held / len(widths), sum(widths) / len(widths)
        figures = f"{len(widths):,} | {share:.1%} | {100 * width:.1f} points | {given:.0%}"
        yield f"| {stream} | {figures} | {_verdict(share >= 0.9)} |"


def _shown(accuracy: float, log_loss: float) -> str:
    return f"{accuracy:.2%}, {log_loss:.3f}"


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
