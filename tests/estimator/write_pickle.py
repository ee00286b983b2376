"""Writes a release's pickle of a classifier, with that release's own answers.

PYTHONPATH=RELEASE python tests/estimator/write_pickle.py tests/fixtures/vN
"""

import inspect
import json
import pickle
import sys
from pathlib import Path

from stream_nb import NaiveBayes

WORDS = {True: "win cash now 당첨 £100 free", False: "see you at lunch 회의 today"}


def example(number):
    label = number % 3 == 0
    words = WORDS[label].split()[number % 4 :] + WORDS[not label].split()[: number % 3]
    values = {"code": number % 5, "links": number % 4 + label, "size": number % 7 + 1.5 * label}
    return {"text": " ".join(words), **values}, label


def answers(model):
    """Predicts, and goes on learning. The last time is a wild one, which the model must doubt."""
    found = []
    for number, time in enumerate([1.7e9 + 200_000, None, 1.7e9 + 300_000, 3e9, None]):
        features, label = example(41 + number)
        found.append(model.predict_proba_one(features)[True])
        if time is not None:
            model.learn_one(features, label, time)
    return found


if __name__ == "__main__":
    options = {"half_life": "1d", "max_vocabulary": 10_000}
    if "thresholds" in inspect.signature(NaiveBayes).parameters:
        options |= {"rule": "threshold", "thresholds": {True: 0.9}, "otherwise": "review"}
    model = NaiveBayes({"code": "category", "links": "poisson"}, **options)
    for number in range(40):
        model.learn_one(*example(number), 1.7e9 + 3600 * number)
    folder, pickled = Path(sys.argv[1]), pickle.dumps(model)
    (folder / "estimator.pickle").write_bytes(pickled)
    expected = answers(pickle.loads(pickled))
    (folder / "estimator.json").write_text(json.dumps(expected) + "\n")
