"""What the model topic has said so far: the latest whole snapshot of the models, and commands."""

from typing import NamedTuple

import msgspec

from stream_nb.changelog import chunks, commands
from stream_nb.changelog.chunks import Assembler, Message
from stream_nb.changelog.commands import Command
from stream_nb.changelog.progress import Progress
from stream_nb.engine.models import Numbering, Start
from stream_nb.records import Record
from stream_nb.storage import encoding
from stream_nb.storage.encoding import Moment, Natural


class StoredModel(msgspec.Struct):
    key: str
    name: str
    digest: str = ""  # of its settings
    start: Start = msgspec.field(default_factory=Start)
    aside_since: Moment | None = None  # when the settings stopped naming it


class Manifest(msgspec.Struct):
    """Follows the models of a snapshot, and makes it count. Part of the stored format."""

    group: str  # Kafka fences within one group only, so no other may write here
    first_partitions: Natural  # how many there were when the group began
    # By partition of the state topic:
    commits: dict[int, Natural] = {}  # the last that the models include
    offsets: dict[int, Natural] = {}  # where to read on from
    read_commits: dict[int, Natural] = {}  # the last before there; our own are read back late
    progress: dict[int, Progress] = {}
    models: list[StoredModel] = []  # the one that answers is first
    numbering: Numbering | None = None  # None: the first model's own


class Snapshot(NamedTuple):
    manifest: Manifest
    models: list[Message]  # none where a manifest renews the latest ones, which have not changed


class ModelTopic:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.offset = 0  # after the last whole message
        self.snapshot_offset: int | None = None  # where the latest whole snapshot starts
        self.snapshot_bytes = 0
        self.number = 0  # of that snapshot
        self.manifest_offset: int | None = None
        self.renewal_bytes = 0  # of the manifests that have renewed it
        self.commands: dict[int, Command] = {}  # by offset, until every partition has done them
        self._assembler = Assembler()
        self._models: list[Message] = []

    def apply(self, record: Record) -> Snapshot | None:
        if record.key == commands.KEY:
            self.commands[record.offset] = encoding.decode(encoding.COMMAND, record.value, Command)
            return None
        message = self._assembler.add(record)
        if message is None:
            return None
        self.offset = message.end
        models, self._models = [old for old in self._models if old.number == message.number], []
        if message.kind == chunks.MODEL:
            # A piece comes twice when the topic is read again, as while a group is being founded.
            self._models = [*models[: message.piece], message] * (message.piece <= len(models))
            return None
        if message.kind != chunks.MANIFEST:
            raise chunks.unknown(message)
        manifest = encoding.decode(encoding.MANIFEST, message.data, Manifest)
        if models and len(models) == len(manifest.models):
            self.number, self.snapshot_offset = message.number, models[0].first.offset
            self.snapshot_bytes, self.renewal_bytes = sum(len(model.data) for model in models), 0
        elif not models and message.number == self.number and self.snapshot_offset is not None:
            self.renewal_bytes += len(message.data)
        else:
            return None
        self.manifest, self.manifest_offset = manifest, message.first.offset
        return Snapshot(manifest, models)
