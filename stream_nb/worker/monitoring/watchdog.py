"""Runs the work in a thread of its own, so that a call that hangs can be named and left behind."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait

from stream_nb.worker.monitoring.monitor import Monitor

log = logging.getLogger(__name__)

STOP_SECONDS = 15.0  # well within the grace that an orchestrator gives
_REPEAT_SECONDS = 60.0


def supervise(work: Callable[[], None], monitor: Monitor, stopping: Callable[[], bool]) -> None:
    """Returns or raises as the work does, or returns if the work will not stop when asked."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    monitor.beat()
    thread = threading.Thread(target=run, name="worker", daemon=True)
    thread.start()
    wanted_at, quiet_until = time.monotonic(), 0.0
    while wait([outcome], 0.25).not_done:
        now = time.monotonic()
        if not stopping():
            wanted_at = now
        elif now - wanted_at > STOP_SECONDS:
            # As safe as a kill: the broker ends the open transaction, one way or the other.
            log.warning("stopping while still %s", _activity(thread))
            return
        if not monitor.stuck:
            quiet_until = 0.0
        elif now > quiet_until:
            quiet_until = now + _REPEAT_SECONDS
            log.warning("not ready: %s for %.0f s", _activity(thread), monitor.silent_seconds)
    outcome.result()


def _activity(thread: threading.Thread) -> str:
    """Read from the thread's stack, so that no step can forget to announce itself."""
    innermost = sys._current_frames().get(thread.ident or 0)
    calls = [
        (frame.f_globals.get("__name__", ""), frame.f_code.co_name)
        for frame, _ in (traceback.walk_stack(innermost) if innermost else ())
    ]
    ours = [call for call in calls if call[0].startswith("stream_nb.")]
    if at_kafka := [name for module, name in ours if module.startswith("stream_nb.kafka")]:
        return f"waiting for Kafka to answer ({at_kafka[-1].strip('_')})"
    return f"busy in {'.'.join(ours[0])}" if ours else "busy"
