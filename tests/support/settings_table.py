"""Makes the manual's table of settings from the code. To bring it up to date:

python -m tests.support.settings_table
"""

import ast
import inspect
import itertools
import json
import typing

from pydantic import BaseModel, ByteSize

from stream_nb.settings import Settings
from stream_nb.settings.events import EventSettings, InputSettings
from tests.support.data import ROOT

PAGE = ROOT / "docs/reference/settings.md"
HEAD = "| Setting | Default | Meaning |\n|---|---|---|\n"


def settings(section=Settings, prefix=""):
    """Each setting's dotted name, its section and its own name."""
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        inner = [it for it in kinds if isinstance(it, type) and issubclass(it, BaseModel)]
        if inner:
            middle = "" if inner[0] is field.annotation else "NAME."
            yield from settings(inner[0], f"{prefix}{name}.{middle}")
        else:
            yield prefix + name, section, name


def choices(field):
    for kind in (field.annotation, *typing.get_args(field.annotation)):
        if typing.get_origin(kind) is typing.Literal:
            yield from typing.get_args(kind)


def meanings(section):
    """The text under each field of the class."""
    classes = [own for own in section.__mro__ if own.__module__.startswith("stream_nb")]
    return {
        field.target.id: text.value.value
        for own in reversed(classes)
        for field, text in itertools.pairwise(ast.parse(inspect.getsource(own)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def row(dotted, section, name):
    field = section.model_fields[name]
    default, meaning = field.get_default(call_default_factory=True), meanings(section)[name]
    others = [f'`"{it}"`' for it in choices(field) if it != default]
    if others := [it for it in others if it not in meaning]:
        meaning += f" {'Or' if default else 'One of'} {', '.join(others)}."
    return f"| `{dotted}` | {shown(default)}| {meaning} |\n"


def shown(default):
    if default is None or default in ((), {}):
        return ""
    if isinstance(default, ByteSize):
        units = {"GB": 10**9, "MB": 10**6, "MiB": 2**20}
        default = next(f"{default // n}{unit}" for unit, n in units.items() if default % n == 0)
    return f"`{json.dumps(default).removesuffix('.0')}` "


def page():
    """An input's overrides of [events] are left out, since the page says that once."""
    rows = (
        row(dotted, section, name)
        for dotted, section, name in settings()
        if section is not InputSettings or name not in EventSettings.model_fields
    )
    return PAGE.read_text().partition(HEAD)[0] + HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
