"""Drafts a commented config for a log: survey it, propose a plan, try the plan, and mend it."""

import math
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from stream_nb.errors import InputError, printable, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event, Kind
from stream_nb.events.time import DAY
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.model import FeatureSettings
from stream_nb.sources.files.opening import open_file
from stream_nb.sources.infer.features import typed_readings
from stream_nb.sources.infer.hints import add_hints
from stream_nb.sources.infer.labels import label_warnings
from stream_nb.sources.infer.pairing import survey_inputs
from stream_nb.sources.infer.plan import ProposedConfig
from stream_nb.sources.infer.proposal import propose
from stream_nb.sources.infer.sample import SCANNED_BYTES, draw, present
from stream_nb.sources.infer.survey import Survey
from stream_nb.sources.infer.trial import Trial, try_settings
from stream_nb.sources.log import Log, open_log
from stream_nb.sources.order import Shuffled
from stream_nb.sources.parts import Part


class DraftedConfig(NamedTuple):
    text: str
    warnings: list[str]
    hints: list[str]
    labelled: bool


def draft_config(names: Sequence[str], settings: Settings) -> DraftedConfig:
    with _rereadable(open_log(names, settings).parts) as parts:
        events, labellers = survey_inputs(parts, settings)
        drafter = _Drafter([events, *labellers], propose(events, labellers, settings), settings)
        return drafter.draft()


@contextmanager
def _rereadable(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Copies the start of each pipe to a file, since the log is read again under the draft."""
    with tempfile.TemporaryDirectory() as folder:
        kept = list(parts)
        for number, part in enumerate(parts):
            if part.size is None:
                kept[number] = part._replace(name=os.path.join(folder, str(number)), size=1)
                with open_file(part.name) as file, open(kept[number].name, "wb") as copy:
                    for block in file.whole():
                        copy.write(block)
                        if copy.tell() > 2 * SCANNED_BYTES:
                            break
        yield kept


class _Drafter:
    def __init__(self, surveys: list[Survey], plan: ProposedConfig, given: Settings) -> None:
        self._surveys, self._plan, self._given = surveys, plan, given
        self._warnings = [warning for survey in surveys for warning in survey.warnings]

    def draft(self) -> DraftedConfig:
        self._read()
        self._keep_needed_fields()
        self._fit_window()
        trial = self._try(self._plan)
        if 2 * len(trial.rejections) > len(self._records):
            raise InputError(printable(f"most records cannot be used; {trial.rejections[0]}"))
        classes = Counter(event.label for event in self._events if event.label is not None)
        hints = list(map(printable, add_hints(self._plan, self._surveys[0], classes, trial)))
        warnings = [
            *self._reader_warnings,
            *self._warnings,
            *trial.warnings,
            *(
                f"{quoted(name)} {guess.reason}{' (ignored)' * (guess.type == 'ignore')}"
                for name, guess in self._plan.guessed.items()
                if guess.warn
            ),
            *label_warnings(classes),
        ]
        warnings = list(dict.fromkeys(map(printable, warnings)))
        return DraftedConfig(self._plan.text(), warnings, hints, bool(classes))

    def _settings(self, plan: ProposedConfig) -> Settings:
        """Returns the plan's settings, with the user's [kafka] and [registry], which the draft does
        not copy. Encoders are left out, as one may need a download.
        """
        settings = plan.settings()
        features = {
            name: feature.model_copy(update={"encoder": None, "encoding": "full"})
            for name, feature in settings.features.items()
        }
        update = {"kafka": self._given.kafka, "registry": self._given.registry}
        return settings.model_copy(update=update | {"features": features})

    def _try(self, plan: ProposedConfig) -> Trial:
        """Tries the plan without its vectors, which are slow to learn and leave no choice."""
        settings, ignored = self._settings(plan), FeatureSettings(type="ignore")
        features = {k: ignored if v.type == "vector" else v for k, v in settings.features.items()}
        if plan.has_vectors and {*plan.types.values()} <= {"vector", "ignore"}:
            return Trial([], 0, True, [])  # with no feature left, an event would pass for a label
        return try_settings(self._records, settings.model_copy(update={"features": features}))

    def _read(self) -> None:
        """Draws the sample again, as the plan reads it. What it settles is not warned of."""
        settings = self._settings(self._plan)
        source = settings.source.model_copy(update={"order": "stored", "shuffle_seed": None})
        settings = settings.model_copy(update={"source": source})
        builder, self._records, self._reader_warnings = EventBuilder(settings), [], []
        for survey in self._surveys:
            log = Log(survey.parts, settings, need_label=False)
            # Building is slow, and ids matter only where several records make one event.
            fields, schema = survey.sample.fields, survey.schema
            labels, ids = (fields.get(schema.get(role, ""), []) for role in ("label", "id"))
            may_recur = survey.is_change_feed or None in labels or len(set(ids)) < len(ids)
            by_id = len(self._surveys) > 1 or (may_recur and bool(ids))
            records, rejections, _ = draw(log, builder, by_id=by_id, share=survey.draw.share)
            self._records += records
            self._reader_warnings += [*log.warnings, *map(str, rejections)]
        self._events = list(builder.build(self._records)[0])
        self._reader_warnings += builder.warnings
        if len(self._surveys) > 1:  # each label right after its event
            order = Shuffled(0)
            self._events.sort(key=lambda event: order.rank(event.record, event))
            built = {id(event.record) for event in self._events}
            rest = [record for record in self._records if id(record) not in built]
            self._records = [*(event.record for event in self._events), *rest]

    def _keep_needed_fields(self) -> None:
        """Takes back ignored fields if nothing else tells the label.

        A field that gives the label away may be the one honest sign of it.
        """
        plan, features = self._plan, self._surveys[0].sample.features
        ignored = {
            name: guess
            for name, guess in plan.guessed.items()
            if guess.warn and guess.type == "ignore"
        }
        typed = {name: typed_readings(name, present(features[name]))[0] for name in ignored}
        if plan.declared or any(guess.type != "ignore" for guess in plan.guessed.values()):
            # Where the log replays without a config, the draft must not fall far behind that.
            replays = plan.sections["events"].get("label", "label") == "label"
            typed = {
                name: guess
                for name, guess in typed.items()
                if ignored[name].leaks and (replays or guess.type in ("category", "text"))
            }
            if not typed or plan.has_vectors or self._try(plan).informed:
                return
        for name, guess in typed.items():
            plan.guessed[name] = guess
            self._warnings.append(
                f"{quoted(name)} {ignored[name].reason} (kept, as no other field tells the label)"
            )

    def _fit_window(self) -> None:
        wait = _longest_wait(self._events, labels_apart=len(self._surveys) > 1)
        if wait > seconds(self._plan.settings().labels.window):
            self._plan.sections["labels"].setdefault("window", f"{math.ceil(1.1 * wait / DAY)}d")


def _longest_wait(events: Sequence[Event], *, labels_apart: bool) -> float:
    """Returns how many seconds the slowest label comes after its event.

    With `labels_apart`, a label without a time comes right after its event.
    """
    first: dict[object, float] = {}
    longest = clock = 0.0
    for event in events:
        clock = 0 if labels_apart else max(clock, event.time or 0)
        if event.label is not None and event.id in first:
            longest = max(longest, (event.time or clock) - first[event.id])
        elif event.kind == Kind.UNLABELLED and event.id is not None and event.time is not None:
            first[event.id] = event.time
    return longest
