"""Peak resident memory. It varies little, so each case runs once."""

import itertools
import json
import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.harness import Bench, run
from benchmarks.rig import BenchGroup, kafka

_SOAK_SECONDS = 15 * 60
_SOAK_RATE = 2500


def scaling(bench: Bench) -> Iterator[str]:
    small, large = (
        run("replay", bench.write("log.jsonl", bench.lines("sms", count)))
        for count in (10**6, 10**7)
    )
    yield f"1,000,000 SMS messages: {small.seconds:.1f} s, {small.peak_mb:.0f} MB"
    yield f"10,000,000: {large.seconds:.1f} s, {large.peak_mb:.0f} MB"
    yield f"ten times the events: {large.seconds / small.seconds:.1f} times the time"


def unique_tokens(bench: Bench) -> Iterator[str]:
    for tokens in (2 * 10**6, 10**7):
        log = bench.write("log.jsonl", _ever_new_words(tokens // 10))
        usage = run("replay", log, "--set", "features.text.tokenizer=words")
        yield f"{tokens:,} unique tokens, in events without ids: {usage.peak_mb:.0f} MB"


def many_classes(bench: Bench) -> Iterator[str]:
    """The model has 256 classes and a full vocabulary of synthetic words, a few of them common."""
    from benchmarks.internals import restore_and_save

    log, model = bench.write("log.jsonl", _full_vocabulary()), bench.folder / "model.snb"
    run("replay", log, "--set", "features.text.tokenizer=words", "--save-model", model)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        yield from fresh.submit(restore_and_save, model, bench.runs).result()


def _full_vocabulary() -> Iterator[bytes]:
    rng, messages, own = random.Random(0), 49_900, 10
    for number in range(messages):
        common = (int((messages * own) ** rng.random()) - 1 for _ in range(20))  # Zipf's law
        words = (f"w{word}" for word in (*range(own * number, own * (number + 1)), *common))
        yield json.dumps({"features": {"text": " ".join(words)}, "label": number % 256}).encode()


def soak(bench: Bench) -> Iterator[str]:
    """Runs a worker with default settings on ever new ids, with three new words in each message."""
    rng, messages = random.Random(0), itertools.cycle(enumerate(bench.events("sms")))
    with kafka(bench) as broker, BenchGroup(bench, broker, "kafka-python") as group:
        worker = group.start().wait_ready()
        process, started, peak = psutil.Process(worker.process.pid), time.monotonic(), 0
        for second in range(1, _SOAK_SECONDS + 1):
            group.send(
                *(_with_new_words(*pair, rng) for pair in itertools.islice(messages, _SOAK_RATE))
            )
            while True:
                peak = max(peak, process.memory_info().rss)
                if time.monotonic() >= started + second:
                    break
                time.sleep(0.02)
            if second % 180 == 0:
                yield f"after {second // 60} minutes: peak {peak / 1e6:.0f} MB"
        events = _SOAK_SECONDS * _SOAK_RATE
        worker.wait_for(lambda: worker.metric("events_total") == events, timeout=600)
        pruned = worker.metric("cap_hits_total", part="vocabulary")
        kept = worker.metric("remembered_events")
        yield f"{events:,} events, {pruned:,.0f} tokens pruned, {kept:,.0f} ids kept"
        time.sleep(5)
        yield f"idle CPU: {process.cpu_percent(interval=20):.1f}% of one core"


def _with_new_words(number: int, event: dict, rng: random.Random) -> dict:
    words = " ".join(rng.randbytes(5).hex() for _ in range(3))
    label = {"label": event["label"]} if number % 2 else {}
    features = {"text": f"{event['features']['text']} {words}"}
    return {"id": rng.randbytes(16).hex(), "features": features} | label


def _ever_new_words(count: int) -> Iterator[bytes]:
    for number in range(count):
        text = " ".join(f"w{10 * number + word}" for word in range(10))
        yield json.dumps({"features": {"text": text}, "label": number % 2}).encode()
