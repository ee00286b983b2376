"""How events are remembered, answered and watched."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, field_validator, model_validator

from stream_nb.settings.base import Bytes, Count, CountOrDuration, Duration, Names, Section, seconds
from stream_nb.settings.named_models import DEFAULT

MAX_WINDOW = 100_000
MAX_RANKS = 100


class LabelSettings(Section):
    window: Duration = "7d"
    """How long an event waits for its label."""
    keep: Duration | None = None
    """How long a labelled event is kept. Unset: for as long as it weighs in the counts."""
    max_bytes: Bytes = ByteSize(400 * 10**6)
    """A worker's memory for remembered events. The rest go to disk."""
    max_disk_bytes: Bytes = ByteSize(50 * 10**9)
    """Disk for remembered events, over the whole group. It bounds the state topics too."""
    rank: Annotated[Names, Field(max_length=MAX_RANKS)] = ()
    """Sources of labels, best first."""
    routing: Literal["key", "id"] = "id"
    """How a label finds its event."""
    same_id: Literal["new", "update"] = "new"
    """What an id that comes again with other features is."""
    given: Literal["any", "mistakes"] = "any"
    """`"mistakes"` if only wrong predictions get labels."""
    confirm_after: Duration | None = None
    """With `"mistakes"`: an uncorrected prediction counts as right after this long."""

    @model_validator(mode="after")
    def _predictions_can_be_confirmed(self) -> Self:
        if self.confirm_after and self.given != "mistakes":
            raise ValueError(
                'confirm_after takes silence for a right prediction, so it needs given = "mistakes"'
            )
        if self.confirm_after and seconds(self.confirm_after) >= seconds(self.window):
            raise ValueError(
                f"events are forgotten after window ({self.window}), before confirm_after "
                f"({self.confirm_after}) could confirm them; raise the one or lower the other"
            )
        return self


class PredictionSettings(Section):
    explain: bool = False
    """Explain every prediction."""
    explain_top: Annotated[int, Field(ge=1, le=100)] = 5
    """Reasons shown for and against."""
    labelled: bool = False
    """Also answer events that carry a label."""
    model: str = DEFAULT
    """The model that answers."""
    top: Count | None = None
    """Keep only this many classes in `probabilities`."""


class WorkerSettings(Section):
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new group starts reading."""
    accept_gap: bool = False
    """Go on although unread input was deleted."""
    max_bad_records: Count = 500
    """Stop once bad records outnumber good ones by this many."""
    batch_records: Count = 20_000
    """The most records in one transaction."""
    snapshot_bytes: Bytes = ByteSize(16 * 10**6)
    """The least changelog between two snapshots."""
    directory: Path | None = None
    """For local files, which are only a cache. Unset: a private folder in the temporary one."""


class MetricsSettings(Section):
    host: str = "127.0.0.1"
    """`"0.0.0.0"` to be scraped from another machine."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9464
    """0 takes a free port."""
    window: CountOrDuration = 1000.0
    """The rolling window: a number of labels, or a duration."""

    @field_validator("window")
    @classmethod
    def _bounded(cls, window: float | str) -> float | str:
        if not isinstance(window, str) and window > MAX_WINDOW:
            raise ValueError(f"a window holds at most {MAX_WINDOW:,} outcomes")
        return window


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level logged."""
    format: Literal["auto", "text", "json"] = "auto"
    """`"auto"` is text on a terminal, and JSON elsewhere."""
    summary_every: Duration = "1m"
    """The time between one-line summaries."""
