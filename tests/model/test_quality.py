"""With no settings at all, the default model is accurate and calibrated on public streams."""

import pytest

from tests.support.engine import Stream, public_stream


def replayed(name, **sections):
    stream = Stream(**sections)
    stream.send(*public_stream(name))
    assert not stream.rejections
    return stream.tally


@pytest.mark.parametrize(
    ("name", "accuracy", "log_loss"),
    [
        ("sms", 0.988, 0.0426),
        ("enron1", 0.983, 0.0507),
        ("youtube", 0.937, 0.166),
        ("banking77", 0.824, 0.638),
        ("electricity", 0.904, 0.242),
        ("adult", 0.8555, 0.313),
    ],
)
def test_the_default_model(name, accuracy, log_loss):
    tally = replayed(name)
    assert tally.accuracy >= accuracy
    assert tally.log_loss <= log_loss
    assert tally.calibration_error <= 0.014


def test_forgetting_beats_repeating_the_last_label_on_electricity():
    assert replayed("electricity", model={"half_life": 100}).accuracy > 0.8533
