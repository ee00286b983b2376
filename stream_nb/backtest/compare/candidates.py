"""The configs that a comparison tries: each file at each point of a grid, over a base."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from stream_nb import modelfile
from stream_nb.errors import InputError, printable, quoted
from stream_nb.settings import Settings
from stream_nb.settings.loading import read_config

MAX_CANDIDATES = 1000
BASE = "base"

_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|\'[^\']*\'|.', re.DOTALL)


class Candidate(NamedTuple):
    name: str
    settings: Settings


def candidates(
    config: Path | None,
    assignments: Sequence[str],
    files: Sequence[Path],
    grid: Sequence[str],
    model_file: Path | None = None,
) -> list[Candidate]:
    """Returns the configs to compare.

    A file beats the base's config, --set beats both, and the grid beats all.
    """
    axes = list(map(_axis, grid))
    keys = [axis.partition("=")[0].strip() for axis in grid]
    if len(set(keys)) < len(keys):
        raise InputError("--grid: a setting is named twice; list its values once, with commas")
    if not files and not axes:
        raise InputError(
            "nothing to compare; give --candidate FILE.toml or --grid KEY=A,B, or use replay"
        )
    if (count := max(len(files), 1) * math.prod(map(len, axes))) > MAX_CANDIDATES:
        raise InputError(f"that makes {count:,} candidates; the limit is {MAX_CANDIDATES:,}")
    layers = {str(file): list(_as_assignments(file)) for file in files} or {"": []}
    changes = {
        " ".join(filter(None, [file, *point])) or BASE: [*layer, *assignments, *filter(None, point)]
        for (file, layer), point in product(layers.items(), product(*axes))
    }
    if len(changes) == 1:
        changes = {BASE: list(assignments)} | changes
    found = []
    for name, assigned in changes.items():
        try:
            model = modelfile.configured_model(config, assigned, model_file)
        except InputError as error:
            raise InputError(f"{printable(name)}: {error}") from None
        found.append(Candidate(printable(name), model.settings))
    return found


def _axis(text: str) -> list[str]:
    """Returns an assignment for each value. An empty value leaves the setting alone.

    >>> _axis("model.class_prior=,uniform,{a=1,b=2}")
    ['', 'model.class_prior=uniform', 'model.class_prior={a=1,b=2}']
    """
    key, _, listed = text.partition("=")
    if not key.strip() or not listed.strip():
        raise InputError(f"--grid {quoted(key)}: expected dotted.key=value,value")
    values, depth = [""], 0
    for piece in _PIECE.findall(listed):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    return [value and f"{key.strip()}={value}" for value in map(str.strip, values)]


def _as_assignments(file: Path) -> Iterator[str]:
    """Gives an assignment for each key of each section, so a feature or a loss matrix is replaced
    whole.
    """
    for section, values in read_config(file).items():
        if not isinstance(values, dict):
            raise InputError(f"{file}: {quoted(section)} must stand under a [section]")
        for key, value in values.items():
            if "=" in key or {'"', "'"} <= set(key):
                raise InputError(f"{file}: a candidate cannot declare {quoted(key)}; use -c")
            mark = "'" if '"' in key else '"'
            # JSON with "=" for ":" is TOML.
            text = json.dumps(value, separators=(",", "="), ensure_ascii=False, default=str)
            yield f"{section}.{mark}{key}{mark}={text}"
