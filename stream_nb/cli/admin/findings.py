"""What `check` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "fault"]
    subject: str
    text: str
