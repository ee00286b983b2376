"""Reads a group's state from Kafka: restores it, and then keeps up with the other workers."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager

from stream_nb.changelog import lineup
from stream_nb.changelog.group import Gap, GroupState
from stream_nb.errors import StateError
from stream_nb.kafka.faults import HANGING
from stream_nb.kafka.interface import Broker, OffsetGone, Offsets, Partition

log = logging.getLogger(__name__)

Pulse = Callable[[], None]  # called while waiting; it may raise to end the wait

_POLL_RECORDS = 500
_POLL_SECONDS = 0.05
_SILENCE_SECONDS = 20


class StateReader:
    def __init__(self, broker: Broker, state: GroupState) -> None:
        self.state = state
        self.journals = [(state.journal, number) for number in state.tracks]
        self.models = state.settings.kafka.model_topic, 0
        self._broker = broker
        self._reader = broker.reader()
        self._firsts_at_load: Offsets | None = None  # until the restore is complete

    def close(self) -> None:
        self._reader.close()

    def load_models(self, pulse: Pulse, *, own_settings: bool = False) -> bool:
        """Starts from the latest snapshot. Returns False if the group has no state yet."""
        # The journal is looked at first, because a group's first snapshot precedes any commit.
        written = any(self._broker.end_offsets(self.journals).values())
        self._firsts_at_load = firsts = self.firsts()
        with self._telling_damage():
            self._read_to_end({self.models: firsts[self.models]}, pulse)
            if self.state.snapshot is None and written:
                raise Gap(f"{self.state.journal} has commits, but {self.models[0]} has no model")
        if self.state.snapshot is None:
            return False
        listing = self.state.snapshot.manifest.models
        if not own_settings and lineup.is_reconfigured(listing, self.state.settings):
            self._check_meaning(pulse)
        self.state.load(own_settings=own_settings)
        return True

    def catch_up(self, owned: Collection[int], pulse: Pulse) -> None:
        """Reads to the end, rebuilding the ledgers that are new to us from their log's start."""
        state, firsts = self.state, self.firsts()
        wanted = {(state.journal, number): start for number, start in state.own(owned).items()}
        wanted[self.models] = state.model_topic.offset
        with self._telling_damage():
            self._read_to_end({it: max(firsts[it], start) for it, start in wanted.items()}, pulse)
            for number in owned:
                if not state.tracks[number].ledger_is_current:
                    raise Gap(f"{state.journal}[{number}] lacks commits that no snapshot replaces")
        self._firsts_at_load = None
        state.adopt_calibrations()

    def follow(self, timeout: float = 0) -> bool:
        """Takes what has arrived. Returns whether there was anything."""
        found = self._take(timeout)
        self.state.adopt_calibrations()
        return found

    def positions(self) -> Offsets:
        return self._reader.positions()

    def short_of(self, ends: Offsets) -> list[Partition]:
        positions = self._reader.positions()
        return [place for place, end in ends.items() if positions.get(place, 0) < end]

    def firsts(self) -> Offsets:
        return self._broker.first_offsets([self.models, *self.journals])

    def _check_meaning(self, pulse: Pulse) -> None:
        """A field may have gained its first counts since the snapshot, so the journal is read."""
        settings = self.state.settings
        current = GroupState(settings, len(self.state.tracks))
        with closing(StateReader(self._broker, current)) as reader:
            reader.load_models(pulse, own_settings=True)
            reader.catch_up((), pulse)
        current.check_meaning(settings)

    @contextmanager
    def _telling_damage(self) -> Iterator[None]:
        """A gap in a restore is a lost race if something was deleted meanwhile, or else damage."""
        try:
            yield
        except Gap as gap:
            if self._firsts_at_load == self.firsts():
                raise StateError(f"it is incomplete: {gap}") from None
            raise

    def _read_to_end(self, starts: Offsets, pulse: Pulse) -> None:
        # The ends lie past open transactions, so this waits to learn how a dead owner's ended.
        ends = self._broker.end_offsets(list(starts))
        for (topic, number), start in starts.items():
            if start > ends[topic, number]:
                raise Gap(f"{topic}[{number}] ends before offset {start}, which it once had")
        self._reader.assign(starts)
        unread = {place: end for place, end in ends.items() if starts[place] < end}
        heard = time.monotonic()
        while places := self.short_of(unread):
            pulse()
            if self._take(_POLL_SECONDS):
                heard = time.monotonic()
            elif time.monotonic() - heard > _SILENCE_SECONDS:
                heard = time.monotonic()
                log.warning("%s[%d] is held up, likely by %s", *places[0], HANGING)

    def _take(self, timeout: float) -> bool:
        try:
            records = self._reader.poll(timeout, _POLL_RECORDS)
        except OffsetGone as error:
            raise Gap(f"the state was deleted as it was being read: {error}") from None
        self.state.apply(records)
        return bool(records)
