"""An id's labels and withdrawals, and which label stands among them.

A history is one row of `Table.history`, of which `count` records are in use. `merits` has a number
for each source: the higher, the better its rank.
"""

import math

from stream_nb.compiled import Array, part
from stream_nb.engine.store.records import MAX_LABELS, NONE
from stream_nb.model.layout import Row


@part
def standing(history: Array, count: int, merits: Array, is_ranked: bool) -> int:
    """Returns the best-ranked source's label and, among equals, the latest.

    Under ranks, a withdrawal takes back only its own source's label.
    """
    best = NONE
    for place in range(count):
        record = history[place]
        if record.undone or (
            is_ranked and (record.label < 0 or _is_replaced(history, count, place))
        ):
            continue
        if best < 0 or (merits[record.source], _order(record)) >= (
            merits[history[best].source],
            _order(history[best]),
        ):
            best = place
    return int(history[best].label) if best >= 0 else NONE


@part
def add(history: Array, count: int, new: Row, is_own: bool, date: float, merits: Array) -> int:
    """Returns the new count. A record without a date gets the latest that its id has seen.

    `is_own` marks the label that came in the event, and `date` is the event's. An undated label
    that overtook its event is still the later word, so the event's own goes before it.
    """
    place = 0
    while place < count and (history[place].dated or not is_own):
        place += 1
    for later in range(count, place, -1):
        history[later] = history[later - 1]
    history[place], count = new, count + 1
    latest = -math.inf if is_own or math.isnan(date) else date
    for index in range(count):
        if index >= place and not history[index].dated:
            history[index].date = latest if latest > -math.inf else math.nan
        latest = max(latest, _order(history[index]))
    if count > MAX_LABELS:
        for later in range(_least_needed(history, count, merits), MAX_LABELS):
            history[later] = history[later + 1]
    return min(count, MAX_LABELS)


@part
def is_redelivery(history: Array, count: int, new: Row, editable: bool) -> bool:
    """Where events are `editable`, a label inside one counts whenever it changes."""
    only_inline, latest = new.inline and editable, NONE
    for place in range(count):
        record = history[place]
        is_word = not record.undone and (record.inline or not only_inline)
        if is_word and (latest < 0 or _order(record) >= _order(history[latest])):
            latest = place
        if record.label == new.label and not only_inline:
            if new.dated and record.dated and record.source == new.source:
                if record.date == new.date:
                    return True
            elif new.inline and record.inline and not new.dated:
                return True
    if latest < 0 or history[latest].label != new.label:
        return False
    return bool(
        only_inline or not (new.dated or new.inline or history[latest].source != new.source)
    )


@part
def _order(record: Row) -> float:
    return -math.inf if math.isnan(record.date) else float(record.date)


@part
def _is_replaced(history: Array, count: int, place: int) -> bool:
    """Says whether the record's source has given a later one. Equal dates go by arrival."""
    own = history[place]
    for other in range(count):
        is_later = (_order(history[other]), other) > (_order(own), place)
        if is_later and history[other].source == own.source and not history[other].undone:
            return True
    return False


@part
def _least_needed(history: Array, count: int, merits: Array) -> int:
    """What cannot stand again goes first: the undone, then what its own source has replaced."""
    least, lowest = 0, (math.inf, math.inf)
    for place in range(count):
        record = history[place]
        worth = (3.0 + merits[record.source], _order(record))
        if record.undone:
            worth = (0.0, 0.0)
        elif _is_replaced(history, count, place):
            worth = (1.0 + record.inline, _order(record))  # an inline one tells a redelivered event
        if worth < lowest:
            least, lowest = place, worth
    return least
