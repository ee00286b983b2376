"""The demo's last words: plain text, the same on a terminal and in a pipe."""

import textwrap
from collections.abc import Iterator

from stream_nb.backtest.display import estimate, percent, plural, table
from stream_nb.demo.feeder import Feeder
from stream_nb.demo.figures import Figures
from stream_nb.demo.reviewer import Reviewer
from stream_nb.demo.streams import Stream
from stream_nb.demo.venue import Venue
from stream_nb.errors import printable
from stream_nb.metrics.tally import ClassTally, Tally

_CLASSES_SHOWN = 20
_EMBEDDED = (
    "The embedded broker cannot show crash recovery, fencing or a group of workers: it keeps "
    "nothing on disk and does not enforce transactions. For those, use `stream-nb run` on Kafka."
)


def summary(
    stream: Stream,
    feeder: Feeder,
    figures: Figures,
    venue: Venue,
    reviewer: Reviewer | None,
    *,
    stopped: bool,
) -> str:
    paragraphs = [
        [printable(f"stream-nb demo: {stream.title}"), stream.about],
        _flow(stream, figures),
        _review(reviewer, figures) if reviewer else _quality(figures.rolling),
        _caveats(stream, feeder, figures, stopped),
        [_wrapped(_EMBEDDED)] if venue.settings.kafka.embedded else traces(venue),
    ]
    return "\n\n".join(filter(None, ("\n".join(filter(None, lines)) for lines in paragraphs)))


def traces(venue: Venue) -> Iterator[str]:
    """Lists what the demo leaves on a real cluster."""
    kafka = venue.settings.kafka
    yield printable(f"Ran on {', '.join(kafka.bootstrap_servers)} as the group {kafka.group}.")
    if venue.new_topics:
        yield "Created these topics, which stay until you delete them:"
        yield from (f"  {topic}" for topic in venue.new_topics)


def largest_classes(tally: Tally, most: int) -> dict[str, ClassTally]:
    """Returns the tallies of the largest classes, sorted by name."""
    classes = tally.classes
    largest = sorted(classes, key=lambda name: -classes[name].support)[:most]
    return {name: classes[name] for name in sorted(largest)}


def _flow(stream: Stream, figures: Figures) -> Iterator[str]:
    events = figures.events
    read = [
        plural(events["labelled"], "labelled event"),
        f"{events['unlabelled']:,} unlabelled",
        plural(events["label"], "late label"),
        plural(events["withdrawal"], "withdrawal") if events["withdrawal"] else "",
    ]
    yield f"In:     {', '.join(filter(None, read))}"
    yield (
        f"Out:    {plural(figures.emitted, 'prediction')} ({figures.read_back:,} read back from "
        f"the topic), {plural(figures.dead_letters, 'dead letter')}"
    )
    alarms = (
        f", {plural(figures.drifts, 'drift alarm')}" if figures.drifts or stream.endless else ""
    )
    yield f"Model:  {plural(figures.learned, 'label')} learned{alarms}"


def _quality(rolling: Tally) -> Iterator[str]:
    if not rolling.count:
        yield "No label was scored. If the events have labels, name their field in events.label."
        return
    shown = largest_classes(rolling, _CLASSES_SHOWN)
    rows = [
        [
            name,
            percent(tally.precision),
            percent(tally.recall),
            percent(tally.f1),
            f"{tally.support:,.0f}",
        ]
        for name, tally in shown.items()
    ]
    yield table([["class", "precision", "recall", "F1", "support"], *rows])
    if len(shown) < len(rolling.classes):
        yield f"These are the {len(shown)} largest of {len(rolling.classes)} classes."
    yield (
        f"Accuracy {percent(rolling.accuracy)} on the last {plural(rolling.count, 'label')}, "
        "each scored before it was learned."
    )


def _review(reviewer: Reviewer, figures: Figures) -> Iterator[str]:
    yield f"Accuracy as the audit estimates it: {estimate(figures.accuracy)}"
    yield (
        f"{figures.arrived:,} of {plural(figures.requested, 'requested label')} arrived, "
        f"{reviewer.sent:,} of them from the simulated reviewer."
    )


def _caveats(stream: Stream, feeder: Feeder, figures: Figures, stopped: bool) -> Iterator[str]:
    if not (feeder.exhausted or stream.endless):
        taken = f"{feeder.taken:,}" + (f" of {stream.size:,}" if stream.size else "")
        if stopped:
            yield f"Stopped after the first {taken} records."
        else:
            yield f"Cut to the first {taken} records to fit the time; --stay feeds them all."
    if (unread := feeder.sent - figures.events.total() - figures.dead_letters) > 0:
        yield f"The worker had not yet read {plural(unread, 'record')} when the demo ended."
    if feeder.bad_lines:
        some = feeder.bad_lines > len(feeder.first_bad_lines)
        yield f"Skipped {plural(feeder.bad_lines, 'bad line')}{', such as' if some else ''}:"
        yield from (f"  {printable(line)}" for line in feeder.first_bad_lines)
    yield from (f"Warning: {printable(warning)}" for warning in stream.warnings)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 79)
