"""Where an event's parts are in a record, for all inputs and for one."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field

from stream_nb.settings.base import Bytes, Duration, Section

Envelope = Literal["none", "connect", "debezium", "cloudevents"]
Role = Literal["mixed", "labels"]
TimeUnit = Literal["seconds", "days", "yyyymmdd"]


class EventSettings(Section):
    id: str = "id"
    """The id's field, as a dotted path."""
    label: str = "label"
    """The label's field."""
    time: str = "time"
    """The time's field."""
    label_source: str | None = None
    """The field that says who gave a label. Unset: `label_source`, or else the input's name."""
    tenant: Annotated[str, Field(min_length=1)] | None = None
    """The field that says whose event or label it is. Unset: there are no tenants."""
    envelope: Envelope = "none"
    """The wrapper around each record."""
    time_unit: TimeUnit | None = None
    """For times that are small numbers."""
    id_from_key: bool = False
    """Use the Kafka key where there is no id."""
    rename_labels: dict[str, str] = Field(default_factory=dict)
    """Old and new names of incoming labels. An empty one means no label."""
    max_bytes: Bytes = ByteSize(4 * 2**20)
    """The largest record."""
    max_time_jump: Duration = "366d"
    """A time that jumps further than this is always doubted."""


class InputSettings(Section):
    """None leaves a key as [events] has it. Unlike an unset key, that survives being saved."""

    role: Role = "mixed"
    """`"labels"` if every record is a label or a withdrawal."""
    id: str | None = None
    label: str | None = None
    time: str | None = None
    label_source: str | None = None
    tenant: Annotated[str, Field(min_length=1)] | None = None
    envelope: Envelope | None = None
    time_unit: TimeUnit | None = None
    id_from_key: bool | None = None
    rename_labels: dict[str, str] | None = None
    max_bytes: Bytes | None = None
    max_time_jump: Duration | None = None
