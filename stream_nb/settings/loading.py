"""Builds settings from a file, variables and flags. Flags beat variables, which beat the file."""

import difflib
import os
import re
import tomllib
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stream_nb.errors import InputError, printable
from stream_nb.settings import NamedModelError, Settings
from stream_nb.settings.model import overlaid

Tree = dict[str, Any]

_PREFIX = "STREAM_NB_"
# Kubernetes gives a Service called stream-nb-metrics a STREAM_NB_METRICS_PORT of this form.
_SERVICE_LINKS = ("tcp://", "udp://", "sctp://")
_MAX_FILE_BYTES = 10**7
_PASTED = set("\u00a0\u2018\u2019\u201c\u201d")
_KEY_PART = re.compile(r'"([^"]*)"|\'([^\']*)\'|([^.]+)')


def load_settings(
    file: Path | None = None,
    assignments: Sequence[str] = (),
    *,
    fallback: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """`fallback` supplies the sections that the user leaves out altogether."""
    tree = read_config(file) if file else {}
    for name, value in environ.items():
        if name.startswith(_PREFIX) and "__" in name:
            _assign(tree, _as_spelled_in(tree, name.removeprefix(_PREFIX).split("__")), value)
        elif name.startswith(_PREFIX):
            _check_spelling(name, value)
    apply_assignments(tree, assignments)
    for section, saved in (fallback or {}).items():
        # A saved [model] is a base to change; saved [features] are a whole, to keep or replace.
        given = tree.get(section, {})
        if section in ("model", "events") and isinstance(given, dict):
            tree[section] = overlaid(saved, given)
        else:
            tree[section] = given or saved
    return validate_settings(tree)


def apply_assignments(tree: Tree, assignments: Sequence[str]) -> Tree:
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        path = ["".join(part) for part in _KEY_PART.findall(key.strip())]
        if not equals or not path:
            raise InputError(f"--set {printable(key)}: expected dotted.key=value")
        _assign(tree, path, value.strip())
    return tree


def validate_settings(tree: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError("\n".join(map(_describe, error.errors()))) from None
    except NamedModelError as fault:
        lines = (_describe(error, f"models.{fault.name}.") for error in fault.error.errors())
        raise InputError("\n".join(lines)) from None


def read_config(file: Path) -> Tree:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise InputError(f"{file}: a config is at most 10 MB; is this the data file?")
        text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{file}: cannot read the config: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file}: the config is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = "; retype its curly quotes or no-break spaces" if set(text) & _PASTED else ""
        raise InputError(f"{file}: the config is not valid TOML: {error}{pasted}") from None


def _check_spelling(variable: str, value: str) -> None:
    section, _, key = variable.removeprefix(_PREFIX).lower().partition("_")
    if section not in Settings.model_fields or value.startswith(_SERVICE_LINKS):
        return
    if key in _keys_beside([section, key]):
        raise InputError(
            f"the variable {variable} needs two underscores after the section: "
            f"{_PREFIX}{section.upper()}__{key.upper()}"
        )


def _as_spelled_in(tree: object, path: Sequence[str]) -> list[str]:
    """A variable's name has no letter case, but a field's or a class's has."""
    if not path:
        return []
    keys = tree if isinstance(tree, dict) else {}
    key = next((key for key in keys if key.lower() == path[0].lower()), path[0].lower())
    return [key, *_as_spelled_in(keys.get(key), path[1:])]


def _assign(tree: Tree, path: Sequence[str], text: str) -> None:
    for key in path[:-1]:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    # Plain values stay text for the section to convert, so that a password of 007 is kept whole.
    tree[path[-1]] = text
    if text.startswith(("[", "{", '"', "'")):
        with suppress(tomllib.TOMLDecodeError, RecursionError):
            tree[path[-1]] = tomllib.loads(f"value = {text}")["value"]


def _describe(error: ErrorDetails, prefix: str = "") -> str:
    # Pydantic puts the branch of a union, such as "dict[str,float]", into the path.
    # The first two parts are never branches, and a feature's name may have a bracket.
    parts = list(map(str, error["loc"])) or ["settings"]
    path = parts[:2] + [part for part in parts[2:] if "[" not in part]
    name = printable(prefix + ".".join(path))
    if error["type"] != "extra_forbidden":
        return f"setting {name}: {error['msg'].removeprefix('Value error, ')}"
    known = _keys_beside(path)
    close = difflib.get_close_matches(path[-1].lower(), known, n=1)
    cure = f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}"
    return f"unknown setting {name}; {cure}"


def _keys_beside(path: Sequence[str]) -> list[str]:
    section: Any = Settings
    for key in path[:-1]:
        if isinstance(section, type) and issubclass(section, BaseModel):
            section = section.model_fields[key].annotation
        else:
            section = typing.get_args(section)[-1]
    return list(getattr(section, "model_fields", ()))
