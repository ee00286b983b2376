"""Values that skip normalisation or conversion must be those that it would leave unchanged."""

import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.errors import StateError
from stream_nb.model.input import characters
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import pack, unpack
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings
from tests.model.teaching import answers, labelled, teach

DECLARED = {
    "words": {"type": "text"},
    "code": {"type": "category"},
    "flag": {"type": "boolean"},
    "size": {"type": "gaussian"},
    "links": {"type": "poisson"},
    "age": {"type": "binned", "edges": [1, 10]},
    "secret": {"type": "ignore"},
}
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 300),
    st.floats(),
    st.sampled_from(["", "yes", "2", "\u00a35", "caf\u00e9", "cafe\u0301"]),
)


def converter(declared):
    return Converter(validate_settings({"features": declared}).features)


@pytest.fixture(scope="module")
def normal():
    points = [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]
    assigned = [chr(point) for point in points if unicodedata.category(chr(point)) != "Cn"]
    characters.sort_characters("".join(assigned))
    return set(map(chr, np.flatnonzero(characters.NORMAL).tolist()))


def test_normal_characters_come_through_normalisation_unchanged(normal):
    assert set("\u00a3\u00e9\u2019\u4e2d\ud55c") <= normal
    text = "a".join(sorted(normal))
    assert characters.normalised(text, True, characters.EDITION) == text
    assert characters.normalised(text, False, characters.EDITION) == text


def test_no_normal_character_composes_with_the_one_before(normal):
    decomposed = (unicodedata.normalize("NFD", chr(point)) for point in range(sys.maxunicode + 1))
    composing = {
        character
        for parts in decomposed
        if len(unicodedata.normalize("NFC", parts)) < len(parts)
        for character in parts[1:]
    }
    assert {"\u0301", "\u1161"} <= composing
    assert not composing & normal
    assert not any(map(unicodedata.combining, normal))


@pytest.mark.parametrize(
    "declared",
    [
        DECLARED,
        DECLARED | {"*": {"type": "category"}},
        DECLARED | {"*": {"type": "ignore"}},
        DECLARED | {"both": {"type": "joint", "fields": ["code", "flag"]}},
    ],
)
@settings(deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from([*DECLARED, "other"]), VALUES, max_size=2)))
def test_conversion_is_that_of_unpacking_every_event(declared, events):
    characters.sort_characters("\u00a3\u00e9\u0301")
    converting, packed = converter(declared), list(map(pack, events))
    assert converting.convert(packed) == [pack(converting._fitting(unpack(one))) for one in packed]


def test_an_event_with_nothing_to_convert_is_not_packed_again():
    plain = pack({"words": "a b", "code": "x", "flag": True, "size": 1.5, "other": 3})
    first, second = converter(DECLARED).convert([pack({"size": 2}), plain])
    assert first == pack({"size": 2.0})
    assert second is plain


@pytest.mark.parametrize("damage", [lambda packed: packed[:-1], lambda packed: packed + b"\x01"])
def test_corrupt_features_are_refused(damage):
    with pytest.raises(StateError, match="corrupt"):
        converter(DECLARED).convert([damage(pack({"code": "x"}))])


def test_the_product_over_a_long_text_does_not_underflow():
    options = {"smoothing": "laplace", "calibrate": False}
    model = Model(validate_settings({"model": options, "features": {"t": {"tokenizer": "words"}}}))
    words = [f"w{number}" for number in range(1001)]
    teach(
        model, [labelled("a", t=" ".join(words[:1000])), labelled("b", t=" ".join(words[1:1001]))]
    )
    # Only the first word tells the classes apart, by 2 to 1.
    found = answers(model, [{"features": {"t": " ".join(words[:1000])}}])
    assert found[0, "a"] == pytest.approx(2 / 3)
