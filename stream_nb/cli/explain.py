"""`stream-nb explain`: why a live group answered an event as it did."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

import typer

from stream_nb.cli.common.options import Assignments, Config, Tenant
from stream_nb.errors import printable, quoted

_CLASSES_SHOWN = 5
_CHARACTERS_SHOWN = 2000


def command(
    event_id: Annotated[str, typer.Argument(metavar="ID", help="The event's id.")],
    versus: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Explain against this class, not the runner-up."),
    ] = None,
    tenant: Tenant = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Show an event, what was served for it, the reasons, and its labels. Changes nothing."""
    from stream_nb.cli.admin.explaining import account_of
    from stream_nb.kafka import connect
    from stream_nb.settings.loading import load_settings

    settings = load_settings(config, assignments or ())
    with closing(connect(settings.kafka)) as broker:
        account = account_of(broker, settings, event_id, versus, tenant)
    if as_json:
        print(json.dumps(account, indent=2))
    else:
        print(
            "\n".join(
                map(printable, [*_served(account), "", *_reasons(account), *_labels(account)])
            )
        )


def _served(account: dict[str, Any]) -> Iterator[str]:
    yield f"Event {quoted(account['id'], 200)}, {account['time'] or 'with no time'}"
    for name, value in (account["features"] or {}).items():
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"  {name}: {quoted(text, _CHARACTERS_SHOWN) if text is value else text[:80]}"
    served = account["served"]
    if account["state"] == "early":
        yield "Only its labels have come so far."
    elif served is None:
        yield "What was served is not on record."
    elif served["label"] is None:
        yield f"The model {served['model']} had no answer."
    else:
        ranked = sorted(served["probabilities"].items(), key=lambda pair: -pair[1])
        shares = ", ".join(f"{name} {share:.1%}" for name, share in ranked[:_CLASSES_SHOWN])
        yield f"Served by the model {served['model']}: {served['label']} ({shares})"


def _reasons(account: dict[str, Any]) -> Iterator[str]:
    if (reasons := account["explanation"]) is None:
        return
    learned = ", which has since learned this event" * reasons["has_learned_it"]
    yield f"Reasons of today's model {reasons['model']}{learned}; not those of the moment."
    yield f"It now predicts {reasons['predicts']}."
    yield f"{reasons['label']} against {reasons['versus']}, as log-odds: {reasons['score']:+.2f}"
    for part in (*reasons["for"], *reasons["against"]):
        value = part["token"] if "token" in part else part["value"]
        yield f"  {part['weight']:+6.2f}  {part['field']}: {quoted(str(value))}"
    yield f"  {reasons['prior']:+6.2f}  the prior"
    yield f"  {reasons['remainder']:+6.2f}  all the rest"
    yield ""


def _labels(account: dict[str, Any]) -> Iterator[str]:
    yield f"Standing label: {account['label'] or 'none'}"
    for claim in account["labels"]:
        said = (claim["label"] or "(withdrawal)") + " (undone)" * claim["undone"]
        yield f"  {claim['time'] or '-':20}  {claim['source'] or '(unknown source)'}: {said}"
