"""Reads a group's state from Kafka: restores it, and then keeps up with the other workers."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from stream_nb.changelog import models, upgrade
from stream_nb.changelog.chunks import Assembler, Gap, Message
from stream_nb.changelog.group import GroupState, naming
from stream_nb.changelog.repartition import Inbox
from stream_nb.changelog.stores import StoreChangelog
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.store.store import LOGS
from stream_nb.errors import StateError
from stream_nb.kafka.faults import HANGING
from stream_nb.kafka.interface import Broker, OffsetGone, Offsets, Partition
from stream_nb.records import Record
from stream_nb.storage import encoding
from stream_nb.storage.disk import LocalDisk

log = logging.getLogger(__name__)

Pulse = Callable[[], None]  # called while waiting; it may raise to end the wait

_POLL_RECORDS = 100
_POLL_SECONDS = 0.05
_SILENCE_SECONDS = 20
_BORROWED_SHARE = 0.25  # of labels.max_bytes, for stores that are only read


def file_prefix(state_topic: str) -> str:
    """Returns how the names of a group's local files begin. No topic has a plus in its name."""
    return f"{state_topic[:200]}+"


class StateReader:
    """With `caches`, the stores that it owns are kept on the local disk for the next start."""

    def __init__(self, broker: Broker, state: GroupState, *, caches: bool = False) -> None:
        self.state = state
        self.changelogs = [(state.topic, number) for number in state.changelogs]
        self.models = state.settings.kafka.model_topic, 0
        self._broker, self._caches = broker, caches
        self._reader = broker.reader()
        self._firsts_at_load: Offsets | None = None  # until the restore is complete

    def close(self) -> None:
        self._reader.close()
        self.state.close()

    def load_models(self, pulse: Pulse, *, own_settings: bool = False) -> bool:
        """Starts from the latest snapshot. Returns False if the group has no state yet."""
        # The commits are looked at first, because a group's first snapshot precedes any of them.
        written = any(self._broker.end_offsets(self.changelogs).values())
        self._firsts_at_load = self.firsts()
        with self._telling_damage():
            self._read({self.models: 0}, self.state.apply, pulse)
            if self.state.snapshot is None and written:
                raise Gap(f"{self.state.topic} has commits, but {self.models[0]} has no model")
        if self.state.snapshot is None:
            return False
        listing = self.state.snapshot.manifest.models
        if not own_settings and models.is_reconfigured(listing, self.state.settings):
            self._check_settings(pulse)
        self.state.load(own_settings=own_settings)
        return True

    def catch_up(self, owned: Collection[int], pulse: Pulse, *, skip_lost: bool = False) -> None:
        """Reads to the end, and restores these partitions. `skip_lost` passes over lost commits."""
        state, repartition = self.state, self.state.settings.kafka.repartition_topic
        starts = {(state.topic, number): start for number, start in state.own(owned).items()}
        starts[self.models] = state.model_topic.offset
        with self._telling_damage():
            if not skip_lost:
                self._check_whole()
            followed = self._read(starts, state.apply, pulse)
            self._restore([number for number in owned if not state.owned[number].store], pulse)
            # What was forwarded is older than any record that we may hand to its owner ourselves.
            forwards = {(repartition, n): state.progress(n).forwards_from for n in owned}
            for number in owned:
                state.owned[number].inbox = Inbox()
            self._reader.assign(followed | self._read(forwards, state.apply, pulse))
        self._firsts_at_load = None
        state.adopt_calibrations()

    @contextmanager
    def borrowed(
        self, numbers: Collection[int], pulse: Pulse, logs: Collection[int] = LOGS
    ) -> Iterator[dict[int, PartitionState]]:
        """Lends these partitions' stores as of the commits that have been read, to be read only.

        To `follow` afterwards, `catch_up` first.
        """
        settings = self.state.settings
        memory = int(_BORROWED_SHARE * settings.labels.max_bytes) // max(len(numbers), 1)
        stores = {number: self._store(number, memory, caches=False) for number in numbers}
        try:
            self._fill(stores, logs, pulse)
            yield {number: store.state for number, store in stores.items()}
        finally:
            for store in stores.values():
                store.close()

    def follow(self, timeout: float = 0) -> bool:
        """Takes what has arrived. Returns whether there was anything."""
        records = self._poll(timeout)
        self.state.apply(records)
        if not all(owned.store for owned in self.state.owned.values()):
            raise Gap("another worker has taken over one of our partitions")
        self.state.adopt_calibrations()
        return bool(records)

    def positions(self) -> Offsets:
        return self._reader.positions()

    def short_of(self, ends: Offsets) -> list[Partition]:
        positions = self._reader.positions()
        return [place for place, end in ends.items() if positions.get(place, 0) < end]

    def firsts(self) -> Offsets:
        return self._broker.first_offsets([self.models, *self.changelogs])

    def _check_settings(self, pulse: Pulse) -> None:
        """A field may have gained its first counts since the snapshot, so the commits are read."""
        settings = self.state.settings
        current = GroupState(settings, len(self.state.changelogs))
        with closing(StateReader(self._broker, current)) as reader:
            reader.load_models(pulse, own_settings=True)
            reader.catch_up((), pulse)
        current.check_settings(settings)

    def _check_whole(self) -> None:
        state, firsts = self.state, self.firsts()
        for number, changelog in state.changelogs.items():
            if (first := firsts[state.topic, number]) > changelog.offset:
                raise Gap(
                    f"offsets {changelog.offset} to {first - 1} of {state.topic}[{number}] have "
                    "been deleted, as by retention. What the group learned there is lost. Its last "
                    f"snapshot has {state.engine.model.learned:,} labels, and `stream-nb model "
                    "export FILE --set worker.accept_gap=true` saves those"
                )

    def _restore(self, numbers: list[int], pulse: Pulse) -> None:
        state, stores = self.state, {}
        memory = int(state.settings.labels.max_bytes) // max(len(state.owned), 1)
        try:
            for number in numbers:
                stores[number] = store = self._store(number, memory, self._caches)
                store.state.windows, store.state.store.changes = state.owned[number].windows, []
            messages = self._fill(stores, LOGS, pulse)
        except BaseException:
            for store in stores.values():
                store.close()
            raise
        for number, store in stores.items():
            owned, state.engine.partitions[number] = state.owned[number], store.state
            owned.store, owned.commit = store, state.changelogs[number].commit
            if state.progress(number).needs_upgrade:
                owned.inherited = upgrade.untaken_forwards(number, messages, state.engine.models)

    def _store(self, number: int, memory: int, caches: bool) -> StoreChangelog:
        settings, name = self.state.settings, f"{file_prefix(self.state.topic)}{number}"
        disk = LocalDisk(settings.worker.directory, name if caches else None)
        try:
            store = StoreChangelog(settings, number, self.state.progress(number), disk, caches)
        except BaseException:
            disk.close()
            raise
        store.state.store.max_memory = memory
        return store

    def _fill(
        self, stores: Mapping[int, StoreChangelog], logs: Collection[int], pulse: Pulse
    ) -> dict[int, list[Message]]:
        """Returns the messages of earlier format versions, if a store was made from them."""
        state = self.state

        def take(records: list[Record]) -> None:
            for record in records:
                with naming(record):
                    number = record.partition or 0
                    stores[number].take(record, state.changelogs[number].commit)

        written = (store for number, store in stores.items() if state.progress(number).store_id)
        self._read(
            {place: at for store in written for place, at in store.starts(logs).items()},
            take,
            pulse,
        )
        for store in stores.values():
            store.finish(logs)
            pulse()
        outdated = [number for number in stores if state.progress(number).needs_upgrade]
        messages = self._earlier_messages(outdated, pulse) if outdated else {}
        for number in outdated:
            commit = state.changelogs[number].commit
            for _ in upgrade.upgrade(stores[number].state, messages, commit, state.engine.models):
                pulse()
        return messages

    def _earlier_messages(self, numbers: Collection[int], pulse: Pulse) -> dict[int, list[Message]]:
        """Returns all messages of these partitions, and the last one of each other partition."""
        found: dict[int, list[Message]] = {number: [] for number in self.state.changelogs}
        assemblers = {number: Assembler() for number in found}

        def take(records: list[Record]) -> None:
            for record in records:
                number = record.partition or 0
                message = assemblers[number].add(record)
                if message and encoding.is_earlier(message.data):
                    found[number].append(message)
                    if number not in numbers:
                        found[number] = upgrade.latest(found[number])

        self._read(dict.fromkeys(self.changelogs, 0), take, pulse)
        return found

    @contextmanager
    def _telling_damage(self) -> Iterator[None]:
        """A gap in a restore is a lost race if something was deleted meanwhile, or else damage."""
        try:
            yield
        except Gap as gap:
            if self._firsts_at_load == self.firsts() and not self._is_overtaken():
                raise StateError(f"it is incomplete: {gap}") from None
            raise

    def _is_overtaken(self) -> bool:
        """Says whether a partition that we meant to restore has been committed to by another."""
        state = self.state
        before = {number: state.changelogs[number].commit for number in state.owned}
        if not before or any(state.changelogs[number].assembler.begun for number in before):
            return False
        starts = {(state.topic, number): state.changelogs[number].offset for number in before}
        with suppress(Gap):
            self._read(starts, state.apply, lambda: None)
        return any(state.changelogs[number].commit > commit for number, commit in before.items())

    def _read(
        self,
        starts: Offsets,
        take: Callable[[list[Record]], None],
        pulse: Pulse,
    ) -> dict[Partition, int]:
        """Reads from these offsets, or the first that are left, to the ends. Returns how far."""
        if not starts:
            return {}
        # The ends lie past open transactions, so this waits to learn how a dead owner's ended.
        places = list(starts)
        firsts, ends = self._broker.first_offsets(places), self._broker.end_offsets(places)
        for topic, number in places:
            if (start := starts[topic, number]) > ends[topic, number]:
                raise Gap(f"{topic}[{number}] ends before offset {start}, which it once had")
        starts = {place: max(start, firsts[place]) for place, start in starts.items()}
        self._reader.assign(starts)
        unread = {place: end for place, end in ends.items() if starts[place] < end}
        heard = time.monotonic()
        while waiting := self.short_of(unread):
            pulse()
            if records := self._poll(_POLL_SECONDS):
                take(records)
                heard = time.monotonic()
            elif time.monotonic() - heard > _SILENCE_SECONDS:
                heard = time.monotonic()
                log.warning("%s[%d] is held up, likely by %s", *waiting[0], HANGING)
        return {**starts, **self._reader.positions()}

    def _poll(self, timeout: float) -> list[Record]:
        try:
            return self._reader.poll(timeout, _POLL_RECORDS)
        except OffsetGone as error:
            raise Gap(f"the state was deleted as it was being read: {error}") from None
