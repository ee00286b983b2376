"""`stream-nb replay`: backtests one config on a log. Its protocol options serve `compare` too."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stream_nb.cli.common.options import Assignments, Config
from stream_nb.errors import StreamNBError, printable

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...", help="Logs in any format, folders or kafka:TOPIC; - is standard input."
    ),
]
Holdout = Annotated[
    str | None,
    typer.Option(
        metavar="N|N%", help="Stop learning for the last N events, and score only on those."
    ),
]
LabelDelay = Annotated[
    str | None,
    typer.Option(
        metavar="N|DURATION|COLUMN",
        help="Give each label N events late, a duration such as 15m late, or as a column says.",
    ),
]
LabelShare = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="Learn only this share of the labels, and score on all."),
]
LabelPolicy = Annotated[
    str | None,
    typer.Option(
        metavar="review|mistakes",
        help="Learn only the labels that the audit asks for, or only those of wrong predictions, "
        "and score on all.",
    ),
]
WarmUp = Annotated[
    int, typer.Option(metavar="N", min=0, help="Give all labels of the first N events, at once.")
]
Shuffle = Annotated[
    bool,
    typer.Option("--shuffle", help="Replay in a random order, as a log sorted by label needs."),
]
Seed = Annotated[
    int,
    typer.Option(
        metavar="N",
        help="Chooses the order for --shuffle, and the labels where only some are given.",
    ),
]
Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TEST", help="Exit 1 unless, say, 'spam.precision>=0.99'. May be repeated."
    ),
]
SavedModel = Annotated[
    Path | None, typer.Option("--model", metavar="FILE", help="Start from a saved model.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


def command(
    files: Files,
    holdout: Holdout = None,
    label_delay: LabelDelay = None,
    label_share: LabelShare = None,
    label_policy: LabelPolicy = None,
    label_budget: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="Learn only N labels, chosen as the review page would. Needs --holdout.",
        ),
    ] = None,
    warm_up: WarmUp = 0,
    shuffle: Shuffle = False,
    seed: Seed = 0,
    require: Require = None,
    target_precision: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Find each class's threshold for this precision."),
    ] = None,
    json: Json = False,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a report with plots.")
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="OUT.jsonl", help="Write a prediction for each event with features."),
    ] = None,
    model_file: SavedModel = None,
    save_model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the model as it is at the end.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Backtest on a log: predict each event, then learn its label."""
    from contextlib import ExitStack
    from dataclasses import replace

    from stream_nb import modelfile
    from stream_nb.backtest import display, outputs
    from stream_nb.backtest.protocol.options import parse_precision, parse_protocol
    from stream_nb.backtest.replay import Listeners, replay
    from stream_nb.backtest.requirements import parse_requirement, unmet, wanted_precision
    from stream_nb.cli.common.progress import progress_bar
    from stream_nb.cli.common.tuning import tune_for_replay
    from stream_nb.replacing import replacing
    from stream_nb.starting import first_engine

    protocol = parse_protocol(
        holdout, label_delay, label_share, seed, label_policy, warm_up, label_budget
    )
    requirements = list(map(parse_requirement, require or ()))
    precision = wanted_precision(requirements)
    if target_precision is not None:
        precision = parse_precision(target_precision)
    written = {"--predictions": predictions, "--report": report}
    outputs.check_outputs(written, [model_file])
    # Going on from a model and saving it in its place is how a model is kept up to date.
    outputs.check_outputs(
        written | {"--save-model": save_model}, [*files, config], ["--save-model"]
    )
    if save_model:
        modelfile.check_replaceable(save_model)
    assignments = with_shuffle(assignments, shuffle, seed) + protocol.assignments
    engine = first_engine(modelfile.configured_model(config, assignments, model_file))
    model = engine.model
    tune_for_replay()

    with ExitStack() as stack:
        listeners = Listeners(tell, stack.enter_context(progress_bar("Replaying")))
        if predictions:
            stream = stack.enter_context(replacing(predictions))
            listeners = replace(listeners, predictions=stream.write)
        if report:
            from stream_nb.backtest.report import HtmlReport

            page = HtmlReport(model)
            listeners = replace(
                listeners, results=page.add, training=page.add_training, explain=True
            )
        summary = replay(files, engine, protocol, listeners, precision)
    if save_model:
        modelfile.save(model, save_model)
        tell(printable(f"Saved the model to {save_model}"))
    show(display.as_json(summary) if json else display.as_text(summary))
    if report:
        page.write(report, summary)
        tell(printable(f"Wrote the report to {report}"))
    fail_if(unmet(requirements, summary))


def with_shuffle(assignments: list[str] | None, shuffle: bool, seed: int) -> list[str]:
    return [*(assignments or ()), *([f"source.shuffle_seed={seed}"] if shuffle else ())]


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def show(result: bytes | str) -> None:
    """Prints the summary.

    JSON is UTF-8, whatever the locale. Text is escaped where the locale lacks a character.
    """
    if isinstance(result, str):
        result = f"{result}\n".encode(sys.stdout.encoding, "backslashreplace")
    try:
        sys.stdout.buffer.write(result)
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # Typer ends quietly, as `| head` expects
    except OSError as error:
        raise StreamNBError(f"cannot write the summary: {error.strerror}") from None


def fail_if(faults: list[str]) -> None:
    for fault in faults:
        tell(f"not met: {fault}")
    if faults:
        raise typer.Exit(1)
