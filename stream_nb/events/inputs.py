"""An input is a topic or a file. Each may have its own role and schema, under [inputs.NAME]."""

from pathlib import PurePath

from stream_nb.errors import printable, toml_key
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.settings.events import EventSettings, Role


def input_name(source: str, is_topic: bool) -> str:
    """
    >>> input_name("shop.reviews", True), input_name("logs/reviews.2025.csv.gz", False)
    ('shop.reviews', 'reviews')
    """
    return source if is_topic else printable(PurePath(source).name.partition(".")[0] or source)


def input_of(record: Record) -> str:
    return input_name(record.source, record.partition is not None)


def schema_of(settings: Settings, name: str) -> EventSettings:
    own = settings.inputs.get(name)
    if own is None:
        return settings.events
    given = {key: value for key, value in own if key != "role" and value is not None}
    return settings.events.model_copy(update=given)


def has_senders(settings: Settings) -> bool:
    return any(schema_of(settings, own).envelope == "cloudevents" for own in ("", *settings.inputs))


def role_of(settings: Settings, name: str) -> Role:
    return settings.inputs[name].role if name in settings.inputs else "mixed"


def section_of(settings: Settings, name: str) -> str:
    """Returns the section of the config in which the user can mend this input's schema."""
    return f"inputs.{toml_key(name)}" if name in settings.inputs else "events"
