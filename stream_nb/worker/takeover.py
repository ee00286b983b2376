"""Makes ready to serve under a new lease: restores its ledgers, or founds a group that is new."""

import logging
from collections.abc import Mapping

from stream_nb.changelog import lineup
from stream_nb.changelog.snapshots import LEADER, Snapshots
from stream_nb.kafka.interface import Offsets
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.starting import first_engine
from stream_nb.worker import ownership
from stream_nb.worker.committer import Committer
from stream_nb.worker.intake.offsets import Bounds, start_offset

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.05


class Takeover:
    """`counts` has the partitions of each input."""

    def __init__(self, committer: Committer, counts: Mapping[str, int]) -> None:
        self._committer, self._counts = committer, counts
        self._tools, self._lease = committer.tools, committer.lease
        self._settings, self._reader = self._tools.settings, self._tools.reader
        self._state = self._reader.state

    def restore(self, first_model: bytes | None) -> int:
        """Returns how many ledgers the group has. `first_model` is for one that has no state."""
        state, places = self._state, self._lease.partitions
        # This waits out the last owner's open transaction, so the state can gain nothing after it.
        committed = self._tools.member.committed(places) if places else {}
        while not (state.loaded or self._reader.load_models(self._committer.pulse)):
            anchor = ownership.anchor_of(state, self._counts)
            if LEADER in ownership.ledgers_of(self._lease, anchor):
                self._found_group(first_model, committed)
                first_model = None
            else:
                self._committer.poll(_WAIT_SECONDS)
        if first_model:
            log.info("the group has a state already, so the model file is not used")
        anchor = self._restore_ledgers()
        self._settle(anchor, committed)
        if self._tools.replica and not state.mirror:
            self._tools.replica.copy(state.engine)
            state.mirror = self._tools.replica
        return self._counts[anchor]

    def _restore_ledgers(self) -> str:
        """Those that the lease brings. Returns the anchor."""
        state = self._state
        if lineup.missing(state.engine):
            self._reader.catch_up(list(state.tracks), self._committer.pulse)
            state.provisional = lineup.complete(state.engine, self._committer.pulse)
        if len(self._settings.kafka.input) > 1 and not ownership.recorded_anchor(state):
            self._reader.catch_up((), self._committer.pulse)
        anchor = ownership.anchor_of(state, self._counts)
        owned = ownership.ledgers_of(self._lease, anchor)
        self._reader.catch_up(owned, self._committer.pulse)
        ownership.check_all_owned(state, anchor, self._counts[anchor])
        while self._lease.partitions and not owned:
            self._tools.monitor.warn(
                "anchor",
                f"this worker has input to read but no partition of {anchor}, so it cannot commit; "
                f"run at most {self._counts[anchor]} workers, or add partitions to {anchor}",
            )
            self._committer.poll(_WAIT_SECONDS)
        return anchor

    def _settle(self, anchor: str, committed: Offsets) -> None:
        """Records a first start, an accepted gap and our settings, and renews expired offsets."""
        state = self._state
        stored = state.offsets(self._lease.partitions)
        starts = self._start_offsets(stored, committed)
        homes = state.homes or self._counts[anchor] * self._settings.routes_by_id
        if homes and not self._settings.routes_by_id:
            log.info("the group has routed labels by id, and goes on doing so")
        signature = lineup.signature(self._settings)
        with self._committer.transaction() as transaction:
            agreed = starts.items() & stored.items() & committed.items()
            transaction.advance(dict(starts.items() - agreed))
            for number in state.engine.ledgers:
                progress = state.tracks[number].progress
                if progress.lineup != signature:
                    progress.lineup = signature
                    transaction.touch(number)
                if (progress.anchor, progress.homes) != (anchor, homes):
                    progress.anchor, progress.homes = anchor, homes
                    progress.is_sorted = bool(homes) and not len(state.engine.ledgers[number])
                    transaction.touch(number)

    def _found_group(self, stored: bytes | None, committed: Offsets) -> None:
        """Writes the first model snapshot. Its offsets are there to be fenced, and move nothing."""
        self._start_offsets({}, committed)  # A gap is refused before anything is written.
        settings = self._settings
        model = saved.restore(saved.parse(stored), settings) if stored else Model(settings)
        place = min(it for it in self._lease.partitions if it[1] == LEADER)
        offsets = {place: committed.get(place, 0)}
        for piece in Snapshots(self._state).of_models(first_engine(model)).rest:
            self._committer.pulse()
            self._committer.write(piece, offsets)
        log.info("started the group's state, from a model of %d labels", model.learned)

    def _start_offsets(self, stored: Offsets, committed: Offsets) -> Offsets:
        places, worker, broker = self._lease.partitions, self._settings.worker, self._tools.broker
        if not places:
            return {}
        firsts, ends = broker.first_offsets(places), broker.end_offsets(places)
        # A partition that was added later is read from its start, whatever the group began with.
        original = self._state.model_topic.manifest.first_partitions
        return {
            place: start_offset(
                place,
                Bounds(stored.get(place), committed.get(place), firsts[place], ends[place]),
                from_end=worker.start == "latest" and place[1] < original,
                accept_gap=worker.accept_gap,
            )
            for place in sorted(places)
        }
