"""The measurements that the command line cannot make. Only this file imports the engine."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, chunks, megabytes, spread, timed
from stream_nb.backtest.protocol.options import parse_protocol
from stream_nb.backtest.replay import Listeners, replay
from stream_nb.backtest.summary import Summary
from stream_nb.changelog import commits
from stream_nb.changelog.progress import Progress
from stream_nb.engine.engine import Engine
from stream_nb.engine.warming import warm_up
from stream_nb.events.builder import EventBuilder
from stream_nb.metrics.outcomes import Outcomes, joined
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model
from stream_nb.model.store.saved import export
from stream_nb.modelfile import load, save
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.settings.loading import validate_settings
from stream_nb.storage import encoding


def following(bench: Bench) -> Iterator[str]:
    """Times what another worker's label costs: reading its commit, and learning it."""
    settings, size, count = Settings(), 2000, bench.scaled(200_000)
    owner, builder, entries = Engine(Model(settings)), EventBuilder(settings), []
    for chunk in chunks(bench.lines("sms", count, labelled_every=2), size):
        events, _ = builder.build(map(Record, chunk, itertools.repeat(""), itertools.count()))
        entry = commits.commit_of(Progress(), owner.process(events), 1000)
        entries.append(encoding.encode(encoding.COMMIT, entry))

    def follow() -> None:
        models = Engine(Model(settings)).models
        for data in entries:
            commits.teach(models, 0, [encoding.decode(encoding.COMMIT, data, commits.Commit)])

    (seconds,) = bench.medians(lambda: timed(follow))
    size_each = sum(map(len, entries)) / count
    yield f"{2 * seconds / count * 1e6:.1f} µs a label; {2 * size_each:.0f} bytes a label"


def restore_and_save(path: Path, runs: int) -> list[str]:
    """Measures a model file's peaks of memory. It must run in a process of its own."""
    warm_up(Settings())
    model, pid = load(path), os.getpid()
    steady, restoring = megabytes(pid, "VmRSS"), megabytes(pid, "VmHWM")
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    save(model, path)
    saving = megabytes(pid, "VmHWM")
    table = model.keyed["vocabulary"]
    return [
        f"{len(table):,} tokens with {table.rows['size'].sum():,} counts: {steady:.0f} MB",
        f"restoring peaks at {restoring / steady:.2f} times that, saving at {saving / steady:.2f}",
        f"its copy takes {spread(timed(lambda: export(model)) * 1e3 for _ in range(runs))} ms",
    ]


def summary_of(
    log: Path, protocol: dict[str, Any], listeners: Listeners | None = None, **sections: Any
) -> Summary:
    """Replays in this process, since hundreds of processes would mostly be starting up."""
    engine = Engine(Model(validate_settings(sections)))
    return replay([str(log)], engine, parse_protocol(**protocol), listeners or Listeners())


def figures_of_last(
    count: int, log: Path, protocol: dict[str, Any], **sections: Any
) -> tuple[float, float]:
    """Returns the accuracy and the log loss of a replay's last `count` outcomes."""
    parts: list[Outcomes] = []
    listeners = Listeners(results=lambda result: parts.append(result.outcomes))
    summary_of(log, protocol, listeners, **sections)
    tally = Tally(joined(parts)[-count:])
    return tally.accuracy or 0, tally.log_loss or 0
