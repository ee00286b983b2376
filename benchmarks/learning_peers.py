"""What a user would otherwise build: logistic regression on embeddings, and a random forest."""

import os
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from river import forest
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import Event, chunks

ONLINE_GRID = [("SGD", rate) for rate in (1, 3, 10)] + [("AdaGrad", rate) for rate in (0.3, 1, 3)]
BATCH_GRID = (1, 10, 100)  # scikit-learn's C

_BATCH, _MAX_TOKENS = 32, 128


def online_regression(
    vectors: np.ndarray, labels: Sequence[str], optimizer: str, rate: float
) -> float:
    """Returns the test-then-train accuracy of River's SoftmaxRegression, computed in NumPy.

    With 77 classes, River's own and scikit-learn's SGDClassifier take minutes for each setting.
    """
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    weights, squares = np.zeros((2, len(numbers), vectors.shape[1]))
    seen = correct = 0
    for vector, label in zip(vectors, labels, strict=True):
        truth, errors = numbers[label], np.zeros(max(seen, numbers[label] + 1))
        if seen:
            scores = weights[:seen] @ vector
            correct += int(scores.argmax()) == truth
            odds = np.exp(scores - scores.max())
            errors[:seen] = odds / odds.sum()
        errors[truth] -= 1
        seen, step = len(errors), np.outer(errors, vector)
        if optimizer == "AdaGrad":
            squares[:seen] += step**2
            step /= np.sqrt(squares[:seen] + 1e-8)
        weights[:seen] -= rate * step
    return correct / len(labels)


def batch_regression(
    vectors: np.ndarray, labels: Sequence[str], held_out: np.ndarray, truth: Sequence[str]
) -> float:
    """Returns the best accuracy. Choosing C on the held-out events favours this peer."""
    fitted = (LogisticRegression(C=c, max_iter=1000).fit(vectors, labels) for c in BATCH_GRID)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # true of few labels
        return max(model.score(held_out, truth) for model in fitted)


def random_forest(events: Sequence[Event]) -> float:
    """Returns the test-then-train accuracy of River's adaptive random forest, with its defaults."""
    rows = [{k: v for k, v in event["features"].items() if v is not None} for event in events]
    nominal = {name for row in rows for name, value in row.items() if isinstance(value, str)}
    model, correct = forest.ARFClassifier(nominal_attributes=sorted(nominal), seed=0), 0
    for row, event in zip(rows, events, strict=True):
        correct += model.predict_one(row) == event["label"]
        model.learn_one(row, event["label"])
    return correct / len(events)


def bare_encoder(name: str) -> Callable[[Sequence[str]], np.ndarray]:
    """Returns a plain ONNX Runtime loop.

    It batches as Sentence Transformers does: sorted by length, 32 at a time, and padded.
    """
    from stream_nb import encoders

    encoders.load(name)  # fetches the files, and turns the libraries' telemetry off

    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    from stream_nb.encoders.files import find

    files, options = find(name), onnxruntime.SessionOptions()
    if hasattr(os, "sched_getaffinity"):  # by default, its threads choose their own cores
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(files.weights, options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(files.tokenizer)
    tokenizer.padding = tokenizer.truncation = None
    compiled = tokenizer.compile()

    def encode(texts: Sequence[str]) -> np.ndarray:
        tokens = [it.ids for it in compiled.encode_batch(texts, truncation=Truncation(_MAX_TOKENS))]
        order, sums = np.argsort(list(map(len, tokens))), []
        for rows in chunks(order, _BATCH):
            ids, mask, types = np.zeros((3, len(rows), len(tokens[rows[-1]])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])], mask[place, : len(tokens[row])] = tokens[row], 1
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
            sums.append((mask[:, None].astype(np.float32) @ session.run(None, feed)[0])[:, 0])
        vectors = np.concatenate(sums)[order.argsort()]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode
