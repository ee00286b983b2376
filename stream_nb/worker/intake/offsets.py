"""Where to read an input partition from. The state decides; the group's offsets only check it."""

import logging
from typing import NamedTuple

from stream_nb.errors import InputError
from stream_nb.kafka.interface import Partition

log = logging.getLogger(__name__)


class Bounds(NamedTuple):
    saved: int | None  # in the state
    committed: int | None  # by the group, read before the state
    first: int
    end: int


def start_offset(
    place: Partition, bounds: Bounds, learned: int, *, from_end: bool, accept_gap: bool
) -> int:
    """`learned` counts the labels in the model that the state has."""
    saved, committed, first, end = bounds
    name = f"{place[0]}[{place[1]}]"
    if saved is None and not committed:
        return end if from_end else first
    if saved is None:
        gap = f"the group has read {name} up to offset {committed}, but has no state from that"
        resume = committed or 0
    elif committed is not None and committed > saved:
        gap = f"the group's offset in {name} is {committed}, but its state stops at {saved}"
        resume = committed
    elif saved < first:
        gap = f"offsets {saved} to {first - 1} of {name} were deleted before they were read"
        resume = first
    elif saved > end:
        gap = f"the state has read {name} up to offset {saved}, but it now ends at {end}"
        resume = first
    else:
        if committed is not None and committed < saved:
            log.warning(
                "the group's offset in %s is %d, but the state has learned up to %d; going on from "
                "there, so that nothing is learned twice",
                *(name, committed, saved),
            )
        return saved
    resume = resume if first <= resume <= end else first
    if not accept_gap:
        go_on = f"go on from offset {resume}, start once with --set worker.accept_gap=true"
        if saved is not None and (committed or 0) <= saved:
            raise InputError(f"a gap in the input: {gap}. The model is kept. To {go_on}")
        raise InputError(
            f"a gap in the input: {gap}. Whatever was learned from those records is lost, and the "
            f"model has {learned:,} labels. To restore an export, choose another kafka.group, and "
            "start it with --model FILE --set worker.start=latest. Without those two flags, that "
            f"group learns again what is still in the input. To accept the loss and {go_on}"
        )
    log.warning("accepting a gap in the input: %s; going on from offset %d", gap, resume)
    return resume
