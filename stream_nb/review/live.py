"""Review of a live group: it follows the group's state, and sends the answers to an input topic.

It joins no group and holds nothing of its own, so it can be killed at any moment.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial

import msgspec
import numpy as np

from stream_nb import kafka
from stream_nb.changelog.chunks import Assembler, Gap
from stream_nb.changelog.group import GroupState, naming
from stream_nb.changelog.repairs import carry_out
from stream_nb.changelog.restoring import restored
from stream_nb.changelog.stores import StoreChange
from stream_nb.engine import served
from stream_nb.engine.join.plan import NO_FEATURES
from stream_nb.engine.partition import SavedPartition
from stream_nb.engine.repair import Undo
from stream_nb.engine.store import records
from stream_nb.engine.store.retention import ASKED_FOR, LEVELS
from stream_nb.engine.store.store import LABELLED_LOG, LOGS, WAITING_LOG, SavedStore
from stream_nb.errors import InputError, StreamNBError, Unavailable, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.inputs import role_of, schema_of
from stream_nb.kafka.interface import Broker, OffsetGone, Offsets, Outgoing, Partition, Sender
from stream_nb.kafka.ranges import read_between
from stream_nb.records import Record
from stream_nb.review.answers import Answer, AnswerFormat
from stream_nb.review.cases import Verdict, cases_in
from stream_nb.review.queue import Place, Queue
from stream_nb.review.source import Source
from stream_nb.settings import Settings
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.storage import encoding
from stream_nb.storage.encoding import from_bytes
from stream_nb.tenancy import unscoped

log = logging.getLogger(__name__)

_MOST_UNASKED = 100_000  # kept events that were never in the queue, whose labels may be doubted

_FROM_REVIEW = ("stream-nb-review", b"1")
_POLL_SECONDS, _RETRY_SECONDS, _CHECK_SECONDS = 0.05, 2, 10
_POLL_RECORDS = 10
_STORED_AT_ONCE = 200  # cases, between two turns of the reviewers


class LiveSource(Source):
    is_live = True

    def __init__(
        self,
        settings: Settings,
        connect: Callable[[KafkaSettings], Broker] = kafka.connect,
        tenant: str | None = None,
    ) -> None:
        super().__init__(settings, f"the group {settings.kafka.group}", tenant)
        self._connect = partial(connect, settings.kafka)
        self._topic = _topic_for_answers(settings)
        self._format = AnswerFormat(settings, self._topic, is_topic=True)
        self._format.check()
        self._sending: tuple[Broker, Sender] | None = None
        self._partitions = 0  # of the topic, under routing by key
        # Held while answers are sent, so that none is read back before it is expected.
        self._writing = threading.Lock()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with closing(self._connect()) as broker:
                    self._follow(broker, stop)
            except (Gap, OffsetGone):
                log.info("the group's state was trimmed as it was being read; reading it again")
                stop.wait(_POLL_SECONDS)
            except StreamNBError as error:
                trouble = f"Cannot read the queue: {error}. Are Kafka and a worker running?"
                if trouble != self.trouble:
                    log.warning("%s", trouble)
                self.trouble = trouble
                self.is_ready.clear()
                stop.wait(_RETRY_SECONDS)
        self._disconnect()

    def save(self, answers: Sequence[Answer]) -> None:
        with self._writing:
            if not self.is_ready.is_set():
                raise Unavailable(self.trouble or "the queue is being read again; try again")
            events, outgoing = list(map(self._format.event, answers)), []
            for event in events:
                self.check_class(event.id, event.label)
                with self.lock:
                    own = self.queue.partition_of(str(event.whole_id))
                partition = own if own is not None and own < self._partitions else None
                key, value = unscoped(str(event.id))[1].encode(), event.record.value
                outgoing.append(Outgoing(self._topic, value, key, [_FROM_REVIEW], partition))
            self._send(outgoing)
            with self.lock:
                for event in events:
                    case, verdict = self.queue.get(str(event.whole_id)), _verdict(event)
                    if case and [last[:2] for last in case.history[-1:]] != [verdict[:2]]:
                        self.queue.expect(case.id, verdict)

    def undo(self, reviewer: str) -> int:
        with closing(self._connect()) as broker:
            # An answer that the group has yet to learn would escape the order.
            with restored(broker, self.settings) as reader:
                deadline, ends = time.monotonic() + _CHECK_SECONDS, self._ends(broker)
                while any(
                    own.source == reviewer for own in self._unread(broker, reader.state, ends)
                ):
                    if time.monotonic() > deadline:
                        raise Unavailable(
                            "the group has not read all of those labels yet, so nothing was "
                            "changed; see that a worker is running, and try again"
                        )
                    reader.follow(_RETRY_SECONDS)
            return carry_out(broker, self.settings, Undo(reviewer, tenant=self.tenant)).labels

    def _send(self, outgoing: list[Outgoing]) -> None:
        try:
            if self._sending is None:
                broker = self._connect()
                self._sending = broker, broker.sender()
            self._sending[1].send(outgoing)
        except StreamNBError:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        sending, self._sending = self._sending, None
        for client in reversed(sending or ()):
            with suppress(StreamNBError):
                client.close()

    def _follow(self, broker: Broker, stop: threading.Event) -> None:
        """Returns when it is stopped, or when the group has other models or partitions."""
        with self._writing:
            self.is_ready.clear()
        with restored(broker, self.settings) as reader, closing(broker.reader()) as changes:
            state, queue = reader.state, Queue(self.tenant)
            stores, shape = _Stores(state, queue), self._shape(broker, state)
            for event in self._unread(broker, state, answered := self._ends(broker)):
                queue.expect(str(event.whole_id), _verdict(event))
            changes.assign(firsts := broker.first_offsets(stores.places))
            ends, checked = broker.end_offsets(stores.places), time.monotonic()
            while not stop.is_set():
                for record in changes.poll(_POLL_SECONDS, _POLL_RECORDS):
                    stores.take(record, self._turn)
                with self._turn():
                    reader.follow()
                    stores.trim()
                reached = {**firsts, **changes.positions()}
                if not self.is_ready.is_set() and all(reached[own] >= ends[own] for own in ends):
                    state.engine.model.score([NO_FEATURES], [0])  # loads what scoring needs
                    with self.lock:
                        self.queue, self.engine, self.trouble = queue, state.engine, None
                        self._partitions = 0 if state.owners else len(answered)
                    self.is_ready.set()
                    log.info("%d events await review", len(queue.selector))
                if time.monotonic() - checked > _CHECK_SECONDS:
                    if self._shape(broker, state) != shape:
                        return
                    checked = time.monotonic()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._writing, self.lock:
            yield
        time.sleep(0)  # lets a waiting reviewer have the lock

    def _shape(self, broker: Broker, state: GroupState) -> object:
        models = [(model.key, model.digest) for model in state.model_topic.manifest.models]
        return models, bool(state.owners), broker.partition_counts([state.topic])

    def _ends(self, broker: Broker) -> Offsets:
        count = broker.partition_counts([self._topic]).get(self._topic, 0)
        return broker.end_offsets([(self._topic, number) for number in range(count)])

    def _unread(self, broker: Broker, state: GroupState, ends: Offsets) -> Iterator[Event]:
        """Gives the answers that are in Kafka, and that no worker has read."""
        firsts, positions = broker.first_offsets(list(ends)), state.offsets(ends)
        starts = {place: max(first, positions.get(place, 0)) for place, first in firsts.items()}
        builder = EventBuilder(self.settings)
        for found, _ in read_between(broker, starts, ends):
            yield from builder.build(own for own in found if _FROM_REVIEW in own.headers)[0]


class _Stores:
    """Keeps a queue in step with the changelogs of a group's stores."""

    def __init__(self, state: GroupState, queue: Queue) -> None:
        self._state, self._queue = state, queue
        self._topics = state.settings.kafka.store_topics
        self.places = [(topic, number) for topic in self._topics for number in state.changelogs]
        self._assemblers = defaultdict[Partition, Assembler](Assembler)
        self._trimmed_at: dict[int, int] = {}  # by partition: the commit

    def take(self, record: Record, turn: Callable[[], AbstractContextManager[object]]) -> None:
        """It changes the queue only during a `turn`, and each of those is short."""
        partition, which = record.partition or 0, self._topics.index(record.source)
        with naming(record):
            if (message := self._assemblers[record.source, partition].add(record)) is None:
                return
            change = encoding.decode(encoding.STORE_CHANGE, message.data, StoreChange)
            if self._state.progress(partition).store_id not in (0, change.store_id):
                return
            new = records.split(change.records)
            heads, ids = records.heads(new)
            numbers = change.first + np.arange(len(heads))
            is_wanted = ~heads["retired"] & (ids.sizes > 0) & (heads["features_size"] > 0)
            is_wanted &= (heads["level"] < ASKED_FOR.stop) | (which == LABELLED_LOG)
            table, numbers = records.unpack(new.take(is_wanted)), numbers[is_wanted]
        is_asked = served.flags(table.served_of(table.rows), "is_awaited")
        (rows,) = np.nonzero(is_asked | (numbers >= self._unasked_from(partition)))
        for start in range(0, len(rows), _STORED_AT_ONCE):
            part = rows[start : start + _STORED_AT_ONCE]
            columns = zip(
                numbers[part].tolist(), table.rows[["version", "level"]][part].tolist(), strict=True
            )
            places = (Place(partition, which, number, *rest) for number, rest in columns)
            with turn():
                cases = cases_in(table, part, self._state.engine)
                self._queue.put(zip(cases, places, strict=True))
        replaced = np.frombuffer(change.replaced, "<i8").cumsum().tolist()
        with turn():
            self._queue.remove(partition, which, replaced)
        self._trimmed_at.pop(partition, None)

    def trim(self) -> None:
        """Removes what has expired or made room, of which the changelogs say nothing."""
        for number, changelog in self._state.changelogs.items():
            if self._trimmed_at.get(number) != changelog.progress_commit:
                self._trimmed_at[number], saved = changelog.progress_commit, self._saved(number)
                for which in LOGS:
                    self._queue.trim(number, which, saved.extents[which].first)
                self._queue.trim_unasked(number, LABELLED_LOG, self._unasked_from(number))
                dropped_before = from_bytes(saved.usage, "<i8", 3, LEVELS)[-1, ASKED_FOR]
                for level in np.flatnonzero(dropped_before > saved.extents[WAITING_LOG].first):
                    before = int(dropped_before[level])
                    self._queue.trim(number, WAITING_LOG, before, level=int(level))

    def _unasked_from(self, partition: int) -> int:
        end = self._saved(partition).extents[LABELLED_LOG].end
        return end - _MOST_UNASKED // len(self._state.changelogs)

    def _saved(self, partition: int) -> SavedStore:
        saved = self._state.progress(partition).saved
        return msgspec.msgpack.decode(saved, type=SavedPartition).store if saved else SavedStore()


def _verdict(event: Event) -> Verdict:
    return Verdict(event.source, event.label, event.time or time.time())


def _topic_for_answers(settings: Settings) -> str:
    inputs, named = settings.kafka.input, settings.review.topic
    if named is not None and named not in inputs:
        raise InputError(
            f"setting review.topic: no worker reads {quoted(named)}; add it to kafka.input"
        )
    plain = [topic for topic in inputs if schema_of(settings, topic).envelope == "none"]
    if named is None and (settings.registry.url or not plain):
        raise InputError(
            "answers are plain JSON, which other readers of your inputs may not expect; add a "
            'topic for them to kafka.input, with role = "labels" and envelope = "none" in its '
            "[inputs.NAME], and name it in review.topic"
        )
    return named or min(plain, key=lambda topic: role_of(settings, topic) != "labels")
