"""A group's state in memory. Records go in by `apply` and come out by `record`.

Commits are numbered, so one that is met again (our own, or one that a snapshot includes) is
skipped, and one that is missing is noticed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import msgspec

from stream_nb.changelog import chunks, commits, models
from stream_nb.changelog.chunks import Assembler, Gap, Message
from stream_nb.changelog.commands import Command
from stream_nb.changelog.commits import Commit
from stream_nb.changelog.model_topic import Manifest, ModelTopic, Snapshot
from stream_nb.changelog.progress import Position, Progress
from stream_nb.changelog.repartition import Forwards, Inbox
from stream_nb.changelog.stores import StoreChangelog
from stream_nb.changelog.succession import chosen_for
from stream_nb.engine.engine import Engine
from stream_nb.engine.results import Result
from stream_nb.errors import StateError, Unavailable, quoted
from stream_nb.kafka.interface import Offsets, Outgoing, Partition
from stream_nb.metrics.window import Window
from stream_nb.model.calibration.online import SavedCalibration
from stream_nb.model.store import saved
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.storage import encoding
from stream_nb.storage.migrations import version_2

_LEAST_MESSAGE_BYTES = 2048  # reading a small one costs about as much as this many bytes


class Mirror(Protocol):
    """Is told of each commit once Kafka has it."""

    def teach(self, partition: int, commits: Sequence[Commit]) -> None: ...

    def calibrate(self, live: Engine) -> None: ...


@dataclass
class Changelog:
    """How far one partition of the state topic has been read, and what it has said."""

    # The last commit that each of these includes:
    commit: int = 0  # the models
    progress_commit: int = 0
    read_commit: int = 0  # the messages before `offset`
    taught_at: int = 0  # the last commit that changed the models
    progress: Progress = field(default_factory=Progress)
    offset: int = 0  # after the last whole message
    checkpoint_offset: int = 0  # where the latest checkpoint starts
    assembler: Assembler = field(default_factory=Assembler)


@dataclass
class Owned:
    """What only a partition's owner holds."""

    windows: dict[str, Window]
    commit: int = 0  # the last that the windows and the store include
    checkpoint: int = 0  # the last that we wrote
    store: StoreChangelog | None = None  # until it is restored
    inbox: Inbox = field(default_factory=Inbox)
    inherited: list[Forwards] | None = None  # after an upgrade, until that has been committed


class GroupState:
    def __init__(self, settings: Settings, partitions: int) -> None:
        self.settings = settings
        self.topic = settings.kafka.state_topic
        self.changelogs = {number: Changelog() for number in range(partitions)}
        self.owned: dict[int, Owned] = {}
        self.model_topic = ModelTopic(Manifest(settings.kafka.group, partitions))
        self.positions: dict[Partition, Position] = {}
        self.bytes_since_models = 0  # of commits, since their latest snapshot
        self.bytes_replaced: int | None = None  # of those, by the snapshot that we are writing
        self.snapshot: Snapshot | None = None  # until it is loaded
        self.engine: Engine
        self.provisional: set[str] = set()  # models that we started, and no snapshot has yet
        self.announced: set[float | None] = set()  # when the models were set aside that we know of
        self.mirror: Mirror | None = None
        self._unconfirmed: list[tuple[int, Commit]] = []
        self._calibrations: dict[str, SavedCalibration] = {}

    @property
    def loaded(self) -> bool:
        return hasattr(self, "engine")

    @property
    def owners(self) -> int:
        """Once any worker has routed by id, all do, so that waiting events stay joinable."""
        return max(changelog.progress.owners for changelog in self.changelogs.values())

    @property
    def is_superseded(self) -> bool:
        """The leader has stored its own start of a model that we started. All must share one."""
        return any(model.key in self.provisional for model in self.model_topic.manifest.models)

    @property
    def used(self) -> dict[int, Progress]:
        """The progress of each partition that has had an owner. The topic may have more."""
        return {n: each.progress for n, each in self.changelogs.items() if each.progress_commit}

    @property
    def model_signatures(self) -> set[str]:
        """There are several while a rolling restart changes the models' settings."""
        return {progress.models for progress in self.used.values()}

    def progress(self, number: int) -> Progress:
        return self.changelogs[number].progress

    def check_settings(self, settings: Settings) -> None:
        """Refuses settings under which the models, as they are now, could not be restored."""
        if models.signature(settings) not in self.model_signatures:
            chosen_for(models.listing_of(self.engine), models.exports(self.engine), settings)

    def pending_commands(self) -> dict[int, Command]:
        done = min((progress.command for progress in self.used.values()), default=0)
        topic = self.model_topic
        topic.commands = {at: command for at, command in topic.commands.items() if at >= done}
        return topic.commands

    def offsets(self, places: Iterable[Partition]) -> Offsets:
        return {place: self.positions[place].offset for place in places if place in self.positions}

    def load(self, *, own_settings: bool = False) -> None:
        """Starts from the latest snapshot, under our settings or under the models' own."""
        assert self.snapshot
        snapshot, manifest, self.snapshot = self.snapshot, self.snapshot.manifest, None
        if len(manifest.commits) > len(self.changelogs):
            raise Unavailable(f"{self.topic} shows fewer partitions than the model includes")
        if manifest.group != self.settings.kafka.group:
            raise StateError(f"{self.topic} belongs to the group {quoted(manifest.group)}")
        with naming(snapshot.models[0].first):
            pairs = zip(manifest.models, snapshot.models, strict=True)
            stored = {listed.key: saved.parse(message.data) for listed, message in pairs}
            del snapshot, pairs
            self.engine = models.restored(
                manifest, stored, self.settings, own_settings=own_settings
            )
        self.announced = {listed.aside_since for listed in manifest.models}
        for number, changelog in self.changelogs.items():
            changelog.commit = manifest.commits.get(number, 0)
            changelog.offset = manifest.offsets.get(number, 0)
            changelog.read_commit = manifest.read_commits.get(number, 0)
            if number in manifest.progress:
                self._take_progress(number, changelog.commit, manifest.progress[number])

    def own(self, numbers: Collection[int]) -> dict[int, int]:
        """Gives up every other partition. Returns where to read each one's commits from."""
        for number in self.owned.keys() - numbers:
            self.release(number)
        starts = {}
        for number, changelog in self.changelogs.items():
            starts[number] = changelog.offset if changelog.progress_commit else 0
            changelog.assembler = Assembler()
            if number in numbers and number not in self.owned:
                windows = defaultdict[str, Window](partial(Window, self.settings.metrics.window))
                self.owned[number], starts[number] = Owned(windows), 0
        return starts

    def release(self, number: int) -> None:
        self.engine.partitions.pop(number, None)
        if store := self.owned.pop(number).store:
            store.close()

    def close(self) -> None:
        for owned in self.owned.values():
            if owned.store:
                owned.store.close()

    def apply(self, records: Iterable[Record]) -> None:
        """Each topic partition's records must come in order."""
        news: dict[int, list[Commit]] = defaultdict(list)
        latest: dict[int, Record] = {}
        for record in records:
            with naming(record):
                number = record.partition or 0
                if record.source == self.topic:
                    latest[number] = record
                    if message := self.changelogs[number].assembler.add(record):
                        self._take(number, message, news[number])
                elif record.source == self.settings.kafka.repartition_topic:
                    if number in self.owned:
                        self.owned[number].inbox.add(record, self.progress(number))
                elif snapshot := self.model_topic.apply(record):
                    # Commits go on while a snapshot is written, and they count towards the next.
                    replaced, self.bytes_replaced = self.bytes_replaced, None
                    self.bytes_since_models -= replaced or self.bytes_since_models
                    pieces = snapshot.models or (self.snapshot and self.snapshot.models) or []
                    self.snapshot = None if self.loaded else Snapshot(snapshot.manifest, pieces)
        for number, each in news.items():
            with naming(latest[number]):
                commits.teach(self.engine.models, number, each)
                if self.mirror:
                    self.mirror.teach(number, each)

    def adopt_calibrations(self) -> None:
        """Calibration is no sum, so all workers take the one that has seen the most labels."""
        offers, self._calibrations = self._calibrations, {}
        for key, offered in offers.items():
            model = self.engine.models.get(key)
            if model and offered.rank > model.calibration.rank:
                model.fit()
                model.calibration.adopt(offered, model.classes.keys)
        if self.mirror and offers and not self._unconfirmed:
            self.mirror.calibrate(self.engine)

    def confirm(self) -> None:
        """Kafka has committed all that was recorded."""
        confirmed, self._unconfirmed = self._unconfirmed, []
        if self.mirror:
            for number, commit in confirmed:
                self.mirror.teach(number, [commit])
            self.mirror.calibrate(self.engine)

    def advance(self, number: int, offsets: Offsets) -> None:
        """Moves input positions. They are written with this partition's next commit."""
        progress = self.progress(number)
        for place, offset in offsets.items():
            old = self.positions.get(place)
            resets = old.resets + (offset < old.offset) if old else 0
            self.positions[place] = Position(*place, offset, resets)
        kept = [old for old in progress.positions if (old.topic, old.partition) not in offsets]
        progress.positions = kept + [self.positions[place] for place in offsets]

    def record(
        self, number: int, result: Result | None = None, *, checkpoint: bool = False
    ) -> list[Outgoing]:
        """Returns the partition's next commit, with its store's changes and the model updates."""
        changelog, owned = self.changelogs[number], self.owned[number]
        progress, state, kind = changelog.progress, self.engine.partitions[number], chunks.COMMIT
        assert owned.store
        changelog.commit = changelog.progress_commit = owned.commit = changelog.commit + 1
        progress.store_id, progress.store_bytes = owned.store.store_id, state.store.size
        progress.saved, progress.needs_upgrade = msgspec.msgpack.encode(state.saved()), False
        commit = Commit(progress)
        if checkpoint:
            commit = commits.checkpoint_of(progress, owned.windows, self.engine.models)
            kind, owned.checkpoint = chunks.CHECKPOINT, changelog.commit
        elif result:
            window = owned.windows[self.engine.champion].capacity
            commit = commits.commit_of(progress, result, window)
        changelog.taught_at = changelog.commit if commit.teaches else changelog.taught_at
        self._unconfirmed += [(number, commit)] if self.mirror else []
        data = encoding.encode(encoding.COMMIT, commit)
        own = chunks.cut(self.topic, number, kind, changelog.commit, data)
        return [*owned.store.records(changelog.commit), *own]

    def forward(self, writer: int, owner: int, forwards: Forwards) -> list[Outgoing]:
        data, topic = (
            encoding.encode(encoding.FORWARDS, forwards),
            self.settings.kafka.repartition_topic,
        )
        return chunks.cut(topic, owner, chunks.FORWARDS, writer, data)

    def take_forwards(self, number: int, max_bytes: int) -> Iterator[Forwards]:
        """Gives the oldest that wait for this partition. Its next commit marks them as taken."""
        for message in self.owned[number].inbox.take(self.progress(number), max_bytes):
            with naming(message.first):
                forwards = encoding.decode(encoding.FORWARDS, message.data, Forwards)
            yield forwards

    def _take(self, number: int, message: Message, news: list[Commit]) -> None:
        changelog, is_commit = (
            self.changelogs[number],
            message.kind in (chunks.COMMIT, chunks.CHECKPOINT),
        )
        is_page = message.kind in (version_2.PAGE, version_2.LAST_PAGE)
        if not (is_commit or is_page or message.kind == version_2.FORWARD):
            raise chunks.unknown(message)
        if message.number > changelog.commit + is_commit:
            place = message.first.place
            raise Gap(f"{place} is commit {message.number}, after commit {changelog.commit}")
        if message.end > changelog.offset:
            self.bytes_since_models += max(len(message.data), _LEAST_MESSAGE_BYTES)
        if message.kind == chunks.CHECKPOINT:
            changelog.checkpoint_offset = message.first.offset
        if is_commit:
            self._take_commit(number, message, news)
        elif is_page and message.number > changelog.progress_commit:
            page = encoding.decode(encoding.kind_of(message.data), message.data, Commit, number)
            self._take_progress(number, message.number, page.progress)
        changelog.offset = max(changelog.offset, message.end)
        changelog.read_commit = max(changelog.read_commit, message.number)

    def _take_commit(self, number: int, message: Message, news: list[Commit]) -> None:
        changelog, owned = self.changelogs[number], self.owned.get(number)
        is_new = message.number == changelog.commit + 1
        for_windows = owned is not None and message.number > owned.commit
        if not (is_new or for_windows or message.number > changelog.progress_commit):
            return
        commit = encoding.decode(encoding.COMMIT, message.data, Commit, number)
        self._take_progress(number, message.number, commit.progress)
        if is_new:
            changelog.commit += 1
            changelog.taught_at = changelog.commit if commit.teaches else changelog.taught_at
            news.append(commit)
            for key, offered in commit.calibrations.items():
                if offered.rank >= self._calibrations.get(key, offered).rank:
                    self._calibrations[key] = offered
        if owned and for_windows:
            if owned.store:  # another worker has owned the partition meanwhile
                owned.store.close()
                del self.engine.partitions[number]
            owned.commit, owned.store, owned.inherited = message.number, None, None
            if message.kind == chunks.CHECKPOINT:
                owned.windows.clear()
            commits.change_windows(owned.windows, commit.windows, self.engine.models)

    def _take_progress(self, number: int, commit: int, progress: Progress) -> None:
        changelog = self.changelogs[number]
        if commit <= changelog.progress_commit:
            return
        changelog.progress, changelog.progress_commit = progress, commit
        self.engine.sizes_elsewhere[number] = progress.store_bytes
        for position in progress.positions:
            place = position.topic, position.partition
            if place not in self.positions or position.is_after(self.positions[place]):
                self.positions[place] = position


@contextmanager
def naming(record: Record) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        error.args = (f"{record.place}: {error}",)
        raise


def refusal(settings: Settings, fault: object) -> StateError:
    kafka = settings.kafka
    return StateError(
        f"cannot use the state of group {kafka.group}: {fault}. It has been left as it is. "
        f"To start afresh, choose another kafka.group{' and kafka.state' if kafka.state else ''}; "
        "that group learns again what is still in the input. To restore an export instead, also "
        "give it --model FILE and --set worker.start=latest"
    )
