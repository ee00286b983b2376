"""Holds the cases, and knows which of them wait and what each reviewer has said.

They lie in a temporary database, which goes to an unnamed file when it outgrows its cache. It is
built anew at each start, so there is nothing to repair after a crash.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from stream_nb.engine.selection import Selector
from stream_nb.events.event import Id
from stream_nb.review.cases import Case, Verdict

_RECENT_AUDITS = 200
_TABLES = """
    PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; PRAGMA cache_size = -100000;
    CREATE TABLE cases (
        id, part, log, number, version, level, is_asked, data, PRIMARY KEY (id, part, log)
    );
    CREATE INDEX by_place ON cases (part, log, number);
    CREATE INDEX unasked ON cases (part, log, number) WHERE NOT is_asked;
    CREATE TABLE verdicts (
        id, source, label, time, serial, is_audited, as_served, as_others, PRIMARY KEY (id, source)
    );
    CREATE INDEX by_source ON verdicts (source, time, serial);
    CREATE INDEX audits ON verdicts (time, serial) WHERE is_audited;
"""
_NOTE_VERDICT = """
    INSERT INTO verdicts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET
    serial = CASE WHEN label = ?3 THEN serial ELSE ?5 END,
    label = ?3, time = ?4, is_audited = ?6, as_served = ?7, as_others = ?8
"""

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Case).decode


class Place(NamedTuple):
    """Where a group stores a case. While an event moves, it may be in two places."""

    partition: int = 0
    log: int = 0
    number: int = 0
    version: int = 0
    level: int = 0


class Agreement(NamedTuple):
    agreed: int
    of: int


class Reviewer(NamedTuple):
    name: str
    labels: int
    with_model: Agreement
    with_others: Agreement


class Queue:
    """One thread at a time may use it. With a `tenant`, it takes no other's cases."""

    def __init__(self, tenant: str | None = None) -> None:
        self._tenant = tenant
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)
        self._serials = count()
        self._unconfirmed: dict[str, list[Verdict]] = {}
        self.selector = Selector(self._features)

    def get(self, key: str) -> Case | None:
        """Returns the case as it will be once the expected answers have been learned."""
        case, expected = self._stored(key), self._unconfirmed.get(key)
        if case is None or not expected:
            return case
        return replace(case, history=case.history + expected, label=expected[-1].label)

    def partition_of(self, key: str) -> int | None:
        row = self._database.execute("SELECT part FROM cases WHERE id = ?", (key,)).fetchone()
        return int(row[0]) if row else None

    def put(self, cases: Iterable[tuple[Case, Place]]) -> None:
        for case, place in cases:
            if self._tenant not in (None, case.tenant):
                continue
            if case.id in self._unconfirmed:
                self._confirm(case)
            row = case.id, *place, case.is_asked, _encode(case)
            self._database.execute("REPLACE INTO cases VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            self._refresh(case.id)

    def expect(self, key: str, verdict: Verdict) -> None:
        """Takes an answer that is durable, and that the group has yet to learn."""
        self._unconfirmed.setdefault(key, []).append(verdict)
        self._refresh(key)

    def remove(self, partition: int, log: int, numbers: list[int]) -> None:
        condition = "part = ? AND log = ? AND number IN (SELECT value FROM json_each(?))"
        self._delete(condition, partition, log, str(numbers))

    def trim(self, partition: int, log: int, before: int, *, level: int | None = None) -> None:
        """Removes a log's earlier cases, or only those of one level."""
        condition = "part = ?1 AND log = ?2 AND number < ?3 AND level = coalesce(?4, level)"
        self._delete(condition, partition, log, before, level)

    def trim_unasked(self, partition: int, log: int, before: int) -> None:
        self._delete("part = ? AND log = ? AND number < ? AND NOT is_asked", partition, log, before)

    def answered_by(self, source: str | None, most: int = -1) -> Iterator[Case]:
        """Gives the cases with this source's label, or with anyone's. The latest come first."""
        whose = "" if source is None else "WHERE source = ?1"
        query = f"SELECT id FROM verdicts {whose} ORDER BY time DESC, serial DESC LIMIT ?2"
        keys = dict.fromkeys(key for (key,) in self._database.execute(query, (source, most)))
        return filter(None, map(self.get, keys))

    def labels_by(self, source: str) -> int:
        query = "SELECT count(*) FROM verdicts WHERE source = ?"
        return int(self._database.execute(query, (source,)).fetchone()[0])

    def reviewers(self) -> list[Reviewer]:
        rows = self._database.execute(
            """SELECT source, count(*), total(as_served), count(as_served), total(as_others),
            count(as_others) FROM verdicts GROUP BY source ORDER BY count(*) DESC, source"""
        )
        return [
            Reviewer(name, labels, Agreement(int(right), served), Agreement(int(same), shared))
            for name, labels, right, served, same, shared in rows
        ]

    def audit(self) -> Agreement:
        """Says how often the model was right on the latest audited events."""
        right, served = self._database.execute(
            """SELECT total(as_served), count(as_served) FROM (SELECT as_served FROM verdicts
            WHERE is_audited ORDER BY time DESC, serial DESC LIMIT ?)""",
            (_RECENT_AUDITS,),
        ).fetchone()
        return Agreement(int(right), served)

    def _stored(self, key: Id) -> Case | None:
        query = "SELECT data FROM cases WHERE id = ? ORDER BY version DESC, log DESC LIMIT 1"
        row = self._database.execute(query, (key,)).fetchone()
        return _decode(row[0]) if row else None

    def _features(self, keys: list[Id]) -> list[bytes]:
        return [case.features for case in map(self._stored, keys) if case]

    def _confirm(self, case: Case) -> None:
        """Stops expecting the answers that this version of the case is the first to show."""
        expected, before = self._unconfirmed[case.id], self._stored(case.id)
        for verdict in case.history:
            is_new = before is None or verdict not in before.history
            # The group ignores an answer that is sent twice in a row.
            while is_new and expected and expected[0][:2] == verdict[:2]:
                del expected[0]
        if not expected:
            del self._unconfirmed[case.id]

    def _delete(self, condition: str, *values: int | str | None) -> None:
        found = self._database.execute(f"SELECT id FROM cases WHERE {condition}", values).fetchall()
        if found:
            self._database.execute(f"DELETE FROM cases WHERE {condition}", values)
        for (key,) in found:
            self._refresh(key)

    def _refresh(self, key: str) -> None:
        case, database = self.get(key), self._database
        if case and case.is_waiting:
            self.selector.add(
                key, is_audited=case.is_audited, is_ready=case.is_ready, tenant=case.tenant
            )
        else:
            self.selector.remove(key)
        verdicts = case.verdicts if case and case.label is not None else {}
        known = database.execute("SELECT source FROM verdicts WHERE id = ?", (key,)).fetchall()
        for source in {source for (source,) in known} - verdicts.keys():
            database.execute("DELETE FROM verdicts WHERE id = ? AND source = ?", (key, source))
        for source, label, time in verdicts.values():
            assert case
            others = {other.label for other in verdicts.values() if other.source != source}
            as_served = None if case.served is None else case.served == label
            agreement = as_served, others == {label} if others else None
            row = key, source, label, time, next(self._serials), case.is_audited, *agreement
            database.execute(_NOTE_VERDICT, row)
