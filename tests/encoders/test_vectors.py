import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from stream_nb.errors import InputError
from tests.support.encoders import DIMENSIONS, REAL_ENCODER, TOPICS, VOCABULARY, network

both = pytest.mark.parametrize("encoding", ["full", "static"])


def sentences(count):
    chance = random.Random(0)
    return [" ".join(chance.choices(VOCABULARY[4:], k=chance.randrange(9))) for _ in range(count)]


def in_batches(encoder, texts, size):
    parts = [encoder.encode(texts[at : at + size]) for at in range(0, len(texts), size)]
    return np.concatenate(parts).tobytes()


def pool(folder, config):
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))


@both
def test_synonyms_are_nearer_than_other_words(start, folder, encoding):
    encoder = start(folder, encoding)
    firsts = encoder.encode([" ".join(["my", *words[:3]]) for words in TOPICS.values()])
    for topic, words in enumerate(TOPICS.values()):
        others = encoder.encode([f"the {word}" for word in words[3:]])
        assert set((others @ firsts.T).argmax(axis=1)) == {topic}


@both
def test_a_row_has_length_one_unless_its_text_has_no_token(start, folder, encoding):
    encoder = start(folder, encoding)
    vectors = encoder.encode(["cash", "", " \n\t", "\ud800", "rain \udc00\0", "unheard", "[CLS]"])
    assert (vectors.dtype, vectors.shape) == (np.float32, (7, encoder.dimensions))
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 0, 0, 0, 1, 1, 1], abs=1e-6)
    assert encoder.encode([]).shape == (0, DIMENSIONS)
    assert not encoder.encode([""]).any()


@both
def test_only_the_start_of_a_long_text_counts(start, folder, encoding):
    texts = ["cash " * 126, "cash " * 126 + "rain " * 200_000, "cash " * 125 + "rain"]
    whole, longer, other = start(folder, encoding).encode(texts)
    assert np.array_equal(whole, longer)
    assert not np.array_equal(whole, other)


@both
def test_a_vector_has_the_same_bits_in_any_batch_and_thread(start, folder, encoding):
    encoder, texts = start(folder, encoding), sentences(4500)
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda size: in_batches(encoder, texts, size), [1, 7, 500, 4500])
    assert len(set(results)) == 1


@pytest.mark.parametrize(("axes", "shared"), [([1], True), ([0, 1], False)])
def test_texts_share_a_run_only_where_that_changes_nothing(start, folder, axes, shared):
    model = network()
    model.graph.node[1].CopyFrom(helper.make_node("ReduceMax", ["tokens"], ["mean"], axes=axes))
    onnx.save(model, folder / "onnx/model.onnx")
    encoder, texts = start(folder), sentences(4500)
    assert encoder._in_batches == shared
    assert in_batches(encoder, texts, 1) == in_batches(encoder, texts, 4500)


@pytest.mark.parametrize(
    ("config", "first_alone"),
    [
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, False),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, True),
        ({"pooling_mode": "cls"}, True),
    ],
)
def test_the_pooling_is_the_encoders_own(start, folder, config, first_alone):
    plain = start(folder).digest
    pool(folder, config)
    table = onnx.numpy_helper.to_array(network().graph.initializer[0])
    tokens = table[[VOCABULARY.index(it) for it in ("[CLS]", "my", "cash", "[SEP]")]]
    hidden = tokens + tokens.mean(axis=0) / 4
    wanted = hidden[0] if first_alone else hidden.mean(axis=0)
    encoder = start(folder)
    assert encoder.encode(["My cash"])[0] == pytest.approx(
        wanted / np.linalg.norm(wanted), abs=1e-6
    )
    assert (encoder.digest != plain) == first_alone


def test_an_unknown_pooling_needs_the_networks_own_sentence_embedding(start, folder):
    pool(folder, {"pooling_mode_max_tokens": True})
    with pytest.raises(InputError, match='pools by "max"'):
        start(folder)
    model, name = network(), "sentence_embedding"
    model.graph.node.append(helper.make_node("ReduceMax", ["tokens"], [name], axes=[1], keepdims=0))
    model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    onnx.save(model, folder / "onnx/model.onnx")
    assert np.array_equal(*start(folder).encode(["cash rain", "cash cash cash rain"]))


def test_the_real_encoder_knows_meaning_and_ignores_its_batch(start, lacking):
    try:
        encoder = start(REAL_ENCODER)
    except InputError as error:
        if "download failed" not in str(error):
            raise
        lacking(str(error))
    texts = ["My card has not arrived", "Still waiting for the card in the post", "Will it rain?"]
    card, post, rain = encoder.encode(texts)
    assert encoder.dimensions == 384
    assert card @ post > 0.5 > 0.2 > card @ rain
    texts += [*sentences(60), "a\0b \ud800", "long " * 200_000]
    assert len({in_batches(encoder, texts, size) for size in (1, 9, 100)}) == 1
