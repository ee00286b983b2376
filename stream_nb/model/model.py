"""The model: runs a batch of steps through the classes, every family and the calibration."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.errors import BadEvent
from stream_nb.model.calibration.online import Calibration
from stream_nb.model.classes import Classes
from stream_nb.model.families import registry
from stream_nb.model.families.family import Context, Family
from stream_nb.model.families.floods import FAINT, FREE_TEXT
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.multivariate.family import Multivariate
from stream_nb.model.families.pairs import Pairs
from stream_nb.model.forgetting import Clock
from stream_nb.model.input.characters import EDITION
from stream_nb.model.input.conversion import Converter
from stream_nb.model.input.features import MEMBER, pack
from stream_nb.model.input.field_values import Router
from stream_nb.model.input.fields import DESCRIPTIONS, OWN_FIELDS, Field, Fields
from stream_nb.model.input.listed_priors import ListedPriors
from stream_nb.model.input.tokens import cut, normalised
from stream_nb.model.layout import OWN, Routed, Work
from stream_nb.model.steps import Steps
from stream_nb.model.tenants.own_counts import OwnCounts, restrict, with_own_values
from stream_nb.model.tenants.roster import Roster
from stream_nb.settings import Settings

_NO_EVIDENCE = np.zeros((0, 0))


class Scores(NamedTuple):
    """What a batch of steps gave. Columns are the model's classes."""

    work: Work
    log_priors: Array
    probabilities: Array
    pools: Array  # of score rows


_Swept = tuple[Scores, int, int]  # with the labels that the steps gave, and the texts cut short
# Calls the part of a batch that is nearly all kernels. A driver may give it to another core.
KernelRunner = Callable[[Callable[[], _Swept]], _Swept]


class Model:
    def __init__(self, settings: Settings, edition: int = EDITION) -> None:
        self.settings = settings
        self.edition = edition  # of the default tokenizer
        options = settings.model
        self.converter = Converter(settings.features, counts_members=options.calibrate)
        described = settings.descriptions
        self.classes = Classes(options, list(described), settings.most_classes)
        self.has_tenants, self.tenants = (
            settings.tenant_path is not None,
            Roster(options.max_tenants),
        )
        self.fields = fields = Fields(options, settings.features)
        self.embedder = fields.embedder
        self.clock = Clock.of(options.half_life)
        self._listed = ListedPriors(settings, edition)
        context = (
            options,
            self._listed,
            edition,
            fields.types,
            tuple(described.values()),
            fields.keys,
        )
        self.families = [
            family(Context(number, *context)) for number, family in enumerate(registry.FAMILIES)
        ]
        self.in_use: list[Family] = []  # those that have a field
        biased = options.class_prior == "learned"
        self.calibration = Calibration(options.calibrate, biased, self.classes.merged_keys)
        self.serials: dict[int, int] = {}  # the updates that each source has given
        self.typed_labels: dict[str, bool | int | float] = {}  # as Python code gave them
        self._router = Router(self.fields, options.max_fields, options.interacts)
        self._is_described = not described
        self._texts_cut_short = 0
        self._fitted = 0, 0

    @property
    def learned(self) -> int:
        return int(self.classes.labels.sum())

    @property
    def keyed(self) -> dict[str, KeyedTable]:
        """The families that count tokens and values one by one."""
        return {family.name: family for family in self.families if isinstance(family, KeyedTable)}

    @property
    def own_counts(self) -> OwnCounts:
        return next(family for family in self.families if isinstance(family, OwnCounts))

    @property
    def vector_lengths(self) -> dict[str, int]:
        """By the name of each vector field that has learned one."""
        families = (family for family in self.in_use if isinstance(family, Multivariate))
        return {
            self.fields.names[field].name: sums.dimensions
            for family in families
            for field, sums in family.sums.items()
            if self.fields.names[field].type == "vector" and sums.dimensions
        }

    @property
    def has_free_text(self) -> bool:
        tables = (table for table in self.in_use if isinstance(table, KeyedTable))
        text = self.fields.rows["text"]
        return any((table.distinct[text] >= FREE_TEXT).any() for table in tables)

    def sizes(self) -> dict[str, tuple[int, int]]:
        """Each bounded part's size and its cap. Of tables under one cap, the fullest counts."""
        caps, sizes = self.settings.model, dict[str, tuple[int, int]]()
        for size in filter(None, (family.size() for family in self.families)):
            sizes[size.part] = max(sizes.get(size.part, (0, 0)), (size.used, size.cap))
        if self.has_tenants:
            sizes["tenants"] = len(self.tenants), self.tenants.cap
        else:
            del sizes[OwnCounts.part]
        return sizes | {
            "fields": (len(self.fields) - self.fields.derived, caps.max_fields),
            "classes": (int(np.count_nonzero(self.classes.labels)), self.classes.cap),
        }

    def cap_hits(self) -> Counter[str]:
        """How much each cap has pruned, dropped, refused or cut short."""
        hits = Counter(
            fields=self._router.dropped, classes=self.classes.refused, tokens=self._texts_cut_short
        )
        for size in filter(None, (family.size() for family in self.families)):
            hits[size.part] += size.hits
        return hits

    def classes_of(self, tenant: str | None) -> list[str]:
        """Returns the classes that can be predicted for a tenant, or without one, in sort order."""
        are_live = self.classes.are_live
        if self.has_tenants and not self.classes.declared:
            self._own_fields()
            key = self.tenants.rows["key"][self.tenants.number(tenant)]
            are_live = are_live & (self.own_counts.class_weights(key) > 0)
        return sorted(compress(self.classes.names, are_live))

    def admit_tenant(self, tenant: str | None) -> None:
        if tenant is None or self.tenants.number(tenant):
            return
        if len(self.tenants) >= self.tenants.cap:
            raise BadEvent(
                "bad_event",
                f"its tenant would be number {self.tenants.cap + 1:,}; check events.tenant, or "
                "raise model.max_tenants",
            )
        self.tenants.add(tenant)

    def check_own_classes(self, tenant: str | None, claimed: set[str], label: str) -> None:
        """Refuses a class too many for one tenant. It notes the tenant's classes in `claimed`."""
        if not self.has_tenants or self.classes.declared or label in claimed:
            return
        claimed.update(() if claimed else self.classes_of(tenant))
        if label not in claimed and len(claimed) >= self.settings.model.max_classes:
            self.classes.refused += 1
            raise BadEvent(
                "bad_label",
                f"the label would be its tenant's class {len(claimed) + 1}; check events.label, "
                "or raise model.max_classes",
            )
        claimed.add(label)

    def steps(self, source: int = 0) -> Steps:
        tick = self.clock.now if self.clock.in_labels else None
        return Steps(source, self.serials.get(source, 0), tick)

    def score(self, features: list[bytes], times: Iterable[float], explain: bool = False) -> Scores:
        """Scores each event at its time, and changes nothing."""
        batch = self.steps()
        for packed, time in zip(features, times, strict=True):
            batch.score(packed, time)
        return self._sweep(batch, *self._prepare(batch), explain)[0]

    def apply(
        self,
        batch: Steps,
        *,
        explain: bool = False,
        weights: Sequence[float] | None = None,
        runner: KernelRunner = operator.call,
    ) -> Scores:
        """With `weights`, each step counts as that many labels."""
        known_fields = len(self.fields.rows)
        steps, eras, routed = self._prepare(batch, weights)
        scores, given, cut_short = runner(lambda: self._sweep(batch, steps, eras, routed, explain))
        self.serials[batch.source] = self.serials.get(batch.source, 0) + given
        self._texts_cut_short += cut_short
        counts_more = self.converter.counts_members or self._router.interacts
        if counts_more and self.fields.revisions.count and steps["is_old"].any():
            # The revision in which members and interactions began to count comes after these too.
            self.fields.revisions.marks[-1][batch.source] = self.serials[batch.source]
            new = self.fields.rows[known_fields:]
            new["born"] -= new["role"] == OWN
        self.classes.settle()
        return scores

    def purge(self, name: str, value: str) -> None:
        """Removes what is left of one value's own counts, whichever events they came from.

        With an empty name, the value is a tenant, and all its own counts go.
        """
        if not name:
            self._purge_tenant(self.tenants.number(value))
            return
        work = self.score([pack({name: value})], [self.clock.now]).work
        member, families = f"{name}={value!r}", self.fields.rows["family"]
        gone = np.zeros(0, np.uint64)
        given = work.values[self.fields.rows["role"][work.values["field"]] == OWN].view(np.recarray)
        for table in (table for table in self.in_use if isinstance(table, KeyedTable)):
            rows = [np.zeros(0, int)]
            if isinstance(table, OwnCounts):
                table.remove(np.flatnonzero(np.isin(table.rows["key"] - table.owners, gone)))
                continue
            if isinstance(table, Pairs):
                table.remove(np.concatenate(rows + [table.rows_with(work, own) for own in given]))
                continue
            for own in work.values[families[work.values["field"]] == table.context.number]:
                rows.append(table.own_rows(work.tokens[own["first_token"] : own["end_token"]]))
            for number, field in enumerate(self.fields.names):
                if field.type == "joint" or field.name.endswith(MEMBER + name):
                    (found,) = np.nonzero((table.rows["field"] == number) & table.are_values)
                    spellings = map(table.spelling, found.tolist())
                    rows.append(found[[own == value or member in own for own in spellings]])
            gone = np.append(gone, table.rows["key"][np.concatenate(rows)])
            table.remove(np.concatenate(rows))

    def _purge_tenant(self, number: int) -> None:
        self._own_fields()
        own, rows = self.own_counts, self.tenants.rows
        own.remove(np.flatnonzero(own.owners == rows["key"][number]))
        rows["labels"][number] = rows["withheld_labels"][number] = 0
        self.tenants.forget_standings(np.array([number]))

    def decay(self, factor: float) -> None:
        if factor != 1:
            self.classes.weights *= factor
            for family in self.in_use:
                family.decay(factor)

    def fit(self) -> None:
        """Makes room in every family for the fields and classes that there now are."""
        fields, classes = self.fields.rows, self.classes
        if (len(fields), classes.arrivals) != self._fitted:
            self._fitted = len(fields), classes.arrivals
            self.in_use = [
                self.families[number] for number in sorted(set(fields["family"].tolist()))
            ]
            for family in self.in_use:
                family.fit(len(fields), len(classes))
            self.calibration.fit(fields, classes.keys)

    def _own_fields(self) -> Array:
        numbers = np.array([self.fields.add(field) for field in OWN_FIELDS])
        self.fit()
        return numbers

    def _describe_classes(self) -> None:
        """Adds the fields that let the descriptions answer before any label has taught one."""
        self._is_described, described = True, self.settings.descriptions.values()
        self.fields.add(DESCRIPTIONS)
        for name, vector_name in self.embedder.names.items():
            field, encoder = self.fields.add(Field(vector_name, "embedding")), self.embedder.encoder
            self.fit()
            family = next(family for family in self.in_use if isinstance(family, Multivariate))
            family.describe_classes(field, [encoder(name).encode(texts) for texts in described])

    def _prepare(
        self, batch: Steps, weights: Sequence[float] | None = None
    ) -> tuple[Array, list[tuple[int, float]], Routed]:
        if batch.scores and not self._is_described:
            self._describe_classes()
        steps = batch.array()
        eras = self.clock.advance(steps) if len(steps) else []
        if weights is not None:
            steps["weight"] *= weights
        if self.has_tenants:
            steps["tenant"] = self.tenants.numbers(batch.features, steps["weight"] > 0)
            steps["weight"][steps["is_withheld"]] *= FAINT
            self.own_counts.tenant_keys = self.tenants.rows["key"]
        converter = self.converter
        if converter.counts_members and steps["is_old"].any():
            converter = Converter(self.settings.features)
        routed = self._router.values(converter.convert(batch.features), steps, batch.source)
        if self.has_tenants:
            routed = routed._replace(
                values=with_own_values(routed.values, steps, self._own_fields())
            )
        self.fit()
        return steps, eras, normalised(routed, self.fields.rows, self.edition)

    def _sweep(
        self,
        batch: Steps,
        steps: Array,
        eras: list[tuple[int, float]],
        routed: Routed,
        explain: bool,
    ) -> _Swept:
        fields, classes, values = self.fields.rows, len(self.classes.names), routed.values
        text, tokens, cut_short = cut(routed, fields, self.settings.model.max_tokens, self.edition)
        if len(self._listed.keys):
            tokens["pseudo"] = self._listed.counts(tokens["key"])
        evidence = np.zeros((len(values), classes)) if batch.scores else _NO_EVIDENCE
        by_token = np.zeros((len(tokens), classes)) if explain else _NO_EVIDENCE
        work = Work(steps, values, tokens, text, fields, evidence, by_token, batch.source)
        log_priors = np.empty((len(steps), classes))
        first = given = 0
        self.classes.preview(steps)
        for end, factor in eras:
            self.decay(factor)
            for family in self.in_use:
                family.sweep(work, first, end, self.serials)
            given += self.classes.sweep(steps, first, end, log_priors)
            first = end
        if self.has_tenants and batch.scores:
            is_learned = self.settings.model.class_prior == "learned"
            restrict(work, log_priors, bool(self.classes.declared), is_learned)
        probabilities, pools = self.calibration.sweep(
            work, log_priors, self.classes, batch.served, self.tenants.rows
        )
        return Scores(work, log_priors, probabilities, pools), given, cut_short
