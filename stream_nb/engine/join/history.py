"""An id's labels and withdrawals, and which label stands among them."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from stream_nb.engine.ledger.entry import Claim

MAX_CLAIMS = 8

History = tuple[Claim, ...]


class Ranking:
    """`sources` are best first. Those not listed share the last place.

    >>> def claim(source, label, date):
    ...     return Claim(source, label, date, date, True, False)
    >>> history = claim("person", "ham", 1), claim("rule", "spam", 2)
    >>> Ranking(["person"]).standing(history), Ranking([]).standing(history)
    ('ham', 'spam')
    >>> Ranking(["person"]).standing((*history, claim("person", None, 3)))
    'spam'
    """

    def __init__(self, sources: Sequence[str]) -> None:
        self._merits = {source: len(sources) - place for place, source in enumerate(sources)}

    def standing(self, history: History) -> str | None:
        """The best-ranked source's label and, among equals, the latest."""
        if len(history) == 1 and not history[0].undone:
            return history[0].label
        claims = _by_date(history)
        if self._merits:
            latest = {claim.source: claim for claim in claims}
            claims = [it for it in claims if it is latest[it.source] and it.label is not None]
            claims.sort(key=self._merit)
        return claims[-1].label if claims else None

    def extended(self, history: History, claim: Claim, event_date: float | None) -> History:
        """A claim without a date is given the latest that its id has seen."""
        if not claim.dated:
            claim.date = event_date
            for earlier in history:
                if earlier.date is not None and (claim.date is None or earlier.date > claim.date):
                    claim.date = earlier.date
        history = (*history, claim)
        if len(history) <= MAX_CLAIMS:
            return history
        spare = self._least_needed(history)
        return tuple(it for it in history if it is not spare)

    def with_event(self, early: History, inline: Claim) -> History:
        """An undated label that overtook its event is still the later word."""
        if not early:
            return (inline,)
        first = next((n for n, claim in enumerate(early) if not claim.dated), len(early))
        history: History = ()
        for claim in (*early[:first], inline, *early[first:]):
            history = self.extended(history, replace(claim), None)
        return history

    def _least_needed(self, history: History) -> Claim:
        """What cannot stand again goes first: the undone, then what its own source replaced."""
        claims = _by_date(history)
        latest = {claim.source: claim for claim in claims}
        replaced = [it for it in claims if it is not latest[it.source]]
        replaced.sort(key=lambda it: it.inline)  # an inline one tells a redelivered event
        undone = [claim for claim in history if claim.undone]
        return (undone or replaced or sorted(claims, key=self._merit))[0]

    def _merit(self, claim: Claim) -> int:
        return self._merits.get(claim.source, 0)


def is_redelivery(history: History, claim: Claim, *, editable: bool) -> bool:
    """Where events are `editable`, a label inside one counts whenever it changes."""
    if not history:
        return False
    if claim.inline and editable:
        inline = _by_date(tuple(it for it in history if it.inline))
        return bool(inline) and inline[-1].label == claim.label
    alike = [it for it in history if it.label == claim.label]
    if claim.inline and not claim.dated:
        return any(it.inline for it in alike)
    alike = [it for it in alike if it.source == claim.source]
    if claim.dated:
        return any(it.dated and it.date == claim.date for it in alike)
    return any(it is latest for latest in _by_date(history)[-1:] for it in alike)


def _by_date(history: History) -> list[Claim]:
    """Equal dates stay in order of arrival."""
    claims = (claim for claim in history if not claim.undone)
    return sorted(claims, key=lambda claim: -math.inf if claim.date is None else claim.date)
