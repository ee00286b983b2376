"""Runs the encoder's network on every text."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from stream_nb.encoders.files import Files, refusal
from stream_nb.encoders.tokens import Tokens

_TOKENS_AT_ONCE = 1024
_MAX_THREADS = 4


class FullEncoder:
    """Only texts of equal length share a run, since padding would change a vector's last bits."""

    def __init__(self, files: Files) -> None:
        self.digest = files.digest("full 1")
        self._tokens = Tokens(files)
        self._pooling = files.pooling()
        with files.reading(files.weights):
            self._session = _session(files)
            self._inputs = {it.name: it.type for it in self._session.get_inputs()}
            outputs = [it.name for it in self._session.get_outputs()]
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
            # The last token also shows whether the weights cover the tokenizer's vocabulary.
            probes = np.linspace(0, self._tokens.count - 1, 8 * 19, dtype=np.int64).reshape(8, 19)
            alone = np.concatenate([self._run(probe[None]) for probe in probes])
            _, width = alone.shape
        self.dimensions: int = width
        # The batch changes a vector where a network is quantised, or sums over the tokens itself.
        self._in_batches = False
        with suppress(Exception):  # Some networks take only one text.
            self._in_batches = np.array_equal(alone, self._run(probes))
        if self._pooling not in ("mean", "cls") and self._output != "sentence_embedding":
            raise refusal(
                files.name,
                f'it pools by "{self._pooling}", and only "mean" and "cls" are known; '
                "export it with the output sentence_embedding, or name another",
            )

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for start, tokens in self._tokens.of(texts):
            by_length = defaultdict(list)
            for row, ids in enumerate(tokens):
                if ids:
                    by_length[len(ids)].append(row)
            for rows in by_length.values():
                vectors[np.add(rows, start)] = unit(self.pooled([tokens[row] for row in rows]))
        return vectors

    def pooled(self, texts: list[list[int]]) -> NDArray[np.float32]:
        """Gives the unscaled vectors of texts that have equally many tokens."""
        ids = np.array([self._tokens.before + it + self._tokens.after for it in texts])
        step = _TOKENS_AT_ONCE // ids.shape[1] if self._in_batches else 1
        return np.concatenate([self._run(ids[at : at + step]) for at in range(0, len(ids), step)])

    def _run(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        feed = {
            name: values.astype(np.int32 if self._inputs[name] == "tensor(int32)" else np.int64)
            for name, values in known.items()
            if name in self._inputs
        }
        (output,) = self._session.run([self._output], feed)
        if output.ndim == 3:
            output = output[:, 0] if self._pooling == "cls" else output.mean(axis=1)
        return np.array(output, np.float32)


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scales each row to length 1, or to zeros if it has no direction."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    usable = np.isfinite(lengths) & (lengths > 0)
    scaled = np.zeros_like(vectors)
    np.divide(vectors, lengths, out=scaled, where=usable)
    return scaled


def _session(files: Files) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised, and need not be printed too.
    # By default it takes a thread for each of the host's cores, even in a small container.
    options.intra_op_num_threads = min(_MAX_THREADS, os.cpu_count() or 1)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(files.weights, options, ["CPUExecutionProvider"])
