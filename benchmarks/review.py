"""What choosing the labels gains, and how long a reviewer waits for the next event."""

import json
import re
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import rig
from benchmarks.harness import REVIEW_QUEUE, Bench, megabytes, run
from benchmarks.learning import ENCODER, HELD_OUT
from tests.review.serving import Tab
from tests.support.cli import COMMAND
from tests.support.workers import WorkerProcess

WAITING, ANSWERS = 100_000, 300


def choices(bench: Bench) -> Iterator[str]:
    classes = {event["label"] for event in bench.events("banking77")}
    named = [f"--set=classes.{json.dumps(name)}=" for name in classes]
    encoded = [*named, f"--set=features.text.encoder={ENCODER}"]
    yield "| Stream | Labels | In stream order | Chosen |\n|---|---:|---:|---:|"
    for title, count, flags in [
        ("banking77, MiniLM and class names", 385, encoded),
        ("banking77", 385, []),
        ("sms", 100, []),
        ("enron1", 100, []),
        ("letter", 385, []),
        ("adult", 385, []),
    ]:
        events = bench.events(stream := title.partition(",")[0])
        first = [json.dumps(event).encode() for event in events[:count] + events[-HELD_OUT:]]
        logs = [bench.write("first.jsonl", first)], [bench.path(stream), "--label-budget", count]
        summaries = (run("replay", *log, *flags, "--holdout", HELD_OUT, "--json") for log in logs)
        in_order, chosen = (json.loads(summary.output)["accuracy"] for summary in summaries)
        yield f"| {title} | {count} | {in_order:.2%} | {chosen:.2%} |"


def waits(bench: Bench) -> Iterator[str]:
    count, truths = bench.scaled(WAITING), [event["label"] for event in bench.events("banking77")]
    records = list(bench.unlabelled("banking77", range(count)))

    def measure(title: str, *arguments: object) -> str:
        began, command = time.perf_counter(), [*COMMAND, "review", "--set", "review.port=0"]
        server = WorkerProcess([*command, *map(str, arguments)], bench.folder / "review.log")
        try:
            tab = Tab(server.wait_for(lambda: re.search(r"http://[\d.:]+/", server.log))[0])
            assert tab.progress()["waiting"] == count
            loading, key, times = time.perf_counter() - began, tab.next(), []
            for _ in range(ANSWERS):
                began = time.perf_counter()
                tab.post("/labels", id=key, label=truths[int(key[1:]) % len(truths)])
                key = tab.next()
                times.append(1000 * (time.perf_counter() - began))
            size = megabytes(server.process.pid, "VmHWM")
        finally:
            server.kill()
        median, high = np.percentile(times, [50, 99])
        return f"| {title} | {loading:.0f} s | {median:.0f} ms | {high:.0f} ms | {size:.0f} MB |"

    yield f"{count:,} events wait. Each time runs from an answer until the next event has come.\n"
    yield "| Source | Start | Median | 99th percentile | Peak |\n|---|---:|---:|---:|---:|"
    log = bench.write("waiting.jsonl", (value for _, value in records))
    yield measure("a log", log, "--labels", bench.folder / f"labels-{time.time_ns()}.jsonl")
    with (
        rig.kafka(bench) as broker,
        rig.BenchGroup(bench, broker, "kafka-python", None, 4) as group,
    ):
        group.load(records)
        # No class gets that many labels, so every event goes to review.
        settings = *REVIEW_QUEUE, f"decision.min_labels={count}"
        group.start(*settings).wait_metric("remembered_events", count)
        yield measure("a live queue", *group.options(*settings))
