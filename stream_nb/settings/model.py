"""What the model counts, and how it smooths the counts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from stream_nb.errors import quoted
from stream_nb.settings.base import Count, CountOrDuration, Names, Section

Smoothing = Literal["proportional", "laplace", "mle"]
FeatureType = Literal[
    "boolean",
    "category",
    "text",
    "set",
    "gaussian",
    "binned",
    "poisson",
    "vector",
    "joint",
    "ignore",
]
PseudoCount = Annotated[float, Field(ge=0, le=1e12)]

REST = "*"
PRIOR_PARAMETERS = {
    "boolean": ("true", "false"),
    "gaussian": ("mean", "kappa", "alpha", "beta"),
    "poisson": ("shape", "rate"),
}
_OPTIONS_OF_ONE_TYPE = {
    "counting": "text",
    "tokenizer": "text",
    "encoder": "text",
    "encoding": "text",
    "fields": "joint",
    "presence": "joint",
    "edges": "binned",
}


class ModelSettings(Section):
    smoothing: Smoothing = "proportional"
    """How counts become probabilities."""
    alpha: PseudoCount = 1.0
    """Laplace's prior count. Changing it implies `"laplace"`."""
    calibrate: bool = True
    """`false` gives the plain posterior."""
    interactions: bool = True
    """Learn which of a table's columns matter together. It needs `calibrate`."""
    class_prior: Literal["learned", "uniform"] | dict[str, Annotated[float, Field(gt=0)]] = (
        "learned"
    )
    """The classes' shares: learned, `"uniform"`, or a table of them all."""
    half_life: CountOrDuration | None = None
    """A duration or a number of labels. Unset: never forget."""
    merge_classes: dict[str, Annotated[str, Field(max_length=256)]] = Field(default_factory=dict)
    """Old and new class names. An empty one drops the class."""
    max_vocabulary: Count = 500_000
    """The most tokens kept."""
    max_category_values: Count = 200_000
    """The most category values kept."""
    max_pairs: Count = 200_000
    """The most pairs of values kept for interactions."""
    max_fields: Count = 10_000
    """The most fields counted."""
    max_classes: Count = 256
    """The most classes. With tenants, the most that each may have."""
    max_tenants: Count = 100_000
    """The most tenants."""
    max_tenant_values: Count = 1_500_000
    """The most tokens and values kept for single tenants, over all of them."""
    max_tokens: Annotated[int, Field(ge=1, le=1_000_000)] = 20_000
    """The most tokens read from one text."""

    @model_validator(mode="before")
    @classmethod
    def _alpha_implies_laplace(cls, given: object) -> object:
        if isinstance(given, dict) and _changes_alpha(given):
            return {"smoothing": "laplace"} | given
        return given

    @model_validator(mode="after")
    def _alpha_suits_the_smoothing(self) -> Self:
        if self.smoothing == "proportional" and self.alpha != 1:
            raise ValueError(
                'alpha is for smoothing = "laplace", not "proportional"; '
                "leave one of the two out, or give the alpha to a field"
            )
        return self

    @field_validator("merge_classes")
    @classmethod
    def _merges_end(cls, merges: dict[str, str]) -> dict[str, str]:
        if "" in merges:
            raise ValueError('a class to merge needs a name, as in {billing = "payments"}')
        for name in merges:
            _merged(name, merges)
        return merges

    @model_validator(mode="after")
    def _a_share_is_left(self) -> Self:
        if self.class_shares() == {}:
            raise ValueError("merge_classes drops every class of class_prior; keep at least one")
        return self

    @property
    def interacts(self) -> bool:
        return self.interactions and self.calibrate

    def merged_classes(self) -> dict[str, str | None]:
        """Where each merged class ends up, at the end of any chain. None if it is dropped."""
        return {name: _merged(name, self.merge_classes) for name in self.merge_classes}

    def class_shares(self) -> dict[str, float] | None:
        """The fixed class prior, if there is one. Merged classes add up their shares."""
        if not isinstance(self.class_prior, dict):
            return None
        shares: dict[str, float] = {}
        for name, share in self.class_prior.items():
            if today := _merged(name, self.merge_classes):
                shares[today] = shares.get(today, 0) + share
        return shares

    @field_validator("class_prior", mode="before")
    @classmethod
    def _known_prior(cls, value: object) -> object:
        if value not in ("learned", "uniform") and not (isinstance(value, dict) and value):
            raise ValueError('expected "learned", "uniform" or a table like {ham=0.9, spam=0.1}')
        return value


def _merged(name: str, merges: Mapping[str, str]) -> str | None:
    chain = [name]
    while chain[-1] in merges:
        chain.append(merges[chain[-1]])
        if chain[-1] in chain[:-1]:
            circle = " into ".join(map(quoted, chain))
            raise ValueError(
                f"it merges {circle}, which never ends; leave out the class that stays"
            )
    return chain[-1] or None


def overlaid(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Changes to a saved [model]. A saved smoothing or alpha gives way to a new one of the two."""
    kept = dict(saved)
    if _changes_alpha(given):
        kept.pop("smoothing", None)
    if str(given.get("smoothing")).lower() == "proportional":
        kept.pop("alpha", None)
    return kept | dict(given)


def _changes_alpha(given: Mapping[str, Any]) -> bool:
    try:
        return float(given.get("alpha", 1)) != 1
    except (TypeError, ValueError, OverflowError):
        return False  # the setting's own check names the fault


class FeatureSettings(Section):
    type: FeatureType = "text"
    """How the field is counted."""
    counting: Literal["binary", "multinomial", "bernoulli", "complement"] = "binary"
    """For text."""
    tokenizer: Literal["default", "words"] = "default"
    """For text."""
    encoder: Annotated[str, Field(min_length=1)] | None = None
    """For text: a sentence encoder's name on the Hugging Face hub, or its folder."""
    encoding: Literal["full", "static"] = "full"
    """`"static"` averages a table of token vectors, which is much faster."""
    fields: Names = ()
    """For a joint: two or more names, or `"*"`."""
    presence: bool = False
    """For a joint: count only which of its fields have a value. One field is then enough."""
    edges: tuple[float, ...] = ()
    """For binned: rising numbers. Unset: logarithmic."""
    smoothing: Smoothing | None = None
    """Unset: the model's."""
    alpha: PseudoCount | None = None
    """Unset: the model's."""
    prior: dict[str, Annotated[float, Field(ge=-1e100, le=1e100)]] = Field(default_factory=dict)
    """The prior's parameters, or pseudo-counts by value."""

    @model_validator(mode="after")
    def _options_suit_the_type(self) -> Self:
        for option, owner in _OPTIONS_OF_ONE_TYPE.items():
            if (
                self.type != owner
                and getattr(self, option) != type(self).model_fields[option].default
            ):
                raise ValueError(f'{option} is for type = "{owner}", not "{self.type}"')
        if self.presence and (not self.fields or REST in self.fields):
            raise ValueError('presence needs the names of its fields, as in fields = ["debit"]')
        is_short = self.fields != (REST,) and len(set(self.fields)) < 2
        if self.type == "joint" and is_short and not self.presence:
            raise ValueError('a joint needs fields = ["a", "b", ...], or "*" for all undeclared')
        if self.encoding == "static" and not self.encoder:
            raise ValueError('encoding = "static" needs an encoder to make its table from')
        if self.type == "vector" and (self.prior or self.smoothing or self.alpha is not None):
            raise ValueError("a vector's prior is made from the data, and takes no setting")
        if list(self.edges) != sorted(set(self.edges)):
            raise ValueError("edges must rise")
        if self.prior:
            self._check_prior()
        return self

    def _check_prior(self) -> None:
        parameters = PRIOR_PARAMETERS.get(self.type)
        if parameters and set(self.prior) != set(parameters):
            raise ValueError(f"the prior of a {self.type} field needs {', '.join(parameters)}")
        if self.type in ("binned", "set", "joint", "ignore") or self.counting in (
            "bernoulli",
            "complement",
        ):
            raise ValueError("this field takes one pseudo-count for all values: use alpha")
        positive = dict(self.prior)
        if self.type == "gaussian":
            del positive["mean"]
        if min(positive.values()) <= 0:
            raise ValueError("a prior's pseudo-counts must be above zero")
