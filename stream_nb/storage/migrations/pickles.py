"""Lets `pickle` load the `NaiveBayes` objects of earlier releases.

A pickle names each class by the module that it was in. Those modules are gone, so an import hook
stands in for them. Importing `stream_nb` installs it, so this module must import nothing heavy.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_CLASSIFIER = "stream_nb.estimator.classifier", "NaiveBayes"
_STREAM_TIME = "stream_nb.estimator.times", "StreamTime"
_WATCH = "stream_nb.estimator.cautions", "WordCountWatch"

# By former module and name: where each class is today.
_MOVED: dict[str, dict[str, tuple[str, str]]] = {
    # Format version 1.
    "stream_nb.classifier": {"NaiveBayes": _CLASSIFIER},
    "stream_nb.engine.timeline": {"Timeline": _STREAM_TIME},
    "stream_nb.model.natives": {"WordCountWatch": _WATCH},
    # Format version 2.
    "stream_nb.python": {},
    "stream_nb.python.classifier": {"NaiveBayes": _CLASSIFIER},
    "stream_nb.python.times": {"Timeline": _STREAM_TIME},
    "stream_nb.python.cautions": {"WordCountWatch": _WATCH},
}

_ADDED = {
    "classes": None,
    "tenant": None,
    "interactions": True,
    "merge_classes": None,
    "thresholds": None,
    "otherwise": None,
    "min_labels": 0,
    "_text_column": None,
    "_warned": False,
}
_RENAMED = {"_timeline": "_stream_time"}
_REMOVED = {"_queue", "_queued", "_max_jump"}


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a pickled classifier's attributes as today's class has them."""
    kept = {_RENAMED.get(name, name): state[name] for name in state if name not in _REMOVED}
    return _ADDED | kept


class _FormerModules:
    """Finds and loads the modules of `_MOVED`. Python asks it last, so it hides no real one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _MOVED:
            return None
        return ModuleSpec(name, self, is_package=not _MOVED[name])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to create an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        for former, (today, name) in _MOVED[module.__name__].items():
            setattr(module, former, getattr(import_module(today), name))


def install() -> None:
    sys.meta_path.append(_FormerModules())
