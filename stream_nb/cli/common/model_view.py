"""Lays out a model's description for a terminal. Users' text is never read as markup."""

import math
import sys
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_nb.errors import printable
from stream_nb.model.inspect.description import Description

_LARGEST_CLASSES = 6
_PIPED_WIDTH = 120
_VALUE_WIDTH, _CLASS_WIDTH = 20, 40


def show(model: Description, *, every_class: bool) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    abreast = max((console.width - _VALUE_WIDTH) // _CLASS_WIDTH, 1)
    for block in _blocks(model, every_class, abreast):
        with console.capture() as drawn:
            console.print(block)
        print("\n".join(map(str.rstrip, drawn.get().splitlines())))


def _blocks(model: Description, every_class: bool, abreast: int) -> Iterator[Text | Table]:
    classes, fields = model["classes"], model["fields"]
    if not classes:
        yield Text("The model has learned no label.")
        return
    yield from _overview(model)
    yield _heading("Most telling values")
    yield _note("Each with the log of how many times commoner it is in the class, at least.")
    yield _telling(model)

    names = list(model["telling"])
    if len(names) > _LARGEST_CLASSES and not every_class:
        names = sorted(sorted(names, key=lambda name: -classes[name]["labels"])[:_LARGEST_CLASSES])
        yield _note(f"\nBelow are the {len(names)} largest classes; choose others with --class.")
    for field in fields:
        yield _heading(f"{field['name']} ({field['type']})")
        yield from map(_note, _facts(field, model["calibrated"]))
        if "dimensions" in field:
            counts = ([name, _count(field["classes"][name]["count"])] for name in names)
            yield _table(["class", "vectors"], counts)
            continue
        if "values" not in field:
            yield _numbers(field, names)
            continue
        for first in range(0, len(names), abreast):
            if first:
                yield Text()
            yield _values(field, names[first : first + abreast])
    if len(fields) < model["field_count"]:
        shown = f"{len(fields):,} of {model['field_count']:,} fields"
        yield _note(f"\nShowing {shown}; choose others with --field.")


def _overview(model: Description) -> Iterator[Text | Table]:
    half_life, classes = model["half_life"], model["classes"]
    facts = [f"class prior {model['class_prior']}"]
    facts.append("calibrated" if model["calibrated"] else "not calibrated")
    columns = {"labels": "labels", "prior": "prior"}
    if half_life:
        unit = half_life if isinstance(half_life, str) else f"{_count(half_life)} labels"
        facts.append(f"half-life {unit}")
        columns["count"] = "after forgetting"
    if model["calibrated"]:
        columns["calibration_bias"] = "calibration bias"
    size = (
        f"Labels: {model['learned']:,}, classes: {len(classes)}, fields: {model['field_count']:,}"
    )
    size += f", tenants: {model['tenant_count']:,}" if "tenant_count" in model else ""
    yield Text(f"{size}; {', '.join(facts)}\n", "bold")
    if tenant := model.get("tenant"):
        trust = tenant["trust"]
        yield _note(
            f"These are the own counts of {tenant['name']}. Its answers rest {trust['shared']:.0%} "
            f"on the shared model, {trust['alone']:.0%} on these alone, and else on both. "
            f"Labels withheld from the shared counts: {tenant['withheld_labels']:,}.\n"
        )
    if weights := ", ".join(
        f"{kind} {weight:.3f}" for kind, weight in model["interactions"].items()
    ):
        yield _note(f"Calibration weights of the interactions: {weights}\n")
    for name, digest in model["encoders"].items():
        yield _note(f"The encoder of {printable(name)} has the digest {digest}\n")
    rows = ([name, *(_count(counts[key]) for key in columns)] for name, counts in classes.items())
    yield _table(["class", *columns.values()], rows)


def _telling(model: Description) -> Table:
    several = len({field["name"] for field in model["fields"]}) > 1
    rows = []
    for name, found in model["telling"].items():
        entries = [
            f"{entry['field'] + ': ' if several else ''}{entry['value']!r} {entry['weight']:.1f}"
            for entry in found
        ]
        rows.append([name, ", ".join(entries) or "none stands out yet"])
    return _table(["class", "values"], rows, left=2)


def _facts(field: Description, calibrated: bool) -> Iterator[str]:
    facts = [f"{field['counting']} counting"] if "counting" in field else []
    if "dimensions" in field:
        facts.append(
            f"{field['dimensions']:,} dimensions, with a covariance that the classes share"
        )
    elif field["prior"]:
        facts.append("a prior of its own")
    elif field["smoothing"] == "mle":
        facts.append("maximum likelihood, so no intervals")
    else:
        facts.append(f"{field['smoothing']} smoothing with alpha {field['alpha']:g}")
    if calibrated:
        facts.append(f"calibration weight {field['calibration_weight']:.3f}")
    elif not field["calibration_weight"]:
        facts.append("not used without calibration")
    if len(field.get("values", ())) < field.get("value_count", 0):
        facts.append(f"the commonest {len(field['values']):,} of {field['value_count']:,} values")
    yield "; ".join(facts)
    if field.get("counting") == "complement":
        yield "probabilities are those of all the other classes together"
    if field["type"] == "joint":
        yield (
            f"{_count(field['parameters'])} parameters, where the naive model has "
            f"{_count(field['naive_parameters'])}; {field['value_count']:,} of "
            f"{_count(field['combinations'])} combinations seen"
        )


def _values(field: Description, names: list[str]) -> Table:
    headers = ["value"]
    for name in names:
        headers += [f"n({name})", "probability", "95% interval"]
    rows = []
    for value in field["values"]:
        row = [value["value"]]
        for cell in map(value["classes"].get, names):
            row += [_count(cell["count"]), _figure(cell["probability"]), _range(cell["interval"])]
        rows.append(row)
    totals = [text for name in names for text in (_count(field["classes"][name]["count"]), "", "")]
    return _table(headers, [*rows, ["(all)", *totals]])


def _numbers(field: Description, names: list[str]) -> Table:
    rows = []
    for name in names:
        table = field["classes"][name]
        digits = _digits(
            table["interval"]
            or [table["mean"] or 0, (table["mean"] or 0) + (table["deviation"] or 0)]
        )
        parameters = dict(table["predictive"] or {"family": "nothing: the field is constant"})
        scored_by = [parameters.pop("family")]
        parameters.pop("location", None)  # the mean is already shown beside it
        scored_by += (f"{key} {_count(value)}" for key, value in parameters.items())
        sample = _count(table["count"]), _figure(table["mean"], digits), _figure(table["deviation"])
        posterior = _figure(table["posterior_mean"], digits), _range(table["interval"], digits)
        rows.append([name, *sample, *posterior, ", ".join(scored_by)])
    headers = ["class", "n", "mean", "deviation", "posterior mean", "95% interval", "scored by"]
    return _table(headers, rows)


def _table(headers: list[str], rows: Iterable[list[str]], left: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        justify = "left" if place < left else "right"
        table.add_column(Text(printable(header)), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _heading(text: str) -> Text:
    return Text(f"\n{printable(text)}", "bold")


def _note(text: str) -> Text:
    return Text(text, "dim")


def _count(number: float) -> str:
    whole = number < 1e15 and (number == round(number) or abs(number) >= 1000)
    return f"{number:,.0f}" if whole else f"{number:.4g}"


def _figure(number: float | None, digits: int = 4) -> str:
    if number is None:
        return "-"
    return f"{number:,.0f}" if 10**digits <= abs(number) < 1e15 else f"{number:.{digits}g}"


def _range(interval: list[float] | None, digits: int = 3) -> str:
    return " to ".join(_figure(end, digits) for end in interval) if interval else "-"


def _digits(ends: list[float]) -> int:
    """Returns how many digits tell the ends apart, also for years and latitudes."""
    size, width = max(map(abs, ends)), ends[1] - ends[0]
    return min(max(int(math.log10(size / width)) + 2, 4), 15) if 0 < width < math.inf else 6
