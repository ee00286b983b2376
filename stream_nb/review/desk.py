"""Hands cases to reviewers, so that no two have the same one, and takes their answers."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Annotated, Any, NamedTuple

import msgspec

from stream_nb.errors import BadEvent, Unavailable
from stream_nb.model.store import saved
from stream_nb.review import cards, doubts
from stream_nb.review.answers import Answer, taking_back
from stream_nb.review.cases import Case
from stream_nb.review.source import Source

LEASE_SECONDS = 150  # a hidden tab reports only once a minute

_RECLAIM_SECONDS = 3  # after a restart, for the open pages to say what they hold
_LOADING_SECONDS = 60  # that an answer waits for the queue
_MOST_REVIEWERS, _MOST_SKIPPED = 1000, 10_000
_RECENT_ANSWERS, _DOUBTS_SHOWN, _CURVE_POINTS = 20, 50, 200
_DOUBTS_PAUSE = 10  # times as long as it took to work them out, before that is done again

Json = dict[str, Any]


class Visit(msgspec.Struct, forbid_unknown_fields=True):
    """What a page says when it wants a case, and every few seconds while it shows one."""

    tab: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
    reviewer: str | None = None
    server: str | None = None  # the one that it last heard from
    holding: str | None = None  # the case that it shows, or wants to
    revisits: bool = False  # it wants that one even if it has a label
    has_card: bool = False
    skip: str | None = None
    unskip: bool = False
    leaves: bool = False  # it wants none, and gives up the one that it has


class _Lease(NamedTuple):
    case: str
    until: float


class Desk:
    """Any thread may use it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._name, self._began, self._is_restart = secrets.token_hex(8), time.monotonic(), False
        self._leases: OrderedDict[str, _Lease] = OrderedDict()  # by tab, the oldest first
        self._claims: dict[str, _Lease] = {}  # likewise, from while the queue was loading
        self._skipped: OrderedDict[str, dict[str, None]] = OrderedDict()  # by reviewer
        self._curve: dict[int, float] = {}  # the model's confidence, by its number of labels
        self._writing, self._doubting = threading.Lock(), threading.Lock()
        self._doubts: list[doubts.Doubt] = []
        self._doubted: tuple[object, float] = None, 0.0  # for which counts, and until when

    def visit(self, visit: Visit, reviewer: str) -> Json:
        source = self.source
        about = {"title": source.title, "is_live": source.is_live, "trouble": source.trouble}
        about["server"] = self._name
        self._is_restart |= visit.server not in (None, self._name)
        if self._is_restart and not visit.holding:
            time.sleep(max(self._began + _RECLAIM_SECONDS - time.monotonic(), 0))
        if not source.is_ready.is_set():
            if visit.holding and len(self._claims) < _MOST_REVIEWERS:
                self._claims[visit.tab] = _Lease(visit.holding, time.monotonic() + LEASE_SECONDS)
            return about | {"is_loading": True}
        with source.lock:
            while self._claims:
                self._leases.update([self._claims.popitem()])
            skipped = self._skip(reviewer, visit)
            case, model = self._lease(visit, skipped), source.engine.model
            classes = model.classes
            is_known = case and visit.has_card and case.id == visit.holding
            recent = source.queue.answered_by(reviewer, _RECENT_ANSWERS)
            return about | {
                "holding": case and case.id,
                "card": None if is_known or not case else cards.card(case, model, reviewer),
                "classes": sorted(
                    classes.allowed or model.classes_of(case.tenant if case else None)
                ),
                "is_open": not classes.allowed,
                "recent": [_line(own) | {"label": own.verdicts[reviewer].label} for own in recent],
                "progress": self._progress(reviewer, skipped),
            }

    def label(self, answer: Answer) -> None:
        with self._answering():
            self.source.save([answer])

    def take_back(self, key: str, reviewer: str) -> None:
        with self._answering():
            with self.source.lock:
                case = self.source.queue.get(key)
            if case is None:
                raise BadEvent("bad_event", "that event is no longer remembered")
            if answers := list(taking_back(case, reviewer)):
                self.source.save(answers)

    def undo(self, reviewer: str) -> int:
        self._await_queue()
        return self.source.undo(reviewer)

    def overview(self) -> Json:
        self._await_queue()
        ranked, source = self._ranked_doubts(), self.source
        with source.lock:
            cases = ((doubt, source.queue.get(doubt.id)) for doubt in ranked)
            # A label that someone has confirmed is settled, whatever the model thinks.
            open_doubts = (
                _line(case)
                | {"label": doubt.label, "labelled_by": list(case.verdicts)}
                | (
                    {}
                    if case.is_audited
                    else {"guess": doubt.guess, "probability": doubt.probability}
                )
                for doubt, case in cases
                if case and case.label == doubt.label and not _is_confirmed(case)
            )
            return {
                "reviewers": [reviewer._asdict() for reviewer in source.queue.reviewers()],
                "doubts": list(islice(open_doubts, _DOUBTS_SHOWN)),
            }

    @contextmanager
    def _answering(self) -> Iterator[None]:
        self._await_queue()
        with self._writing:
            yield

    def _await_queue(self) -> None:
        source = self.source
        if not source.is_ready.wait(0 if source.trouble else _LOADING_SECONDS):
            raise Unavailable(source.trouble or "the queue is still being read; try again")

    def _skip(self, reviewer: str, visit: Visit) -> dict[str, None]:
        skipped = self._skipped.pop(reviewer, {})
        self._skipped[reviewer] = skipped = {} if visit.unskip else skipped
        if visit.skip is not None and visit.skip in self.source.queue.selector:
            skipped[visit.skip] = None
        for table, most in ((skipped, _MOST_SKIPPED), (self._skipped, _MOST_REVIEWERS)):
            if len(table) > most:
                del table[next(iter(table))]
        return skipped

    def _lease(self, visit: Visit, skipped: dict[str, None]) -> Case | None:
        """A page keeps its case, also across a restart, unless someone else has had it."""
        queue, leases, now = self.source.queue, self._leases, time.monotonic()
        own = leases.pop(visit.tab, None)
        while leases and (next(iter(leases.values())).until < now or len(leases) > _MOST_REVIEWERS):
            leases.popitem(last=False)
        if visit.leaves:
            return None
        taken = {lease.case for lease in leases.values()}
        wanted = visit.holding or (own.case if own and own.case not in skipped else None)
        case = queue.get(wanted) if wanted else None
        if not (case and (visit.revisits or (case.is_waiting and case.id not in taken))):
            key = queue.selector.choose(self.source.engine.model, [*taken, *skipped])
            case = None if key is None else queue.get(str(key))
        if case:
            leases[visit.tab] = _Lease(case.id, now + LEASE_SECONDS)
        return case

    def _progress(self, reviewer: str, skipped: dict[str, None]) -> Json:
        queue, learned = self.source.queue, self.source.engine.model.learned
        selector, roster = queue.selector, self.source.engine.model.tenants
        if tenant := self.source.tenant:
            learned = int(roster.rows["labels"][roster.number(tenant)])
        # A live queue holds the doubtful events, so its confidence says nothing of the stream.
        if selector.confidence is not None and not self.source.is_live:
            self._curve = {labels: own for labels, own in self._curve.items() if labels < learned}
            if len(self._curve) > _CURVE_POINTS:
                self._curve = dict(list(self._curve.items())[::2])
            self._curve[learned] = selector.confidence
        return {
            "waiting": len(selector),
            "audits_waiting": selector.audited,
            "unencoded": selector.unready,
            "skipped": sum(key in selector for key in skipped),
            "learned": learned,
            "yours": queue.labels_by(reviewer),
            "audit": queue.audit(),
            "curve": list(self._curve.items()),
        }

    def _ranked_doubts(self) -> list[doubts.Doubt]:
        source = self.source
        with self._doubting:
            with source.lock:
                model, (before, then) = source.engine.model, self._doubted
                state = model.learned, dict(model.serials)
                if state == before or time.monotonic() < then:
                    return self._doubts
                began, stored = time.monotonic(), saved.export(model)
                cases = source.queue.answered_by(None, doubts.MOST_EXAMINED)
                examples = doubts.examined(cases, model)
            self._doubts = doubts.doubts(saved.restore(stored, model.settings), examples)
            self._doubted = state, began + _DOUBTS_PAUSE * (time.monotonic() - began)
            return self._doubts


def _line(case: Case) -> Json:
    return {"id": case.id, "excerpt": cards.excerpt(case)}


def _is_confirmed(case: Case) -> bool:
    return sum(own.label == case.label for own in case.verdicts.values()) > 1
