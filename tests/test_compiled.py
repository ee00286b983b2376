"""Kernels check bounds, count no references, and never come from a stale cache."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from numba import TypingError

from stream_nb import borrowing, compiled
from stream_nb.compiled import Array, kernel, part, unsigned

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
    """A small stand-in for the package, with the real compiled.py and what it imports."""
    root = tmp_path / "stream_nb"
    for name, source in SOURCES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(source)
    for module in (compiled, borrowing):
        shutil.copy(module.__file__, root)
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
    return pair.numbers[unsigned(pair.places[index])]


def _total(pair):
    total = 0.0
    for index in range(len(pair.places)):
        if pair.places[index] % 2:
            total += _element(pair, index)
    return total


@pytest.mark.parametrize("place", [5, -1])
def test_a_part_refuses_an_index_out_of_bounds(place):
    total = kernel(_total)
    assert total(Pair(np.array([1, 2, 3]), np.arange(4.0))) == 4
    with pytest.raises(IndexError):
        total(Pair(np.array([1, place]), np.arange(4.0)))


def test_a_kernel_counts_no_references_to_its_arguments():
    total = kernel(_total)
    total(Pair(np.array([1]), np.arange(4.0)))
    total.__wrapped__.recompile()  # code from the cache cannot be inspected
    (code,) = total.__wrapped__.inspect_llvm().values()
    assert "_total" in code
    assert "call void @NRT_incref" not in code


def _weighted_sum(numbers, factor):
    total = 0.0
    for place, number in enumerate(numbers.flat):
        total += (place + 1) * number
    return total * factor


def test_code_that_was_compiled_for_other_arguments_does_not_take_these():
    grid = np.arange(12.0).reshape(3, 4)
    frozen = np.frombuffer(grid.tobytes())
    arrays = [grid[1], grid[1].astype(np.int64), grid[:, 1], frozen, grid, grid.T, grid[:, ::2]]
    calls = [(numbers, 2) for numbers in arrays] + [(grid[1], 0.5), (grid[1], np.int64(3))]
    weighted_sum = kernel(_weighted_sum)
    for arguments in calls * 2:
        assert weighted_sum(*arguments) == _weighted_sum(*arguments)
    with pytest.raises(OverflowError):
        weighted_sum(grid[1], 2**70)


def _clear(rows):
    rows[0].count = 0


def test_rows_of_the_same_size_may_have_another_layout():
    clear = kernel(_clear)
    for names in (["count", "other"], ["other", "count"]):
        rows = np.ones(1, [(name, "i8") for name in names])
        clear(rows)
        assert (rows["count"][0], rows["other"][0]) == (0, 1)


def _fill(numbers):
    numbers[0] = 1


def test_a_kernel_never_writes_to_a_read_only_array():
    fill = kernel(_fill)
    fill(np.zeros(1))
    with pytest.raises(TypingError, match="readonly"):
        fill(np.frombuffer(bytes(8)))


def _size(text):
    return len(text)


def test_a_kernel_refuses_what_it_cannot_borrow():
    with pytest.raises(TypeError, match="takes arrays, numbers and tuples"):
        kernel(_size)("text")
