"""`stream-nb init`: drafts a config from a sample of a log."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config


def command(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="A log in any format, and any files of labels for it; - is standard input.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.toml", help="Write a new file, not stdout."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The label's column, instead of a guess; '' for none."),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Write a commented config from a sample of your data."""
    from stream_nb.errors import InputError, printable
    from stream_nb.settings.loading import load_settings
    from stream_nb.sources.infer.draft import draft_config

    settings = load_settings(config, assignments or ())
    if label is not None:
        events = settings.events.model_copy(update={"label": label})
        settings = settings.model_copy(update={"events": events})
    draft = draft_config(files, settings)
    for warning in draft.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for hint in draft.hints:
        print(hint, file=sys.stderr)
    if output is None:
        sys.stdout.buffer.write(draft.text.encode())  # TOML is UTF-8, whatever the locale
        return
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    except FileExistsError:
        raise InputError(printable(f"{output} exists; remove it, or name another file")) from None
    except OSError as error:
        raise InputError(printable(f"{output}: cannot write it: {error.strerror}")) from None
    name, *flags = (
        ("replay", "--report", "report.html")
        if draft.labelled
        else ("review", "--labels", "labels.jsonl")
    )
    following = shlex.join(["stream-nb", name, *files, "-c", str(output), *flags])
    print(printable(f"Wrote {output}. Next: {following}"), file=sys.stderr)
