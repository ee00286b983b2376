"""Which of a record's features are kept. Ignored ones go no further, so they are never stored."""

from collections.abc import Callable, Mapping

from stream_nb.errors import BadEvent
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import Flat
from stream_nb.settings import Settings
from stream_nb.settings.model import ModelSettings

_MAX_SCORES = 2**23  # of one event in one model: one for each field value and class


def most_values(caps: ModelSettings) -> int:
    """Returns how many field values one event can have."""
    return min(caps.max_fields, _MAX_SCORES // caps.max_classes)


class Admission:
    """Chooses which features an event keeps.

    A feature is kept if any model uses it. Only the model that answers may refuse a value.
    """

    def __init__(self, settings: Settings) -> None:
        self._converters = {
            name: Converter(settings.of_model(name).features) for name in settings.model_names
        }
        self._champion = self._converters[settings.predictions.model]
        self.admit: Callable[[Flat], Flat] | None = None  # where there is anything to do
        if settings.features and not settings.models:
            self.admit = self._champion.admit
        elif settings.features or any(model.features for model in settings.models.values()):
            self.admit = self._for_all
        caps = [settings.of_model(name).model for name in settings.model_names]
        # Whether an event fits depends on the settings alone, so all workers agree on it.
        # A number has two field values.
        crowded = [
            most_values(limits) // 2 for limits in caps if most_values(limits) < limits.max_fields
        ]
        self._most_given = 2 * settings.model.max_fields + 10_000
        self._most_kept = min(crowded, default=self._most_given)
        self.safe_width = min(self._most_given, self._most_kept)

    def check_width(self, features: Flat) -> None:
        """Refuses an event with too many values.

        Only one with more features than `safe_width` needs this.
        """
        if (width := len(features)) > self._most_given:
            raise BadEvent("too_large", f"the event has {width:,} features; see model.max_fields")
        if (width := len(self.admit(features) if self.admit else features)) > self._most_kept:
            raise BadEvent(
                "too_large",
                f"the event has {width:,} features, and the scores of more than "
                f"{self._most_kept:,} fit in no batch; ignore some, or lower model.max_classes",
            )

    def expect(self, lengths: Mapping[str, int]) -> None:
        self._champion.lengths |= lengths

    def ignores(self, name: str) -> bool:
        return all(converter.ignores(name) for converter in self._converters.values())

    def _for_all(self, features: Flat) -> Flat:
        used = self._champion.admit(features)
        return {
            name: value
            for name, value in features.items()
            if name in used or not self.ignores(name) or name.rpartition(".")[0] in used
        }
