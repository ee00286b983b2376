"""Deadlines for calls whose own timeouts do not hold. Such a call is left behind in a thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from stream_nb.kafka.faults import Unanswered
from stream_nb.kafka.tuning import CLOSE_SECONDS

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    # No executor: the interpreter waits for an executor's threads before it exits.
    threading.Thread(target=run, name="kafka-call", daemon=True).start()
    return outcome


def within(seconds: float, doing: str, call: Callable[[], T]) -> T:
    outcome = in_background(call)
    if wait([outcome], seconds).not_done:
        raise Unanswered(f"cannot {doing}: no answer in {seconds:.0f} s")
    return outcome.result()


def close_in_time(close: Callable[[], object]) -> None:
    """Closes a client. One that waits for a dead broker is left to finish by itself."""
    with suppress(Exception):
        within(CLOSE_SECONDS + 1, "close", close)
