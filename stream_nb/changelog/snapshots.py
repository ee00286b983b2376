"""Keeps the commits and the model topic bounded: says when a snapshot is due, and what it replaces.

A snapshot of the models is due when the commits since the last one have outgrown it, so writing
them at most doubles the traffic, and a restore reads about twice the models' size. One is also due
after an erasure, and when the models' settings have changed. Each owner follows it with a small
checkpoint. Every write is fenced by the assignment. Deleting cannot be fenced, so it rests only on
what has been read back committed.
"""

import secrets
from collections.abc import Iterator

from stream_nb.changelog import chunks
from stream_nb.changelog.group import GroupState
from stream_nb.changelog.model_topic import Manifest
from stream_nb.changelog.models import exports, listing_of
from stream_nb.engine.engine import Engine
from stream_nb.kafka.interface import Offsets, Outgoing
from stream_nb.model.store import saved
from stream_nb.storage import encoding

LEADER = 0  # the owner of this partition writes the models' snapshots

_OVERLAP_GROWTH = 8
_SHARE_OF_DISK = 1 / 20  # of labels.max_disk_bytes, for the commits between two snapshots

Piece = list[Outgoing]


class Snapshots:
    def __init__(self, state: GroupState) -> None:
        self._state = state
        self._kafka, settings = state.settings.kafka, state.settings
        self._least = min(
            settings.worker.snapshot_bytes, _SHARE_OF_DISK * settings.labels.max_disk_bytes
        )
        # The snapshot that our latest succeeds. No other is begun until that has been read back.
        self._replacing: int | None = -1

    def due(self) -> Iterator[Piece] | None:
        """Returns the pieces of a snapshot of the models as they are now, for any thread."""
        state, models = self._state, self._state.model_topic
        if LEADER not in state.owned or self._replacing == models.manifest_offset:
            return None
        # While workers differ in their settings, a snapshot would shut one kind out.
        agreed = len(state.model_signatures) == 1
        threshold = max(self._least, models.snapshot_bytes) * (1 if agreed else _OVERLAP_GROWTH)
        reconfigured = models.manifest.models != listing_of(state.engine)
        erased = self._unsaved_erasures()
        has_read_them = all(state.changelogs[n].read_commit >= at for n, at in erased.items())
        is_due = (
            state.bytes_since_models > threshold
            or (reconfigured and agreed)
            or (erased and has_read_them and not state.pending_commands())
        )
        if not is_due:
            return None
        self._replacing, state.bytes_replaced = models.manifest_offset, state.bytes_since_models
        if reconfigured or erased or self._has_learned() or models.renewal_bytes > threshold:
            return self.of_models(state.engine)
        return iter([self._manifest(state.engine, models.number)])

    def of_models(self, engine: Engine) -> Iterator[Piece]:
        number, topic = secrets.randbits(52), self._kafka.model_topic
        manifest = self._manifest(engine, number)
        unwritten = list(exports(engine).values())

        def pieces() -> Iterator[Piece]:
            for piece in range(len(unwritten)):
                data = saved.encoded(unwritten.pop(0))
                yield from (
                    [chunk] for chunk in chunks.cut(topic, 0, chunks.MODEL, number, data, piece)
                )
            yield manifest

        return pieces()

    def needing_checkpoints(self) -> list[int]:
        """Returns our partitions whose commits could be trimmed further after a checkpoint."""
        state, offsets = self._state, self._state.model_topic.manifest.offsets
        return [
            number
            for number, owned in state.owned.items()
            if (changelog := state.changelogs[number]).read_commit >= owned.checkpoint
            and changelog.checkpoint_offset < offsets.get(number, 0)
        ]

    def unneeded(self) -> Offsets:
        """Returns the offsets before which commits and snapshots may be deleted."""
        state, models = self._state, self._state.model_topic
        unneeded = {}
        if not any(progress.needs_upgrade for progress in state.used.values()):
            for number in state.owned:
                checkpoint = state.changelogs[number].checkpoint_offset
                unneeded[state.topic, number] = min(
                    checkpoint, models.manifest.offsets.get(number, 0)
                )
        if LEADER in state.owned:
            needed = models.snapshot_offset or 0, *state.pending_commands()
            unneeded[self._kafka.model_topic, 0] = min(needed)
        return unneeded

    def _manifest(self, engine: Engine, number: int) -> Piece:
        changelogs = self._state.changelogs.items()
        manifest = Manifest(
            group=self._kafka.group,
            first_partitions=self._state.model_topic.manifest.first_partitions,
            commits={number: changelog.commit for number, changelog in changelogs},
            offsets={number: changelog.offset for number, changelog in changelogs},
            read_commits={number: changelog.read_commit for number, changelog in changelogs},
            progress=self._state.used,
            models=listing_of(engine),
            numbering=engine.models.numbering,
        )
        data = encoding.encode(encoding.MANIFEST, manifest)
        return chunks.cut(self._kafka.model_topic, 0, chunks.MANIFEST, number, data)

    def _has_learned(self) -> bool:
        """Says whether the models have changed since their snapshot."""
        included, changelogs = self._state.model_topic.manifest.commits, self._state.changelogs
        return any(each.taught_at > included.get(number, 0) for number, each in changelogs.items())

    def _unsaved_erasures(self) -> dict[int, int]:
        """The models' snapshot keeps their values, in its counts or in commits that it needs."""
        read = self._state.model_topic.manifest.read_commits
        erasures = {number: progress.erased_at for number, progress in self._state.used.items()}
        return {number: at for number, at in erasures.items() if read.get(number, 0) < at}
