"""Why labels miss their events. A worker's log, a backtest and `check` all use these words."""

from stream_nb.errors import quoted

# A closed set, because it labels a metric.
CAUSES = (
    "other_partition",
    "label_differs",
    "label_came_first",
    "id_reused",
    "events_pushed_out",
    "labels_pushed_out",
)
(
    OTHER_PARTITION,
    LABEL_DIFFERS,
    LABEL_CAME_FIRST,
    ID_REUSED,
    EVENTS_PUSHED_OUT,
    LABELS_PUSHED_OUT,
) = CAUSES

_ADVICE = {
    OTHER_PARTITION: (
        "a label is on another partition than its event, because their keys or partitioners "
        'differ; set labels.routing = "id", or else give both the same key, and give librdkafka '
        "producers partitioner=murmur2_random"
    ),
    LABEL_DIFFERS: (
        "a label has the id of a waiting event but another value for {}, so it was learned as a "
        'new event; if its input holds only labels, set role = "labels" under [inputs.NAME], or '
        'if it is an edit, set labels.same_id = "update"'
    ),
    LABEL_CAME_FIRST: (
        "a label from {} came before its event with other fields beside it, so it was learned as "
        'an event; set role = "labels" under [inputs.NAME] for its input'
    ),
    ID_REUSED: (
        "an id came again with other features, so it was taken for a new event; if it is an edit "
        'of the old one, set labels.same_id = "update"'
    ),
    EVENTS_PUSHED_OUT: (
        "a share of the events was forgotten for want of room, before their labels came; "
        "raise labels.max_disk_bytes"
    ),
    LABELS_PUSHED_OUT: (
        "labels that were waiting for their events were forgotten for want of room, and no event "
        "was pushed out for them; check that their ids match the events', "
        "or raise labels.max_disk_bytes"
    ),
}


def advice(cause: str, detail: str = "") -> str:
    """The detail is a field's or a source's name, and never a value."""
    return _ADVICE[cause].format(quoted(detail))
