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
        ("sms", 0.985, 0.060),
        ("enron1", 0.980, 0.070),
        ("youtube", 0.928, 0.220),
        ("banking77", 0.793, 0.880),
        ("electricity", 0.810, 0.420),
        ("adult", 0.853, 0.325),
    ],
)
def test_the_default_model(name, accuracy, log_loss):
    tally = replayed(name)
    assert tally.accuracy >= accuracy
    assert tally.log_loss <= log_loss
    assert tally.calibration_error <= 0.03


def test_forgetting_beats_repeating_the_last_label_on_electricity():
    assert replayed("electricity", model={"half_life": 100}).accuracy > 0.8533
