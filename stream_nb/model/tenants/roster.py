"""Which tenants there are, how many labels each has, and how each stands to the shared model."""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from stream_nb import tenancy
from stream_nb.compiled import Array
from stream_nb.model.calibration import sharing
from stream_nb.model.layout import resized
from stream_nb.storage.encoding import from_bytes, require

# What calibration has learned of a tenant. It is no sum, so its latest writer wins.
STANDING = ["leads", "chance", "is_withheld"]
TENANT = np.dtype(
    [
        ("key", "<u8"),
        ("leads", "<f8", sharing.HEADS),  # how each head has fared on its labels, as log-odds
        ("chance", "<f8"),  # likewise for a blind guess, against the shared head
        ("is_withheld", "<f8"),  # 1 while the shared counts take its labels only faintly
        ("labels", "<i8"),
        ("withheld_labels", "<i8"),
        ("unlearned", "<i8"),  # labels, whose say in its standing cannot be subtracted
        ("has_changed", "<i8"),  # its standing has, since the last commit
    ]
)

_DISSENTS, _AGREES = 3.0, -8.0  # as the log-odds that a tenant does better alone
_BEATS_GUESSING = -3.0
_LEAST_AGREEING, _MANY_UNLEARNED = 2, 4
# The gaps between decisions are about a 64th of the labels so far, and from 2 to 1,024.
_SHARE_BITS, _WIDEST_BITS = 6, 10
_ASCII = 0x7F7F7F7F7F7F7F7F  # a key doubles as a row's spelling, which must be text


class SavedTenants(msgspec.Struct):
    path: str  # the setting events.tenant
    names: list[str]
    rows: bytes


class Roster:
    """Numbers the tenants from 1. Number 0 stands for a stranger, who stays without labels."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.names = [""]
        self._numbers = {b"": 0}  # by prefix
        self._by_key: dict[int, int] = {}
        self._rows = np.zeros(16, TENANT)
        self.rows = self._rows[:1]

    def __len__(self) -> int:
        return len(self.names) - 1

    def number(self, name: str | None) -> int:
        return self._numbers.get(tenancy.prefix(name), 0) if name else 0

    def add(self, name: str) -> int:
        if not (number := self.number(name)):
            number, digest = len(self.names), hashlib.blake2b(name.encode(), digest_size=8).digest()
            key = int.from_bytes(digest) & _ASCII | 1
            self.names.append(name)
            self._numbers[tenancy.prefix(name)] = self._by_key[key] = number
            if number == len(self._rows):
                self._rows = resized(self._rows, 2 * number)
            self.rows = self._rows[: number + 1]
            self.rows["key"][number] = key
        return number

    def numbers(self, features: list[bytes], teaches: Array | None = None) -> Array:
        """Returns each event's tenant. Any that is new is added, if its event `teaches`."""
        known, marker = self._numbers.get, tenancy.MARKER
        found = [known(own[: 2 + own[1]], 0) if own[0] == marker else 0 for own in features]
        numbers, before = np.array(found, np.int32), len(self)
        for place in () if teaches is None else np.flatnonzero(teaches & (numbers == 0)).tolist():
            if name := tenancy.tenant_of(features[place]):
                self.add(name)
        # A new tenant's other steps need its number too, such as one that unlearns.
        return self.numbers(features) if len(self) > before else numbers

    def decide(self) -> None:
        """Withholds the labels of tenants that contradict what most of the others agree on.

        Where tenants just differ, there is no shared view to protect, and none is withheld.
        """
        rows = self.rows
        alone, chance = sharing.odds_of_going_alone(rows["leads"]), rows["chance"]

        def are_most(chosen: Array) -> bool:
            is_majority = 2 * rows["labels"][chosen].sum() > rows["labels"][~outliers].sum()
            return bool(np.count_nonzero(chosen) >= _LEAST_AGREEING and is_majority)

        # Labels that are worse than guesses have no vote, however many there are.
        outliers = chance > sharing.WORSE_THAN_GUESSES
        follow = chance < _BEATS_GUESSING
        withheld = outliers & are_most(follow)
        withheld |= (alone > _DISSENTS) & are_most(follow & (alone < _AGREES))
        rows["has_changed"] |= withheld != rows["is_withheld"]
        rows["is_withheld"] = withheld

    def changes(self) -> bytes:
        """Returns the standings that have changed since the last call, for the other workers."""
        (changed,) = np.nonzero(self.rows["has_changed"])
        self.rows["has_changed"][changed] = 0
        return self.rows[changed].tobytes()

    def adopt(self, changes: bytes) -> None:
        theirs = _sound(changes, -1)
        numbers = np.array([self._by_key.get(key, 0) for key in theirs["key"].tolist()], int)
        for column in STANDING:
            self.rows[column][numbers[numbers > 0]] = theirs[column][numbers > 0]
        self.rows["has_changed"][numbers] = 0

    def unsettled(self) -> set[str]:
        """Returns the tenants whose standing is best learned again, or has yet to be learned."""
        chosen = (self.rows["unlearned"] >= _MANY_UNLEARNED) | ~self.rows["leads"].any(axis=1)
        return {self.names[number] for number in np.flatnonzero(chosen).tolist()}

    def take_over(self, other: "Roster", names: Iterable[str]) -> None:
        """Takes the standings that a copy has learned again. Who is withheld is decided later."""
        for name in names:
            if number := self.number(name):
                row = other.rows[other.number(name)]
                self.rows[["leads", "chance", "has_changed"]][number] = (
                    row["leads"],
                    row["chance"],
                    1,
                )

    def forget_standings(self, numbers: Array) -> None:
        for column in STANDING:
            self.rows[column][numbers] = 0

    def export(self, path: str) -> SavedTenants:
        """A tenant without labels leaves no trace."""
        (kept,) = np.nonzero(self.rows["labels"])
        rows = self.rows[kept]
        rows["has_changed"] = 0
        return SavedTenants(path, [self.names[number] for number in kept.tolist()], rows.tobytes())

    def merge(self, saved: SavedTenants) -> None:
        """Adds the labels. A tenant that had some here already keeps its standing."""
        theirs = _sound(saved.rows, len(saved.names))
        sizes = [len(name.encode()) for name in saved.names]
        require(all(0 < size <= tenancy.MAX_TENANT_BYTES for size in sizes), "a tenant has no name")
        numbers = np.array([self.add(name) for name in saved.names], int)
        is_new = self.rows["labels"][numbers] == 0
        for column in STANDING:
            self.rows[column][numbers[is_new]] = theirs[column][is_new]
        for column in ("labels", "withheld_labels", "unlearned"):
            self.rows[column][numbers] += theirs[column]


def are_checkpoints(ticks: Sequence[float] | Array) -> Array:
    """Says before which labels to `decide`, given their numbers, so that batching has no say."""
    counts = np.asarray(ticks).astype(np.int64)
    gaps = 2 ** np.clip(np.frexp(counts)[1] - 1 - _SHARE_BITS, 1, _WIDEST_BITS)
    due: Array = counts % gaps == 0
    return due


def _sound(data: bytes, count: int) -> Array:
    rows: Array = from_bytes(data, "<u8", count, TENANT.itemsize // 8).reshape(-1).view(TENANT)
    are_sound = (np.abs(rows["leads"]) < 1e3).all() and (np.abs(rows["chance"]) < 1e3).all()
    require(are_sound and (rows["labels"] >= 0).all(), "a tenant is impossible")
    return rows
