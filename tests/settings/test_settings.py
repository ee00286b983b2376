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


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.toml")), ids=lambda path: path.name
)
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
    assert {name: feature.type for name, feature in features.items()} == {"Body": "ignore"}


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
        ("features.price [EUR].typ=text", "features.price [EUR].typ; did you mean type?"),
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


def smoothing(*assignments, **options):
    model = load(*assignments, **options).model
    return model.smoothing, model.alpha


def test_an_alpha_implies_laplace():
    assert smoothing("model.alpha=0.01") == ("laplace", 0.01)
    assert smoothing("model.alpha=1") == ("proportional", 1)
    with pytest.raises(InputError, match='alpha is for smoothing = "laplace"'):
        load("model.alpha=2", "model.smoothing=Proportional")


def test_a_saved_smoothing_or_alpha_gives_way():
    default = {"model": {"smoothing": "proportional", "alpha": 1.0}}
    laplace = {"model": {"smoothing": "laplace", "alpha": 0.5}}
    assert smoothing("model.alpha=2", fallback=default) == ("laplace", 2)
    assert smoothing("model.alpha=1", fallback=laplace) == ("laplace", 1)
    assert smoothing("model.smoothing=proportional", fallback=laplace) == ("proportional", 1)


@pytest.mark.parametrize("name", ["MODEL__HALF_LIFE", "METRICS__PORT", "KAFKA__GROUP"])
def test_a_variable_with_one_underscore_is_refused(name):
    with pytest.raises(InputError, match=f"STREAM_NB_{name}$"):
        load(environ={f"STREAM_NB_{name.replace('__', '_')}": "100"})


def test_the_variables_of_kubernetes_are_harmless():
    link = "tcp://10.0.0.1:9464"
    injected = {"PORT": link, "METRICS_PORT": link, "METRICS_PORT_9464_TCP_PORT": "9464"}
    injected |= {"SERVICE_HOST": "10.0.0.1", "METRICS_SERVICE_PORT": "9464", "FEATURES_PORT": "1"}
    assert (
        load(environ={f"STREAM_NB_{name}": value for name, value in injected.items()}) == Settings()
    )
