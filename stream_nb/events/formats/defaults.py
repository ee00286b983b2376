"""Protobuf leaves out a plain field that is zero or false, just as it does one that was never set.

Which of the two a gap means depends on the field's part in the event, which the format does not
know. So its reader marks the gaps, and the input's schema settles them.
"""

from typing import Any, NamedTuple


class Default:
    __slots__ = ("value",)

    def __init__(self, value: str | float | bool) -> None:
        self.value = value


class WithDefaults(NamedTuple):
    body: Any


def settled(value: Any, meant: bool) -> Any:
    """Replaces each default with its value if it was `meant`, and otherwise with null."""
    if type(value) is Default:
        return value.value if meant else None
    if type(value) is dict:
        return {name: settled(item, meant) for name, item in value.items()}
    return [settled(item, meant) for item in value] if type(value) is list else value
