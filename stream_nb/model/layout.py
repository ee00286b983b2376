"""The rows that kernels pass to each other, and the hashes that key them.

A step has field values, one for each field of its event. The value of a discrete field has tokens.
The hashes are part of the stored format.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from stream_nb.compiled import Array, part

Row = Any  # one element of a structured array, as a kernel sees it

# What a step does to the counts. A relearned label takes no new place in the order of labels.
# A rewind sets the clock of a half-life back to its stamp, and leaves today's counts as they are.
NOTHING, LEARN, RELEARN, UNLEARN, REWIND = range(5)
# The type of a feature's value.
BOOLEAN, NUMBER, STRING, VECTOR, EMBEDDING = range(5)
# The last two are MessagePack extensions of those codes, which hold such numbers.
VECTOR_NUMBERS: dict[int, np.dtype[Any]] = {VECTOR: np.dtype("<f4"), EMBEDDING: np.dtype("<f2")}
# Where a field's values come from: one feature, several together, or any text.
OWN, INTERACTION, DESCRIPTION = range(3)
# How a value becomes tokens.
UNCUT, WHOLE, BIN, WORDS, RICH = range(5)
PROPORTIONAL, LAPLACE, MLE = range(3)

STEP = np.dtype(
    [
        ("scored", "?"),
        ("change", "i1"),
        ("calibrates", "?"),  # its scores and its label teach the calibration
        ("serves", "?"),  # its scores are a prediction, to be written to its row of `Served`
        ("label", "i4"),  # the class's column; to calibrate, -1 is the class that was served
        ("stamp", "f8"),  # the event's time or, with a half-life in labels, the label's number
        ("serial", "i8"),  # to unlearn: how many updates its source had given before it
        ("served", "i8"),  # its event's row of `Served`, or -1
        ("weight", "f8"),  # what it adds to a count, in stored units; negative to unlearn
        ("scale", "f8"),  # turns stored counts into today's
        ("origin", "i8"),  # to unlearn: that source, less the batch's own
        ("generation", "i8"),  # to unlearn: the table's prunings before it was learned
        ("live", "i8"),  # classes that can be predicted, before this step
        ("learned", "i8"),  # labels in the model, before this step
        ("first_value", "i8"),
        ("end_value", "i8"),
        ("tenant", "i4"),  # its number in the roster
        ("is_withheld", "?"),  # its tenant dissents, so the shared counts take it only faintly
        ("is_sparse", "?"),  # its label is late, in a stream where most predictions get none
        ("is_dense", "?"),  # likewise, where most get one
        ("is_old", "?"),  # it counts in full even in a flood, with no interactions or members
        # What the model made of it:
        ("likeliest", "i4"),  # if it is scored: the column with the highest likelihood, or -1
        ("score_row", "i8"),  # likewise: where its row starts
        ("is_faint", "?"),  # it is part of a flood
        ("is_suspect", "?"),  # its label came, it seems, only because the prediction was wrong
        ("is_blank", "?"),  # it has no field that the model has learned
    ],
    align=True,
)
FIELD_VALUE = np.dtype(
    [
        ("route", "u8"),  # a hash of the feature's name and value type
        ("number", "f8"),
        ("step", "i4"),
        ("field", "i4"),
        ("name_start", "i4"),
        ("name_end", "i4"),
        ("start", "i4"),
        ("end", "i4"),
        ("first_token", "i4"),
        ("end_token", "i4"),
        ("known", "i4"),  # tokens that gave evidence; 0 if the value gave none
        ("kind", "i1"),
        ("normal", "?"),  # it is known to need no Unicode normalisation
        ("has_counts", "?"),  # its field had some, when it was scored
    ],
    align=True,
)
TOKEN = np.dtype(
    [
        ("key", "u8"),
        ("pseudo", "f8"),  # its own prior count, or 0 for the field's
        ("count", "i4"),
        ("row", "i4"),  # in the table, or -1
        ("start", "i4"),
        ("length", "u1"),
        ("form", "u1"),
    ],
    align=True,
)
FIELD = np.dtype(
    [
        ("key", "u8"),
        ("group", "u8"),  # shared by a joint and its members
        ("family", "i1"),  # its place in the registry
        ("cutting", "i1"),
        ("smoothing", "i1"),
        ("text", "?"),
        ("repeats", "?"),  # a token counts each time that it occurs
        ("complement", "?"),
        ("joint", "?"),
        ("silent", "?"),  # counted, but gives no evidence
        ("role", "i1"),
        ("is_presence", "?"),  # every event has it, even one whose fields were all renamed
        ("is_number", "?"),  # it takes part in the covariance of a table's numbers
        ("is_tempered", "?"),  # its family has scaled its evidence for calibration
        ("first_weight", "f8"),  # that calibration starts from
        ("own_weight", "f8"),  # likewise for a tenant that goes alone; 0 for a shared field
        ("domain", "i4"),  # how many values there can be, where that is known
        ("born", "i4"),  # how often the declarations had changed before it was first counted
        ("alpha", "f8"),
        ("listed", "f8"),  # the sum of the prior counts that are given one by one
        ("parameters", "f8", 4),  # the parameters of a number's prior, where `listed` is not 0
    ],
    align=True,
)


class Routed(NamedTuple):
    """A batch's field values, before they are cut into tokens."""

    text: Array  # the bytes of the events' features
    values: Array
    normal: bool  # all of its values are


class Work(NamedTuple):
    """What the families read, and where they write their log-likelihoods."""

    steps: Array
    values: Array
    tokens: Array
    text: Array
    fields: Array
    evidence: Array  # field value by class; empty unless a step is scored
    token_evidence: Array  # token by class; empty unless explanations are wanted
    source: int


# Subtracting weights leaves rounding residue. Below this share of one fresh label, a count is 0.
RESIDUE = 1e-9
HASH_START = np.uint64(0xCBF29CE484222325)
_HASH_PRIME = np.uint64(0x100000001B3)
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def name_key(*words: str) -> int:
    """Names a class or a field alike in every worker. It has 52 bits, so a float holds it."""
    digest = hashlib.blake2b("\0".join(words).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 12


def resized(array: Array, *shape: int, fill: float = 0) -> Array:
    """Returns the array with its leading axes grown to `shape`."""
    if array.shape[: len(shape)] == shape:
        return array
    grown = np.zeros(shape + array.shape[len(shape) :], array.dtype)
    if fill:
        grown[...] = fill
    grown[tuple(map(slice, array.shape))] = array
    return grown


@part
def hash_more(state: np.uint64, value: Any) -> np.uint64:
    """Applies one round of FNV-1a."""
    return (state ^ np.uint64(value)) * _HASH_PRIME


@part
def hash_span(text: Array, start: int, end: int) -> np.uint64:
    state = HASH_START
    for position in range(start, end):
        state = hash_more(state, text[position])
    return state


@part
def combine(first: np.uint64, second: np.uint64) -> np.uint64:
    mixed = first * _SPREAD
    mixed = (mixed ^ (mixed >> np.uint64(32)) ^ second) * _SPREAD
    return mixed ^ (mixed >> np.uint64(29))


@part
def find_sorted(keys: Array, key: Row) -> int:
    """Returns the key's place among keys in rising order, or -1."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] == key:
            return middle
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return -1


@part
def changed(count: float, amount: float, scale: float) -> float:
    count += amount
    return 0.0 if amount < 0 and count * scale < RESIDUE else count
