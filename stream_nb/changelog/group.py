"""A group's state in memory. Records go in by `apply` and come out by `record`; there is no I/O.

Commits are numbered, so one that is met again (our own, or one that a snapshot includes) is
skipped, and one that is missing is noticed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from msgspec.structs import replace

from stream_nb.changelog import chunks, journal, lineup
from stream_nb.changelog.chunks import Message
from stream_nb.changelog.commands import Command
from stream_nb.changelog.forwards import Forwards
from stream_nb.changelog.journal import Commit
from stream_nb.changelog.model_topic import Manifest, ModelTopic, Snapshot
from stream_nb.changelog.progress import Position, Progress
from stream_nb.changelog.track import Forward, Track
from stream_nb.engine.engine import Engine, Result
from stream_nb.errors import StateError, StreamNBError, Unavailable, quoted
from stream_nb.kafka.interface import Offsets, Outgoing, Partition
from stream_nb.model.calibration.online import SavedCalibration
from stream_nb.model.store import saved
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.storage import encoding

_LEAST_MESSAGE_BYTES = 2048  # reading a small one costs about as much as this many bytes


class Gap(StreamNBError):
    """Commits were deleted before we had read them. Restoring from newer snapshots mends it."""


class Mirror(Protocol):
    """Is told of each commit once Kafka has it."""

    def teach(self, partition: int, commits: Sequence[Commit]) -> None: ...

    def calibrate(self, live: Engine) -> None: ...


class GroupState:
    def __init__(self, settings: Settings, partitions: int) -> None:
        self.settings = settings
        self.journal = settings.kafka.state_topic
        self.tracks = {number: Track() for number in range(partitions)}
        self.model_topic = ModelTopic(Manifest(settings.kafka.group, partitions))
        self.positions: dict[Partition, Position] = {}
        self.bytes_since_models = 0  # of the journal, since their latest snapshot
        self.snapshot: Snapshot | None = None  # until it is loaded
        self.engine: Engine
        self.provisional: set[str] = set()  # models that we started, and no snapshot has yet
        self.mirror: Mirror | None = None
        self._unconfirmed: list[tuple[int, Commit]] = []
        self._calibrations: dict[str, SavedCalibration] = {}

    @property
    def loaded(self) -> bool:
        return hasattr(self, "engine")

    @property
    def homes(self) -> int:
        """Once any worker has routed by id, all do, so that waiting events stay joinable."""
        return max(track.progress.homes for track in self.tracks.values())

    @property
    def is_superseded(self) -> bool:
        """The leader has stored its own start of a model that we started. All must share one."""
        return any(it.key in self.provisional for it in self.model_topic.manifest.models)

    @property
    def ledger_tracks(self) -> list[Track]:
        """The journal may have more partitions than there are ledgers."""
        return [track for track in self.tracks.values() if track.progress_commit]

    @property
    def lineups(self) -> set[str]:
        """There are several while a rolling restart changes the models' settings."""
        return {track.progress.lineup for track in self.ledger_tracks}

    def check_meaning(self, settings: Settings) -> None:
        """Refuses settings under which the models, as they are now, could not be restored."""
        if lineup.signature(settings) not in self.lineups:
            stored = {key: saved.export(model) for key, model in self.engine.models.items()}
            listing = replace(self.model_topic.manifest, models=lineup.listing_of(self.engine))
            lineup.restored(listing, stored, settings)

    def pending_commands(self) -> dict[int, Command]:
        done = min((track.progress.command for track in self.ledger_tracks), default=0)
        topic = self.model_topic
        topic.commands = {offset: it for offset, it in topic.commands.items() if offset >= done}
        return topic.commands

    def offsets(self, places: Iterable[Partition]) -> Offsets:
        return {place: self.positions[place].offset for place in places if place in self.positions}

    def load(self, *, own_settings: bool = False) -> None:
        """Starts from the latest snapshot, under our settings or under the models' own."""
        assert self.snapshot
        snapshot, manifest, self.snapshot = self.snapshot, self.snapshot.manifest, None
        if len(manifest.commits) > len(self.tracks):
            raise Unavailable(f"{self.journal} shows fewer partitions than the model includes")
        if manifest.group != self.settings.kafka.group:
            raise StateError(f"{self.journal} belongs to the group {quoted(manifest.group)}")
        with naming(snapshot.models[0].first):
            pairs = zip(manifest.models, snapshot.models, strict=True)
            stored = {listed.key: saved.parse(message.data) for listed, message in pairs}
            del snapshot, pairs
            self.engine = lineup.restored(
                manifest, stored, self.settings, own_settings=own_settings
            )
        for number, track in self.tracks.items():
            track.commit = manifest.commits.get(number, 0)
            track.offset = manifest.offsets.get(number, 0)
            track.read_commit = manifest.read_commits.get(number, 0)
            if number in manifest.progress:
                self._take_progress(number, track.commit, manifest.progress[number])

    def own(self, numbers: Collection[int]) -> dict[int, int]:
        """Keeps the ledgers of these partitions only. Returns where to read each partition from."""
        engine = self.engine
        for number in list(engine.ledgers):
            if number not in numbers or not self.tracks[number].ledger_is_current:
                del engine.ledgers[number]
                engine.windows.pop(number, None)
        starts = {}
        homes = numbers if self.homes else ()  # forwards may be waiting for these
        for number, track in self.tracks.items():
            taken = [self.tracks[home].progress.forwards_taken.get(number, 0) for home in homes]
            starts[number] = min([track.offset if track.progress_commit else 0, *taken])
            if number in numbers and number not in engine.ledgers:
                track.forget_ledger()
                engine.ledger(number)
                starts[number] = 0
            track.read_again_from(starts[number])
        return starts

    def apply(self, records: Iterable[Record]) -> None:
        """Each topic partition's records must come in order."""
        commits: dict[int, list[Commit]] = defaultdict(list)
        latest: dict[int, Record] = {}
        for record in records:
            with naming(record):
                if record.source != self.journal:
                    if snapshot := self.model_topic.apply(record):
                        self.bytes_since_models = 0
                        models = snapshot.models or (self.snapshot and self.snapshot.models) or []
                        self.snapshot = None if self.loaded else Snapshot(snapshot.manifest, models)
                    continue
                number = record.partition or 0
                latest[number] = record
                if message := self.tracks[number].assembler.add(record):
                    self._take(number, message, commits[number])
        for number, news in commits.items():
            with naming(latest[number]):
                journal.teach(self.engine.models, number, news)
                if self.mirror:
                    self.mirror.teach(number, news)

    def adopt_calibrations(self) -> None:
        """Calibration is no sum, so all workers take the one that has seen the most labels."""
        offers, self._calibrations = self._calibrations, {}
        for key, offered in offers.items():
            model = self.engine.models.get(key)
            if model and offered.updates > model.calibration.updates:
                model.fit()
                model.calibration.adopt(offered, model.classes.keys)
        if self.mirror and offers and not self._unconfirmed:
            self.mirror.calibrate(self.engine)

    def confirm(self) -> None:
        """Kafka has committed all that was recorded."""
        commits, self._unconfirmed = self._unconfirmed, []
        if self.mirror:
            for number, commit in commits:
                self.mirror.teach(number, [commit])
            self.mirror.calibrate(self.engine)

    def advance(self, number: int, offsets: Offsets) -> None:
        """Moves input positions. They are written with this partition's next commit."""
        progress = self.tracks[number].progress
        for place, offset in offsets.items():
            old = self.positions.get(place)
            resets = old.resets + (offset < old.offset) if old else 0
            self.positions[place] = Position(*place, offset, resets)
        kept = [it for it in progress.positions if (it.topic, it.partition) not in offsets]
        progress.positions = kept + [self.positions[place] for place in offsets]

    def record(self, number: int, result: Result | None = None) -> list[Outgoing]:
        """The partition's next commit: its progress, and what this batch changed."""
        track, ledger = self.tracks[number], self.engine.ledgers[number]
        track.commit = track.ledger_commit = track.progress_commit = track.commit + 1
        track.progress.ledger_bytes = ledger.size
        commit = journal.commit_of(ledger, track.progress, result)
        track.taught_at = track.commit if commit.teaches else track.taught_at
        self._unconfirmed += [(number, commit)] if self.mirror else []
        data = encoding.encode(encoding.COMMIT, commit)
        return chunks.cut(self.journal, number, chunks.COMMIT, track.commit, data)

    def forward(self, number: int, home: int, forwards: Forwards) -> list[Outgoing]:
        data = encoding.encode(encoding.FORWARDS, forwards)
        return chunks.cut(
            self.journal, number, chunks.FORWARD, self.tracks[number].commit, data, home
        )

    def take_forwards(self, home: int, max_bytes: int) -> list[Forwards]:
        """The oldest that wait for this ledger. Its next commit says that they were taken."""
        taken, found = self.tracks[home].progress.forwards_taken, []
        for number in self.tracks:
            for forward in self.untaken(number):
                if forward.home == home and forward.message and max_bytes > 0:
                    with naming(forward.message.first):
                        found.append(
                            encoding.decode(encoding.FORWARDS, forward.message.data, Forwards)
                        )
                    taken[number] = forward.end
                    max_bytes -= len(forward.message.data)
        return found

    def untaken(self, number: int) -> list[Forward]:
        """The partition's forwards that their homes have not committed yet."""
        track = self.tracks[number]
        track.forwards = [
            it
            for it in track.forwards
            if it.end > self.tracks[it.home].progress.forwards_taken.get(number, 0)
        ]
        return track.forwards

    def _take(self, number: int, message: Message, news: list[Commit]) -> None:
        track = self.tracks[number]
        is_commit = message.kind == chunks.COMMIT
        is_page = message.kind in (chunks.LEDGER, chunks.LEDGER_END)
        if not (is_commit or is_page or message.kind == chunks.FORWARD):
            raise chunks.unknown(message)
        if message.number > track.commit + is_commit:
            place = message.first.place
            raise Gap(f"{place} is commit {message.number}, after commit {track.commit}")
        if message.end > track.counted:
            cost, track.counted = max(len(message.data), _LEAST_MESSAGE_BYTES), message.end
            track.bytes_since_snapshot += cost
            is_new = message.end > track.offset and not is_page
            self.bytes_since_models += cost * is_new
        if is_commit:
            self._take_commit(number, message, news)
        elif message.kind == chunks.FORWARD:
            self._take_forward(number, message)
        else:
            self._take_page(number, message)
        track.offset = max(track.offset, message.end)
        track.read_commit = max(track.read_commit, message.number)

    def _take_commit(self, number: int, message: Message, news: list[Commit]) -> None:
        track, ledger = self.tracks[number], self.engine.ledgers.get(number)
        if track.rebuilt:
            track.since_pages.append(message)
        for_models = message.number == track.commit + 1
        for_ledger = ledger is not None and message.number == track.ledger_commit + 1
        if not (for_models or for_ledger or message.number > track.progress_commit):
            return
        commit = encoding.decode(encoding.COMMIT, message.data, Commit)
        self._take_progress(number, message.number, commit.progress)
        if for_models:
            track.commit += 1
            track.taught_at = track.commit if commit.teaches else track.taught_at
            news.append(commit)
            for key, offered in commit.calibrations.items():
                if offered.updates >= self._calibrations.get(key, offered).updates:
                    self._calibrations[key] = offered
        if for_ledger and ledger is not None:
            track.ledger_commit += 1
            journal.restore(ledger, self.engine.windows[number], commit, self.engine.models)

    def _take_forward(self, number: int, message: Message) -> None:
        home = message.piece
        if home not in self.tracks:
            raise Unavailable(f"{self.journal} shows fewer partitions than the group uses")
        if message.end > self.tracks[home].progress.forwards_taken.get(number, 0):
            ours = message if home in self.engine.ledgers else None
            self.tracks[number].forwards.append(
                Forward(home, message.first.offset, message.end, ours)
            )

    def _take_page(self, number: int, message: Message) -> None:
        track, engine = self.tracks[number], self.engine
        if message.piece == 0:
            needed = number in engine.ledgers and message.number > track.ledger_commit
            track.rebuilt = (engine.new_ledger(), engine.new_windows()) if needed else None
            track.pages, track.since_pages = [], []
        track.pages.append((message.number, message.first.offset, len(message.data)))
        if message.piece != len(track.pages) - 1 or message.number != track.pages[0][0]:
            track.pages, track.rebuilt = [], None
            return
        if track.rebuilt or message.number > track.progress_commit:
            page = encoding.decode(encoding.LEDGER, message.data, Commit)
            self._take_progress(number, message.number, page.progress)
            if track.rebuilt:
                journal.restore(*track.rebuilt, page, engine.models)
        if message.kind == chunks.LEDGER_END:
            if track.rebuilt and number in engine.ledgers:
                engine.ledgers[number], engine.windows[number] = track.rebuilt
                track.ledger_commit, track.rebuilt = message.number, None
                for commit in track.since_pages:
                    self._take_commit(number, commit, [])
            track.end_snapshot()

    def _take_progress(self, number: int, commit: int, progress: Progress) -> None:
        track = self.tracks[number]
        if commit <= track.progress_commit:
            return
        progress.positions = [
            it if it.partition >= 0 else Position(it.topic, number, it.offset)
            for it in progress.positions
        ]
        track.progress, track.progress_commit = progress, commit
        self.engine.sizes_elsewhere[number] = progress.ledger_bytes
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
        f"To start afresh, choose another kafka.group{' and kafka.state' if kafka.state else ''}"
    )
