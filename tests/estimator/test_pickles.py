"""Pickles that earlier releases wrote, with `write_pickle.py`, go on as they did there."""

import json
import pickle
import subprocess
import sys

import pytest

from stream_nb import NaiveBayes
from tests.estimator.write_pickle import answers
from tests.support.data import ROOT


def fixture(version, suffix):
    return ROOT / f"tests/fixtures/v{version}/estimator.{suffix}"


def expected(version):
    return pytest.approx(json.loads(fixture(version, "json").read_text()), abs=1e-12)


def run(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], cwd=ROOT, text=True)


@pytest.mark.parametrize("version", [1, 2])
def test_a_pickle_loads_in_a_process_that_has_imported_nothing(version):
    script = """if True:
        import pickle, sys
        model = pickle.load(open(sys.argv[1], "rb"))
        from tests.estimator.write_pickle import answers
        print(answers(model))
    """
    assert json.loads(run(script, fixture(version, "pickle"))) == expected(version)


@pytest.mark.parametrize(("version", "otherwise"), [(1, None), (2, "review")])
def test_a_loaded_pickle_is_one_of_today(version, otherwise):
    model = pickle.loads(fixture(version, "pickle").read_bytes())
    assert type(model) is NaiveBayes
    assert vars(model).keys() == vars(NaiveBayes()).keys()
    assert model.clone().otherwise == otherwise
    assert answers(pickle.loads(pickle.dumps(model))) == expected(version)


def test_importing_the_package_imports_nothing_heavy():
    modules = run("import sys, stream_nb; print(*sys.modules)").split()
    assert "stream_nb.storage.migrations.pickles" in modules
    assert not {"numpy", "numba", "msgspec", "pydantic", "river"} & set(modules)
