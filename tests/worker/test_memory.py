"""The memory that `check` and the start-up log ask for."""

import pytest

from stream_nb.settings.loading import validate_settings
from stream_nb.worker.memory import described, needed_bytes
from tests.support.encoders import tiny_encoder


def needed(**sections):
    return needed_bytes(validate_settings(sections))


@pytest.mark.parametrize(
    "more",
    [
        {"labels": {"max_bytes": "1GB"}},
        {"model": {"max_vocabulary": 10**6}},
        {"model": {"max_classes": 500}},
        {"models": {"next": {}}},
        {"events": {"tenant": "account"}},
        {"features": {"embedding": {"type": "vector"}}},
        {"api": {"port": 8080}},
    ],
    ids=str,
)
def test_whatever_takes_memory_adds_to_the_figure(more):
    assert needed(**more) > needed()


def test_an_encoder_counts_by_its_weights_and_once_for_all_models(tmp_path):
    folder = tiny_encoder(tmp_path / "encoder")
    weights = next(folder.rglob("model.onnx"))
    sections = {"features": {"text": {"encoder": str(folder)}}, "models": {"next": {}}}
    before = needed(**sections)
    assert before > needed(models={"next": {}})
    weights.with_name("model.onnx_data").write_bytes(bytes(10**6))
    assert needed(**sections) - before == 3 * 10**6


def test_the_default_figure_is_above_the_benchmarks_peak_and_below_twice_that():
    peak = 996 * 10**6  # of the suite `waiting`, in docs/benchmarks.md
    assert peak < needed() < 2 * peak


def test_declared_classes_are_the_ones_assumed():
    classes = {"ham": "", "spam": ""}
    assert needed(classes=classes) < needed()
    assert "at most 2 classes" in described(validate_settings({"classes": classes}))
