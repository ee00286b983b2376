"""Restores the partitions of a new assignment, or founds a group that is new."""

import logging
from collections.abc import Mapping

from stream_nb.changelog import models, succession
from stream_nb.changelog.snapshots import LEADER, Snapshots
from stream_nb.engine.store.store import LABELLED_LOG, LOGS
from stream_nb.kafka.interface import Offsets
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.starting import first_engine
from stream_nb.worker import ownership
from stream_nb.worker.committer import Committer
from stream_nb.worker.intake.offsets import Bounds, start_offset

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.05


class Restore:
    """`counts` has the partitions of each input."""

    def __init__(self, committer: Committer, counts: Mapping[str, int]) -> None:
        self._committer, self._counts = committer, counts
        self._tools, self._assignment = committer.tools, committer.assignment
        self._settings, self._reader = self._tools.settings, self._tools.reader
        self._state = self._reader.state

    def restore(self, first_model: bytes | None) -> int:
        """Returns how many partitions the state has. `first_model` is for one that has no state."""
        state, places = self._state, self._assignment.partitions
        # This waits out the last owner's open transaction, so the state can gain nothing after it.
        committed = self._tools.member.committed(places) if places else {}
        while not (state.loaded or self._reader.load_models(self._committer.pulse)):
            anchor = ownership.anchor_of(state, self._counts)
            if LEADER in ownership.partitions_of(self._assignment, anchor):
                self._found_group(first_model, committed)
                first_model = None
            else:
                self._committer.poll(_WAIT_SECONDS)
        if first_model:
            log.info("the group has a state already, so the model file is not used")
        anchor = self._restore_partitions()
        succession.tidy(state.engine, state.announced)
        self._settle(anchor, committed)
        if self._tools.replica and not state.mirror:
            self._tools.replica.copy(state.engine)
            state.mirror = self._tools.replica
        return self._counts[anchor]

    def _restore_partitions(self) -> str:
        """Restores those that the assignment brings. Returns the anchor."""
        state = self._state
        if models.missing(state.engine):
            self._start_missing_models()
        if len(self._settings.kafka.input) > 1 and not ownership.recorded_anchor(state):
            self._reader.catch_up((), self._committer.pulse)
        anchor = ownership.anchor_of(state, self._counts)
        owned = ownership.partitions_of(self._assignment, anchor)
        self._reader.catch_up(owned, self._committer.pulse)
        ownership.check_all_owned(state, anchor, self._counts[anchor])
        while self._assignment.partitions and not owned:
            self._tools.monitor.warn(
                "anchor",
                f"this worker has input to read but no partition of {anchor}, so it cannot commit; "
                f"run at most {self._counts[anchor]} workers, or add partitions to {anchor}",
            )
            self._committer.poll(_WAIT_SECONDS)
        return anchor

    def _start_missing_models(self) -> None:
        """They learn from the kept events of every partition, whoever owns it."""
        state, pulse = self._state, self._committer.pulse
        self._reader.catch_up((), pulse)
        # A reported mistake stays among the waiting events until it has been judged.
        logs = LOGS if self._settings.labels.confirm_after else [LABELLED_LOG]
        with self._reader.borrowed(list(state.used), pulse, logs) as partitions:
            stores = [partition.store for partition in partitions.values()]
            state.provisional = models.complete(state.engine, stores, pulse)

    def _settle(self, anchor: str, committed: Offsets) -> None:
        """Records a first start, an accepted gap and our settings, and renews expired offsets."""
        state = self._state
        stored = state.offsets(self._assignment.partitions)
        starts = self._start_offsets(stored, committed)
        owners = state.owners or self._counts[anchor] * self._settings.routes_by_id
        if owners and not self._settings.routes_by_id:
            log.info("the group has routed labels by id, and goes on doing so")
        upgraded = [number for number, owned in state.owned.items() if owned.inherited is not None]
        for number in upgraded:
            # They may take many transactions, and count only once the next commit names them.
            store, count = state.owned[number].store, len(state.engine.partitions[number].store)
            assert store
            self._committer.write(store.records(state.changelogs[number].commit + 1), starts)
            log.info("upgraded partition %d, with %d remembered events", number, count)
        signature = models.signature(self._settings)
        with self._committer.transaction() as transaction:
            agreed = starts.items() & stored.items() & committed.items()
            transaction.advance(dict(starts.items() - agreed))
            for number in state.owned:
                progress = state.progress(number)
                if progress.models != signature:
                    progress.models = signature
                    transaction.touch(number)
                if (progress.anchor, progress.owners) != (anchor, owners):
                    progress.anchor, progress.owners = anchor, owners
                    progress.is_sorted = bool(owners) and not len(
                        state.engine.partitions[number].store
                    )
                    transaction.touch(number)
            for number in upgraded:
                for forwards in state.owned[number].inherited or ():
                    transaction.forward_again(number, forwards)
                state.owned[number].inherited = None
                transaction.checkpoint(number)

    def _found_group(self, stored: bytes | None, committed: Offsets) -> None:
        """Writes the first model snapshot. Its offsets are there to be fenced, and move nothing."""
        self._start_offsets({}, committed)  # A gap is refused before anything is written.
        settings = self._settings
        model = saved.restore(saved.parse(stored), settings) if stored else Model(settings)
        place = min(place for place in self._assignment.partitions if place[1] == LEADER)
        offsets = {place: committed.get(place, 0)}
        for piece in Snapshots(self._state).of_models(first_engine(model)):
            self._committer.pulse()
            self._committer.write(piece, offsets)
        log.info("started the group's state, from a model of %d labels", model.learned)

    def _start_offsets(self, stored: Offsets, committed: Offsets) -> Offsets:
        places, worker, broker = (
            self._assignment.partitions,
            self._settings.worker,
            self._tools.broker,
        )
        if not places:
            return {}
        firsts, ends = broker.first_offsets(places), broker.end_offsets(places)
        # A partition that was added later is read from its start, whatever the group began with.
        original = self._state.model_topic.manifest.first_partitions
        return {
            place: start_offset(
                place,
                Bounds(stored.get(place), committed.get(place), firsts[place], ends[place]),
                self._state.engine.model.learned if self._state.loaded else 0,
                from_end=worker.start == "latest" and place[1] < original,
                accept_gap=worker.accept_gap,
            )
            for place in sorted(places)
        }
