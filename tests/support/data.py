"""Public data sets, which are not part of the repository. Tests that need them skip without."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("STREAM_NB_TEST_DATA", ROOT / "data"))


def public_data(name):
    path = DATA / name
    if not path.exists():
        pytest.skip(f"{name} is absent: set STREAM_NB_TEST_DATA to a folder that holds it")
    return path
