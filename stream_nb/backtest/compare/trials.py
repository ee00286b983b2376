"""Runs one backtest for each candidate, in parallel processes or on a cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from concurrent.futures import (
    FIRST_EXCEPTION,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from stream_nb import modelfile
from stream_nb.backtest.compare.blocks import LogBlocks
from stream_nb.backtest.compare.candidates import Candidate
from stream_nb.backtest.protocol.options import Protocol
from stream_nb.backtest.replay import Listeners, Progress, replay
from stream_nb.backtest.summary import Summary
from stream_nb.errors import InputError, StreamNBError, printable
from stream_nb.metrics.paired import Measure
from stream_nb.model.model import Model
from stream_nb.sources import open_log
from stream_nb.sources.parts import TOPIC_PREFIX
from stream_nb.starting import first_engine

_REFRESH_SECONDS = 0.2
_CONNECT_SECONDS = 10


# In a child process: each candidate's events and share done, in memory that the parent reads.
_done: MutableSequence[float] = []


class CommonTerms(NamedTuple):
    """Holds what all the candidates of a comparison have in common."""

    names: Sequence[str]
    protocol: Protocol
    measure: Measure
    model_file: Path | None = None


class CandidateResult(NamedTuple):
    name: str
    summary: Summary
    blocks: LogBlocks
    told: list[str]  # bad lines and warnings


def run_trials(
    terms: CommonTerms,
    candidates: Sequence[Candidate],
    jobs: int,
    progress: Progress,
    scheduler: str | None = None,
) -> list[CandidateResult]:
    """Backtests the candidates, and returns their results in order.

    The first that fails stops them all.
    """
    if not open_log(terms.names, candidates[0].settings).rereadable:
        raise InputError("each candidate reads the log anew, so save the pipe to a file first")

    def show(done: Sequence[float]) -> None:
        progress(int(sum(done[::2])), sum(done[1::2]) / len(candidates))

    if scheduler:
        return _on_cluster(terms, candidates, scheduler, show)
    if jobs > 1:
        return _in_parallel(terms, candidates, jobs, show)
    done = [0.0] * 2 * len(candidates)
    return [_trial(terms, candidate, n, done, show) for n, candidate in enumerate(candidates)]


def _trial(
    terms: CommonTerms,
    candidate: Candidate,
    number: int,
    done: MutableSequence[float],
    show: Callable[[Sequence[float]], None] | None = None,
) -> CandidateResult:
    def progress(events: int, share: float | None) -> None:
        done[2 * number], done[2 * number + 1] = events, share or 0
        if show:
            show(done)

    settings, blocks, told = candidate.settings, LogBlocks(terms.measure), list[str]()
    try:
        model = modelfile.load(terms.model_file, settings) if terms.model_file else Model(settings)
        listeners = Listeners(told.append, progress, results=blocks.add)
        summary = replay(terms.names, first_engine(model), terms.protocol, listeners)
    except InputError as error:
        cause = "".join(f"\n{line}" for line in told[:1])
        raise InputError(f"{printable(candidate.name)}: {error}{cause}") from None
    return CandidateResult(candidate.name, summary, blocks, told)


def _in_parallel(
    terms: CommonTerms,
    candidates: Sequence[Candidate],
    jobs: int,
    show: Callable[[Sequence[float]], None],
) -> list[CandidateResult]:
    # Not fork: the progress bar and the Kafka clients have threads.
    context = multiprocessing.get_context("spawn")
    done = context.RawArray("d", 2 * len(candidates))
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(min(jobs, len(candidates)), context, _start_child, (lifeline, done))
    with lifeline, pool, held:
        futures = [
            pool.submit(_child_trial, terms, candidate, n) for n, candidate in enumerate(candidates)
        ]
        try:
            trials = _awaited(futures, lambda: show(list(done)))
        except BrokenProcessPool:
            raise StreamNBError(
                "a candidate's process died, perhaps for want of memory; try fewer --jobs"
            ) from None
        pool.shutdown()
        return trials


def _awaited(
    futures: list[Future[CandidateResult]], show: Callable[[], None]
) -> list[CandidateResult]:
    waiting = set(futures)
    while waiting:
        finished, waiting = wait(waiting, _REFRESH_SECONDS, FIRST_EXCEPTION)
        for future in finished:
            future.result()
        show()
    return [future.result() for future in futures]


def _on_cluster(
    terms: CommonTerms,
    candidates: Sequence[Candidate],
    address: str,
    show: Callable[[Sequence[float]], None],
) -> list[CandidateResult]:
    sizes = _file_sizes(terms.names, candidates[0])

    def show_finished() -> None:
        finished = [future.result().summary.events for future in futures if future.done()]
        show([sum(finished), len(finished)])

    with dask_executor(address) as executor:
        futures = [
            executor.submit(_remote_trial, terms, candidate, Path.cwd(), sizes)
            for candidate in candidates
        ]
        return _awaited(futures, show_finished)


def _remote_trial(
    terms: CommonTerms, candidate: Candidate, folder: Path, sizes: list[int | None]
) -> CandidateResult:
    """Backtests one candidate on a Dask worker.

    Relative paths start from the user's folder, and are reported as the user gave them.
    """
    prefix, settings = os.path.join(folder, os.curdir, ""), candidate.settings
    names = [
        name if name.startswith(TOPIC_PREFIX) else os.path.join(prefix, name)
        for name in terms.names
    ]
    if _file_sizes(names, candidate) != sizes:
        raise InputError("a Dask worker sees other files under the log's paths; use shared storage")
    models = {
        name: named.model_copy(update={"start": named.start and folder / named.start})
        for name, named in settings.models.items()
    }
    terms = terms._replace(names=names, model_file=terms.model_file and folder / terms.model_file)
    candidate = candidate._replace(settings=settings.model_copy(update={"models": models}))
    trial = _trial(terms, candidate, 0, [0.0, 0.0])
    summary = trial.summary
    for texts in (trial.told, summary.logs, summary.warnings):
        texts[:] = [text.replace(printable(prefix), "") for text in texts]
    summary.drifts[:] = [
        replace(drift, place=drift.place.replace(printable(prefix), "")) for drift in summary.drifts
    ]
    return trial


def _file_sizes(names: Sequence[str], candidate: Candidate) -> list[int | None]:
    return [part.size for part in open_log(names, candidate.settings).parts if part.kind != "topic"]


def _start_child(lifeline: Connection, done: MutableSequence[float]) -> None:
    """Sets up a child process.

    A child ends when the parent lets go of the lifeline, be it by an error or by its death.
    """
    global _done
    _done = done

    def follow_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def _child_trial(terms: CommonTerms, candidate: Candidate, number: int) -> CandidateResult:
    return _trial(terms, candidate, number, _done)


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """Gives a Dask cluster as an executor.

    Its workers read the logs themselves, from shared storage. Leaving it cancels whatever has not
    started.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('--scheduler needs an extra: pip install "stream-nb[dask]"') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(printable(f"--scheduler: cannot connect to Dask: {error}")) from None
    with client:
        try:
            # A log may have changed, so Dask must not answer from an earlier run.
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise StreamNBError(
                "Dask's workers died on a candidate, perhaps for want of memory"
            ) from None
        except CancelledError:
            raise StreamNBError("the Dask scheduler was lost, or cancelled a candidate") from None
        except ImportError as error:
            raise InputError(
                printable(f"{error}; install this release of stream-nb on every Dask worker")
            ) from None
