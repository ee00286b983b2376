"""Which partitions of the state an assignment brings. Kafka assigns and fences only the input's.

Whoever has partition n of one input, the anchor, owns partition n of the state. Under routing by
key all inputs are shared out alike, so any would do.
"""

from collections.abc import Mapping

from stream_nb.changelog.group import GroupState
from stream_nb.errors import InputError
from stream_nb.kafka.interface import Assignment


def recorded_anchor(state: GroupState) -> str | None:
    anchors = {progress.anchor for progress in state.used.values()}
    return min(anchors.intersection(state.settings.kafka.input), default=None)


def anchor_of(state: GroupState, counts: Mapping[str, int]) -> str:
    """Returns the largest input, among those that the group has read if there are any.

    A worker that has a partition of any input then has one of the anchor too.
    """
    inputs = state.settings.kafka.input
    read = {topic for topic, _ in state.positions}.intersection(inputs)
    return recorded_anchor(state) or min(read or inputs, key=lambda name: (-counts[name], name))


def check_all_owned(state: GroupState, anchor: str, partitions: int) -> None:
    """After a move to a smaller topic, some events would be beyond any label, undo or erasure."""
    moved = [number + 1 for number, progress in state.used.items() if progress.anchor != anchor]
    if partitions < (needed := max([state.owners, *moved])):
        raise InputError(
            f"the group remembers events on {needed} partitions, but {anchor} has only "
            f"{partitions}; add partitions to it"
        )


def partitions_of(assignment: Assignment, anchor: str) -> list[int]:
    return sorted(number for topic, number in assignment.partitions if topic == anchor)
