"""Fills Numba's cache by using every kernel, and fails if it has missed one."""

import importlib
import pkgutil
import sys
from itertools import chain
from typing import get_args

from numba.core.dispatcher import Dispatcher

import stream_nb.engine
import stream_nb.model
from stream_nb.engine.warming import warm_up
from stream_nb.settings import FeatureSettings, Settings


def every_kind_of_field():
    for option in ("type", "counting"):
        for choice in get_args(FeatureSettings.model_fields[option].annotation):
            if choice != "joint":
                yield choice, {option: choice}


def unused_kernels():
    packages = stream_nb.model, stream_nb.engine
    walks = (pkgutil.walk_packages(top.__path__, f"{top.__name__}.") for top in packages)
    for found in chain.from_iterable(walks):
        for name, value in vars(importlib.import_module(found.name)).items():
            # Only a function that Python calls has a cache of its own.
            if isinstance(value, Dispatcher) and value.stats.cache_path and not value.signatures:
                yield f"{found.name}.{name}"


if __name__ == "__main__":
    warm_up(
        Settings(
            features=dict(every_kind_of_field()), classes={"a": "", "b": ""}, events={"tenant": "a"}
        )
    )
    if missed := list(unused_kernels()):
        sys.exit(f"never called, and so not compiled: {', '.join(missed)}; extend warm_up")
