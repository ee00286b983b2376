"""How far one journal partition has been read, and what it has said."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stream_nb.changelog.chunks import Assembler, Message
from stream_nb.changelog.progress import Progress
from stream_nb.engine.ledger.ledger import Ledger
from stream_nb.metrics.window import Window


class Forward(NamedTuple):
    home: int
    start: int  # offsets
    end: int
    message: Message | None  # kept only if the home is ours


@dataclass
class Track:
    # The last commit that each of these includes:
    commit: int = 0  # the models
    ledger_commit: int = 0  # the ledger, where we own it
    progress_commit: int = 0
    read_commit: int = 0  # the messages before `offset`
    snapshot_commit: int = 0  # the latest whole snapshot of the ledger
    taught_at: int = 0  # the last commit that changed the models
    progress: Progress = field(default_factory=Progress)
    offset: int = 0  # after the last whole message
    forwards: list[Forward] = field(default_factory=list)
    snapshot_offset: int = 0
    snapshot_bytes: int = 0
    bytes_since_snapshot: int = 0
    counted: int = 0  # the offset up to which those bytes were counted
    assembler: Assembler = field(default_factory=Assembler)
    # Of a snapshot that is being read:
    pages: list[tuple[int, int, int]] = field(default_factory=list)  # commit, offset and bytes
    rebuilt: tuple[Ledger, dict[str, Window]] | None = None
    since_pages: list[Message] = field(default_factory=list)  # commits among the pages

    @property
    def ledger_is_current(self) -> bool:
        return self.ledger_commit == self.commit

    def forget_ledger(self) -> None:
        self.ledger_commit = self.snapshot_commit = self.snapshot_offset = 0
        self.snapshot_bytes = self.bytes_since_snapshot = self.counted = 0
        self.pages, self.rebuilt, self.since_pages = [], None, []

    def read_again_from(self, offset: int) -> None:
        self.forwards = [it for it in self.forwards if it.start < offset]
        self.assembler = Assembler()

    def end_snapshot(self) -> None:
        self.snapshot_commit, self.snapshot_offset, _ = self.pages[0]
        self.snapshot_bytes = sum(size for _, _, size in self.pages)
        self.bytes_since_snapshot, self.rebuilt, self.since_pages = 0, None, []
