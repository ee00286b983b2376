"""Makes a table of token vectors, whose sum over a text stands in for the encoder's vector."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.encoders.full import FullEncoder, unit
from stream_nb.encoders.tokens import Tokens

RECIPE = "static 1"
"""It is part of the digest, and must change whenever the table would."""
# The model's time for an event grows with the square of this. Fewer dimensions cost accuracy.
MAX_DIMENSIONS = 192
_TOKENS_AT_ONCE = 2048


def make_table(encoder: FullEncoder, tokens: Tokens) -> NDArray[np.float16]:
    """Encodes each token alone, and keeps the directions in which common words differ most."""
    parts = np.array_split(np.arange(tokens.count), tokens.count // _TOKENS_AT_ONCE + 1)
    vectors = np.empty((tokens.count, encoder.dimensions), np.float32)
    for ids in parts:
        vectors[ids] = unit(encoder.pooled(ids[:, None].tolist()))

    spellings = tokens.spellings()
    shares = _shares(spellings)
    mean = np.sum([shares[ids] @ vectors[ids] for ids in parts], axis=0)
    covariance = np.zeros((encoder.dimensions, encoder.dimensions))
    for ids in parts:
        centred = vectors[ids] - mean
        covariance += (centred.T * shares[ids]) @ centred
    axes = _axes(covariance)

    # Longer tokens are rarer and say more, whatever the order of the vocabulary.
    weights = np.log1p([max(1, sum(map(str.isalnum, it))) for it in spellings])[:, None]
    # The rounding hides the last bits, which depend on how many threads did the algebra.
    return np.concatenate(
        [((vectors[ids] - mean) @ axes * weights[ids]).astype(np.float16) for ids in parts]
    )


def _shares(spellings: list[str]) -> NDArray[np.float64]:
    """Guesses how often each token occurs, by Zipf's law over the whole words.

    The guess is flat enough that a vocabulary in any other order gives a fair sample of its words.
    """
    is_word = np.array([it.isalpha() and len(it) > 1 for it in spellings])
    shares: NDArray[np.float64] = is_word / (np.cumsum(is_word) + 100) + 1e-6
    return shares / float(shares.sum())


def _axes(covariance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Gives the principal axes, scaled so that the first few do not drown the rest."""
    variances, axes = np.linalg.eigh(covariance)
    # An axis may come out pointing either way, so its largest entry is made positive.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    scaled: NDArray[np.float64] = axes * signs / np.sqrt(variances + variances.mean())
    return scaled[:, ::-1][:, :MAX_DIMENSIONS]
