"""A commit as both adapters share it: its steps, and the rule that none follows a failed one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from stream_nb.errors import Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.faults import Unanswered
from stream_nb.kafka.interface import Assignment, Offsets, Outgoing
from stream_nb.kafka.quotas import Quota


class StepwiseTransactor(ABC):
    quota: Quota
    unfinished = False
    _in_doubt = False

    @property
    def should_abort(self) -> bool:
        """Whether `close` should spare readers the wait for the transaction's timeout.

        Not while a write may be under way. A broker before 3.6 would take it after the abort, into
        the next transaction. When the id's next holder or the timeout aborts, the write is fenced.
        """
        return self.unfinished and not self._in_doubt

    def budget(self) -> int | None:
        return 0 if self.quota.held_seconds else self.quota.max_bytes

    def commit(
        self,
        records: Sequence[Outgoing],
        offsets: Offsets,
        assignment: Assignment,
        accepted: Callable[[], None] = lambda: None,
    ) -> None:
        # kafka-python would carry a failed transaction's offsets into the next.
        if self.unfinished:
            raise Unavailable("cannot commit: an earlier commit on this producer failed")
        if held := self.quota.held_seconds:  # Once begun, this would count against its timeout.
            time.sleep(min(held, tuning.SEND_SECONDS))
        self.unfinished = True
        try:
            self.begin()
            # First, also since the broker may still be ending the last transaction. Clients retry
            # this request after retry.backoff.ms, but a first record's only after a fixed 20 ms.
            self.send_offsets(offsets, assignment)
            accepted()
            self.send_records(records)
            self.end()
            self.unfinished = False
        except Unanswered:
            self._in_doubt = True
            raise
        finally:
            if self.quota.has_been_met:
                size = sum(len(record.value) for record in records)
                self.quota.adapt(size, failed=self.unfinished)

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def send_records(self, records: Sequence[Outgoing]) -> None:
        """Returns once the broker has them all."""

    @abstractmethod
    def send_offsets(self, offsets: Offsets, assignment: Assignment) -> None:
        """Adds the offsets to the transaction. The broker refuses them if the assignment is old."""

    @abstractmethod
    def end(self) -> None: ...
