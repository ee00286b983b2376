"""Keeps the state topics bounded: says when a snapshot is due, and what it makes unneeded.

A snapshot is due when the journal since the last one has outgrown it, so writing them at most
doubles the traffic, and a restore reads about twice the state's size. One is also due after an
erasure, and when the models' settings have changed. Every write is fenced by the lease. Deleting
cannot be fenced, so it rests only on snapshots that have been read back committed.
"""

import itertools
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from stream_nb.changelog import chunks, journal
from stream_nb.changelog.group import GroupState
from stream_nb.changelog.lineup import listing_of
from stream_nb.changelog.model_topic import Manifest
from stream_nb.engine.engine import Engine
from stream_nb.kafka.interface import Offsets, Outgoing
from stream_nb.model.store import saved
from stream_nb.storage import encoding

LEADER = 0  # the owner of this partition writes the models' snapshots
OF_MODELS, OF_LEDGER = "model", "partition"  # they label a metric

_OVERLAP_GROWTH = 8

Piece = list[Outgoing]


class Due(NamedTuple):
    """The state as it was when this was made. Commits may come between its pieces."""

    kind: str
    head: Piece  # must precede any later commit
    rest: Iterator[Piece]  # encoded as they are taken, which any thread may do

    def records(self) -> Iterator[Outgoing]:
        return itertools.chain(self.head, itertools.chain.from_iterable(self.rest))


class Snapshots:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._kafka = state.settings.kafka
        self._least = state.settings.worker.snapshot_bytes
        # The snapshot that each new one succeeds. No other is begun until it has been read back.
        self._replacing: dict[int | None, int | None] = {}

    def due(self) -> Due | None:
        """The one that was begun longest ago goes first, so that a busy ledger starves no other."""
        begun = list(self._replacing)
        kinds: list[int | None] = [*self._state.engine.ledgers, None]
        for which in sorted(kinds, key=lambda it: begun.index(it) if it in begun else -1):
            if due := self._models_due() if which is None else self._ledger_due(which):
                return due
        return None

    def _ledger_due(self, number: int) -> Due | None:
        track = self._state.tracks[number]
        threshold = max(self._least / len(self._state.tracks), track.snapshot_bytes)
        outgrown = track.bytes_since_snapshot > threshold
        outgrown = outgrown or track.snapshot_commit < track.progress.erased_at
        if outgrown and self._begin(number, track.snapshot_offset):
            return self.of_ledger(number)
        return None

    def _models_due(self) -> Due | None:
        state, models = self._state, self._state.model_topic
        if LEADER not in state.engine.ledgers:
            return None
        # While workers differ in their settings, a snapshot would shut one kind out.
        agreed = len(state.lineups) == 1
        threshold = max(self._least, models.snapshot_bytes) * (1 if agreed else _OVERLAP_GROWTH)
        reconfigured = models.manifest.models != listing_of(state.engine)
        erased = self._unsaved_erasures()
        has_read_them = all(state.tracks[it].read_commit >= at for it, at in erased.items())
        is_due = (
            state.bytes_since_models > threshold
            or (reconfigured and agreed)
            or (erased and has_read_them and not state.pending_commands())
        )
        if not is_due or not self._begin(None, models.manifest_offset):
            return None
        if reconfigured or erased or self._has_learned() or models.renewal_bytes > threshold:
            return self.of_models(state.engine)
        return Due(OF_MODELS, self._manifest(state.engine, models.number), iter(()))

    def of_models(self, engine: Engine) -> Due:
        number, topic = secrets.randbits(52), self._kafka.model_topic
        manifest = self._manifest(engine, number)
        exports = [saved.export(engine.models[key]) for key in engine.running_order]

        def pieces() -> Iterator[Piece]:
            for piece in range(len(exports)):
                data = saved.encoded(exports.pop(0))
                yield from ([it] for it in chunks.cut(topic, 0, chunks.MODEL, number, data, piece))
            yield manifest

        return Due(OF_MODELS, [], pieces())

    def of_ledger(self, number: int) -> Due:
        state, track = self._state, self._state.tracks[number]
        first, pages, last = journal.ledger_pages(state.engine, number, track.progress)
        commit, places = track.commit, itertools.count()

        def piece(page: journal.Commit) -> Piece:
            kind = chunks.LEDGER_END if page is last else chunks.LEDGER
            data = encoding.encode(encoding.LEDGER, page)
            return chunks.cut(state.journal, number, kind, commit, data, next(places))

        return Due(OF_LEDGER, piece(first), map(piece, itertools.chain(pages, [last])))

    def unneeded(self) -> Offsets:
        """The records before these offsets may be deleted.

        The models need the commits after their snapshot, a ledger those after its own, and a home
        the forwards that it has not taken.
        """
        state, models = self._state, self._state.model_topic
        unneeded = {
            (state.journal, number): min(
                state.tracks[number].snapshot_offset,
                models.manifest.offsets.get(number, 0),
                *(forward.start for forward in state.untaken(number)),
            )
            for number in state.engine.ledgers
        }
        if LEADER in state.engine.ledgers:
            needed = models.snapshot_offset or 0, *state.pending_commands()
            unneeded[self._kafka.model_topic, 0] = min(needed)
        return unneeded

    def _manifest(self, engine: Engine, number: int) -> Piece:
        tracks = self._state.tracks
        manifest = Manifest(
            group=self._kafka.group,
            first_partitions=self._state.model_topic.manifest.first_partitions,
            commits={number: track.commit for number, track in tracks.items()},
            offsets={number: track.offset for number, track in tracks.items()},
            read_commits={number: track.read_commit for number, track in tracks.items()},
            progress={number: it.progress for number, it in tracks.items() if it.progress_commit},
            models=listing_of(engine),
            numbering=engine.models.numbering,
        )
        data = encoding.encode(encoding.MANIFEST, manifest)
        return chunks.cut(self._kafka.model_topic, 0, chunks.MANIFEST, number, data)

    def _has_learned(self) -> bool:
        """Since the models' snapshot."""
        commits, tracks = self._state.model_topic.manifest.commits, self._state.tracks
        return any(track.taught_at > commits.get(number, 0) for number, track in tracks.items())

    def _unsaved_erasures(self) -> dict[int, int]:
        """The models' snapshot keeps their values, in its counts or in commits that it needs."""
        read, tracks = self._state.model_topic.manifest.read_commits, self._state.tracks
        erasures = {number: track.progress.erased_at for number, track in tracks.items()}
        return {number: at for number, at in erasures.items() if read.get(number, 0) < at}

    def _begin(self, which: int | None, latest: int | None) -> bool:
        if which in self._replacing and self._replacing[which] == latest:
            return False
        self._replacing.pop(which, None)  # It moves to the end.
        self._replacing[which] = latest
        return True
