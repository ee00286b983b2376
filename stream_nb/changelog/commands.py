"""Orders to a whole group. They travel in the model topic, which every worker follows.

Each partition's owner carries them out in order, and reports in its progress.
"""

import msgspec

from stream_nb.engine.repair import Erase, Undo
from stream_nb.kafka.interface import Outgoing
from stream_nb.storage import encoding
from stream_nb.storage.encoding import Natural

# Always one record, so it can stand between the chunks of a snapshot.
KEY = b"command 0 0 0 1"


class Command(msgspec.Struct):
    """Part of the stored format."""

    token: Natural  # its sender finds the reports by this
    order: Undo | Erase | None  # None only asks whether workers are there
    after: dict[int, Natural]  # the repartition topic's ends: events on their way are included

    def record(self, topic: str) -> Outgoing:
        return Outgoing(topic, encoding.encode(encoding.COMMAND, self), KEY, partition=0)
