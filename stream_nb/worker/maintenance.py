"""Work that goes through whole stores, a part to a transaction. A new owner can go on with it."""

import logging
import time
from collections.abc import Iterator

import numpy as np

from stream_nb.changelog.commands import Command
from stream_nb.engine.backfill import backfill
from stream_nb.engine.repair import Erase, Report, repair
from stream_nb.engine.routing import owners_of
from stream_nb.engine.store.records import bare_ids
from stream_nb.worker.committer import Committer
from stream_nb.worker.trimming import Trimmer

log = logging.getLogger(__name__)

_REPORTS_KEPT = 8
_TURN_SECONDS = 0.5  # after so long, the input has a turn
_SEARCH_SECONDS = 0.05  # likewise, while it looks for events to encode


class Maintenance:
    def __init__(self, committer: Committer, trimmer: Trimmer) -> None:
        self._reader, self._state = committer.tools.reader, committer.tools.reader.state
        self._committer, self._trimmer = committer, trimmer
        self._transaction = committer.transaction
        self._work: Iterator[None] | None = None
        self._backfill: Iterator[None] | None = self._encode()

    @property
    def busy(self) -> bool:
        return self._work is not None or self._backfill is not None

    def take_turn(self) -> None:
        """Does what is due, for a short while. Waiting forwards must have been taken."""
        deadline = time.monotonic() + _TURN_SECONDS
        while time.monotonic() < deadline and (work := self._work or self._due()):
            self._work = work if next(work, self) is None else None
        # It may take hours, so it gives way to the input after each part that it encodes.
        if self._backfill and not self._work and next(self._backfill, self) is self:
            self._backfill = None

    def _encode(self) -> Iterator[None]:
        state, wanted = self._state, self._state.engine.models.embeddings
        for number in [n for n in state.owned if state.progress(n).embeddings != wanted]:
            count, deadline = 0, time.monotonic() + _SEARCH_SECONDS
            for plan in backfill(state.engine, number) if wanted else ():
                if plan:
                    if not count:
                        log.info("encoding the kept events of partition %d for a new model", number)
                    count += len(plan.tasks) // 2
                    with self._transaction() as transaction:
                        transaction.carry_out(plan)
                if plan or time.monotonic() > deadline:
                    yield
                    deadline = time.monotonic() + _SEARCH_SECONDS
            with self._transaction() as transaction:
                state.progress(number).embeddings = wanted
                transaction.touch(number)
            if count:
                log.info("encoded %d kept events of partition %d; none is left", count, number)

    def _due(self) -> Iterator[None] | None:
        state = self._state
        for number in state.owned:
            if state.owners and not state.progress(number).is_sorted:
                return self._send_to_owners(number)
        for offset, command in state.pending_commands().items():
            for number in state.owned:
                if state.progress(number).command <= offset:
                    place = state.settings.kafka.repartition_topic, number
                    if self._reader.short_of({place: command.after.get(number, 0)}):
                        return None
                    return self._obey(number, offset, command)
        return None

    def _send_to_owners(self, number: int) -> Iterator[None]:
        """Passes on what the store remembers from another way of routing."""
        state, owners = self._state, self._state.owners
        for table in state.engine.partitions[number].store.tables():
            ids = bare_ids(table.rows, table.ids)
            is_astray = (owners_of(ids, owners) != number) & (ids.sizes > 0)
            if is_astray.any():
                with self._transaction() as transaction:
                    transaction.move(number, table, np.flatnonzero(is_astray))
            yield
        with self._transaction() as transaction:
            progress = state.progress(number)
            progress.owners, progress.is_sorted = owners, True
            transaction.touch(number)

    def _obey(self, number: int, offset: int, command: Command) -> Iterator[None]:
        state, order = self._state, command.order
        progress = state.progress(number)
        # It is kept apart until its part commits, since the work may end between two parts.
        report = progress.reports.get(command.token, Report()) + Report()
        for plan in repair(state.engine, number, order, report) if order else ():
            if plan:
                with self._transaction() as transaction:
                    progress.reports[command.token] = report + Report()
                    transaction.carry_out(plan)
            yield
        if isinstance(order, Erase):
            yield from self._scrub(number)
        with self._transaction() as transaction:
            transaction.refit_ahead()
            reports = progress.reports | {command.token: report}
            progress.reports = dict(list(reports.items())[-_REPORTS_KEPT:])
            progress.command = offset + 1
            if isinstance(order, Erase):
                progress.erased_at = state.changelogs[number].commit + 1
            transaction.touch(number)
        if report.labels or report.events:
            name = type(order).__name__.lower()
            counts = report.labels, report.events
            log.info("%s on partition %d: %d labels, %d events", name, number, *counts)

    def _scrub(self, number: int) -> Iterator[None]:
        """Kafka deletes only from a log's start, so every record that stays is written again."""
        state, store = self._state, self._state.engine.partitions[number].store
        offsets = self._trimmer.mark_now()
        for own, end in [(own, own.extent.end) for own in store.logs]:
            while own.extent.first < end:
                segment = store.oldest(own, end, self._committer.room() // 2)
                with self._transaction() as transaction:
                    store.trim(segment, keep_live=True)
                    transaction.touch(number)
                yield
        self._trimmer.mark_now()
        self._trimmer.scrub(number, offsets, state.changelogs[number].commit + 1)
