"""Ranks the candidates' backtests. The field names are those of `--json`, and kept for good."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stream_nb.backtest.compare.candidates import Candidate
from stream_nb.backtest.compare.trials import CandidateResult
from stream_nb.backtest.display import BASELINE_TITLES, decimal, heading, percent, table
from stream_nb.backtest.requirements import Requirement, unmet
from stream_nb.backtest.summary import Baseline, Summary
from stream_nb.errors import InputError, listed, printable
from stream_nb.metrics.paired import CONFIDENCE, Measure, parse_measure


@dataclass(frozen=True)
class Ranked:
    name: str
    value: float | None
    difference: float | None  # this value less the best's
    interval: tuple[float, float] | None  # of the difference
    unmet: list[str]  # the requirements that it fails, each with the reason
    summary: Summary


@dataclass(frozen=True)
class Ranking:
    by: str
    confidence: float
    candidates: list[Ranked]  # the best first
    baselines: dict[str, Baseline]
    warnings: list[str]


def choose_measure(by: str | None, candidates: Sequence[Candidate]) -> Measure:
    """Returns the measure to rank by.

    Costs rank by default only where they are all counted under one loss matrix.
    """
    decisions = [candidate.settings.decision for candidate in candidates]
    if by is None:
        alike = all(
            decision.rule == "risk" and decision.loss == decisions[0].loss for decision in decisions
        )
        return Measure("cost" if alike else "accuracy")
    measure = parse_measure(by)
    if measure.figure == "cost" and not any(decision.loss for decision in decisions):
        raise InputError("--by cost needs a loss matrix in [decision.loss]")
    return measure


def rank(
    trials: Sequence[CandidateResult], measure: Measure, requirements: Sequence[Requirement] = ()
) -> Ranking:
    """Ranks the candidates, with those that meet the requirements first.

    Equals stay in the order given.
    """

    def standing(trial: CandidateResult) -> tuple[bool, bool, float]:
        value = measure.of(trial.summary)
        failed = bool(unmet(requirements, trial.summary))
        return failed, value is None, (value or 0) * (1 if measure.is_loss else -1)

    ordered = sorted(trials, key=standing)
    best = ordered[0]
    if all(measure.of(trial.summary) is None for trial in trials):
        classes = listed(list(best.summary.classes)) or "none"
        raise InputError(
            f"cannot rank by {printable(str(measure))}: no candidate has support for it; "
            f"the scored classes are {classes}"
        )
    ranked, top = [], measure.of(best.summary)
    for trial in ordered:
        value = measure.of(trial.summary)
        difference = None if value is None or top is None else value - top
        interval = None if trial is best else trial.blocks.interval(best.blocks)
        faults = unmet(requirements, trial.summary)
        ranked.append(Ranked(trial.name, value, difference, interval, faults, trial.summary))
    warnings = [
        f"{trial.name} was not scored on the same labels as {best.name}, so it has no interval"
        for trial in ordered
        if not trial.blocks.pairs_with(best.blocks)
    ]
    return Ranking(str(measure), CONFIDENCE, ranked, best.summary.baselines, warnings)


def as_text(comparison: Ranking) -> str:
    measure, best = parse_measure(comparison.by), comparison.candidates[0]
    columns = list(dict.fromkeys([measure, Measure("accuracy"), Measure("log_loss")]))
    titles = [
        str(column) if column.subject else column.figure.replace("_", " ") for column in columns
    ]
    rows = [["candidate", *titles, "difference", f"{comparison.confidence:.0%} interval", ""]]
    for ranked in comparison.candidates:
        figures = [_figure(column, column.of(ranked.summary)) for column in columns]
        against = ["", ""] if ranked is best else _against(measure, ranked)
        rows.append([ranked.name, *figures, *against, _verdict(measure, ranked, ranked is best)])
    for name, baseline in comparison.baselines.items():
        figures = [_baseline_figure(column, baseline) for column in columns]
        rows.append([f"({BASELINE_TITLES[name]})", *figures, "", "", ""])
    unit = "" if measure.is_loss else ", in percentage points"
    legend = f"Differences are in {printable(titles[0])}{unit}, against the first candidate."
    notes = "\n".join([legend, *_faults(comparison)])
    return "\n\n".join([heading(best.summary), table(rows), notes])


def _figure(measure: Measure, value: float | None) -> str:
    return decimal(value) if measure.is_loss else percent(value)


def _baseline_figure(measure: Measure, baseline: Baseline) -> str:
    holder = baseline.classes.get(measure.subject) if measure.subject else baseline
    return "" if measure.is_loss else percent(getattr(holder, measure.figure, None))


def _against(measure: Measure, ranked: Ranked) -> list[str]:
    def signed(value: float) -> str:
        return f"{value:+.4f}" if measure.is_loss else f"{100 * value:+.2f}"

    difference = "-" if ranked.difference is None else signed(ranked.difference)
    return [difference, " to ".join(map(signed, ranked.interval)) if ranked.interval else "-"]


def _verdict(measure: Measure, ranked: Ranked, is_best: bool) -> str:
    if ranked.unmet:
        return "fails"
    if is_best or ranked.interval is None:
        return "best" if is_best else ""
    low, high = ranked.interval
    return "worse" if (low > 0 if measure.is_loss else high < 0) else "too close"


def _faults(comparison: Ranking) -> Iterator[str]:
    for ranked in comparison.candidates:
        yield from (f"{ranked.name} fails {fault}" for fault in ranked.unmet)
