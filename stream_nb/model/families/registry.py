"""Every family. A new one needs its module, a line here, and its type in `settings/model.py`."""

from stream_nb.errors import StateError
from stream_nb.model.families import bernoulli, descriptions, dirichlet, gaussian, pairs, poisson
from stream_nb.model.families.family import Family
from stream_nb.model.families.multivariate.family import Multivariate
from stream_nb.model.tenants.own_counts import OwnCounts
from stream_nb.settings.model import FeatureSettings

# The first that counts a field gets it.
FAMILIES: list[type[Family]] = [
    bernoulli.Bernoulli,
    dirichlet.Text,
    dirichlet.Categorical,
    gaussian.Gaussian,
    poisson.Poisson,
    Multivariate,  # after the texts, which tell it what is part of a flood
    pairs.Pairs,
    descriptions.Descriptions,
    OwnCounts,
]


def family_of(field_type: str, options: FeatureSettings) -> type[Family]:
    for family in FAMILIES:
        if family.takes("text" if field_type == "set" else field_type, options):
            return family
    raise StateError("it is corrupt: a field has an unknown type")
