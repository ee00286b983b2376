"""Tenants beside one pooled model, a model each, and Vowpal Wabbit with the tenant crossed in.

The tenants are synthetic: each event of a public stream is dealt to one at random.
"""

import json
import random
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import Bench, Event, ratios, run
from benchmarks.peers import Wabbit, wabbit_features
from tests.support.engine import Stream

TEAMS, MANY_TENANTS, MANY_EVENTS, FIRST = 5, 10_000, 1_000_000, 20


def accuracy(bench: Bench) -> Iterator[str]:
    yield "| Case | stream-nb | One pooled model | A model each | Vowpal Wabbit, crossed |"
    yield "|---|---:|---:|---:|---:|"
    for name in ("sms", "enron1"):
        events = bench.events(name)
        five, half = _dealt(events, 5), len(events) // 2
        yield _row(f"{name}, 5 agree", five)
        yield _row(f"{name}, 200 agree", _dealt(events, 200))
        other = dict(zip(classes := _classes(five), classes[::-1], strict=True))
        flipped = [
            own | {"label": other[own["label"]]} if own["tenant"] == 0 else own for own in five
        ]
        yield _row(f"{name}, four of the 5", five, lambda _, own: own["tenant"] != 0)
        yield _row("the same when the fifth flips", flipped, lambda _, own: own["tenant"] != 0)
        new = [own | {"tenant": 5 + number // FIRST} for number, own in enumerate(five[half:])]
        yield _row(
            f"{name}, new tenants' first {FIRST}", five[:half] + new, lambda n, _, h=half: n >= h
        )
    chance, three = random.Random(1), _dealt(bench.events("banking77"), 3)
    teams = [{name: f"team{chance.randrange(TEAMS)}" for name in _classes(three)} for _ in range(3)]
    routed = [own | {"label": teams[own["tenant"]][own["label"]]} for own in three]
    yield _row(f"banking77, 3 send it to {TEAMS} teams, each in its own way", routed)


def scale(bench: Bench) -> Iterator[str]:
    count, chance = bench.scaled(MANY_EVENTS), random.Random(0)
    plain = bench.write("plain.jsonl", bench.lines("sms", count))
    lines = (
        b'{"tenant": %d, %s' % (chance.randrange(MANY_TENANTS), own[1:])
        for own in bench.lines("sms", count)
    )
    tenanted, classes = (
        bench.write("tenants.jsonl", lines),
        ("--set=classes.ham=", "--set=classes.spam="),
    )
    without, ours = bench.rounds(
        lambda: run("replay", plain, *classes, "--json"),
        lambda: run("replay", tenanted, *classes, "--json", "--set=events.tenant=tenant"),
    )
    assert json.loads(ours[0].output)["learned"] == count
    speed = ratios((own.seconds for own in without), (own.seconds for own in ours), 2)
    yield (
        f"{MANY_TENANTS:,} tenants and {count:,} messages: {speed} of the speed without tenants, "
        f"{1e6 * ours[0].seconds / count:.0f} µs an event, and {ours[0].peak_mb:,.0f} MB"
    )


def _dealt(events: list[Event], tenants: int) -> list[Event]:
    chance = random.Random(0)
    return [
        {"features": own["features"], "label": own["label"], "tenant": chance.randrange(tenants)}
        for own in events
    ]


def _classes(events: list[Event]) -> list[str]:
    return sorted({event["label"] for event in events})


def _row(
    title: str, events: list[Event], counts: Callable[[int, Event], bool] = lambda *_: True
) -> str:
    classes = dict.fromkeys(_classes(events), "")

    def guesses(own: list[Event], **sections: object) -> list[str]:
        return [answer["label"] for answer in Stream(classes=classes, **sections).send(*own)]

    each = np.empty(len(events), object)
    for tenant in {event["tenant"] for event in events}:
        places = [number for number, event in enumerate(events) if event["tenant"] == tenant]
        each[places] = guesses([events[place] for place in places])
    ours, truths = guesses(events, events={"tenant": "tenant"}), [own["label"] for own in events]
    chosen = np.array([counts(number, event) for number, event in enumerate(events)])
    columns = ours, guesses(events), each, list(_crossed(events))
    shares = ((np.array(column, object) == truths)[chosen].mean() for column in columns)
    return f"| {title} | {' | '.join(f'{share:.2%}' for share in shares)} |"


def _crossed(events: list[Event]) -> Iterator[str]:
    model = Wabbit(
        _classes(events),
        "-q tw",
        lambda own: f"w {wabbit_features(own['features'])} |t {own['tenant']}_",
    )
    for event in events:
        shares = model.predict(event)
        yield max(shares, key=shares.__getitem__)
        model.learn(event, event["label"])
