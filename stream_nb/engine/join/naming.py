"""Keeps apart the CloudEvents of several senders that have the same id.

A remembered event's id ends with its sender. The first to have an id is still found by that id
alone, since labels seldom name a sender. The others are kept `apart`, under their whole ids.
"""

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.spans import Spans, chained
from stream_nb.engine.store.records import Table, bare_ids, encoded_ids
from stream_nb.events.columns import EventColumns
from stream_nb.events.senders import sourced


def sourced_ids(events: EventColumns) -> Spans:
    """An event without a sender gets an empty span."""
    return encoded_ids([own.sender and own.id and sourced(own.id, own.sender) for own in events])


class Naming:
    """Lets the join's loop tell senders by their rows' numbers, and then gives each row its id.

    `apart` has a row for each input, under its id and its sender, or none at all.
    """

    def __init__(self, table: Table, inputs: Array, apart: Array) -> None:
        self._table, rows, ids = table, table.rows, table.ids
        (places,) = np.nonzero(ids.sizes[apart])
        own, firsts = apart[places], inputs["row"][places]
        inputs["apart_row"][places], rows["apart"][own] = own, True
        rows["sender_size"][own] = ids.sizes[own] - bare_ids(rows, ids).sizes[firsts]
        rows["named"] = np.where(rows["sender_size"] > 0, np.arange(len(rows)), -1)
        is_same = ids.take(firsts).hashes() == ids.take(own).hashes()
        rows["named"][firsts[is_same]] = own[is_same]
        self._bare = bare_ids(rows, ids)

    def finish(self) -> None:
        table, named = self._table, self._table.rows["named"]
        places = np.where(named >= 0, named, len(table) + np.arange(len(table)))
        table.ids = chained(table.ids, self._bare).take(places)
        table.rows["sender_size"] = table.ids.sizes - self._bare.sizes
