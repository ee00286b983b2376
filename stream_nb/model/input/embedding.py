"""Adds each encoded text's vector to its event's features.

From then on the vector goes wherever the features go: into the store, to other workers, and into
every update. So an event is encoded once, and is unlearned with the very vector that it taught.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.msgpack import Ext

from stream_nb import encoders
from stream_nb.compiled import Array
from stream_nb.errors import InputError, quoted, toml_key
from stream_nb.model.input.features import ENCODED, pack, unpack
from stream_nb.model.input.scalars import category
from stream_nb.model.layout import EMBEDDING, VECTOR_NUMBERS
from stream_nb.settings.model import FeatureSettings
from stream_nb.tenancy import prefix_of

_RECENT_TEXTS = 256  # Python code predicts an example and then learns it, and spam comes in copies


class Embedder:
    """One model's encoders. A saved model knows their digests, and loads them only to encode."""

    def __init__(self, declared: Mapping[str, FeatureSettings]) -> None:
        self.declared = {name: options for name, options in declared.items() if options.encoder}
        self._digests: dict[str, str] = {}
        self._recent: OrderedDict[tuple[str, str], Ext] = OrderedDict()

    @property
    def digests(self) -> dict[str, str]:
        """By the name of the text."""
        for name in self.declared.keys() - self._digests.keys():
            self.encoder(name)
        return self._digests

    @property
    def names(self) -> dict[str, str]:
        """Gives, for the name of each text, the name of its vector among the features."""
        return {name: name + ENCODED + self.digests[name] for name in sorted(self.declared)}

    def expect(self, digests: Mapping[str, str]) -> None:
        self._digests |= {name: digests[name] for name in self.declared.keys() & digests.keys()}

    def encoder(self, name: str) -> encoders.Encoder:
        encoder = loaded(self.declared[name])
        if self._digests.setdefault(name, encoder.digest) != encoder.digest:
            raise InputError(
                f"setting features.{toml_key(name)}.encoder: the model was learned with the "
                f"encoder whose digest is {self._digests[name]}, but "
                f"{quoted(self.declared[name].encoder or '', 200)} now has {encoder.digest}; "
                "name a copy of the earlier one, or learn a new model"
            )
        return encoder

    def load(self) -> None:
        """Loads the encoders now, so that a download or a fault comes before the first event."""
        for name in self.declared:
            self.encoder(name)

    def embedded(self, packed: Sequence[bytes]) -> list[bytes]:
        """Returns the features with their vectors. Those that lack none stay the same objects."""
        events, changed = [unpack(own, embeddings=True) for own in packed], set[int]()
        for name, vector_name in self.names.items():
            texts = {
                place: text
                for place, features in enumerate(events)
                if vector_name not in features
                and (value := features.get(name)) is not None
                and (text := category(name, value))
            }
            vectors = self._vectors(name, list(dict.fromkeys(texts.values())))
            for place, text in texts.items():
                events[place][vector_name] = vectors[text]
            changed.update(texts)
        return [
            prefix_of(own) + pack(events[n]) if n in changed else own
            for n, own in enumerate(packed)
        ]

    def _vectors(self, name: str, texts: list[str]) -> dict[str, Ext]:
        recent = self._recent
        found = {text: recent[name, text] for text in texts if (name, text) in recent}
        if new := [text for text in texts if text not in found]:
            found |= zip(new, _packed(self.encoder(name).encode(new)), strict=True)
            recent.update(((name, text), found[text]) for text in new[-_RECENT_TEXTS:])
            while len(recent) > _RECENT_TEXTS:
                recent.popitem(last=False)
        return found


def loaded(options: FeatureSettings) -> encoders.Encoder:
    assert options.encoder
    return encoders.load(options.encoder, options.encoding)


def _packed(vectors: Array) -> list[Ext]:
    """A text without a token gets an empty vector, which shows that it has been encoded."""
    rows = vectors.astype(VECTOR_NUMBERS[EMBEDDING])
    blank = set(np.flatnonzero(~vectors.any(axis=1)))
    return [Ext(EMBEDDING, b"" if n in blank else row.tobytes()) for n, row in enumerate(rows)]
