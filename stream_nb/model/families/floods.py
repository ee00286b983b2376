"""Keeps a flood from drowning what a class has learned of a free text.

A flood is a mass of copies of one text, or of texts whose words never recur. Once either kind makes
up a set share of its class, further ones are counted faintly. Whether a text was faint depends on
what came before it, so the table notes that in a row of its own, and unlearning looks it up.
"""

import numpy as np

from stream_nb.compiled import Array, part, unsigned
from stream_nb.model.families.keyed_rows import Store, Update, count_token, find_cell, find_row
from stream_nb.model.input.tokens import NOTE
from stream_nb.model.layout import PROPORTIONAL, Row, Work, combine

FAINT = 2.0**-12  # a power of two, so that sums stay exact
FREE_TEXT = 1000  # distinct tokens. A field with fewer is a column of a table, which repeats
NOTES = 2  # the most rows that one text adds

_LEAST_COPIES, _COPIES_SHARE = 15, 0.01  # of the class's tokens
_LEAST_COPY_TOKENS = 8
_OWN_SHARE = 0.25  # of a copy's tokens, as when each has its own number
_PURE = 0.95
_LEAST_NOVEL, _NOVEL_SHARE = 1000, 0.02  # of the class's tokens
_LEAST_NOVEL_TOKENS = 24
_KNOWN_SHARE = 0.1  # of its tokens; a text with fewer is novel
_SEEN_FAINTLY, _SEEN_NOVEL, _ALL_NOVEL = range(3)  # what a note counts
# A weight keeps these bits when a half-life scales the counts.
_LASTING_BITS = np.uint64(2**58 - 1)


@part
def is_guarded(store: Store, field: int, traits: Row) -> bool:
    """The textbook's smoothings and countings take every text at its word."""
    is_default = traits.text and traits.smoothing == PROPORTIONAL and not traits.repeats
    return bool(is_default and store.distinct[field] >= FREE_TEXT)


@part
def share_of(store: Store, work: Work, value: Row, update: Update, scratch: Array) -> float:
    """Returns the share of its weight that a text is learned or unlearned with, and notes it."""
    tokens = work.tokens[value.first_token : value.end_token]
    traits = work.fields[value.field]
    is_faint = is_novel = False
    if update.weight > 0 and is_guarded(store, value.field, traits):
        is_novel = _is_novel(tokens)
        if is_novel:
            novel = _noted(store, combine(traits.key, np.uint64(_ALL_NOVEL)), update)
            mass = store.mass[value.field, update.label]
            is_faint = novel * update.scale > _LEAST_NOVEL + _NOVEL_SHARE * mass * update.scale
        else:
            is_faint = _is_a_copy_too_many(store, tokens, update)
    if not (is_faint or is_novel or update.weight < 0):
        return 1.0
    text = np.float64(abs(update.weight)).view(np.uint64) & _LASTING_BITS
    for number in range(len(tokens)):
        text = combine(text, tokens[number].key)
    if update.weight < 0:
        some = -update.weight / 2
        is_faint = _noted(store, combine(text, np.uint64(_SEEN_FAINTLY)), update) > some
        is_novel = _noted(store, combine(text, np.uint64(_SEEN_NOVEL)), update) > some
    note = scratch[0]
    for place in range(1 if is_faint else NOTES if is_novel else 0):
        kind = _SEEN_FAINTLY if is_faint else _ALL_NOVEL if place else _SEEN_NOVEL
        note.key = combine(traits.key if place else text, np.uint64(kind))
        note.count, note.form = len(tokens) if place else 1, NOTE
        note.row = find_row(store.index, note.key)
        count_token(store, update, note, work.text)
    return FAINT if is_faint else 1.0


@part
def _noted(store: Store, key: np.uint64, update: Update) -> float:
    index, row = store.index, find_row(store.index, key)
    place = find_cell(index.cells, index.rows[row], update.label) if row >= 0 else -1
    return float(index.cells[place].count) if place >= 0 else 0.0


@part
def _is_novel(tokens: Array) -> bool:
    known, enough = 0, _KNOWN_SHARE * len(tokens)
    for number in range(len(tokens)):
        known += tokens[number].row >= 0
        if known >= enough:
            return False
    return len(tokens) >= _LEAST_NOVEL_TOKENS


@part
def _is_a_copy_too_many(store: Store, tokens: Array, update: Update) -> bool:
    """Nearly all its tokens are frequent in the class.

    A text that other classes get too is counted in full, since its shares among them matter.
    """
    if len(tokens) < _LEAST_COPY_TOKENS:
        return False
    index, mass = store.index, store.mass[update.field, update.label]
    frequent = _LEAST_COPIES / update.scale + _COPIES_SHARE * mass / len(tokens)
    new, rare, is_pure = 0, 0, False
    for number in range(len(tokens)):
        if tokens[number].row < 0:
            new += 1
        else:
            row = index.rows[unsigned(tokens[number].row)]
            place = find_cell(index.cells, row, update.label) if row.total >= frequent else -1
            count = index.cells[place].count if place >= 0 else 0.0
            is_faint = row.total * update.scale < 1
            new, rare = new + is_faint, rare + (count < frequent and not is_faint)
            is_pure |= count >= _PURE * row.total
        if 10 * rare > len(tokens) or new + rare > _OWN_SHARE * len(tokens):
            return False
    return is_pure
