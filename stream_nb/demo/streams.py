"""What the demo feeds: River's Phishing set, a synthetic stream, or the user's log."""

import csv
import gzip
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from itertools import chain
from typing import Any

import msgspec

from stream_nb.backtest.simulation import Simulation, simulate
from stream_nb.demo.mixing import Delivery, Item, can_split
from stream_nb.demo.tickets import tickets
from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Kind
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings
from stream_nb.sources import RecordBatch, open_log

DRIFT_EVENTS = 2000
SIMULATED_TICKETS = 400

_DRIFT_RATE = 500
_BACKLOG = 150  # tickets that come at once after those
_TICKET_RATE, _TICKET_SECONDS = 100, 1.0  # at first, and later between two
_LOG_RATE = 2000
_READ_AHEAD_RECORDS = 30_000
_READ_AHEAD_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Stream:
    title: str
    about: str
    items: Iterator[Item]
    deliveries: tuple[Delivery, ...]  # labelled events take these in turn
    size: int | None = None  # where known, the items are spread over the time
    rate: float = _LOG_RATE  # items a second otherwise
    endless: bool = False
    truths: Mapping[str, str] | None = None  # under review: by id, for the simulated reviewer
    warnings: Sequence[str] = field(default_factory=list)  # grows as the items are read


def phishing(settings: Settings) -> Stream:
    # Importing river.datasets takes seconds.
    packed = (resources.files("river") / "datasets" / "phishing.csv.gz").read_bytes()
    keys, events = settings.events, []
    for number, row in enumerate(csv.DictReader(gzip.decompress(packed).decode().splitlines()), 1):
        label = "phishing" if row.pop("is_phishing") == "1" else "legitimate"
        features = {name: float(value) for name, value in row.items()}
        events.append({keys.id: f"site-{number}", "features": features, keys.label: label})
    return Stream(
        f"{len(events):,} real websites, phishing or legitimate",
        "Data: Website Phishing (Abdelhamid, Ayesh and Thabtah; UCI), as River ships it.",
        _records(events, "phishing"),
        ("inline", "late", "inline", "late", "never"),
        size=len(events),
    )


def for_review(settings: Settings) -> Stream:
    """Returns unlabelled tickets: first some for the simulated reviewer, then some for people."""
    truths: dict[str, str] = {}

    def items() -> Iterator[Item]:
        for number, (features, team) in enumerate(tickets(), 1):
            event = {settings.events.id: f"ticket-{number}", "features": features}
            if number <= SIMULATED_TICKETS:
                truths[f"ticket-{number}"] = team
            yield Record(msgspec.json.encode(event), "tickets", number)
            if number >= SIMULATED_TICKETS + _BACKLOG:
                yield None
                time.sleep(_TICKET_SECONDS)

    about = f"Data: synthetic. A simulated reviewer answers for the first {SIMULATED_TICKETS}."
    title = "synthetic tickets, with a review queue"
    return Stream(title, about, items(), ("never",), rate=_TICKET_RATE, endless=True, truths=truths)


def drifting(settings: Settings) -> Stream:
    events = simulate(Simulation(classes=3, drift=DRIFT_EVENTS), keys=settings.events)
    # The simulator's clock would overtake the real one, so the records' timestamps stand in.
    untimed = (event | {settings.events.time: None} for event in events)
    return Stream(
        "a synthetic stream that drifts",
        f"Data: synthetic, with a new distribution every {DRIFT_EVENTS:,} events.",
        _records(untimed, "synthetic"),
        ("inline", "late"),
        rate=_DRIFT_RATE,
        endless=True,
    )


def from_log(name: str, settings: Settings) -> Stream:
    """Returns a user's log as a stream.

    It reads the start at once, to learn the size and to refuse a useless log before any wait.
    """
    log, builder = open_log([name], settings, need_label=True), EventBuilder(settings)
    batches = log.batches()
    head: list[Item] = []
    first_fault: Rejection | None = None
    count = usable = held = 0
    as_it_is = False  # the log has events to predict, or its labels cannot be taken out
    size = None
    for batch in batches:
        events, undecoded = builder.build(batch.records)
        head += _items(batch)
        count += len(batch.records) + len(batch.rejections)
        held += sum(len(record.value) for record in batch.records)
        usable += len(events)
        as_it_is |= any(event.kind == Kind.UNLABELLED for event in events)
        as_it_is |= any(not can_split(event.record, settings) for event in events[:1])
        first_fault = first_fault or next(chain(batch.rejections, undecoded), None)
        may_wait = usable and not log.rereadable
        if may_wait or count > _READ_AHEAD_RECORDS or held > _READ_AHEAD_BYTES:
            break
    else:
        size = count
    if not usable:
        raise InputError(
            f"found no usable event in the log; the first fault is {first_fault}"
            if first_fault
            else "the log holds no events"
        )
    log.warnings.extend(builder.warnings)
    return Stream(
        "standard input" if name == "-" else name,
        "" if as_it_is else "Every second label was sent late, to give events to predict.",
        chain(head, chain.from_iterable(map(_items, batches))),
        ("inline",) if as_it_is else ("inline", "late"),
        size=size,
        warnings=log.warnings,
    )


def _items(batch: RecordBatch) -> list[Item]:
    return [*batch.rejections, *batch.records, None]


def _records(events: Iterable[dict[str, Any]], source: str) -> Iterator[Record]:
    for number, event in enumerate(events, 1):
        yield Record(msgspec.json.encode(event), source, number)
