"""The live view, which fits itself to the terminal. Users' text reaches it only through `_text`."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from stream_nb.backtest.display import estimate, plural
from stream_nb.demo.display import Scene
from stream_nb.demo.figures import Figures
from stream_nb.demo.summary import largest_classes
from stream_nb.errors import printable

_COLOURS = ("cyan", "magenta", "yellow", "blue", "green", "red")
_BLOCKS = " ▁▂▃▄▅▆▇█"
_FIXED_ROWS = 14  # everything but the classes, the chart and the predictions
_NAME_WIDTH = 24


class Screen:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._spinner = Spinner("dots", style="cyan")
        self._status = self._warning = ""
        self._steps: list[str] = []
        self._colours: dict[str, str] = {}
        self._started = False

    def announce(self, status: str) -> None:
        self._status = status
        if not self._started:
            done = [Text.assemble(("✓ ", "green"), _text(step, "dim")) for step in self._steps]
            self._steps.append(status)
            self._spinner.update(text=Text(printable(status)))
            heading = Text("stream-nb demo\n", "bold")
            self._live.update(Padding(Group(heading, *done, self._spinner), (1, 2)), refresh=True)

    def warn(self, message: str) -> None:
        self._warning = message

    def show(self, scene: Scene, figures: Figures, progress: float | None) -> None:
        self._started = True
        width, height = self._live.console.size
        room = max(height - _FIXED_ROWS, 3)
        classes = min(max(len(figures.rolling.classes), 1), max(room // 3, 2))
        chart = min(max((room - classes) // 2 - 1, 1), 6)
        kafka = scene.settings.kafka
        broker = (
            "Embedded broker: it cannot show crash recovery, fencing or a group of workers."
            if kafka.embedded
            else f"Kafka at {', '.join(kafka.bootstrap_servers)}, group {kafka.group}"
        )
        view = Group(
            _text(" ").append("stream-nb demo", "bold").append(_text(f"  {scene.title}", "dim")),
            self._progress(progress),
            _flow(figures),
            self._quality(figures, classes, chart, width),
            self._predictions(scene, figures, max(room - classes - chart, 1)),
            _text(f" {self._warning}", "yellow"),
            _text(" Review page: " if scene.review else " Metrics: ")
            .append(scene.review or scene.metrics, "underline")
            .append("   Ctrl-C stops", "dim"),
            _text(f" {broker}", "dim"),
        )
        self._live.update(view)

    def _progress(self, progress: float | None) -> RenderableType:
        row = Table.grid(Column(no_wrap=True), Column(ratio=1), padding=(0, 2), expand=True)
        row.add_row(_text(self._status), "" if progress is None else _bar(progress, "green"))
        return Padding(row, (0, 1))

    def _quality(self, figures: Figures, rows: int, chart: int, width: int) -> Panel:
        rolling = figures.rolling
        table = _table(
            Column("class", max_width=_NAME_WIDTH, min_width=10),
            Column("precision", justify="right"),
            Column(ratio=1),
            Column("recall", justify="right", min_width=7),
            Column(ratio=1),
            Column("support", justify="right"),
        )
        shown = largest_classes(rolling, rows)
        for name, tally in shown.items():
            colour = self._colour(name)
            precision = _percent(tally.precision), _bar(tally.precision, colour)
            recall = _percent(tally.recall), _bar(tally.recall, colour)
            table.add_row(_text(name, colour), *precision, *recall, f"{tally.support:,.0f}")
        if not shown:
            table.add_row(_text("no label yet", "dim"))
        caption = _text("accuracy ", "dim").append(_percent(rolling.accuracy), "not dim bold")
        caption.append(", and over time from 0 to 100%")
        if figures.accuracy:
            caption = _text("accuracy by the audit ", "dim")
            caption.append(estimate(figures.accuracy), "not dim bold")
            caption.append(f"; on these labels alone {_percent(rolling.accuracy)}")
        if figures.drifts:
            caption.append(f"   █ {plural(figures.drifts, 'drift alarm')}", "not dim red")
        title = f"Rolling quality, on the last {plural(rolling.count, 'label')}"
        if len(shown) < len(rolling.classes):
            title += f": {len(shown)} of {len(rolling.classes)} classes"
        return _panel(Group(table, caption, *_chart(figures, width - 4, chart)), title)

    def _predictions(self, scene: Scene, figures: Figures, rows: int) -> Panel:
        decides = scene.settings.decision.rule != "map"
        table = _table(
            Column("id", min_width=10, max_width=_NAME_WIDTH),
            Column("label", min_width=10, max_width=_NAME_WIDTH),
            Column("probability", justify="right"),
            Column(ratio=1),
            Column("decision" if decides else "labels learned", justify="right", max_width=20),
        )
        for prediction in figures.predictions(rows):
            last = (
                _text(prediction.decision or "-")
                if decides
                else _text(f"{prediction.learned:,.0f}", "dim")
            )
            if prediction.audit:
                last.append(" audit", "yellow")
            if prediction.label is None:
                table.add_row(
                    _text(prediction.id or "-"), "-", "-", _text(prediction.reason, "dim"), last
                )
                continue
            colour, chance = (
                self._colour(prediction.label),
                prediction.probabilities.get(prediction.label),
            )
            label = _text(prediction.label, colour)
            table.add_row(
                _text(prediction.id or "-"), label, _percent(chance), _bar(chance, colour), last
            )
        count = plural(figures.read_back, "prediction")
        panel = _panel(table, f"{count} read back from the topic {scene.settings.kafka.output}")
        panel.height = rows + 3
        return panel

    def _colour(self, name: str) -> str:
        return self._colours.setdefault(name, _COLOURS[len(self._colours) % len(_COLOURS)])


@contextmanager
def live_screen(console: Console) -> Iterator[Screen]:
    with Live(console=console, screen=True, refresh_per_second=5) as live:
        yield Screen(live)


def _flow(figures: Figures) -> Text:
    line = _text("")
    for count, name in (
        (figures.events["labelled"], "labelled"),
        (figures.events["unlabelled"], "unlabelled"),
        (figures.events["label"], "late labels"),
        (figures.dead_letters, "dead letters"),
    ):
        line.append(f" {count:,}", "bold").append(f" {name}  ", "dim")
    return line


def _chart(figures: Figures, width: int, height: int) -> Iterator[Text]:
    latest = list(figures.history)[-width:]
    # A short history is stretched over the width.
    points = [latest[column * len(latest) // width] for column in range(width if latest else 0)]
    for row in reversed(range(height)):
        line = _text("")
        for accuracy, alarm in points:
            eighths = min(max(round(8 * (accuracy * height - row)), 0), 8)
            line.append(_BLOCKS[eighths], "red" if alarm else "green")
        yield line


def _table(*columns: Column) -> Table:
    for column in columns:
        column.no_wrap = True
    return Table(*columns, box=None, expand=True, pad_edge=False, header_style="dim")


def _panel(body: RenderableType, title: str) -> Panel:
    heading = _text(title, "not dim bold")
    return Panel(body, box.ROUNDED, title=heading, title_align="left", border_style="dim")


def _bar(share: float | None, colour: str) -> ProgressBar:
    return ProgressBar(1, share or 0, complete_style=colour, finished_style=colour)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")
