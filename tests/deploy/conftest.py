"""Each of these skips for want of its tool, or fails where the tools are required."""

import importlib
import shutil

import pytest

from tests.deploy.files import DEPLOY


@pytest.fixture(scope="session")
def tool(lacking):
    def find(name):
        return shutil.which(name) or lacking(f"{name} is not installed; .ci/tools installs it")

    return find


@pytest.fixture(scope="session")
def library(lacking):
    def load(name):
        try:
            return importlib.import_module(name)
        except ImportError:
            return lacking(f"the Python package {name} is not installed; it is in the dev extra")

    return load


@pytest.fixture(scope="session")
def instructions(library):
    """The Dockerfile, as BuildKit's parser reads it."""
    return library("dockerfile").parse_file(str(DEPLOY / "Dockerfile"))
