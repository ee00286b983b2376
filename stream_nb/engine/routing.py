"""Which partition owns an id: the one that Kafka's default partitioner gives it as a key."""

from stream_nb.compiled import Array
from stream_nb.engine.spans import Spans
from stream_nb.partitioner import partitions_of_spans
from stream_nb.tenancy import SCOPE


def owners_of(ids: Spans, count: int) -> Array:
    """Returns the partition that owns each id, among so many. Part of the stored format."""
    # A tenant's records are keyed by its own id, and should need no forwarding either.
    return partitions_of_spans(*ids.parted(ord(SCOPE))[1].for_kernel(), count)
