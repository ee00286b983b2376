"""Replay's speed. Ours is the whole process; a peer's is its loop alone, on the log's start."""

import json
import random
import statistics
import time
from collections.abc import Callable, Iterator

from river import naive_bayes

from benchmarks.harness import LABEL_DELAY, REVIEW_QUEUE, Bench, ratios, run, timed
from benchmarks.peers import RiverJoin, RiverText, river_for, river_loop, wabbit_features
from stream_nb import NaiveBayes

_BERNOULLI = ("--set", "features.text.counting=bernoulli")


def late_labels(bench: Bench) -> Iterator[str]:
    """An event's cost includes its label, its decision and writing its prediction to a file."""
    count, peer_count = bench.scaled(1_000_000), max(bench.scaled(20_000), 2 * LABEL_DELAY)
    few, log, peer_log = (
        bench.write(f"late-{size}.jsonl", (value for _, value in bench.late_labels("sms", size)))
        for size in (2 * LABEL_DELAY, count, peer_count)
    )
    predictions = bench.folder / "predictions.jsonl"
    options = ["--json", "--predictions", predictions]
    options += [part for setting in REVIEW_QUEUE for part in ("--set", setting)]

    def check(learned: int, expected: int) -> None:
        with predictions.open("rb") as lines:
            written = sum(1 for _ in lines)
        assert learned == written == expected, f"{learned:,} learned and {written:,} answered"
        predictions.unlink()

    def ours() -> float:
        usage = run("replay", log, *options)
        check(json.loads(usage.output)["learned"], count)
        return usage.seconds / count

    def river() -> float:
        join, started = RiverJoin(), time.perf_counter()
        with peer_log.open("rb") as records, predictions.open("wb") as output:
            output.writelines(line + b"\n" for line in map(join.take, records) if line)
        seconds = time.perf_counter() - started
        check(join.learned, peer_count)
        return seconds / peer_count

    run("replay", few, *options)  # warms the kernel cache
    work = f"{count:,} SMS messages, labels {LABEL_DELAY:,} events late, under a review queue"
    yield _versus(work, *bench.rounds(ours, river))


def text(bench: Bench) -> Iterator[str]:
    from vowpalwabbit import Workspace

    count, events = bench.scaled(1_000_000), bench.events("sms")
    examples = [
        b"%d | %s"
        % (1 if event["label"] == "spam" else -1, wabbit_features(event["features"]).encode())
        for event in events
    ]
    tokenised = bench.write("sms.vw", (examples[n % len(examples)] for n in range(count)))
    arguments = ["--loss_function", "logistic", "--quiet", "-d", str(tokenised)]
    ours, river, wabbit = bench.rounds(
        _ours(bench, "sms", count),
        _river(bench, "sms", 20_000),
        lambda: timed(lambda: Workspace(arg_list=arguments).finish()) / count,
    )
    yield _versus(f"{count:,} SMS messages with their labels inside", ours, river)
    yield _versus("native Vowpal Wabbit, on text already tokenised", wabbit, river)


def one_at_a_time(bench: Bench) -> Iterator[str]:
    """Both are loops in this process, over the SMS messages, each time with a new model."""
    examples = [(event["features"], event["label"]) for event in bench.events("sms")]

    def loop(predict: Callable[..., object], learn: Callable[..., object]) -> float:
        started = time.perf_counter()
        for features, label in examples:
            predict(features)
            learn(features, label)
        return (time.perf_counter() - started) / len(examples)

    def ours() -> float:
        model = NaiveBayes()
        return loop(model.predict_proba_one, model.learn_one)

    def river() -> float:
        model = RiverText()
        return loop(model.predict, model.learn)

    ours()  # loads the kernels
    yield _versus("predict_proba_one and learn_one", *bench.rounds(ours, river))


def other_streams(bench: Bench) -> Iterator[str]:
    for stream, size, peer_count in (("adult", 500_000, 20_000), ("banking77", 200_000, 2000)):
        count = bench.scaled(size)
        ours, river = bench.rounds(_ours(bench, stream, count), _river(bench, stream, peer_count))
        yield _versus(f"{stream}, {count:,} events", ours, river)


def interactions(bench: Bench) -> Iterator[str]:
    count = bench.scaled(500_000)
    on, off, river = bench.rounds(
        _ours(bench, "adult", count),
        _ours(bench, "adult", count, "--set", "model.interactions=false"),
        _river(bench, "adult", 5000),
    )
    yield _versus(f"adult, {count:,} events, with interactions", on, river)
    yield _versus(f"adult, {count:,} events, without", off, river)


def bernoulli(bench: Bench) -> Iterator[str]:
    # River's cost grows with its lexicon, so it is timed once it has learned the whole of it.
    events, peer = bench.events("sms"), RiverText(naive_bayes.BernoulliNB)
    for event in events:
        peer.learn(event["features"], event["label"])
    sample = list(bench.lines("sms", 200))
    ours, river = bench.rounds(
        _ours(bench, "sms", bench.scaled(500_000), *_BERNOULLI),
        lambda: timed(lambda: river_loop(peer, sample)) / len(sample),
    )
    yield _versus(f"Bernoulli, {bench.scaled(500_000):,} SMS messages", ours, river)

    count, words = bench.scaled(300_000), ("--set", "features.text.tokenizer=words")
    logs = [bench.write(f"{size}.jsonl", _synthetic(size, count)) for size in (1000, 100_000)]
    small, large = bench.rounds(
        *(lambda log=log: run("replay", log, *_BERNOULLI, *words).seconds / count for log in logs)
    )
    yield (
        f"synthetic messages of 15 words: {_microseconds(small)} over 1,000 words, "
        f"{_microseconds(large)} over 100,000: {ratios(large, small, 2)} times"
    )


def _ours(bench: Bench, stream: str, count: int, *options: str) -> Callable[[], float]:
    log = bench.write(f"{stream}.jsonl", bench.lines(stream, count))
    few = bench.write("few.jsonl", bench.lines(stream, 100))
    run("replay", few, *options)  # warms the kernel cache
    return lambda: run("replay", log, *options).seconds / count


def _river(bench: Bench, stream: str, count: int) -> Callable[[], float]:
    count = bench.scaled(count)
    lines = list(bench.lines(stream, count))
    return lambda: timed(lambda: river_loop(river_for(json.loads(lines[0])), lines)) / count


def _synthetic(lexicon: int, count: int) -> Iterator[bytes]:
    rng = random.Random(0)
    for number in range(count):
        message = " ".join(f"w{word:06d}" for word in rng.choices(range(lexicon), k=15))
        event = {"id": number, "features": {"text": message}, "label": rng.choice("ab")}
        yield json.dumps(event).encode()


def _microseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e6:,.1f} µs"


def _versus(work: str, ours: list[float], river: list[float]) -> str:
    costs = f"{_microseconds(ours)} an event, River {_microseconds(river)}"
    return f"{work}: {costs}: {ratios(river, ours)} times"
