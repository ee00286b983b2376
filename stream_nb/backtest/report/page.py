"""Fills the page's templates. Everything that they print is escaped, and made printable."""

import json
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stream_nb.backtest import folding
from stream_nb.backtest.display import BASELINE_TITLES, headline, plural, round_points
from stream_nb.backtest.report import confusion, plots
from stream_nb.backtest.report.findings import Findings
from stream_nb.backtest.summary import ClassFigures, Summary
from stream_nb.errors import printable
from stream_nb.metrics.estimates import Estimate
from stream_nb.model.input.features import spelled
from stream_nb.model.inspect.top_features import TopFeature, top_features
from stream_nb.model.model import Model

_ABSENT = "–"
_FEW_CLASSES = 6
_MOST_CLASSES = 300
_JOINERS = "\u200c\u200d"  # unprintable, but part of the spelling in Persian, Hindi and emoji


def render(findings: Findings, summary: Summary) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        estimate=_estimate,
        percent=_percent,
        number=_number,
        count="{:,.0f}".format,
        plural=plural,
        shown=_shown,
    )
    environment.globals.update(most_rows=_MOST_CLASSES)
    drifts = [mark.outcome for mark in summary.drifts]
    return environment.get_template("page.html").render(
        summary=summary,
        logs=["standard input" if name == "-" else name for name in summary.logs],
        version=version("stream-nb"),
        settings=list(_changed_settings(findings.model)),
        baseline_titles=BASELINE_TITLES,
        mean_f1=_mean_f1,
        folding=folding,
        headline=headline,
        round_points=round_points,
        trade=plots.trade(summary.automation) if summary.automation else None,
        plots=plots.draw(findings, drifts) if findings.tally.count else None,
        trained=findings.training.count,
        confusion=confusion.lay_out(findings.tally),
        top_features=_top_features(findings.model),
        mistakes=findings.mistakes.worst,
    )


def _top_features(model: Model) -> list[tuple[str, list[TopFeature]]]:
    found = top_features(model, 10 if len(model.classes) <= _FEW_CLASSES else 4)
    return [(name, values) for name, values in found.items() if values][:_MOST_CLASSES]


def _mean_f1(classes: Mapping[str, ClassFigures]) -> float | None:
    scores = [figures.f1 or 0 for figures in classes.values() if figures.support]
    return sum(scores) / len(scores) if scores else None


def _changed_settings(model: Model) -> Iterator[str]:
    """Lists the changed settings of the sections that shape the model.

    The others may hold secrets.
    """
    sections = {"model", "features", "decision", "audit"}
    changed = model.settings.model_dump(mode="json", include=sections, exclude_defaults=True)
    for name, declared in model.settings.features.items():
        changed["features"][name] = {"type": declared.type} | changed["features"][name]
    return _dotted(changed, "")


def _dotted(values: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            text = spelled(value) if type(value) is float else json.dumps(value, ensure_ascii=False)
            yield f"{prefix}{name} = {_shown(text, 120)}"


def _visible(value: object) -> object:
    """Escapes each character that would be hidden, or would turn the text around it."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "".join(
        char if char in _JOINERS else " " if char.isspace() else printable(char) for char in value
    )


def _shown(value: object, limit: int = 80) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else spelled(value)
    return text if len(text) <= limit else text[:limit] + "…"


def _percent(share: float | None, decimals: int = 1) -> str:
    """Formats a share, and never rounds it to 100% or 0%."""
    if share is None:
        return _ABSENT
    step = 10 ** -(decimals + 2)
    if 1 - step / 2 <= share < 1:
        return f">{1 - step:.{decimals}%}"
    if 0 < share <= step / 2:
        return f"<{step:.{decimals}%}"
    return f"{share:.{decimals}%}".replace("-", "−")


def _estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return _ABSENT
    return f"{_percent(estimate.value)} ({_percent(estimate.low)} to {_percent(estimate.high)})"


def _number(value: float | None, form: str = ",.3f") -> str:
    return _ABSENT if value is None else format(value, form).replace("-", "−")
