"""The options that every command takes."""

import unicodedata
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.tenancy import MAX_TENANT_BYTES

Config = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE.toml", help="Read settings from a file."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated."),
]


def _tenant_name(name: str | None) -> str | None:
    if name is not None and not (name.isprintable() and 0 < len(name.encode()) <= MAX_TENANT_BYTES):
        raise typer.BadParameter(
            f"a tenant's name is printable, with 1 to {MAX_TENANT_BYTES} bytes"
        )
    return name and unicodedata.normalize("NFC", name)


Tenant = Annotated[
    str | None, typer.Option(metavar="NAME", callback=_tenant_name, help="Keep to this tenant.")
]
