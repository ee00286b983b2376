"""The model that answers for a live group."""

from contextlib import closing

from stream_nb.changelog.restoring import restored
from stream_nb.kafka import connect
from stream_nb.model.model import Model
from stream_nb.settings import Settings


def export_model(settings: Settings) -> Model:
    with (
        closing(connect(settings.kafka)) as broker,
        restored(broker, settings, skip_lost=settings.worker.accept_gap) as reader,
    ):
        return reader.state.engine.model
