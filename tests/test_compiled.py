"""Kernels check bounds, count no references, and never come from a stale cache."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from stream_nb import compiled
from stream_nb.compiled import Array, kernel, part

SOURCES = {
    "__init__.py": "",
    "unrelated.py": "",
    "model/__init__.py": "",
    "model/constants.py": "FACTOR = 2\n",
    "model/parts.py": """
from stream_nb.compiled import part
from stream_nb.model import (
    constants,
)

@part
def scaled(number):
    return constants.FACTOR * number
""",
    "kafka/kernels.py": """
from stream_nb.compiled import kernel
from stream_nb.model.parts import scaled

@kernel
def run(number):
    return scaled(number)
""",
}


@pytest.fixture
def package(tmp_path):
    """A small stand-in for the package, with the real compiled.py."""
    root = tmp_path / "stream_nb"
    for name, source in SOURCES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(source)
    shutil.copy(compiled.__file__, root)
    return root


def start(package, **variables):
    """Returns the kernel's answer for 10 in a new process, and whether it was compiled there."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-B", "-c", "from stream_nb.kafka.kernels import run; print(run(10))"],
        cwd=package.parent,
        env=environment | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiling" in done.stderr


def test_the_cache_is_used_until_something_that_the_kernel_imports_changes(package):
    assert start(package) == (20, True)
    (package / "unrelated.py").write_text("LIMIT = 1\n")
    assert start(package) == (20, False)
    (package / "model" / "constants.py").write_text("FACTOR = 3\n")
    assert start(package) == (30, True)


def test_a_kernel_runs_where_no_folder_is_writable(package):
    # A file in each folder's place stops root too, which permissions would not.
    (blocked := package / "__pycache__").touch()
    assert start(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (20, True)
    assert not list(package.parent.rglob("*.nbi"))


class Pair(NamedTuple):
    places: Array
    numbers: Array


@part
def _element(pair, index):
    return pair.numbers[pair.places[index]]


def _total(pair):
    total = 0.0
    for index in range(len(pair.places)):
        if pair.places[index] % 2:
            total += _element(pair, index)
    return total


def test_a_part_refuses_an_index_out_of_bounds():
    total = kernel(_total)
    assert total(Pair(np.array([1, 2, 3]), np.arange(4.0))) == 4
    with pytest.raises(IndexError):
        total(Pair(np.array([1, 5]), np.arange(4.0)))


def test_a_kernel_counts_no_references_to_its_arguments():
    total = kernel(_total)
    total(Pair(np.array([1]), np.arange(4.0)))
    total.recompile()  # code from the cache cannot be inspected
    (code,) = total.inspect_llvm().values()
    assert "_total" in code
    assert "call void @NRT_incref" not in code


def _size(text):
    return len(text)


def test_a_kernel_refuses_what_it_cannot_borrow():
    with pytest.raises(TypeError, match="takes arrays, numbers and tuples"):
        kernel(_size)("text")
