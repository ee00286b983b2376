"""`stream-nb compare`: backtests several configs on one log, and ranks them."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli import replay
from stream_nb.cli.common.options import Assignments, Config


def command(
    files: replay.Files,
    candidate: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.toml", help="A config to try, over the base. May be repeated."),
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B",
            help="Try each value of a setting; an empty one leaves it alone. May be repeated.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="FIGURE",
            help="Rank by accuracy, log_loss, cost, or a class's figure such as spam.f1. "
            "Default: cost under the risk rule, else accuracy.",
        ),
    ] = None,
    holdout: replay.Holdout = None,
    label_delay: replay.LabelDelay = None,
    label_share: replay.LabelShare = None,
    label_policy: replay.LabelPolicy = None,
    warm_up: replay.WarmUp = 0,
    shuffle: replay.Shuffle = False,
    seed: replay.Seed = 0,
    require: replay.Require = None,
    json: replay.Json = False,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers instead."),
    ] = None,
    model_file: replay.SavedModel = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Backtest several configs on one log, and rank them."""
    from stream_nb.backtest.compare import comparison
    from stream_nb.backtest.compare.candidates import candidates
    from stream_nb.backtest.compare.trials import CommonTerms, run_trials
    from stream_nb.backtest.display import as_json
    from stream_nb.backtest.protocol.options import parse_protocol
    from stream_nb.backtest.requirements import parse_requirement
    from stream_nb.cli.common.progress import progress_bar

    protocol = parse_protocol(holdout, label_delay, label_share, seed, label_policy, warm_up)
    requirements = list(map(parse_requirement, require or ()))
    assignments = replay.with_shuffle(assignments, shuffle, seed) + protocol.assignments
    tried = candidates(config, assignments, candidate or (), grid or (), model_file)
    terms = CommonTerms(files, protocol, comparison.choose_measure(by, tried), model_file)
    with progress_bar(f"Comparing {len(tried)} candidates") as progress:
        trials = run_trials(terms, tried, jobs or _cores(), progress, scheduler)
    for line in dict.fromkeys(line for trial in trials for line in trial.told):
        replay.tell(line)
    ranking = comparison.rank(trials, terms.measure, requirements)
    for warning in ranking.warnings:
        replay.tell(f"warning: {warning}")
    replay.show(as_json(ranking) if json else comparison.as_text(ranking))
    if ranking.candidates[0].unmet:
        replay.fail_if(["no candidate meets every requirement"])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
