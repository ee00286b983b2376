"""The command line: one module for each command.

A command's module imports the product inside its function, so that `--help` stays quick.
"""

import gc
import importlib
import os
import sys
from typing import Annotated

import typer

from stream_nb.errors import InputError, StreamNBError

# Each module defines `command`: a function, or a Typer app for a group of commands.
_COMMANDS = (
    "demo",
    "init",
    "review",
    "replay",
    "compare",
    "simulate",
    "check",
    "run",
    "feed",
    "model",
    "labels",
    "explain",
    "dead-letters",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stream-nb {version('stream-nb')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Classify a Kafka stream with Naive Bayes, and backtest on logs."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in _COMMANDS:
        command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # No step gains from BLAS threads, and starting them costs time and idle CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Batches and compiling make many objects and few cycles, so frequent collections find nothing.
    gc.set_threshold(200_000)
    try:
        build_app()(prog_name="stream-nb")
    except StreamNBError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # spares the exit a search through all of Numba's objects
