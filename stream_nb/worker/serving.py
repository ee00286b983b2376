"""The work under one assignment, once its state is restored: commit batch after batch."""

import logging
import time
from collections.abc import Callable
from functools import partial

from stream_nb.changelog import succession
from stream_nb.changelog.chunks import Gap
from stream_nb.changelog.snapshots import Snapshots
from stream_nb.errors import Unavailable
from stream_nb.kafka.faults import HANGING
from stream_nb.kafka.interface import Offsets
from stream_nb.worker.committer import Committer
from stream_nb.worker.intake.lockstep import Lockstep
from stream_nb.worker.intake.merging import PORTION_BYTES, Lanes, Merger, portions
from stream_nb.worker.maintenance import Maintenance
from stream_nb.worker.monitoring.standstill import Standstill
from stream_nb.worker.snapshot_writer import SnapshotWriter
from stream_nb.worker.transaction import Transaction, read_batch, within_memory
from stream_nb.worker.trimming import Trimmer

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
CHORES_SECONDS = 1.0

_FOLLOW_SECONDS = 1.0  # the longest that following may keep our own input waiting
_STALL_SECONDS = 1.0
_ENCODING_SECONDS = 0.03  # that an idle worker waits for a snapshot's next piece
_BACKLOG_RECORDS = 1000  # after a batch of so many, the next is read while it commits
_FORWARD_BYTES = 2**20  # compressed, in one transaction
_SLOW_ENCODING = 64  # so many times less, if a transformer must read them


class Serving:
    """The group's state has so many `partitions` in all."""

    def __init__(self, committer: Committer, partitions: int) -> None:
        self._committer, self._tools, self._assignment = (
            committer,
            committer.tools,
            committer.assignment,
        )
        self._settings, self._member = self._tools.settings, self._tools.member
        self._reader, self._state = self._tools.reader, self._tools.reader.state
        self._input_room = partial(committer.input_room, PORTION_BYTES)
        self._snapshots = Snapshots(self._state)
        self._snapshot_writer = SnapshotWriter(self._snapshots, committer, self._wrote_snapshot)
        self._trimmer = Trimmer(committer, self._snapshots)
        self._maintenance = Maintenance(committer, self._trimmer)
        self._lockstep = Lockstep(self._state, partitions)
        self._standstill = Standstill()
        self._batch_bytes = 0  # that the latest batch wrote
        self._commit_ends: tuple[float, Offsets] | None = None
        self._merger: Merger
        self._resume()

    def serve(self) -> None:
        """Returns only by raising."""
        try:
            self._serve()
        finally:
            self._committer.settle()

    def _serve(self) -> None:
        committer, next_chores, following, took = self._committer, 0.0, True, False
        while True:
            # A backlog in the state comes a fetch at a time, so idle input must not hold it up.
            busy = following or self._merger.holding or self._snapshot_writer.busy
            hurried = (
                committer.is_ahead or self._maintenance.busy or (took and self._merger.holding)
            )
            wait = 0 if hurried else POLL_SECONDS / (10 if busy else 1)
            self._merger.throttle()
            records = committer.poll(wait, self._settings.batch_records)
            self._merger.add(records)
            following = self._follow()
            if self._state.is_superseded:
                raise Gap("the group has stored a new model, which all its workers must share")
            # Forwards are older than any record that we may hand to their owner ourselves.
            self._take_forwards()
            self._maintenance.take_turn()
            if time.monotonic() >= next_chores or self._trimmer.is_urgent:
                self._chores(idle=not records and not self._merger.holding)
                next_chores = time.monotonic() + CHORES_SECONDS
            ready = self._slices()
            took = bool(ready) and all(map(self._commit_records, portions(ready, self._input_room)))
            if not took:
                self._snapshot_writer.take_turn(patience=_ENCODING_SECONDS)
                committer.settle()

    def _slices(self) -> Lanes:
        """Other workers must see each slice committed. Alone, we put a batch of them together."""
        lockstep, now = self._lockstep, time.monotonic()
        ready: Lanes = []
        room = 0 if lockstep.must_wait(now) else self._settings.batch_records
        while room > 0 and (lanes := self._merger.take(now, lockstep.slice_records())):
            count = sum(len(records) for _, records in lanes)
            lockstep.took(count)
            ready += lanes
            room = room - count if lockstep.is_alone and self._merger.backlog_from else 0
        return ready

    def _commit_records(self, ready: Lanes) -> bool:
        """Returns False if they, and all records after them, will be read again."""
        builder = self._tools.builder
        builder.expect(self._state.engine.model.vector_lengths)
        try:
            batches = [(lane, read_batch(builder, records)) for lane, records in ready]
        except Unavailable as fault:
            self._stall(fault)
            return False
        self._tools.monitor.warn_once(builder.warnings)
        backlog = min(_BACKLOG_RECORDS, self._settings.batch_records)
        for part in within_memory(self._state.engine, batches):
            self._committer.settle()
            # It commits while this batch is scored.
            self._snapshot_writer.take_turn(self._batch_bytes)
            wait = sum(len(batch.records) for _, batch in part) < backlog
            with self._committer.transaction(wait=wait) as transaction:
                self._publish_backlog(transaction)
                for lane, batch in part:
                    transaction.consume(lane, batch)
            read = sum([len(record.value) for _, batch in part for record in batch.records])
            self._batch_bytes = sum([len(record.value) for record in transaction.records()])
            self._tools.pace.note(read, self._batch_bytes)
        return True

    def _publish_backlog(self, transaction: Transaction) -> None:
        for number in self._lockstep.publish(self._merger.backlog_from):
            transaction.touch(number)

    def _take_forwards(self) -> None:
        state = self._state
        # A transaction holds its events' scores, which take more room with every class.
        shares = len(state.owned) * max(len(state.engine.model.classes) // 16, 1)
        shares *= _SLOW_ENCODING if self._settings.encodes_slowly else 1
        while waiting := [number for number, owned in state.owned.items() if owned.inbox.messages]:
            room = self._committer.room(_FORWARD_BYTES)
            with self._committer.transaction() as transaction:
                for number in waiting:
                    transaction.take(number, state.take_forwards(number, room // shares + 1))

    def _stall(self, fault: Unavailable) -> None:
        """The records may be good, so they are read again after a while."""
        self._tools.monitor.warn("stalled", f"stalled, and trying again: {fault}")
        self._pause()
        self._committer.poll(_STALL_SECONDS)
        self._resume()

    def _follow(self) -> bool:
        deadline = time.monotonic() + _FOLLOW_SECONDS
        followed = False
        while time.monotonic() < deadline and self._reader.follow():
            followed = True
        if followed and not self._committer.is_ahead:
            self._tools.monitor.observe(self._state.engine)
        if self._commit_ends and not self._reader.short_of(self._commit_ends[1]):
            self._tools.monitor.fresh_at = self._commit_ends[0]
            self._commit_ends = None
        return followed

    def _wrote_snapshot(self) -> None:
        self._state.provisional.clear()
        self._tools.monitor.count("snapshots", "model")

    def _chores(self, *, idle: bool) -> None:
        self._trimmer.trim()
        state, places, monitor = self._state, self._assignment.partitions, self._tools.monitor
        succession.tidy(state.engine, state.announced)
        checkpoints = self._snapshots.needing_checkpoints()
        with self._committer.transaction() as transaction:
            transaction.make_room()
            self._publish_backlog(transaction)
            if idle:
                transaction.refit_ahead()
                # Past transaction markers, whose deletion would look like a gap.
                offsets, positions = state.offsets(places), self._member.positions()
                transaction.advance(
                    {place: at for place, at in positions.items() if at > offsets[place]}
                )
            for number in checkpoints:
                transaction.checkpoint(number)
        monitor.count("snapshots", "partition", len(checkpoints))
        # Asked of the broker, since a consumer knows nothing of a partition that it has paused.
        followed, now = self._reader.changelogs, time.monotonic()
        forwards = [(self._settings.kafka.repartition_topic, number) for number in state.owned]
        ends = self._tools.broker.end_offsets(
            [*followed, *forwards, *places, *self._trimmer.places()]
        )
        self._trimmer.propose(ends)
        self._commit_ends = self._commit_ends or (now, {place: ends[place] for place in followed})
        monitor.tick(sum(max(ends[place] - at, 0) for place, at in state.offsets(places).items()))
        reading = {**self._member.positions(), **self._reader.positions()}
        for place in self._standstill.held_up(reading, ends, now):
            log.warning(
                "%s[%d] has more records but gives none, perhaps behind %s", *place, HANGING
            )

    def _pause(self) -> None:
        self._member.pause(self._assignment.partitions)
        self._committer.pulse()

    def _resume(self) -> None:
        starts = self._state.offsets(sorted(self._assignment.partitions))
        lane_of: Callable[[int], int] = (lambda _: 0) if self._state.owners else int
        limit = self._settings.batch_records
        self._merger = Merger(self._member, starts, lane_of, limit, time.monotonic())
        self._member.start(starts)
