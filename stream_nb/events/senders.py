"""A CloudEvent is its source and its id together. Here its source is called its sender."""

from collections import defaultdict
from typing import NamedTuple

from stream_nb.errors import BadEvent

SOURCE = " source="  # parts an id from its sender. Part of the stored format
AMBIGUOUS = BadEvent("bad_event", f'several sources have used its id; give it as "ID{SOURCE}NAME"')


class Sender(NamedTuple):
    name: str
    is_sure: bool  # false for a label's own source, which need not be its event's


def sourced(key: object, sender: Sender) -> str:
    return f"{key}{SOURCE}{sender.name}"


def unsourced(key: str) -> tuple[str, Sender | None]:
    """
    >>> unsourced("17 source=/shop/chat"), unsourced("17")
    (('17', Sender(name='/shop/chat', is_sure=True)), ('17', None))
    """
    own, _, name = key.rpartition(SOURCE)
    return (own, Sender(name, True)) if own and name else (key, None)


class Namesakes:
    """Finds a label's event by the join's rule, for those who hold a whole log outside the join."""

    def __init__(self) -> None:
        self._senders = defaultdict[object, set[str]](set)

    def add(self, key: object, sender: Sender | None) -> None:
        if sender and sender.is_sure:
            self._senders[key].add(sender.name)

    def meant(self, key: object, sender: Sender | None) -> Sender | None:
        """Raises BadEvent if a label for this id could mean several events."""
        known = self._senders.get(key, ())
        if sender and (sender.is_sure or sender.name in known):
            return Sender(sender.name, True)
        if len(known) > 1:
            raise BadEvent(AMBIGUOUS.reason, str(AMBIGUOUS))
        return next((Sender(name, True) for name in known), None)
