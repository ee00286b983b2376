"""Imported once by the parent of all forked workers: the slow imports, and the kernels."""

from importlib import import_module

from stream_nb.engine.warming import warm_up
from stream_nb.settings import Settings

for name in (
    "pytest",
    "stream_nb.kafka.confluent.admin",
    "stream_nb.kafka.kafka_python.admin",
    "stream_nb.worker.monitoring.server",
    "stream_nb.review.server",
    "stream_nb.worker.worker",
    "tests.worker.rigging",
):
    import_module(name)
warm_up(Settings())
