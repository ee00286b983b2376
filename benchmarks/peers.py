"""What users run today: River's Naive Bayes, and Vowpal Wabbit's logistic regression."""

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from river import feature_extraction, naive_bayes

from benchmarks.harness import AUDIT_SHARE, THRESHOLD, Event


class RiverText:
    def __init__(self, kind: type = naive_bayes.MultinomialNB) -> None:
        self._model = feature_extraction.BagOfWords() | kind()

    def predict(self, features: Event) -> dict[str, float]:
        return self._model.predict_proba_one(features["text"])

    def learn(self, features: Event, label: str) -> None:
        self._model.learn_one(features["text"], label)


class RiverJoin:
    """Does a worker's job with River: answers events under a review queue, and joins labels."""

    def __init__(self) -> None:
        self._model = RiverText()
        self._waiting: dict[str, Event] = {}
        self.learned = 0

    def take(self, record: bytes) -> bytes | None:
        """Returns an event's prediction as JSON, and None for a label."""
        body = json.loads(record)
        if "features" not in body:
            if (features := self._waiting.pop(body["id"], None)) is not None:
                self._model.learn(features, body["label"])
                self.learned += 1
            return None
        self._waiting[body["id"]] = body["features"]
        probabilities = self._model.predict(body["features"])
        label = max(probabilities, key=probabilities.__getitem__, default=None)
        action = label if probabilities.get(label, 0) >= THRESHOLD else "review"
        audit = action == "review" or zlib.crc32(body["id"].encode()) < AUDIT_SHARE * 2**32
        prediction = {"id": body["id"], "label": label, "probabilities": probabilities}
        return json.dumps(prediction | {"action": action, "audit": audit}).encode()


class RiverTable:
    """River has no mixed model. This is the nearest: Gaussian numbers times counted categories."""

    def __init__(self) -> None:
        self._numbers, self._categories = naive_bayes.GaussianNB(), naive_bayes.MultinomialNB()

    def predict(self, features: Event) -> dict[str, float]:
        numbers, categories = self._split(features)
        by_numbers = self._numbers.predict_proba_one(numbers)
        joint = {
            label: probability * by_numbers[label] / self._categories.p_class(label)
            for label, probability in self._categories.predict_proba_one(categories).items()
        }
        total = sum(joint.values()) or 1
        return {label: value / total for label, value in joint.items()}

    def learn(self, features: Event, label: str) -> None:
        numbers, categories = self._split(features)
        self._numbers.learn_one(numbers, label)
        self._categories.learn_one(categories, label)

    @staticmethod
    def _split(features: Event) -> tuple[Event, Event]:
        numbers = {
            name: value for name, value in features.items() if isinstance(value, int | float)
        }
        return numbers, {
            f"{name}={value}": 1 for name, value in features.items() if isinstance(value, str)
        }


def river_for(event: Event) -> RiverText | RiverTable:
    return RiverText() if "text" in event["features"] else RiverTable()


def river_loop(model: RiverText | RiverTable, lines: Iterable[bytes]) -> list[dict[str, float]]:
    predictions = []
    for line in lines:
        event = json.loads(line)
        predictions.append(model.predict(event["features"]))
        model.learn(event["features"], event["label"])
    return predictions


def wabbit_features(features: Event) -> str:
    words: list[str] = []
    for name, value in features.items():
        if name == "text":
            words += re.findall(r"\w\w+", value.lower())
        elif isinstance(value, str):
            words.append(re.sub(r"[\s:|]", "_", f"{name}={value}"))
        elif value is not None:
            words.append(f"{name}:{value}")
    return " ".join(words)


class Wabbit:
    """Uses default settings. Unlike the others, it must be told the classes in advance."""

    def __init__(
        self, classes: list[str], options: str = "", line: Callable[[Event], str] | None = None
    ) -> None:
        """`line` gives the namespaces of an example, after the first bar."""
        from vowpalwabbit import Workspace

        self._classes, self._binary = classes, len(classes) == 2
        kind = "--link logistic" if self._binary else f"--oaa {len(classes)} --probabilities"
        self._model: Any = Workspace(f"--loss_function logistic {kind} {options} --quiet")
        self._line = line or (lambda features: f" {wabbit_features(features)}")

    def predict(self, features: Event) -> dict[str, float]:
        answer = self._model.predict(f"|{self._line(features)}")
        shares = [1 - answer, answer] if self._binary else answer
        return dict(zip(self._classes, shares, strict=True))

    def learn(self, features: Event, label: str) -> None:
        index = self._classes.index(label)
        target = 2 * index - 1 if self._binary else index + 1
        self._model.learn(f"{target} |{self._line(features)}")


def wabbit_loop(events: list[Event]) -> Iterator[dict[str, float]]:
    model = Wabbit(sorted({event["label"] for event in events}))
    for event in events:
        yield model.predict(event["features"])
        model.learn(event["features"], event["label"])
