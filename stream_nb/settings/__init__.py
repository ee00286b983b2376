"""Settings: frozen values that the command line loads once and hands down."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from stream_nb.errors import listed, quoted
from stream_nb.settings.api import ApiSettings
from stream_nb.settings.base import Section
from stream_nb.settings.decision import AuditSettings, DecisionSettings
from stream_nb.settings.events import EventSettings, InputSettings
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.settings.model import REST, FeatureSettings, ModelSettings
from stream_nb.settings.named_models import DEFAULT, NamedModel, check_names
from stream_nb.settings.registry import RegistrySettings
from stream_nb.settings.source import SourceSettings
from stream_nb.settings.stream import (
    LabelSettings,
    LogSettings,
    MetricsSettings,
    PredictionSettings,
    WorkerSettings,
)


class NamedModelError(Exception):
    """Not a ValueError, so that it passes through pydantic with its details."""

    def __init__(self, name: str, error: ValidationError) -> None:
        super().__init__(name, error)
        self.name, self.error = name, error


class Settings(Section):
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    registry: RegistrySettings = Field(default_factory=RegistrySettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    source: SourceSettings = Field(default_factory=SourceSettings)
    events: EventSettings = Field(default_factory=EventSettings)
    inputs: dict[str, InputSettings] = Field(default_factory=dict)
    labels: LabelSettings = Field(default_factory=LabelSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    features: dict[str, FeatureSettings] = Field(default_factory=dict)
    decision: DecisionSettings = Field(default_factory=DecisionSettings)
    audit: AuditSettings = Field(default_factory=AuditSettings)
    models: Annotated[dict[str, NamedModel], AfterValidator(check_names)] = Field(
        default_factory=dict
    )
    predictions: PredictionSettings = Field(default_factory=PredictionSettings)
    api: ApiSettings = Field(default_factory=ApiSettings)
    metrics: MetricsSettings = Field(default_factory=MetricsSettings)
    log: LogSettings = Field(default_factory=LogSettings)

    @field_validator("features")
    @classmethod
    def _rest_names_no_single_field(
        cls, features: dict[str, FeatureSettings]
    ) -> dict[str, FeatureSettings]:
        if REST in features and features[REST].type == "joint":
            raise ValueError('"*" cannot be a joint: give the joint a name and fields = "*"')
        rest = features.get(REST)
        if rest and rest.prior and rest.type in ("boolean", "category", "text"):
            raise ValueError('a prior by value needs a named field; for "*", use alpha')
        return features

    @model_validator(mode="after")
    def _models_are_whole(self) -> Self:
        if self.predictions.model not in self.model_names:
            raise ValueError(
                f"predictions.model is {quoted(self.predictions.model)}, "
                f"but the models are {listed(self.model_names)}"
            )
        for name in self.models:
            try:
                self.of_model(name)
            except ValidationError as error:
                raise NamedModelError(name, error) from None
        return self

    @property
    def model_names(self) -> list[str]:
        return [DEFAULT, *self.models]

    def of_model(self, name: str) -> "Settings":
        """With that model's [model], [features] and [decision]."""
        if name == DEFAULT:
            return self
        base = self.model_dump(include={"model", "features", "decision"}, exclude_unset=True)
        sections = self.models[name].over(base)
        own = Settings.model_validate(sections)
        return self.model_copy(update={section: getattr(own, section) for section in sections})

    @property
    def labels_are_selective(self) -> bool:
        """Whether a served prediction's chance of a label depends on the prediction."""
        return self.audit.is_set or self.labels.given == "mistakes"

    @property
    def routes_by_id(self) -> bool:
        return self.labels.routing == "id"
