"""Work that goes through whole ledgers, a page to a transaction. A new owner can go on with it."""

import logging
from collections.abc import Callable

from stream_nb.changelog.commands import Command
from stream_nb.changelog.forwards import home_of
from stream_nb.engine.ledger import packing
from stream_nb.engine.repair import Erase, Report, repair
from stream_nb.worker.committer import Committer

log = logging.getLogger(__name__)

_REPORTS_KEPT = 8


class Upkeep:
    def __init__(self, committer: Committer) -> None:
        self._reader, self._state = committer.tools.reader, committer.tools.reader.state
        self._transaction, self._pulse = committer.transaction, committer.pulse

    def due(self) -> Callable[[], None] | None:
        """The next piece of work. The input must be paused for it."""
        state = self._state
        for number in state.engine.ledgers:
            if state.homes and not state.tracks[number].progress.is_sorted:
                return lambda: self._send_home(number)
        for offset, command in state.pending_commands().items():
            ledgers = [
                it for it in state.engine.ledgers if state.tracks[it].progress.command <= offset
            ]
            if ledgers:
                ends = {(state.journal, number): end for number, end in command.after.items()}
                if self._reader.short_of(ends):
                    return None
                return lambda: self._obey(ledgers[0], offset, command)
        return None

    def _send_home(self, number: int) -> None:
        """What a ledger remembers from routing by key."""
        state, homes = self._state, self._state.homes
        ledger = state.engine.ledgers[number]
        for page in ledger.pages():
            ids = [it.id for it in packing.decoded(page) if home_of(it.id, homes) != number]
            with self._transaction() as transaction:
                if astray := list(ledger.find(ids).values()):
                    transaction.send_home(number, astray)
            self._pulse()
        with self._transaction() as transaction:
            progress = state.tracks[number].progress
            progress.homes, progress.is_sorted = homes, True
            transaction.touch(number)

    def _obey(self, number: int, offset: int, command: Command) -> None:
        track, order = self._state.tracks[number], command.order
        progress = track.progress
        # Kept apart until its page commits: a pulse may end the work between two pages.
        report = progress.reports.get(command.token, Report()) + Report()
        for plan in repair(self._state.engine, number, order, report) if order else ():
            if plan:
                with self._transaction() as transaction:
                    progress.reports[command.token] = report + Report()
                    transaction.carry_out(plan)
            self._pulse()
        with self._transaction() as transaction:
            reports = progress.reports | {command.token: report}
            progress.reports = dict(list(reports.items())[-_REPORTS_KEPT:])
            progress.command = offset + 1
            if isinstance(order, Erase):
                progress.erased_at = track.commit + 1
            transaction.touch(number)
        if report.labels or report.events:
            name = type(order).__name__.lower()
            counts = report.labels, report.events
            log.info("%s on partition %d: %d labels, %d events", name, number, *counts)
