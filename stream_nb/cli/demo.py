"""`stream-nb demo`: a broker, the worker, a feed and a live view in one command."""

import signal
import sys
import time
from typing import Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config

_FEED_ENDS_SECONDS = 26  # after the start, which leaves time to wind down within 30


def command(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]", help="A log in any format. Default: River's Phishing set."
        ),
    ] = None,
    drift: Annotated[
        bool, typer.Option("--drift", help="Feed a synthetic stream that drifts and never ends.")
    ] = False,
    review: Annotated[
        bool,
        typer.Option(
            "--review", help="Serve the review page, with synthetic tickets, until Ctrl-C."
        ),
    ] = False,
    stay: Annotated[
        bool, typer.Option("--stay", help="Feed everything, and keep running until Ctrl-C.")
    ] = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Watch the worker learn, on an embedded broker, for half a minute.

    To use a real cluster, set kafka.bootstrap_servers.
    """
    deadline = time.monotonic() + _FEED_ENDS_SECONDS

    from contextlib import nullcontext

    from rich.console import Console

    from stream_nb.demo import streams
    from stream_nb.demo.demo import Demo
    from stream_nb.demo.display import Lines
    from stream_nb.demo.screen import live_screen
    from stream_nb.demo.venue import apart_from_production, suited_to_drift, suited_to_review
    from stream_nb.errors import InputError
    from stream_nb.settings.loading import load_settings

    if drift and file is not None:
        raise InputError("--drift makes its own events; give it or FILE, not both")
    if review and (drift or file is not None):
        raise InputError(
            "--review runs on the demo's own tickets; for a log, use "
            "`stream-nb review FILE --labels labels.jsonl`"
        )
    settings = load_settings(config, assignments or ())
    if file is None:
        settings = apart_from_production(settings, assignments or ())
    if drift:
        settings = suited_to_drift(settings)
    if review:
        settings = suited_to_review(settings)
    console = Console(stderr=True)
    live = sys.stdout.isatty() and sys.stderr.isatty() and not console.is_dumb_terminal

    def interrupt(*_: object) -> None:
        demo.stop()
        if demo.preparing:
            raise KeyboardInterrupt

    try:
        with live_screen(console) if live else nullcontext(Lines()) as display:
            demo = Demo(display, deadline, stay=stay or review)
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, interrupt)
            if review:
                stream = streams.for_review(settings)
            elif file is None:
                stream = streams.drifting(settings) if drift else streams.phishing(settings)
            else:
                display.announce("Reading the log")
                stream = streams.from_log(file, settings)
            summary = demo.run(stream, settings)
    except KeyboardInterrupt:
        summary = "stream-nb demo: stopped before any event was fed."
    print(summary)
