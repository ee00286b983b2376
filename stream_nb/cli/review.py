"""`stream-nb review`: the page on which people label a live group's queue, or a log."""

import logging
import os
import shlex
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config, Tenant
from stream_nb.cli.replay import SavedModel, tell
from stream_nb.errors import InputError, printable

if TYPE_CHECKING:
    from stream_nb.review.source import Source

log = logging.getLogger(__name__)


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE...]", help="Logs in any format. Default: the live queue."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="OUT.jsonl", help="Append a log's answers here, and resume from them."
        ),
    ] = None,
    model_file: SavedModel = None,
    save_model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep a log's model here. Default: OUT.model.snb."),
    ] = None,
    tenant: Tenant = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Serve a page on which people label events, the most useful first."""
    if files and labels:
        kept = save_model or labels.with_name(f"{labels.stem}.model.snb")
        _review_log(files, labels, model_file, kept, tenant, config, assignments or [])
    elif files:
        raise InputError("name the file for the answers, as in --labels labels.jsonl")
    elif labels or model_file or save_model:
        raise InputError("--labels, --model and --save-model are for a log; name its FILE too")
    else:
        _review_live(tenant, config, assignments or [])


def _review_live(tenant: str | None, config: Path | None, assignments: list[str]) -> None:
    from stream_nb.cli.common.logs import start_logging
    from stream_nb.review.live import LiveSource
    from stream_nb.settings.loading import load_settings

    settings = load_settings(config, assignments)
    start_logging(settings.log)
    if not (
        settings.audit.is_set or settings.of_model(settings.predictions.model).decision.otherwise
    ):
        log.warning("these settings send no event to review; set decision.otherwise or audit.share")
    _serve(LiveSource(settings, tenant=tenant), None)


def _review_log(
    files: list[str],
    labels: Path,
    model_file: Path | None,
    kept: Path,
    tenant: str | None,
    config: Path | None,
    assignments: list[str],
) -> None:
    from stream_nb import modelfile
    from stream_nb.backtest.outputs import check_outputs
    from stream_nb.backtest.reading import Notes
    from stream_nb.cli.common.logs import start_logging
    from stream_nb.review.logged import LogSource
    from stream_nb.starting import first_engine

    # A resumed review learns its answers again, so it must not start from its own model.
    outputs = {"--labels": labels, "--save-model": kept}
    check_outputs(outputs, [*files, config, model_file], list(outputs))
    modelfile.check_replaceable(kept)
    engine = first_engine(modelfile.configured_model(config, assignments, model_file))
    start_logging(engine.settings.log.model_copy(update={"format": "text"}))
    source = LogSource(files, engine, labels, kept, Notes(tell), tenant)
    _serve(source, os.environ.get("USER") or os.environ.get("USERNAME") or "reviewer")
    options = [*(["-c", str(config)] if config else ()), *(f"--set={own}" for own in assignments)]
    replay = ["replay", *(files if source.needs_log else ()), str(labels)]
    replay += ["--model", str(model_file)] if model_file else []
    tell(printable(f"The answers are in {labels}. The model has {engine.model.learned:,} labels."))
    commands = {"Backtest": replay, "Run": ["run", "--model", str(kept)]}
    for purpose, words in commands.items() if engine.model.learned else ():
        tell(printable(f"{purpose} it: stream-nb {shlex.join([*words, *options])}"))


def _serve(source: "Source", suggested_name: str | None) -> None:
    from stream_nb.review.desk import Desk
    from stream_nb.review.server import serving

    stop = threading.Event()

    def interrupt(*_: object) -> None:
        # Loading a log may take long, and there is nothing to save before it ends.
        if not (source.is_live or source.is_ready.is_set() or stop.is_set()):
            raise KeyboardInterrupt
        threading.Thread(target=stop.set).start()  # this thread may hold the event's lock

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, interrupt)
    with serving(Desk(source), suggested_name) as address:
        log.info("review %s at %s", source.title, address)
        source.run(stop)
