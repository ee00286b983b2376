"""Bad records: how each is passed on, and when there are too many to go on."""

from collections.abc import Sequence

from stream_nb.errors import InputError
from stream_nb.kafka.interface import Outgoing
from stream_nb.records import Record, Rejection

# Added to a dead letter's own headers, each as text.
TOPIC, PARTITION, OFFSET, REASON, DETAIL, TRUNCATED = (
    f"stream_nb.{name}"
    for name in ("topic", "partition", "offset", "reason", "detail", "truncated")
)

_ROOM_FOR_HEADERS = 4096


def dead_letter(rejection: Rejection, topic: str, max_bytes: int) -> Outgoing:
    """The record as it came. One that the topic cannot hold keeps only the start of its value."""
    original = rejection.record
    key, value, headers = original.key, original.value, list(original.headers)
    notes = {
        TOPIC: original.source,
        PARTITION: original.partition,
        OFFSET: original.offset,
        REASON: rejection.reason,
        DETAIL: rejection.detail,
    }
    size = (
        len(key or b"")
        + len(value)
        + sum(len(name) + len(each or b"") + 8 for name, each in headers)
    )
    if size > max_bytes - _ROOM_FOR_HEADERS:
        notes[TRUNCATED] = size
        key, value, headers = key and key[:1024], value[: max_bytes // 2], []
    headers += [(name, str(note).encode()) for name, note in notes.items()]
    return Outgoing(topic, value, key, headers)


def count_bad_records(
    count: int, records: Sequence[Record], rejections: Sequence[Rejection], limit: int
) -> int:
    """Adds 1 for each bad record and takes 1 for each good one, and refuses to pass the limit.

    The count is kept with the state, so that restarts cannot drain the topic bit by bit.
    """
    if not rejections:
        return max(count - len(records), 0)
    bad = {id(each.record): each for each in rejections}
    for record in records:
        rejection = bad.get(id(record))
        count = count + 1 if rejection else max(count - 1, 0)
        if rejection and count > limit:
            raise InputError(
                f"stopping on a flood of bad records: {count} more bad than good, the last being "
                f"{rejection}. They stay in the topic. Mend the producer or the [events] and "
                "[features] settings; or raise worker.max_bad_records to dead-letter them all"
            )
    return count
