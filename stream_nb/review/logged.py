"""Review over a log: the model learns here, and the answers go to a file."""

import hashlib
import logging
import os
import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from math import inf
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout
from msgspec.structs import replace

from stream_nb import modelfile
from stream_nb.backtest.display import plural
from stream_nb.backtest.protocol.budget import check_any_order
from stream_nb.backtest.reading import EventReader, Notes
from stream_nb.engine.engine import Engine
from stream_nb.engine.join.matching import Likeness, likeness
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.store.records import EARLY
from stream_nb.engine.store.retention import Retention
from stream_nb.errors import BadEvent, InputError, Unavailable, printable, quoted
from stream_nb.events.event import Event, Kind
from stream_nb.events.senders import Namesakes
from stream_nb.model.input.embedding import Embedder
from stream_nb.model.input.features import shown
from stream_nb.records import Record, Rejection
from stream_nb.review.answers import Answer, AnswerFormat, taking_back
from stream_nb.review.cases import Case, cases_in
from stream_nb.review.queue import Place, Queue
from stream_nb.review.source import Source
from stream_nb.storage.disk import LocalDisk
from stream_nb.tenancy import scoped, tenant_of, unscoped

log = logging.getLogger(__name__)

MADE_ID = "sha:"  # begins the id of an event that came without one

_ENCODED_AT_ONCE = 16
_SAVE_SECONDS = 5
_STOPPING = "the server is stopping; start it again"


class LogSource(Source):
    is_live = False

    def __init__(
        self,
        names: Sequence[str],
        engine: Engine,
        labels: Path,
        model: Path,
        notes: Notes,
        tenant: str | None = None,
    ) -> None:
        super().__init__(
            engine.settings, printable(", ".join(map(os.path.basename, names))), tenant
        )
        cure = "review without it, and then learn the model with `stream-nb replay`"
        check_any_order(engine, cure)
        self.engine, self.queue, self._notes = engine, Queue(tenant), notes
        self._names, self._path, self._model_path = names, labels, model
        self._format = AnswerFormat(self.settings, str(labels), is_topic=False)
        self._format.check()
        self._unencoded: list[str] = []
        self._namesakes = Namesakes()
        self._is_saved = self._has_made_ids = self._has_own_labels = False

    @property
    def needs_log(self) -> bool:
        """Whether a replay needs the log beside the answers, to learn the same labels."""
        return self._has_own_labels or not self._has_made_ids

    def run(self, stop: threading.Event) -> None:
        disk = LocalDisk(self.settings.worker.directory)
        with closing(disk), _appending(self._path) as self._file:
            self.engine.partitions[0] = PartitionState(0, self.settings.metrics.window, disk=disk)
            self.engine.retention = Retention(inf, inf, inf)
            self._load()
            self.is_ready.set()
            with ThreadPoolExecutor(1, "encoder") as pool:
                encoding = pool.submit(self._encode, stop)
                try:
                    while not stop.wait(_SAVE_SECONDS):
                        self._save_model()
                        if encoding.done():
                            encoding.result()
                finally:
                    stop.set()
            with self.lock:
                self.trouble = _STOPPING  # so that no request waits for the queue
                self.is_ready.clear()
                self._save_model()

    def save(self, answers: Sequence[Answer]) -> None:
        with self.lock:
            if not self.is_ready.is_set():
                raise Unavailable(_STOPPING)
            events = [self._event(answer) for answer in answers]
            self._append(b"".join(event.record.value + b"\n" for event in events))
            self._learn(events)

    def undo(self, reviewer: str) -> int:
        with self.lock:
            cases = list(self.queue.answered_by(reviewer))
            self.save([answer for case in cases for answer in taking_back(case, reviewer)])
        return len(cases)

    def _event(self, answer: Answer) -> Event:
        if (case := self.queue.get(answer.id)) is None:
            raise BadEvent(
                "bad_event", f"the log has no event with the id {quoted(unscoped(answer.id)[1])}"
            )
        # Where ids are lacking, the answers are replayed alone, so first labels bring the features.
        is_whole = self._has_made_ids and not case.history and answer.label is not None
        event = self._format.event(answer, shown(case.features) if is_whole else None)
        self.check_class(event.id, event.label)
        return event

    def _append(self, lines: bytes) -> None:
        file = self._file
        end = file.seek(0, os.SEEK_END)
        try:
            # An editor saves by replacing the file, and what is written to the old one is lost.
            if not os.path.samestat(os.stat(self._path), os.fstat(file.fileno())):
                raise OSError(0, "it has been replaced; restart the server to read the new one")
            while lines:
                lines = lines[file.write(lines) :]
            os.fsync(file.fileno())
        except OSError as error:
            file.truncate(end)
            raise Unavailable(printable(f"cannot write {self._path}: {error.strerror}")) from None

    def _load(self) -> None:
        engine, labels, events = self.engine, list[Event](), 0
        reader = EventReader(self._names, self.settings, self._notes, need_label=False)
        reader.expect(engine.model.vector_lengths)
        for model in engine.models.values():
            model.embedder.load()
        answers = self._earlier_answers()
        for batch in reader.batches():
            events += len(batch)
            self._has_own_labels |= any(event.label is not None for event in batch)
            for event in batch:
                self._namesakes.add(event.id, event.sender if event.features else None)
            self._enqueue([event for event in batch if event.kind is Kind.UNLABELLED])
            self._learn(event for event in batch if event.kind is Kind.LABELLED)
            labels += (event for event in batch if event.kind in (Kind.LABEL, Kind.WITHDRAWAL))
        self._notes.sum_up()
        if not events:
            raise InputError(printable(f"{', '.join(self._names)}: no line is a usable event"))
        if strays := {own.whole_id for own in answers if not self.queue.get(str(own.whole_id))}:
            self._notes.warn(
                printable(f"{self._path} has answers for {plural(len(strays), 'event')} that the ")
                + "log lacks; if its ids or fields have changed, those may be labelled twice"
            )
        self._learn(labels)
        self._learn(answers)
        self._is_saved = False

    def _enqueue(self, events: list[Event]) -> None:
        is_ready, ids = not self.engine.model.embedder.declared, list(map(_id_of, events))
        self._has_made_ids |= any(event.id is None for event in events)
        drawn = Sampling(self.settings).draw([event.id for event in events], np.arange(len(ids)))
        for key, event, is_audited in zip(ids, events, drawn.tolist(), strict=True):
            assert event.features
            known = self.queue.get(key)
            # As in a replay, an id stands for its last event, and a copy of that changes nothing.
            if known is None or shown(known.features) != shown(event.features):
                if known:
                    self._notes.warn(
                        "some ids stand for several events, and only the last of each is asked "
                        "about; see events.id"
                    )
                case = Case(key, event.features, event.time, True, is_audited, is_ready)
                self.queue.put([(case, Place())])
                self._unencoded += [] if is_ready else [key]

    def _earlier_answers(self) -> list[Event]:
        """A line that a crash cut off was never shown as saved, so it is dropped."""
        self._file.seek(0)
        *lines, last = self._file.read().removeprefix(b"\xef\xbb\xbf").split(b"\n")
        numbered = enumerate([*lines, last], 1)
        records = [Record(line, str(self._path), n) for n, line in numbered if line.strip()]
        events, rejections = self._format.builder.build(records)
        unreadable = (bad.record.value for bad in rejections if bad.reason == "not_json")
        is_torn = last.startswith(b"{") and any(line is last for line in unreadable)
        faults = [*map(str, rejections[: len(rejections) - is_torn])]
        faults += (f"{own.record.place}: no label" for own in events if own.kind is Kind.UNLABELLED)
        # Under another events.id, each correction would be learned as an event of its own.
        faults += (f"{own.record.place}: no id; see events.id" for own in events if own.id is None)
        if faults:
            raise InputError(
                printable(f"--labels {faults[0]}. Mend that line or, if this is not a file ")
                + "of answers, name another"
            )
        if is_torn:
            self._file.truncate(self._file.tell() - len(last))
        elif last:
            self._append(b"\n")
        if events:
            log.info("resuming from %s in %s", plural(len(events), "answer"), self._path)
        return events.objects

    def _learn(self, events: Iterable[Event]) -> None:
        engine, cases = self.engine, dict[str, Case]()
        for batch in engine.batches(list(self._with_features(events, cases)), 0):
            plan = engine.process(batch).plan
            self._notes.reject(plan.rejections)
            table, rows = plan.table, plan.table.rows
            (own,) = np.nonzero((rows["written"] > 0) & (rows["state"] > EARLY) & ~rows["retired"])
            for case in cases_in(table, own[rows["written"][own].argsort()], engine):
                if before := cases.get(case.id):  # or else it only got a namesake
                    case.time, case.is_asked, case.is_audited = before.time, True, before.is_audited
                    self.queue.put([(case, Place())])
            self._is_saved = False
        if refit := engine.refit_ahead():
            engine.run(refit)

    def _with_features(self, events: Iterable[Event], cases: dict[str, Case]) -> Iterator[Event]:
        """The engine meets an event only with its first label, and without its time.

        It notes in `cases` what each id's case was before.
        """
        for given in events:
            try:
                sender = self._namesakes.meant(given.id, given.sender)
            except BadEvent as fault:
                self._notes.reject([Rejection(given.record, fault.reason, str(fault))])
                continue
            event = replace(given, time=None, dated=False, sender=sender)
            key = event.whole_id
            if not isinstance(key, str) or key in cases:
                yield event
            elif (case := self.queue.get(key)) and not case.history and event.label is not None:
                if self._is_refused(event):
                    continue  # so that a later label brings the event along
                cases[key], features = case, self._features_under(event, case)
                width = len(shown(features))
                yield replace(event, kind=Kind.LABELLED, features=features, width=width, flat=False)
            elif event.features or (case and case.history):
                cases[key] = case or Case(key, b"")
                yield event

    def _is_refused(self, label: Event) -> bool:
        try:
            self.check_class(label.id, label.label)
        except BadEvent as fault:
            self._notes.reject([Rejection(label.record, fault.reason, str(fault))])
            return True
        return False

    def _features_under(self, label: Event, case: Case) -> bytes:
        """As in a replay, a label's extra fields make no new event unless they contradict it."""
        given, convert = label.features, self.engine.model.converter.convert
        if given and likeness(case.features, given, convert) is Likeness.DIFFERS:
            return given
        return case.features

    def _encode(self, stop: threading.Event) -> None:
        """Events join the queue as they are encoded, and a random order keeps it a fair sample."""
        random.Random(0).shuffle(self._unencoded)
        keys, embedder = iter(self._unencoded), Embedder(self.engine.model.settings.features)
        while not stop.is_set() and (part := list(islice(keys, _ENCODED_AT_ONCE))):
            with self.lock:
                features = [case.features for case in map(self.queue.get, part) if case]
            embedded = embedder.embedded(features)
            with self.lock:
                for case, own in zip(map(self.queue.get, part), embedded, strict=True):
                    if case and not case.is_ready:
                        self.queue.put([(replace(case, features=own, is_ready=True), Place())])

    def _save_model(self) -> None:
        with self.lock:
            if not self._is_saved:
                modelfile.save(self.engine.model, self._model_path)
                self._is_saved = True


def _id_of(event: Event) -> str:
    """Copies of an event without an id are one case, whatever their places in the log."""
    made = MADE_ID + hashlib.sha256(event.features or b"").hexdigest()[:20]
    return str(event.whole_id or scoped(tenant_of(event.features or b""), made))


@contextmanager
def _appending(path: Path) -> Iterator[BinaryIO]:
    try:
        lock = FileLock(path.resolve().with_name(f".{path.name}.lock"), timeout=0)
        lock.acquire()
        file = path.open("a+b", buffering=0)
        folder = os.open(path.resolve().parent, os.O_RDONLY)
        os.fsync(folder)  # or a power cut could lose the new file's name
        os.close(folder)
    except Timeout:
        fault = "another review is writing to it; use that one's page, or stop it"
        raise InputError(printable(f"--labels {path}: {fault}")) from None
    except OSError as error:
        raise InputError(printable(f"--labels {path}: {error.strerror}")) from None
    with file:
        try:
            yield file
        finally:
            lock.release()
