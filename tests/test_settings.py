import re

import pytest

from stream_nb.errors import InputError
from stream_nb.model.model import Model
from stream_nb.settings import Settings
from stream_nb.settings.loading import load_settings
from tests.support.cli import stream_nb
from tests.support.data import ROOT


def load(*assignments, file=None, environ=(), **options):
    return load_settings(file, assignments, environ=dict(environ), **options)


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.toml")), ids=lambda it: it.name)
def test_the_examples_load(path):
    assert Model(load(file=path)).settings != Settings()


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    file = tmp_path / "c.toml"
    file.write_bytes(
        b'\xef\xbb\xbf[kafka]\r\ngroup = "f"\r\noutput = "f"\r\ndead_letters = "f"\r\n'
    )
    environ = {"STREAM_NB_KAFKA__GROUP": "v", "STREAM_NB_KAFKA__OUTPUT": "v", "STREAM_NB_PORT": "x"}
    kafka = load("kafka.group=flag", file=file, environ=environ).kafka
    assert (kafka.group, kafka.output, kafka.dead_letters) == ("flag", "v", "f")


def test_values_on_the_command_line():
    settings = load(
        *('kafka.input=["a", "b"]', "kafka.group=007", "model.calibrate=false"),
        *('features."a.b".type=Category', "model.class_prior={ham=9, spam=1}"),
        *("model.half_life=100", "labels.max_bytes=1GB"),
    )
    assert (settings.kafka.input, settings.kafka.group) == (("a", "b"), "007")
    assert settings.features["a.b"].type == "category"
    assert (settings.model.calibrate, settings.model.half_life) == (False, 100)
    assert settings.model.class_prior == {"ham": 9, "spam": 1}
    assert settings.labels.max_bytes == 10**9


def test_a_variable_reaches_a_field_whose_name_has_capitals(tmp_path):
    file = tmp_path / "c.toml"
    file.write_text('[features.Body]\ntype = "text"')
    features = load(file=file, environ={"STREAM_NB_FEATURES__BODY__TYPE": "ignore"}).features
    assert {name: it.type for name, it in features.items()} == {"Body": "ignore"}


def test_a_saved_model_fills_in_what_is_left_out():
    saved = {"model": {"half_life": 5, "alpha": 2}, "features": {"a": {"type": "category"}}}
    settings = load("model.alpha=3", fallback=saved)
    assert (settings.model.half_life, settings.model.alpha) == (5, 3)
    assert settings.features["a"].type == "category"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.smothing=mle", "unknown setting model.smothing; did you mean smoothing?"),
        ("modle.smoothing=mle", "unknown setting modle; did you mean model?"),
        ("features.a.typ=text", "unknown setting features.a.typ; did you mean type?"),
        ("model.smoothing=best", "model.smoothing: Input should be 'proportional', 'laplace' or"),
        ("model.half_life=soon", "model.half_life: expected a count of at least 1, or a duration"),
        ("labels.window=7", "labels.window: expected a duration"),
        ("decision.rule=risk", "needs a [decision.loss] table"),
        ("features.a.type=joint", "features.a: a joint needs fields"),
        ("features.a={type='category', tokenizer='words'}", 'tokenizer is for type = "text"'),
        ("features.a={type='poisson', prior={shape=1}}", "needs shape, rate"),
        ("model", "expected dotted.key=value"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(assignment)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"[model", "not valid TOML"), ("[model]".encode("utf-16"), "save it as UTF-8")],
)
def test_a_broken_file_is_named(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"c.toml: .*{message}"):
        load(file=tmp_path / "c.toml")


def test_a_missing_file_ends_the_command_with_status_2():
    assert "nowhere.toml: cannot read" in stream_nb("run", "-c", "nowhere.toml", expect=2).stderr
