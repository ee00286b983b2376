"""`stream-nb check`: tests an installation, and says how to mend each fault."""

from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_INDENT = 19


def command(
    config: Config = None,
    assignments: Assignments = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The saved model that `run` is given, if any."),
    ] = None,
) -> None:
    """Test the settings, the connection, the topics and a sample of records. Changes nothing."""
    import shutil
    import sys
    import textwrap
    from collections import Counter

    from stream_nb.cli.admin.check import examine
    from stream_nb.errors import printable
    from stream_nb.modelfile import configured_model

    settings = configured_model(config, assignments or (), model).settings
    width = max(shutil.get_terminal_size().columns - _INDENT, 40)
    levels = Counter[str]()
    for level, subject, text in examine(settings):
        levels[level] += 1
        lines = [printable(text)]
        if sys.stdout.isatty():
            lines = textwrap.wrap(lines[0], width, break_on_hyphens=False, break_long_words=False)
        head = typer.style(f"{level:9}", fg=_COLOURS[level]) + f"{subject:10}"
        typer.echo(head + f"\n{'':{_INDENT}}".join(lines))
    counts = (
        f"{levels[level]} {level}{'s' * (levels[level] != 1)}" for level in ("fault", "warning")
    )
    typer.echo(f"\n{', '.join(counts)}.")
    if levels["fault"]:
        raise typer.Exit(2)
