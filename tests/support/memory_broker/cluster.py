"""What a test holds: the way in for clients, a look at the topics, and the ways to strike."""

import math

from stream_nb.errors import Unavailable
from tests.support.memory_broker.clients import MemoryBroker
from tests.support.memory_broker.store import Store

POINTS = ("ready", "written", "ending", "committed")


class MemoryCluster:
    """Safe in any number of threads. A commit passes these points:

    ready       nothing is sent
    written     the offsets and the records are in their topics, in an open transaction
    ending      only the request to commit is left
    committed   the transaction has taken effect, and the caller does not know yet
    """

    def __init__(self):
        self._store = Store()
        self._strikes = _Strikes(self._store.lock)

    def connect(self, settings):
        """In place of `stream_nb.kafka.connect`."""
        return MemoryBroker(self._store, settings, self._strikes)

    @property
    def commits(self):
        """How many have been tried."""
        return self._strikes.commits

    def records(self, topic):
        """What a read-committed reader could see now, partition by partition."""
        with self._store.lock:
            logs = self._store.topic(topic).logs
            return [record for log in logs for record in log.read(log.first, math.inf)[0]]

    def offsets(self, group):
        with self._store.lock:
            return dict(self._store.groups[group].offsets)

    def members(self, group):
        """In the order of joining. Each has its latest `assignment`, or None."""
        with self._store.lock:
            return list(self._store.groups[group].members.values())

    def on_commit(self, callback):
        """Calls `callback(point, commit)` at every point of every commit from now on.

        It runs in the committing thread and without the lock, so it may block, raise, or use
        the cluster. Returns a function that takes it off again.
        """
        self._strikes.callbacks.append(callback)
        return lambda: self._strikes.callbacks.remove(callback)

    def fail_commit(self, nth=1, *, at="ending"):
        """The nth commit from now raises Unavailable. At "committed" it has taken effect."""
        assert at in POINTS
        number = self.commits + nth

        def fail(point, commit):
            if (point, commit.number) == (at, number):
                raise Unavailable("cannot commit: the broker gave no answer")

        self.on_commit(fail)

    def evict(self, group, assignment=None):
        """As when a session times out: of the assignment's holder, or else of every member.

        The member finds out at its next poll, and joins again as the newest.
        """
        with self._store.changing():
            found = self._store.groups[group]
            for member_id in [assignment.token.member_id] if assignment else list(found.members):
                found.remove(member_id)

    def set_budget(self, budget):
        """What every transactor's `budget` answers, as under a quota. Nothing enforces it."""
        self._strikes.budget = budget

    def expire_transactions(self):
        """Aborts the open ones and fences their producers, without the wait for their timeout."""
        with self._store.changing():
            self._store.expire_transactions(math.inf)


class _Strikes:
    def __init__(self, lock):
        self.commits = 0
        self.budget = None
        self.callbacks = []
        self._lock = lock

    def count_commit(self):
        with self._lock:
            self.commits += 1
            return self.commits

    def reach(self, point, commit):
        for callback in list(self.callbacks):
            callback(point, commit)
