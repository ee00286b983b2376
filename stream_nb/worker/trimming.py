"""Deletes from the state topics what is no longer needed, and keeps the local files up to date.

Deleting cannot be fenced. So the end of a store's changelog is trusted only after a later commit of
ours has succeeded, which proves that no other worker had written to it.
"""

import time

from stream_nb.changelog.reader import file_prefix
from stream_nb.changelog.snapshots import Snapshots
from stream_nb.changelog.stores import Proposal, StoreChangelog
from stream_nb.kafka.interface import Offsets, Partition
from stream_nb.storage.disk import remove_unused
from stream_nb.worker.committer import Committer

_URGENT_SHARE = 1 / 40  # of labels.max_disk_bytes: after so much, the topics are trimmed at once
_STORE_SECONDS = 30  # between other deletions from them, since each holds the predictions up
_UNUSED_SECONDS = 86400  # after which the file of a partition that has gone elsewhere is deleted


class Trimmer:
    def __init__(self, committer: Committer, snapshots: Snapshots) -> None:
        self._committer, self._snapshots = committer, snapshots
        self._broker, self._state = committer.tools.broker, committer.tools.reader.state
        self._settings = settings = self._state.settings
        self._urgent = _URGENT_SHARE * settings.labels.max_disk_bytes / len(self._state.changelogs)
        self._proposals: list[tuple[StoreChangelog, Proposal]] = []
        self._proposed_at = 0  # the commits before them
        self._deleted: dict[Partition, int] = {}
        self._deleted_at = self._tidied_at = -float(_UNUSED_SECONDS)
        self._erasures: dict[int, int] = {}  # by partition: the latest that no file here predates

    @property
    def is_urgent(self) -> bool:
        return any(store.unmarked_bytes > self._urgent for store in self._stores())

    def places(self) -> list[Partition]:
        """Returns the partitions whose end offsets `propose` needs."""
        return [place for store in self._stores() if store.unmarked_bytes for place in store.places]

    def propose(self, ends: Offsets) -> None:
        """Nothing may have been written since the offsets were asked for, or be in flight."""
        stores = (store for store in self._stores() if store.places[0] in ends)
        self._proposals = [(store, store.proposal(ends)) for store in stores]
        self._proposed_at = self._committer.commits

    def mark_now(self) -> Offsets:
        """Returns the ends of the stores' changelogs."""
        self._committer.settle()
        ends = self._broker.end_offsets(
            [place for store in self._stores() for place in store.places]
        )
        self.propose(ends)
        self._confirm()
        return ends

    def trim(self) -> None:
        is_urgent, now = self.is_urgent, time.monotonic()
        if is_urgent:
            self.mark_now()
        self._confirm()
        unneeded = dict(self._snapshots.unneeded())
        of_stores = {
            place: at for store in self._stores() for place, at in store.unneeded().items()
        }
        if is_urgent or self._is_growing() or now - self._deleted_at > _STORE_SECONDS:
            unneeded |= of_stores | self._taken_forwards()
            self._deleted_at = now
        self._delete(unneeded)
        for store in self._stores():
            store.save()
        self._remove_files(now)

    def scrub(self, number: int, ends: Offsets, erased_at: int) -> None:
        """Deletes a partition's changelog up to these ends, which no record needs any more."""
        store = self._state.owned[number].store
        assert store
        own = {place: ends[place] for place in store.places}
        self._delete(own | self._taken_forwards())
        store.unneeded()
        store.scrub(erased_at)

    def _confirm(self) -> None:
        self._committer.settle()
        if self._proposals and self._committer.commits == self._proposed_at:
            with self._committer.transaction() as transaction:
                transaction.touch(min(self._state.owned))
        for store, proposal in self._proposals:
            store.mark(proposal)
        self._proposals = []

    def _is_growing(self) -> bool:
        """Says whether much has been written since the latest deletion."""
        return any(
            store.written - store.written_at_deletion > self._urgent for store in self._stores()
        )

    def _taken_forwards(self) -> dict[Partition, int]:
        state, topic = self._state, self._settings.kafka.repartition_topic
        for store in self._stores():
            store.written_at_deletion = store.written
        return {(topic, number): state.progress(number).forwards_from for number in state.owned}

    def _delete(self, unneeded: Offsets) -> None:
        if new := {place: at for place, at in unneeded.items() if at > self._deleted.get(place, 0)}:
            self._broker.delete_before(new)
            self._deleted |= new

    def _remove_files(self, now: float) -> None:
        """The file of a partition that another worker owns may hold what has since been erased."""
        directory, prefix = self._settings.worker.directory, file_prefix(self._state.topic)
        for number, progress in self._state.used.items():
            if progress.erased_at > self._erasures.get(number, 0):
                self._erasures[number] = progress.erased_at
                remove_unused(directory, f"{prefix}{number}.")
        if now - self._tidied_at > _UNUSED_SECONDS / 24:
            self._tidied_at = now
            remove_unused(directory, prefix, _UNUSED_SECONDS)

    def _stores(self) -> list[StoreChangelog]:
        return [owned.store for owned in self._state.owned.values() if owned.store]
