"""What encoders, class names and interactions gain and cost, beside what a user would build."""

import json
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomlkit

from benchmarks import learning_peers as peers
from benchmarks import replay
from benchmarks.harness import Bench, Event, ratios, run, spread, timed
from stream_nb import encoders

Encoding = Literal["full", "static"]

ENCODER = "Xenova/all-MiniLM-L6-v2"
ENCODINGS: dict[str, Encoding] = {"MiniLM": "full", "static": "static"}
HELD_OUT = 2000
LABELS = (0, 25, 77, 385, 770, 2000)


def online(bench: Bench) -> Iterator[str]:
    events = _events(bench, "banking77")
    labels = [event["label"] for event in events]
    grid = ", ".join(f"{optimizer} {rate}" for optimizer, rate in peers.ONLINE_GRID)
    yield f"banking77, {len(events):,} events. Online logistic regression is the best of: {grid}.\n"
    yield "| Features | Accuracy | Calibration error | Online logistic regression |"
    yield "|---|---:|---:|---:|"
    yield f"| tokens alone | {_figures(_replay(bench, events, {}))} | |"
    for name, encoding in ENCODINGS.items():
        ours, vectors = _replay(bench, events, _encoded(encoding)), _embed(_texts(events), encoding)
        best, optimizer, rate = max(
            (peers.online_regression(vectors, labels, *setting), *setting)
            for setting in peers.ONLINE_GRID
        )
        yield f"| {name} | {_figures(ours)} | {best:.2%} ({optimizer} {rate}) |"


def curve(bench: Bench) -> Iterator[str]:
    events, held = _events(bench, "banking77"), bench.scaled(HELD_OUT)
    earlier, last = events[:-held], events[-held:]
    classes = sorted({event["label"] for event in bench.events("banking77")})
    named = {"classes": dict.fromkeys(classes, "")}
    configs = {"tokens alone": {}, "tokens + names": named}
    configs |= {f"{name} + names": named | _encoded(how) for name, how in ENCODINGS.items()}
    curves: dict[str, dict[int, float]] = {name: {} for name in configs}
    curves |= {f"logistic regression, {name} + names": {} for name in ENCODINGS}

    def regression(count: int, encoding: Encoding) -> float:
        names = _embed(tuple(name.replace("_", " ") for name in classes), encoding)
        vectors, labels = _embed(_texts(events), encoding), [event["label"] for event in events]
        examples = np.concatenate([names, vectors[:count]]), classes + labels[:count]
        return peers.batch_regression(*examples, vectors[-held:], labels[-held:])

    yield (
        f"Accuracy on banking77's last {held:,} events. Logistic regression is fitted in one "
        f"batch, with the names as examples and the best C of {peers.BATCH_GRID}.\n"
    )
    yield f"| Labels | {' | '.join(curves)} |"
    yield "|---:" * (len(curves) + 1) + "|"
    for count in (*(count for count in LABELS if count < len(earlier)), len(earlier)):
        log = [*earlier[:count], *last]
        for name, config in configs.items():
            if count or config:
                summary = _replay(bench, log, config, "--holdout", held)
                assert (summary["learned"], summary["holdout"]) == (count, held)
                curves[name][count] = summary["accuracy"]
        for name, encoding in ENCODINGS.items():
            curves[f"logistic regression, {name} + names"][count] = regression(count, encoding)
        cells = (f"{points[count]:.2%}" if count in points else "" for points in curves.values())
        yield f"| {count:,} | {' | '.join(cells)} |"
    if bench.plot:
        from benchmarks.learning_plot import draw

        draw(curves, held, bench.plot)
        yield f"\nWrote {bench.plot}"


def texts(bench: Bench) -> Iterator[str]:
    yield "| Stream | Events | Tokens alone | Calibration error | With MiniLM | Calibration error |"
    yield "|---|---:|---:|---:|---:|---:|"
    for stream in ("sms", "youtube", "enron1"):
        events = _events(bench, stream)
        ours = (_figures(_replay(bench, events, config)) for config in ({}, _encoded("full")))
        yield f"| {stream} | {len(events):,} | {' | '.join(ours)} |"


def tables(bench: Bench) -> Iterator[str]:
    yield (
        "| Stream | Events | Without interactions | Calibration error | With | Calibration error "
        "| River's adaptive random forest |"
    )
    yield "|---|---:|---:|---:|---:|---:|---:|"
    streams = {stream: _events(bench, stream) for stream in ("letter", "adult", "electricity")}
    # A forest takes up to a minute, on one core.
    with ProcessPoolExecutor(len(streams), multiprocessing.get_context("spawn")) as pool:
        forests = list(pool.map(peers.random_forest, streams.values()))
    for (stream, events), forest in zip(streams.items(), forests, strict=True):
        ours = " | ".join(
            _figures(_replay(bench, events, {"model": {"interactions": on}}))
            for on in (False, True)
        )
        yield f"| {stream} | {len(events):,} | {ours} | {forest:.2%} |"


def speed(bench: Bench) -> Iterator[str]:
    """Ours is the whole process, less one on ten events where start-up is left out."""
    events, encode = bench.events("banking77"), peers.bare_encoder(ENCODER)

    def ours(log: Sequence[Event], encoding: Encoding) -> float:
        return run("replay", *_files(bench, log, _encoded(encoding))).seconds

    for encoding in ENCODINGS.values():
        ours(events[:10], encoding)  # warms the kernel cache, and makes the static table
    log = events[: bench.scaled(5000)]
    whole, start, bare = bench.rounds(
        lambda: ours(log, "full"),
        lambda: ours(events[:10], "full"),
        lambda: timed(lambda: encode(_texts(log))),
    )
    running = [total - first for total, first in zip(whole, start, strict=True)]
    yield (
        f"MiniLM, {len(log):,} events: {_rates(len(log), whole)}, the bare encoder "
        f"{_rates(len(log), bare)}: {ratios(bare, whole, 2)} of its speed, and "
        f"{ratios(bare, running, 2)} with start-up left out"
    )

    # Each round of the stream has its own texts, so that no cache of vectors can help.
    many = [
        {"features": {"text": f"{event['features']['text']} {lap}"}, "label": event["label"]}
        for number in range(bench.scaled(100_000))
        for lap, event in [(number // len(events), events[number % len(events)])]
    ]
    (static,) = bench.rounds(lambda: ours(many, "static"))
    yield f"static, {len(many):,} events: {_rates(len(many), static)}"
    yield from replay.interactions(bench)


def _events(bench: Bench, stream: str) -> list[Event]:
    events = bench.events(stream)
    return events[: bench.scaled(len(events))]


def _texts(events: Sequence[Event]) -> tuple[str, ...]:
    return tuple(event["features"]["text"] for event in events)


@cache
def _embed(texts: tuple[str, ...], encoding: Encoding) -> np.ndarray:
    """Gives the peers the product's own vectors, made once for all the suites."""
    return encoders.load(ENCODER, encoding).encode(texts)


def _encoded(encoding: Encoding) -> dict[str, Any]:
    return {"features": {"text": {"encoder": ENCODER, "encoding": encoding}}}


def _files(bench: Bench, events: Sequence[Event], config: dict[str, Any]) -> list[Path | str]:
    """Writes a log and a config, and returns the arguments that name them."""
    log = bench.write("log.jsonl", (json.dumps(event).encode() for event in events))
    return [log, "-c", bench.write("config.toml", [tomlkit.dumps(config).encode()])]


def _replay(
    bench: Bench, events: Sequence[Event], config: dict[str, Any], *options: object
) -> dict[str, Any]:
    summary = json.loads(run("replay", *_files(bench, events, config), "--json", *options).output)
    assert not summary["bad_lines"], summary["bad_lines_by_reason"]
    return summary


def _figures(summary: dict[str, Any]) -> str:
    return f"{summary['accuracy']:.2%} | {summary['calibration_error']:.3f}"


def _rates(count: int, seconds: Sequence[float]) -> str:
    return f"{spread((count / each for each in seconds), 0)} a second"
