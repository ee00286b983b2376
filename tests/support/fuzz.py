"""Seeded fuzzing of all that reads untrusted bytes. Anything but a result or a refusal is a bug.

python -m tests.support.fuzz [ROUNDS] [SEED]
"""

import json
import math
import random
import sys
from collections import Counter

import msgspec
import numpy as np
import zstandard

from stream_nb.changelog import commits as stored_commits
from stream_nb.changelog.progress import Progress
from stream_nb.engine.store.records import split, unpack
from stream_nb.errors import InputError
from stream_nb.model.input.features import pack
from stream_nb.model.store import saved
from stream_nb.storage import encoding
from tests.support.engine import Stream, remembered_ids
from tests.support.events import as_they_arrive

FEATURES = {
    "text": {"type": "text", "counting": "bernoulli"},
    "words": {"type": "text", "counting": "complement", "tokenizer": "words"},
    "visits": {"type": "poisson"},
    "new": {"type": "boolean", "prior": {"true": 1, "false": 2}},
    "pair": {"type": "joint", "fields": ["new", "code"]},
}
_NAMES = (*FEATURES, "code", "amount", "other", "", "pair\x1fnew", "é" * 700)
_NUMBERS = (
    0,
    1,
    -1,
    2,
    255,
    -33,
    2**31,
    2**63,
    -(2**63),
    1e-320,
    0.5,
    1e9,
    1e308,
    -1e308,
    math.nan,
)
_ALPHABETS = (
    (0, 128),
    (48, 58),
    (97, 100),
    (0x80, 0x700),
    (0xE00, 0xE80),
    (0x2000, 0x3100),
    (0, 0x110000),
)


def _stream(rng):
    model = {
        "smoothing": rng.choice(["proportional", "laplace", "mle"]),
        "calibrate": rng.random() < 0.7,
        "half_life": rng.choice([None, 1, "1s"]),
        "max_vocabulary": rng.choice([1, 40, 500]),
        "max_category_values": rng.choice([1, 500]),
        "max_fields": rng.choice([3, 50]),
        "max_tokens": rng.choice([1, 7, 500]),
    }
    stream = Stream(model=model, features=FEATURES, predictions={"explain": True})
    events = [it | {"time": n} for n, it in enumerate(as_they_arrive(15, rng.randrange(99), 3))]
    stream.send(*events, *(_event(rng) for _ in range(8)))
    return stream


def _text(rng):
    alphabets = rng.sample(_ALPHABETS, 2)
    length = rng.choice([0, 1, 5, 40, 300])
    return "".join(chr(rng.randrange(*rng.choice(alphabets))) for _ in range(length))


def _value(rng, depth=2):
    kind = rng.randrange(7 if depth else 5)
    if kind == 5:
        return [_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 6:
        return {rng.choice(_NAMES): _value(rng, depth - 1) for _ in range(rng.randrange(4))}
    return (
        _text(rng),
        _text(rng),
        rng.choice(_NUMBERS),
        rng.choice(_NUMBERS),
        rng.choice([True, False, None]),
    )[kind]


def _event(rng):
    event = {"id": rng.randrange(5), "time": rng.choice([20, 21, 5000, *_NUMBERS])}
    if rng.random() < 0.8:
        event["features"] = {name: _value(rng) for name in rng.sample(_NAMES, rng.randrange(4))}
    if rng.random() < 0.6:
        event["label"] = rng.choice(["ham", "spam", "other"])
    if rng.random() < 0.2:
        event[rng.choice(["id", "label", "time", "retract", "features"])] = _value(rng)
    return event | ({"retract": True} if rng.random() < 0.1 else {})


def _garbled(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        start = rng.randrange(len(data) + 1)
        size = rng.choice([1, 1, 4, 8])
        data[start : start + size] = rng.choice(
            [rng.randbytes(size), bytes(size), b"\xff" * size, b""]
        )
    return bytes(data)


def _damaged(rng, value):
    """Changes one leaf, so that the damage gets past the checksum and most often the types."""
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = _damaged(rng, value[key])
        return value
    if isinstance(value, bytes):
        return _garbled(rng, value)
    if isinstance(value, str):
        return rng.choice(["text", "gaussian", "binned", "member", "poisson", "ham", "amount", ""])
    return rng.choice([None, True, [], *_NUMBERS])


def _stored(rng, kind, value):
    tree = msgspec.msgpack.decode(zstandard.decompress(encoding.encode(kind, value)[10:]))
    data = encoding.encode(kind, _damaged(rng, tree))
    return _garbled(rng, data) if rng.random() < 0.05 else data


def _use(stream, rng):
    """Whatever was accepted must go on to give sound answers, and be saved again."""
    labels = [{"id": event_id, "label": "spam"} for event_id in remembered_ids(stream.store)]
    events = [it | {"time": 30} for it in as_they_arrive(6, rng.randrange(99))]
    _check(stream.send(*labels, *events, *(_event(rng) for _ in range(4))))
    for table in stream.model.keyed.values():
        for row in range(len(table)):
            table.spelling(row)
    saved.dumps(stream.model)


def _check(predictions):
    for prediction in predictions:
        msgspec.json.encode(prediction)
        if prediction["label"] is None:
            assert prediction["reason"]
        else:
            assert math.isclose(sum(prediction["probabilities"].values()), 1), prediction


def records(rng):
    stream = _stream(rng)
    values = [json.dumps(_event(rng)).encode() for _ in range(40)]
    _check(
        stream.send(*(_garbled(rng, it) if rng.random() < 0.3 else it for it in values), batch=9)
    )
    saved.restore(saved.parse(saved.dumps(stream.model)))


def packed_features(rng):
    stream = _stream(rng)
    packed = pack(
        {"other": _text(rng).encode(errors="replace").decode(), "amount": 1.5, "text": "a b"}
    )
    steps = stream.model.steps()
    steps.learn(_garbled(rng, packed), 0, 20, calibrates=True)
    stream.model.apply(steps)
    _use(stream, rng)


def model_files(rng):
    data = _stored(rng, encoding.MODEL, saved.export(_stream(rng).model))
    _use(Stream(saved.restore(saved.parse(data))), rng)


def commits(rng):
    source = _stream(rng)
    commit = stored_commits.commit_of(Progress(), source.results[0], 1000)
    commit = encoding.decode(encoding.COMMIT, _stored(rng, encoding.COMMIT, commit), type(commit))
    stream = Stream(**source.model.settings.model_dump(include={"model", "features"}))
    stored_commits.teach(stream.engine.models, 0, [commit])
    windows = stream.engine.partition(0).windows
    stored_commits.change_windows(windows, commit.windows, stream.engine.models)
    for calibration in commit.calibrations.values():
        stream.model.fit()
        stream.model.calibration.adopt(calibration, stream.model.classes.keys)
    _use(stream, rng)


def remembered_events(rng):
    stream = _stream(rng)
    log = rng.choice([log for log in stream.store.logs if log.extent.end > log.extent.first])
    stored = log.read(np.arange(log.extent.first, log.extent.end)).apart()
    table = unpack(split(_garbled(rng, rng.choice(stored))))
    table.rows["written"] = 1
    stream = Stream(**stream.model.settings.model_dump(include={"model", "features"}))
    stream.store.write(table)
    _use(stream, rng)


def main(rounds=150, seed=0):
    tally = Counter()
    for target in (records, packed_features, model_files, commits, remembered_events):
        for number in range(seed, seed + rounds):
            try:
                target(random.Random(number))
                tally[f"{target.__name__} accepted"] += 1
            except InputError:
                if target is records:
                    raise
                tally[f"{target.__name__} refused"] += 1
            except Exception as error:
                error.add_note(f"in {target.__name__}, with seed {number}")
                raise
    print(json.dumps(tally))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
