"""Warns of money and other formatted numbers where no table's reader has converted them."""

from collections.abc import Iterator, Sequence

from stream_nb.errors import quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.inputs import input_of, schema_of
from stream_nb.settings import Settings
from stream_nb.sources.infer.features import numbers_in_text
from stream_nb.sources.infer.sample import present, tabulate
from stream_nb.sources.readers.tables.columns import declared_type

_SAMPLE_EVENTS = 200


def amount_warnings(
    events: Sequence[Event], builder: EventBuilder, settings: Settings
) -> Iterator[str]:
    """Warns of fields that give amounts as text.

    `events` are the first of a log. A field whose type is declared gets no warning.
    """
    records = [event.record for event in events if event.features is not None][:_SAMPLE_EVENTS]
    if not records:
        return
    keys = schema_of(settings, input_of(records[0]))
    roles = (keys.id, keys.label, keys.time, keys.label_source, keys.tenant)
    for name, values in tabulate(records, builder).features.items():
        if name in roles or declared_type(name, settings) or not (known := present(values)):
            continue
        if numbers_in_text(known) == "formatted":
            yield (
                f"{quoted(name)} holds amounts such as {quoted(str(known[0]))}, which are learned "
                'as words; write them as plain numbers, or in Parquet declare them "gaussian"'
            )
