"""What the model asks of a family. One instance holds the counts of all the family's fields.

Fields and classes are numbered by the model, so a family's arrays have room for every field.
"""

import enum
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.errors import StateError
from stream_nb.model.input import scalars
from stream_nb.model.layout import Row, Work
from stream_nb.settings.model import FeatureSettings, ModelSettings
from stream_nb.storage.encoding import from_bytes, require

if TYPE_CHECKING:
    from stream_nb.model.input.listed_priors import ListedPriors

Description = dict[str, Any]
Stored = dict[str, Any]
Shape = TypeVar("Shape")

SLACK = 1e-6  # of one fresh label: what rounding may leave of an unlearned one
TAILS = np.array([0.025, 0.975])  # of a 95% interval


class Context(NamedTuple):
    """What a family knows of its model."""

    number: int  # marks the family's own fields
    settings: ModelSettings
    listed: "ListedPriors"
    edition: int  # of the tokenizer
    field_types: Callable[[], list[str]] = list  # gives each field's
    descriptions: tuple[tuple[str, ...], ...] = ()  # of the classes in the first columns
    field_keys: Callable[[], Array] = partial(np.zeros, 0, np.uint64)


class Size(NamedTuple):
    part: str  # what the cap bounds, as metrics name it
    used: int
    cap: int
    hits: int


class Origin(enum.Enum):
    """Whose updates some stored counts came from, which decides what can be unlearned from them."""

    SAVED = enum.auto()  # this model's, as it was saved
    RELEARNED = enum.auto()  # this model's, counted again
    OTHER = enum.auto()  # another model's


class Placing(NamedTuple):
    """Where stored counts go. A field or a class that is left out has the number -1."""

    fields: Array  # by stored field: ours, if this family counts it
    columns: Array  # by stored class: ours, which several may share
    factor: float  # from the stored units to ours
    origin: Origin
    serials: Mapping[int, int]  # the updates that each source has given to our model
    scale: float  # from our units to today's

    def by_column(self, stored: Array, classes: int) -> Array:
        """Returns rows of stored counts in our columns and our units."""
        if np.array_equal(self.columns, np.arange(classes)):
            return stored * self.factor
        counts = np.zeros((len(stored), classes))
        for theirs, ours in enumerate(self.columns.tolist()):
            if ours >= 0:
                counts[:, ours] += stored[:, theirs] * self.factor
        return counts


class Now(NamedTuple):
    """Stands in for a step, where a kernel's formula is used outside a batch."""

    scale: float
    live: int


class Inquiry(NamedTuple):
    """One field to describe."""

    field: int
    type: str
    options: FeatureSettings
    fields: Array  # every field's traits, as records
    now: Now
    columns: dict[str, int]  # the classes to show
    top: int  # how many values to show

    @property
    def traits(self) -> Row:
        return self.fields[self.field]


class Example(NamedTuple):
    """One scored event that someone wants to unlearn. Weights are in today's units."""

    work: Work
    column: int
    weight: float
    others: float  # the weight of the class's other labels
    scale: float


class Family(Protocol):
    name: ClassVar[str]  # in a saved model
    counts_other_fields: ClassVar[bool] = False  # as well as its own

    def __init__(self, context: Context) -> None: ...

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        """Returns whether this family counts such a field."""

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        """Returns the conversion that a declared field applies to its values."""
        return scalars.AS_CATEGORY

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        """Returns the columns of the field's row that the tokenizer and the kernel need."""

    @classmethod
    def most_bytes(cls, settings: ModelSettings, classes: int) -> int:
        """Returns the most memory that the family can take under these caps."""

    def fit(self, fields: int, classes: int) -> None:
        """Makes room for so many fields and classes. It is first called once there is a field."""

    def sweep(self, work: Work, first: int, end: int, serials: Mapping[int, int]) -> None:
        """Writes the evidence of each step's values and then counts them, one step at a time."""

    def decay(self, factor: float) -> None:
        """Multiplies every count."""

    def counted(self) -> Array:
        """Returns the fields that have any count."""

    def export(self, fields: Array, columns: Array) -> Stored:
        """Returns the counts of these fields and classes, numbered in that order."""

    def add(self, stored: Stored, placing: Placing) -> None:
        """Adds what `export` gave, which may since have been damaged."""

    def describe(self, inquiry: Inquiry) -> Description:
        """Describes one field's counts, and the distributions that score it."""

    def lacking(self, example: Example) -> list[int]:
        """Returns the fields whose counts show that the example was never learned."""

    def size(self) -> Size | None:
        """Returns how full the table is, or None if it has no cap of its own."""


def parsed(stored: Stored, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(stored, shape, builtin_types=(bytes,))
    except msgspec.ValidationError:
        raise StateError("it is corrupt: a table has the wrong shape") from None


def stored_sums(data: bytes, *shape: int) -> Array:
    sums = from_bytes(data, "<f8", *shape)
    require(np.abs(sums).max(initial=0) < 1e290, "a sum is impossible")
    return sums


def stored_counts(data: bytes, dtype: str, *shape: int) -> Array:
    counts = from_bytes(data, dtype, *shape)
    limit = 2**52 if dtype == "<i8" else 1e60
    require(0 <= counts.min(initial=0) <= counts.max(initial=0) < limit, "a count is impossible")
    return counts
