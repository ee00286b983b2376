"""A tiny sentence encoder, in which the words of one topic have nearby vectors."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

REAL_ENCODER = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 16
_TOPICS = {
    "money": "money cash payment refund invoice charge fee bill price cost",
    "delivery": "delivery parcel package shipment courier post mail tracking arrival freight",
    "login": "login password account username passcode signin credentials locked access pin",
    "fault": "fault broken crash error bug failure defect glitch damaged frozen",
    "weather": "weather rain snow storm wind sunny cloud fog frost thunder",
}
_FILLERS = "the a my i is to of and it for please help with about have this not was you today"
TOPICS: dict[str, list[str]] = {topic: words.split() for topic, words in _TOPICS.items()}
FILLERS: list[str] = _FILLERS.split()
MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
VOCABULARY = [*MARKS, *FILLERS, *(word for words in TOPICS.values() for word in words)]


def tiny_encoder(folder, seed=0) -> Path:
    """Writes an encoder to the folder. Another seed gives other vectors and another digest."""
    folder = Path(folder)
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    onnx.save(network(seed), folder / "onnx/model.onnx")
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer()))
    return folder


def network(seed=0):
    """Looks up each token's vector, and adds a little of the text's mean as its context."""
    random = np.random.default_rng(seed)
    table = random.normal(scale=0.08, size=(len(VOCABULARY), DIMENSIONS))
    centres, _ = np.linalg.qr(random.normal(size=(DIMENSIONS, len(TOPICS))))
    for centre, words in zip(centres.T, TOPICS.values(), strict=True):
        table[[VOCABULARY.index(word) for word in words]] += centre
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["tokens"]),
        helper.make_node("ReduceMean", ["tokens"], ["mean"], axes=[1]),
        helper.make_node("Mul", ["mean", "share"], ["context"]),
        helper.make_node("Add", ["tokens", "context"], ["last_hidden_state"]),
    ]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["texts", "length"])
        for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    output = helper.make_tensor_value_info(
        "last_hidden_state", TensorProto.FLOAT, ["texts", "length", DIMENSIONS]
    )
    weights = [
        numpy_helper.from_array(table.astype(np.float32), "table"),
        numpy_helper.from_array(np.array(0.25, np.float32), "share"),
    ]
    graph = helper.make_graph(nodes, "tiny", inputs, [output], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _tokenizer():
    ids = {word: at for at, word in enumerate(VOCABULARY)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[it], "content": it, "special": True} | flags for it in MARKS],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "[UNK]"},
    }
