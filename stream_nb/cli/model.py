"""`stream-nb model`: reads and adds up saved models, and saves a live group's."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config, Tenant

if TYPE_CHECKING:
    from stream_nb.model.model import Model

command = typer.Typer(
    help="Inspect and merge saved models, or save a live group's.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@command.command()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A saved model.")],
    fields: Annotated[
        list[str] | None,
        typer.Option("--field", metavar="NAME", help="Show only this field. May be repeated."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Show only this class. May be repeated."),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="Values to show for each table and class.")
    ] = 10,
    tenant: Tenant = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Print a model's classes, its tables with credible intervals, and its most telling values."""
    import json

    from stream_nb import modelfile
    from stream_nb.cli.common.model_view import show
    from stream_nb.model.inspect.description import describe
    from stream_nb.model.tenants.view import own_model, standing_of

    model = modelfile.configured_model(config, assignments or (), file)
    description = describe(
        own_model(model, tenant) if tenant else model, top, fields or (), classes or ()
    )
    if tenant:
        description["tenant"] = standing = standing_of(model, tenant)
        description["learned"] = standing["labels"]
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        show(description, every_class=bool(classes))


@command.command()
def merge(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE FILE...", help="Two or more saved models.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the sum.")
    ],
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Add up the counts of saved models. Settings and calibration come from the first."""
    from stream_nb import modelfile
    from stream_nb.errors import InputError
    from stream_nb.model.store import saved

    if len(files) < 2:
        raise InputError("merging needs at least two models")
    model = modelfile.configured_model(config, assignments or (), files[0])
    for file in files[1:]:
        stored = modelfile.read(file)
        with modelfile.naming(file):
            saved.merge(model, stored)
    _save(model, output)


@command.command()
def export(
    output: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write the model.")],
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Save the model that a group has committed to Kafka. Its workers may keep running."""
    from stream_nb import modelfile
    from stream_nb.cli.admin.export import export_model
    from stream_nb.settings.loading import load_settings

    modelfile.check_replaceable(output)
    _save(export_model(load_settings(config, assignments or ())), output)


def _save(model: "Model", path: Path) -> None:
    from stream_nb import modelfile
    from stream_nb.errors import printable

    modelfile.save(model, path)
    print(printable(f"Wrote {path}: {model.learned:,} labels learned."), file=sys.stderr)
