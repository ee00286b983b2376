"""Settings: frozen values that the command line loads once and hands down."""

import re
import unicodedata
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from stream_nb.errors import listed, quoted
from stream_nb.settings.base import Section
from stream_nb.settings.decision import AuditSettings, DecisionSettings
from stream_nb.settings.events import EventSettings, InputSettings
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.settings.model import REST, FeatureSettings, ModelSettings
from stream_nb.settings.named_models import DEFAULT, NamedModel, check_names
from stream_nb.settings.registry import RegistrySettings
from stream_nb.settings.servers import ApiSettings, ReviewSettings
from stream_nb.settings.source import SourceSettings
from stream_nb.settings.stream import (
    LabelSettings,
    LogSettings,
    MetricsSettings,
    PredictionSettings,
    WorkerSettings,
)

Classes = dict[str, str | tuple[str, ...]]  # each one's description, or examples

_ENCODED_BATCH = 200
_CLASSES_OF_TENANTS = 16  # times model.max_classes
_BETWEEN_WORDS = re.compile(r"[_\-./]+|(?<=[a-z])(?=[A-Z])")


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
    classes: Classes = Field(default_factory=dict)
    """The only classes, each with a description or a list of examples. `""` uses the name."""
    decision: DecisionSettings = Field(default_factory=DecisionSettings)
    audit: AuditSettings = Field(default_factory=AuditSettings)
    models: Annotated[dict[str, NamedModel], AfterValidator(check_names)] = Field(
        default_factory=dict
    )
    predictions: PredictionSettings = Field(default_factory=PredictionSettings)
    api: ApiSettings = Field(default_factory=ApiSettings)
    review: ReviewSettings = Field(default_factory=ReviewSettings)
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
        if rest and (rest.type == "vector" or rest.encoder):
            raise ValueError('a vector or an encoder needs a named field, not "*"')
        if rest and rest.prior and rest.type in ("boolean", "category", "text"):
            raise ValueError('a prior by value needs a named field; for "*", use alpha')
        return features

    @field_validator("classes")
    @classmethod
    def _classes_have_names(cls, classes: Classes) -> Classes:
        if len(classes) == 1:
            raise ValueError("list every class; one alone leaves nothing to choose")
        if not all(0 < len(name) <= 256 for name in classes):
            raise ValueError("a class's name has from 1 to 256 characters")
        return {unicodedata.normalize("NFC", name): own for name, own in classes.items()}

    @model_validator(mode="after")
    def _the_model_has_room_for_the_classes(self) -> Self:
        options, names = self.model, self.classes.keys()
        if len(names) > options.max_classes:
            raise ValueError(f"[classes] lists {len(names):,}; raise model.max_classes")
        merges, shares = options.merged_classes(), options.class_shares()
        if names and (stray := {*merges.values()} - {None, *names}):
            raise ValueError(
                f"model.merge_classes gives {listed(sorted(map(str, stray)))}; list it in [classes]"
            )
        if names and shares and (stray_shares := shares.keys() ^ self.descriptions.keys()):
            raise ValueError(
                f"only one of [classes] and model.class_prior has {listed(sorted(stray_shares))}; "
                "they must list the same classes"
            )
        return self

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

    @model_validator(mode="after")
    def _tenants_can_be_served(self) -> Self:
        if self.tenant_path and not all(self.of_model(n).model.calibrate for n in self.model_names):
            raise ValueError("events.tenant needs model.calibrate, which learns what tenants share")
        return self

    @property
    def tenant_path(self) -> str | None:
        """Any input's, since all must have one if one has."""
        paths = self.events.tenant, *(keys.tenant for keys in self.inputs.values())
        return next(filter(None, paths), None)

    @property
    def most_classes(self) -> int:
        """Over all tenants, whose classes may have names of their own."""
        return self.model.max_classes * (_CLASSES_OF_TENANTS if self.tenant_path else 1)

    @property
    def model_names(self) -> list[str]:
        return [DEFAULT, *self.models]

    def of_model(self, name: str) -> "Settings":
        """With that model's [model], [features] and [decision]."""
        if name == DEFAULT:
            return self
        base = self.model_dump(include={"model", "features", "decision"}, exclude_unset=True)
        sections = self.models[name].over(base)
        own = Settings.model_validate(sections | {"classes": self.classes})
        return self.model_copy(update={section: getattr(own, section) for section in sections})

    @property
    def descriptions(self) -> dict[str, tuple[str, ...]]:
        """The texts that describe each declared class. A merged class gives its own to its heir."""
        merges, described = self.model.merged_classes(), dict[str, tuple[str, ...]]()
        for name, given in sorted(self.classes.items()):
            texts = tuple(filter(str.strip, [given] if isinstance(given, str) else given))
            if heir := merges.get(name, name):
                own = texts or (_BETWEEN_WORDS.sub(" ", name),)
                described[heir] = (*described.get(heir, ()), *own)
        return described

    @property
    def batch_records(self) -> int:
        """A transformer takes milliseconds for each text, and a transaction must stay short."""
        most = self.worker.batch_records
        return min(most, _ENCODED_BATCH) if self.encodes_slowly else most

    @property
    def encodes_slowly(self) -> bool:
        fields = (own for name in self.model_names for own in self.of_model(name).features.values())
        return any(field.encoder and field.encoding == "full" for field in fields)

    @property
    def labels_are_selective(self) -> bool:
        """Whether a served prediction's chance of a label depends on the prediction."""
        return self.audit.is_set or self.labels.given == "mistakes"

    @property
    def routes_by_id(self) -> bool:
        return self.labels.routing == "id"
