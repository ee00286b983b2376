import msgspec
import numpy as np
import pytest

from stream_nb.engine.json_lines import PredictionColumns, encode
from stream_nb.records import Record

NAMES = ["spam", "ham", "", "a\nb", 'say "{', ",", "{", "\\", "é", "日本", "%b", "\u2028", "\0"]
NUMBERS = [0.0, 1.0, 0.5, 0.5, 0.25, 1e-7, 5e-324, 1 / 3]


def random_columns(seed, count, class_count, top=None):
    random = np.random.default_rng(seed)

    def names(size):
        pool = NAMES + [f"class {number}" for number in range(size - len(NAMES))]
        return [pool[place] for place in random.permutation(len(pool))[:size]]

    actions, reasons, risky_actions = (names(random.integers(4)) for _ in range(3))
    shape = (count, class_count)
    return PredictionColumns(
        ids=[[None, *NAMES][place] for place in random.integers(len(NAMES) + 1, size=count)],
        classes=names(class_count),
        probabilities=random.choice(NUMBERS, shape),
        shown=random.random(shape) < random.choice([0, 0.05, 0.5, 1], (count, 1)),
        top=top,
        labels=random.integers(-1, class_count, count),
        actions=actions,
        choices=random.integers(-1, len(actions), count),
        learned=random.integers(2**40, size=count),
        model=names(1)[0],
        digest="0123abcd",
        records=[Record(b"", names(1)[0], row, [None, 0, 7][row % 3]) for row in range(count)],
        reasons=reasons,
        reason=random.integers(-1, len(reasons), count),
        audit=random.random(count) < 0.3,
        risky_actions=risky_actions,
        risks=random.choice([*NUMBERS, -2.5, 1e300, np.inf], (count, len(risky_actions))),
        explanations={
            row: {"against": "a\nb", "features": [{"weight": row / 3}]} if row % 2 else None
            for row in random.permutation(count)[: seed % 4].tolist()
        },
    )


def prediction(columns, row):
    """The same prediction, built in the plain way."""
    pairs = zip(columns.classes, columns.probabilities[row].tolist(), strict=True)
    shown = sorted(pair for pair, shows in zip(pairs, columns.shown[row], strict=True) if shows)
    if columns.top is not None and len(shown) > columns.top:
        shown = sorted(shown, key=lambda pair: -pair[1])[: columns.top]
    record = columns.records[row]
    served = {
        "id": columns.ids[row],
        "label": [*columns.classes, None][columns.labels[row]],
        "decision": [*columns.actions, None][columns.choices[row]],
        "probabilities": dict(shown),
        "learned": int(columns.learned[row]),
        "model": columns.model,
        "model_digest": columns.digest,
        "source": {"file": record.source, "line": record.offset}
        if record.partition is None
        else {"topic": record.source, "partition": record.partition, "offset": record.offset},
    }
    if columns.reason[row] >= 0:
        served["reason"] = columns.reasons[columns.reason[row]]
    if columns.audit[row]:
        served["audit"] = True
    if columns.risky_actions and columns.labels[row] >= 0:
        served["risks"] = dict(zip(columns.risky_actions, columns.risks[row].tolist(), strict=True))
    if row in columns.explanations:
        served["explanation"] = columns.explanations[row]
    return served


@pytest.mark.parametrize("top", [None, 1, 3, 77])
@pytest.mark.parametrize("class_count", [0, 1, 2, 5, 77])
@pytest.mark.parametrize("count", [0, 1, 40])
def test_the_lines_equal_those_of_one_object_at_a_time(count, class_count, top):
    for seed in range(8):
        columns = random_columns(seed, count, class_count, top)
        expected = [msgspec.json.encode(prediction(columns, row)) for row in range(count)]
        assert encode(columns).split(b"\n") == [*expected, b""]


def test_a_prediction_is_written_with_its_keys_in_the_documented_order():
    columns = PredictionColumns(
        ids=["m1"],
        classes=["spam", "ham"],
        probabilities=np.array([[0.75, 0.25]]),
        shown=np.array([[True, True]]),
        top=None,
        labels=np.array([0]),
        actions=["block", "review"],
        choices=np.array([1]),
        learned=np.array([12]),
        model="default",
        digest="abc",
        records=[Record(b"", "events", 41, 2)],
        reasons=["too few"],
        reason=np.array([0]),
        audit=np.array([True]),
        risky_actions=["block", "review"],
        risks=np.array([[2.5, 1.0]]),
        explanations={0: None},
    )
    assert encode(columns) == (
        b'{"id":"m1","label":"spam","decision":"review","probabilities":{"ham":0.25,"spam":0.75},'
        b'"learned":12,"model":"default","model_digest":"abc",'
        b'"source":{"topic":"events","partition":2,"offset":41},"reason":"too few","audit":true,'
        b'"risks":{"block":2.5,"review":1.0},"explanation":null}\n'
    )
