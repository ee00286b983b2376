"""Which ledgers a lease brings. Kafka shares out input partitions, and fences by those alone.

Whoever has partition n of one input, the anchor, owns ledger n. Under routing by key all inputs
are shared out alike, so any would do.
"""

from collections.abc import Mapping

from stream_nb.changelog.group import GroupState
from stream_nb.errors import InputError
from stream_nb.kafka.interface import Lease


def recorded_anchor(state: GroupState) -> str | None:
    anchors = {track.progress.anchor for track in state.tracks.values()}
    return min(anchors.intersection(state.settings.kafka.input), default=None)


def anchor_of(state: GroupState, counts: Mapping[str, int]) -> str:
    """The largest input, among those that the group has read if there are any.

    A worker that has a partition of any input then has one of the anchor too.
    """
    inputs = state.settings.kafka.input
    read = {topic for topic, _ in state.positions}.intersection(inputs)
    return recorded_anchor(state) or min(read or inputs, key=lambda it: (-counts[it], it))


def check_all_owned(state: GroupState, anchor: str, partitions: int) -> None:
    """After a move to a smaller topic, some ledgers would be beyond any label, undo or erasure."""
    moved = [
        number + 1
        for number, track in state.tracks.items()
        if track.progress_commit and track.progress.anchor != anchor
    ]
    if partitions < (needed := max([state.homes, *moved])):
        raise InputError(
            f"the group remembers events on {needed} partitions, but {anchor} has only "
            f"{partitions}; add partitions to it"
        )


def ledgers_of(lease: Lease, anchor: str) -> list[int]:
    return sorted(number for topic, number in lease.partitions if topic == anchor)
