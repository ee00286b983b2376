"""`stream-nb run`: the worker."""

import logging
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config
from stream_nb.errors import InputError, StreamNBError

log = logging.getLogger(__name__)


def command(
    config: Config = None,
    assignments: Assignments = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Start a new group from this saved model."),
    ] = None,
) -> None:
    """Run the worker: learn from Kafka's labelled events, and predict the rest."""
    from stream_nb.cli.common.logs import start_logging
    from stream_nb.cli.common.tuning import tune_for_worker
    from stream_nb.modelfile import configured_model
    from stream_nb.worker.api import server as api
    from stream_nb.worker.monitoring.monitor import Monitor
    from stream_nb.worker.monitoring.server import serving
    from stream_nb.worker.worker import Worker

    first_model = configured_model(config, assignments or (), model)
    settings = first_model.settings
    start_logging(settings.log)
    tune_for_worker()
    monitor = Monitor(settings)
    worker = Worker(settings, monitor, first_model if model else None)
    del first_model
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: worker.stop())
    try:
        with serving(monitor) as address, ExitStack() as stack:
            servers = ", ".join(settings.kafka.bootstrap_servers)
            log.info("group %s on %s; metrics at %s", settings.kafka.group, servers, address)
            if worker.replica:
                predicting = api.serving(settings, worker.replica, lambda: monitor.ready)
                log.info("predictions at %s", stack.enter_context(predicting))
            worker.run()
    except StreamNBError as error:
        log.error("%s", error)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
