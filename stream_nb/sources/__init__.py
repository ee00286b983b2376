"""Reads people's logs, in whatever format, as records that each hold one JSON object."""

from stream_nb.sources.batch import Batch
from stream_nb.sources.log import Log, open_log

__all__ = ["Batch", "Log", "open_log"]
