"""Looks at one input of a log: its format, its envelope, and the fields in the key roles."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from stream_nb.errors import BadEvent, InputError, listed, printable, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.envelopes import recognise
from stream_nb.events.formats.connect import UNCHANGED
from stream_nb.events.inputs import schema_of
from stream_nb.events.time import AmbiguousCell, Times, is_compact_date
from stream_nb.settings import Settings
from stream_nb.sources.files.formats import TABLES
from stream_nb.sources.infer import keys
from stream_nb.sources.infer.features import CHANGE_FIELDS, holds_json
from stream_nb.sources.infer.sample import FieldSample, Values, draw, present, tabulate
from stream_nb.sources.log import Log
from stream_nb.sources.parts import Part

_DAYS_SINCE_1970 = range(10_000, 30_000)  # 1997 to 2052
_TOLERATED = 0.02  # this share of bad times are bad lines, and no sign of a wrong guess


class Survey:
    """Finds out what one input holds.

    `schema` starts as the keys that the user has set, and is filled in by the `find` methods.
    """

    def __init__(self, parts: Sequence[Part], settings: Settings) -> None:
        self.parts, self.name, self._settings = parts, parts[0].input, settings
        own = settings.inputs.get(self.name)
        self.given = settings.events.model_dump(exclude_unset=True, exclude_none=True)
        self.given |= own.model_dump(exclude_unset=True, exclude_none=True) if own else {}
        self.schema: dict[str, Any] = {
            key: value for key, value in self.given.items() if key != "role"
        }
        self.warnings: list[str] = []

        # Until a column is known to be the id or the time, it is read like any other.
        reading = self._with({role: "" for role in ("id", "time") if role not in self.given})
        log = Log(parts, reading, need_label=False)
        by_id = bool(reading.events.id or reading.events.id_from_key)
        self.draw = draw(log, EventBuilder(reading), by_id=by_id)
        self.found = dict(log.found)  # [source] settings
        self.format = self.found.pop("format", None)
        if "envelope" not in self.given and (envelope := self._envelope(EventBuilder(reading))):
            self.schema["envelope"] = envelope
        self.sample = self._tabulate()
        if not self.sample.size:
            cause = "".join(f"; {rejection}" for rejection in self.draw.rejections[:1])
            names = ", ".join(part.source for part in parts[:3])
            raise InputError(printable(f"{names}: found no events{cause}"))

    def _with(self, schema: dict[str, Any]) -> Settings:
        settings = self._settings
        changes = {key: value for key, value in schema.items() if key != "role"}
        update = {
            "events": schema_of(settings, self.name).model_copy(update=changes),
            "inputs": {},
            "source": settings.source.model_copy(update={"order": "stored", "shuffle_seed": None}),
        }
        return settings.model_copy(update=update)

    def _tabulate(self, **changes: str) -> FieldSample:
        envelope = {key: value for key, value in self.schema.items() if key == "envelope"}
        builder = EventBuilder(self._with(self.given | envelope | changes))
        return tabulate(self.draw.records, builder)

    def _envelope(self, builder: EventBuilder) -> str | None:
        seen = Counter[str | None]()
        for record in self.draw.records[:100]:
            with suppress(BadEvent):
                if body := builder.body(record):
                    seen[recognise(record, body)] += 1
        return seen.most_common(1)[0][0] if seen else None

    @property
    def free(self) -> dict[str, Values]:
        """Returns the fields that have no role yet."""
        taken = {self.schema.get(role) for role in ("id", "label", "time", "label_source")}
        return {name: values for name, values in self.sample.fields.items() if name not in taken}

    @property
    def is_change_feed(self) -> bool:
        features = self.sample.features
        return (
            self.schema.get("envelope") == "debezium"
            or any(map(CHANGE_FIELDS.fullmatch, features))
            or any(UNCHANGED in values for values in features.values())
        )

    def named_label(self) -> str | None:
        """Returns the label's field, if it was given or its name leaves no doubt."""
        if self.given.get("label") in self.sample.fields:
            return str(self.given["label"])
        candidates, sure = keys.label_candidates(self.free, self._settings.model.max_classes)
        return candidates[0] if sure else None

    def find_label(self, *, needed: bool = True) -> None:
        fields = self.sample.fields
        if not needed and self.schema.get("label") == "":
            del self.schema["label"]
            return
        if given := self.schema.get("label"):
            if given not in fields:
                raise self._no_label(
                    f"no label column {quoted(given)} among {listed(list(fields))}"
                )
            return
        candidates, sure = keys.label_candidates(self.free, self._settings.model.max_classes)
        if not candidates:
            doubt = (
                f"none of {listed(list(fields))} looks like a label; name it with --label COLUMN"
            )
            if needed or present(fields.get("label", [])) or self._json_field():
                raise self._no_label(doubt)
            self.warnings.append(f"{doubt}, if there is one")
            return
        if len(candidates) > 1:
            raise self._no_label(
                f"any of {listed(candidates)} may be the label; name it with --label COLUMN"
            )
        self.schema["label"] = label = candidates[0]
        if not sure:
            self.warnings.append(f"took {quoted(label)} for the label; if it is not, use --label")

    def _no_label(self, message: str) -> InputError:
        if name := self._json_field():
            message = (
                f"found no label, and {quoted(name)} holds JSON as text, whose fields are not "
                "read; write it as an object, as `jq -c '.FIELD | fromjson'` does"
            )
        return InputError(printable(f"{self.parts[0].source}: {message}"))

    def _json_field(self) -> str | None:
        fields = {name: present(values) for name, values in self.sample.fields.items()}
        return next((name for name, known in fields.items() if known and holds_json(known)), None)

    def find_id(self) -> None:
        if "id" in self.schema or self.format == "mail":
            return
        fields, labels = self.free, self.sample.fields.get(self.schema.get("label", ""))
        in_cloud_event = self.schema.get("envelope") == "cloudevents"
        if in_cloud_event:  # each has an id of its own, but its subject may name the event
            subjects = self._tabulate(id="subject").fields.get("subject", [])
            fields |= {"subject": subjects} if len(subjects) == self.sample.size else {}
        name = keys.likely_id(fields, labels, is_change_feed=self.is_change_feed)
        self._settle("id", name)
        if name and in_cloud_event:
            self.sample = self._tabulate(id=name)
        elif not name and self.is_change_feed:
            self.warnings.append(
                "this is a change feed, but no field looks like its primary key, so each version "
                'of a row is a new event; set events.id, and labels.same_id = "update"'
            )

    def find_time(self, *, of_label: bool = False) -> None:
        if "time" in self.schema or self.format == "mail":
            return
        name = keys.likely_time(self.free, self._settings.source.time_format, of_label=of_label)
        counts = {
            field: known
            for field, values in self.free.items()
            if keys.words(field)[-1] in ("time", "date") and (known := present(values))
            if all(type(value) is int and value in _DAYS_SINCE_1970 for value in known)
        }
        if name is None and counts and "time_unit" in self.schema:
            name = next(iter(counts))
        elif name is None and counts:
            self.warnings.append(
                f"{quoted(next(iter(counts)))} is not used as the time; if it counts days since "
                '1970, run again with --set events.time_unit="days"'
            )
        self._settle("time", name if name and self._can_read_times(name) else None)

    def _can_read_times(self, name: str) -> bool:
        known = present(self.sample.fields[name])
        if self.format not in TABLES and all(map(is_compact_date, known)):
            self.schema.setdefault("time_unit", "yyyymmdd")
        time_format = self._settings.source.time_format
        times = Times(time_format, known)
        try:
            epochs = list(map(times.epoch, known))
        except AmbiguousCell as doubt:
            self.warnings.append(f"{quoted(name)} is not used as the time: {doubt}")
            return False
        seconds = [time for time in epochs if time is not None]
        if (bad := epochs.count(None)) > _TOLERATED * self.sample.size:
            self.warnings.append(
                f"{quoted(name)} is not used as the time, as {bad:,} of its values are none, "
                f"such as {quoted(str(known[epochs.index(None)]))}"
            )
            return False
        if times.format and not time_format:
            self.found["time_format"] = times.format
        if sum(later < earlier for earlier, later in pairwise(seconds)) > 0.1 * len(seconds):
            self.found |= {"order": "time"} if self.format in TABLES else {}
        return True

    def _settle(self, role: str, name: str | None) -> None:
        """Gives a role to a field, or to none.

        A field that only has the role's name must be kept from playing it.
        """
        if name is not None:
            self.schema[role] = name
        elif any(field.casefold() == role for field in self.free):
            self.schema[role] = ""
