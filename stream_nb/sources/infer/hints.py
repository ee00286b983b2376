"""Tells when a log would gain from an encoder, or from a list of classes."""

import re
import shlex
import statistics
from collections import Counter
from collections.abc import Iterator

from stream_nb.errors import quoted
from stream_nb.sources.infer.plan import ProposedConfig
from stream_nb.sources.infer.sample import present
from stream_nb.sources.infer.survey import Survey
from stream_nb.sources.infer.trial import Trial

_TENANT = re.compile(
    r"(.*\.)?(tenant|account|customer|client|company|org|organi[sz]ation|workspace|mailbox)"
    r"([ _.-]?(id|name|key))?",
    re.IGNORECASE,
)
_SHORT_TEXT = range(4, 100)  # words: fewer are a name, and an encoder reads no more
_FEW_LABELS = 500  # for each class; with more, the tokens have met most wordings
_LITTLE_TO_GAIN = 0.9  # of accuracy


def add_hints(
    plan: ProposedConfig, events: Survey, classes: Counter[str], trial: Trial
) -> Iterator[str]:
    """Adds commented-out settings to the plan, and yields what to tell the user of them."""
    plan.labelled = bool(classes)
    if not classes:
        yield "The log has no labels. To get answers before the first, fill in [classes]."
    if not plan.settings().tenant_path and (name := _tenant_like(events)):
        yield (
            f"If {quoted(name)} says which of your customers an event belongs to, and they may "
            f"label in different ways, run again with --set events.tenant={shlex.quote(name)}."
        )
    few = classes.total() / events.draw.share <= _FEW_LABELS * len(classes)
    encoded = plan.has_vectors or any("encoder" in keys for keys in plan.declared.values())
    if few and trial.accuracy < _LITTLE_TO_GAIN and not encoded:
        plan.encodable = _short_text(plan, events)
    if plan.encodable is not None:
        yield (
            f"{quoted(plan.encodable)} is short text with few labels for each class, "
            "so a sentence encoder would probably raise the accuracy."
        )
        yield (
            "If the text is English, run `pip install 'stream-nb[embeddings]'` and uncomment the "
            "draft's `encoder` line."
        )


def _tenant_like(events: Survey) -> str | None:
    """Only its name can tell a tenant from any other category."""
    for name, values in events.sample.features.items():
        known = present(values)
        if _TENANT.fullmatch(name) and 1 < len(set(map(str, known))) <= len(values) / 2 < len(
            known
        ):
            return name
    return None


def _short_text(plan: ProposedConfig, events: Survey) -> str | None:
    """Returns the longest text field, if it is short and yet holds most of what an event says."""
    types = plan.types
    words = {
        name: statistics.median_low(len(str(text).split()) for text in known)
        for name, values in events.sample.features.items()
        if types.get(name) == "text" and (known := present(values)[:1000])
        if not (name in plan.guessed and plan.guessed[name].warn)  # JSON, amounts or measures
    }
    name = max(words, key=words.__getitem__, default="")
    others = sum(kind != "ignore" for kind in types.values()) - 1
    return name if words.get(name) in _SHORT_TEXT and words[name] >= 2 * others else None
