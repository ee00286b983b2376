"""The model's fields: which there are, which family counts each, and under what prior.

A field is a feature's name with a type. It comes to be when a label first teaches it.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model import layout
from stream_nb.model.families import registry
from stream_nb.model.generations import Generations
from stream_nb.model.input.embedding import Embedder
from stream_nb.model.input.features import ENCODED, MEMBER
from stream_nb.model.layout import FIELD, name_key, resized
from stream_nb.model.tenants.own_counts import KINDS
from stream_nb.settings.model import REST, FeatureSettings, ModelSettings

# Proportional smoothing's prior count, for each class.
TOKEN_MASS = 0.2
VALUE_MASS = 1.0
_BESIDE_VECTORS = 0.3  # the first weight of a text's tokens, where its vector says much the same
SMOOTHINGS = {"proportional": layout.PROPORTIONAL, "laplace": layout.LAPLACE, "mle": layout.MLE}

_UNDECLARED_TYPES = {
    layout.BOOLEAN: ("boolean",),
    layout.NUMBER: ("binned", "gaussian"),
    layout.STRING: ("text",),
}


class Field(NamedTuple):
    name: str
    type: str

    @property
    def declared_as(self) -> str:
        """Returns the field's name in the settings. A member belongs to its joint."""
        if self.type == "embedding":
            return self.name.rpartition(ENCODED)[0]
        return self.name.partition(MEMBER)[0] if self.type == "member" else self.name

    @property
    def is_derived(self) -> bool:
        return self in DERIVED

    @property
    def is_feature(self) -> bool:
        """Says whether events have a value of this name."""
        return self.type not in ("joint", "member", "embedding") and not self.is_derived

    @property
    def part(self) -> str:
        """Names what a new model either takes over as a whole, or learns again."""
        return (
            f"the vectors of {self.declared_as}" if self.type == "embedding" else self.declared_as
        )


# No feature has these fields. Their names are what explanations show.
INTERACTIONS = Field("(interactions)", "pairs"), Field("(interactions)", "covariance")
DESCRIPTIONS = Field("(descriptions)", "descriptions")
OWN_FIELDS = tuple(Field("(this tenant)", kind) for kind in KINDS)
DERIVED = (*INTERACTIONS, DESCRIPTIONS, *OWN_FIELDS)


class Fields:
    def __init__(self, model: ModelSettings, declared: Mapping[str, FeatureSettings]) -> None:
        self._model = model
        self._declared = declared
        self.embedder = Embedder(declared)
        self.derived = 0  # how many there are; no cap counts them
        self.ids: dict[Field, int] = {}
        self.names: list[Field] = []
        self._rows = np.zeros(16, FIELD)
        self.rows = self._rows[:0]
        self.revisions = Generations()  # of the declarations
        self.left_out: Set[str] = frozenset()  # the parts that another model counts for this one

    def __len__(self) -> int:
        return len(self.names)

    def types(self) -> list[str]:
        return [field.type for field in self.names]

    def keys(self) -> Array:
        keys: Array = self.rows["key"]
        return keys

    def declaration(self, name: str) -> FeatureSettings | None:
        return self._declared.get(name, self._declared.get(REST))

    def counting(self, name: str, kind: int) -> list[Field]:
        """Returns the fields that count a packed feature."""
        joint, is_member, _ = name.partition(MEMBER)
        declared = self.declaration(name)
        if kind == layout.EMBEDDING:
            fields = [Field(name, "embedding")] * (name in self.embedder.names.values())
        elif kind == layout.VECTOR:
            fields = [Field(name, "vector")] if declared and declared.type == "vector" else []
        elif is_member and joint in self._declared and self._declared[joint].type == "joint":
            fields = [Field(name, "member")]
        elif declared is None:
            fields = [Field(name, field_type) for field_type in _UNDECLARED_TYPES[kind]]
        elif declared.type == "set":  # it has been converted to words
            fields = [Field(name, "text")]
        else:
            fields = [] if declared.type == "ignore" else [Field(name, declared.type)]
        return [field for field in fields if field.part not in self.left_out]

    def add(self, field: Field) -> int:
        if field not in self.ids:
            traits = self._traits(field)
            self.ids[field] = count = len(self.names)
            self.names.append(field)
            self.derived += field.is_derived
            if count == len(self._rows):
                self._rows = resized(self._rows, 2 * count)
            self.rows = self._rows[: count + 1]
            for column, value in traits.items():
                self.rows[column][count] = value
        return self.ids[field]

    def _traits(self, field: Field) -> dict[str, object]:
        is_declarable = field.type not in ("member", "embedding") and not field.is_derived
        declared = self.declaration(field.name) if is_declarable else None
        options = declared or FeatureSettings()
        if options.type == "set":
            options = options.model_copy(update={"type": "text", "tokenizer": "words"})
        family = registry.family_of(field.type, options)
        joint = self.declaration(field.name.partition(MEMBER)[0])
        traits = {
            "key": name_key(*field),
            "group": name_key(field.name.partition(MEMBER)[0]),
            "family": registry.FAMILIES.index(family),
            # An event was learned with its embedding if it has one, whenever the field came.
            "born": 0 if field.type == "embedding" else self.revisions.count,
            "is_number": field.type == "gaussian",
            "is_presence": bool(joint and joint.presence),
            "first_weight": 1,
            **self._prior(field, options),
            **family.traits(field.type, options),
        }
        if options.encoder or (field == DESCRIPTIONS and self.embedder.declared):
            traits["first_weight"] = _BESIDE_VECTORS
        # Undeclared numbers are counted twice. Only calibration can weigh two views of one value.
        if not declared and not self._model.calibrate:
            traits["silent"] = traits.get("silent") or field.type == "binned"
            if field.type == "gaussian":
                traits["domain"] = 2  # it may turn out to be a column of 0 and 1
        return traits

    def _prior(self, field: Field, options: FeatureSettings) -> dict[str, object]:
        own_counts = options.prior or options.alpha is not None
        smoothing: str = options.smoothing or ("laplace" if own_counts else self._model.smoothing)
        alpha = self._model.alpha if options.alpha is None else options.alpha
        if options.prior:
            smoothing, alpha = "laplace", 0 if smoothing == "mle" else alpha
        elif smoothing == "proportional":
            alpha = TOKEN_MASS if field.type == "text" else VALUE_MASS
        elif smoothing == "mle" or alpha == 0:
            smoothing, alpha = "mle", 0
        return {"smoothing": SMOOTHINGS[smoothing], "alpha": alpha}
