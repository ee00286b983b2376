"""What every reader is given, and what it can tell its caller beside the records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from stream_nb.errors import InputError, folded, printable
from stream_nb.events.inputs import role_of, schema_of, section_of
from stream_nb.settings import Settings
from stream_nb.settings.model import REST, FeatureSettings

_MAX_WARNINGS = 50


@dataclass
class Reading:
    settings: Settings
    need_label: bool = False  # from some input of the log
    alone: bool = True  # the log has one input only
    only_labels: bool = False  # this input has the role "labels"
    section: str = "events"  # where this input's schema is set
    warnings: list[str] = field(default_factory=list)
    # The [source] settings that a reader chose by itself, for `init` to write down.
    found: dict[str, object] = field(default_factory=dict)
    # Tables without a label column. That is a fault unless another input holds their labels.
    unlabelled: list[InputError] = field(default_factory=list)
    partitions: dict[str, object] = field(default_factory=dict)  # columns that its folders give
    skips: Callable[[], bool] = bool  # says if a table's next row need not be converted

    @property
    def roles(self) -> list[str]:
        keys = self.settings.events
        return [
            "retract",
            keys.label_source or "",
            keys.tenant or "",
            keys.time,
            keys.id,
            keys.label,
        ]

    def keys(self, columns: Iterable[str]) -> list[str]:
        """Spells the columns' names as the settings do."""
        features, keys = self.settings.features, [name.strip() for name in columns]
        wanted = [
            *(name for own in features.values() for name in own.fields),
            *features,
            *self.roles,
        ]
        spellings = {folded(name): name for name in wanted if name and name not in keys}
        return [key if key in wanted else spellings.get(folded(key), key) for key in keys]

    def of_input(self, name: str) -> "Reading":
        """Returns a copy with this input's schema as `settings.events`. Findings are shared."""
        only_labels = role_of(self.settings, name) == "labels"
        features = {REST: FeatureSettings(type="ignore")} if only_labels else self.settings.features
        update = {"events": schema_of(self.settings, name), "features": features}
        return replace(
            self,
            settings=self.settings.model_copy(update=update),
            only_labels=only_labels,
            section=section_of(self.settings, name),
        )

    def warn(self, message: str) -> None:
        message = printable(message)
        if message not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(message)
