"""Runs `stream-nb run` in processes forked from a warm parent, which saves seconds on each.

The product has no hooks for tests. A test that needs one passes `alter`, a function that patches
the new process before the command starts.
"""

import multiprocessing
import multiprocessing.util
import os
import signal
import subprocess
import sys
import threading

from stream_nb.cli import main
from tests.support.workers import Group, WorkerProcess

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.worker.warm_parent"])
multiprocessing.util.get_temp_dir()  # for its socket, whose path a test's folder makes too long


def _launch(arguments, log_file, alter):
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    threading.Thread(target=_end_with_the_test, daemon=True).start()
    if alter:
        alter()
    sys.argv = ["stream-nb", *arguments]
    main()


def _end_with_the_test():
    multiprocessing.parent_process().join()
    os._exit(1)


class _Fork:
    """As much of Popen as WorkerProcess uses."""

    def __init__(self, *arguments):
        self._process = _FORKS.Process(target=_launch, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("stream-nb", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedWorker(WorkerProcess):
    def __init__(self, arguments, log_file, alter):
        self._log_file = log_file
        log_file.touch()
        self.process = _Fork(arguments, log_file, alter)


class ForkingGroup(Group):
    def start(self, *assignments, flags=(), alter=None, command=None):
        if command:
            return super().start(*assignments, flags=flags, command=command)
        return self.fork("run", *self.options(*assignments), *flags, alter=alter)

    def fork(self, *arguments, alter=None):
        log_file = self.folder / f"{self.kafka.group}-{len(self.workers)}.log"
        self.workers.append(ForkedWorker(list(map(str, arguments)), log_file, alter))
        return self.workers[-1]

    def refusal(self, *assignments, flags=()):
        """Starts a worker that must exit as for a user's mistake, and returns its log."""
        worker = self.start(*assignments, flags=flags)
        assert worker.wait_exit() == 2, worker.log
        return worker.log
