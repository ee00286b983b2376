"""A protocol: which labels the model is given, and when."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from stream_nb.errors import InputError, quoted
from stream_nb.settings.base import seconds

_MAX_COUNT = 10**15

POLICIES = {"review": "that the audit asks for", "mistakes": "of wrong predictions"}


class Delay(NamedTuple):
    """One of a number of events, a duration, or a column."""

    text: str
    events: int | None = None
    seconds: float | None = None

    @property
    def column(self) -> str | None:
        return self.text if self.events is None and self.seconds is None else None


@dataclass(frozen=True)
class Protocol:
    holdout: int | Fraction | None = None  # a count of events, or a share of them
    delay: Delay | None = None
    label_share: float = 1.0
    seed: int = 0
    policy: str | None = None  # one of POLICIES
    warm_up: int = 0  # events whose labels are all given, and at once
    budget: int | None = None  # labels, which the model chooses

    @property
    def moves_labels(self) -> bool:
        return self.delay is not None or self.label_share < 1 or self.policy is not None

    @property
    def delay_column(self) -> str | None:
        return self.delay.column if self.delay else None

    @property
    def assignments(self) -> list[str]:
        """The settings that the policy implies. Nobody answers an audit under "mistakes"."""
        if self.policy == "mistakes":
            return ["audit.share=0", "audit.always=[]"]
        return [f"audit.seed={self.seed}"] if self.policy and self.seed else []

    def held_out(self, events: int, has_learned: bool) -> int:
        """How many of so many events are the holdout. A saved model needs none to learn from."""
        assert self.holdout is not None
        count = self.holdout if isinstance(self.holdout, int) else round(self.holdout * events)
        if count < 1:
            raise InputError(f"--holdout: that share of {events:,} events is none; give a count")
        if count > events or (count == events and not has_learned):
            raise InputError(
                f"--holdout: the log has {events:,} usable events, so holding out {count:,} "
                "leaves none to learn from; give a smaller count, or a share such as 20%"
            )
        return count

    def in_words(self, held_out: int | None, shuffle_seed: int | None = None) -> str:
        parts = [
            f"holdout of the last {held_out:,} events, with learning stopped"
            if held_out
            else "test-then-train"
        ]
        if shuffle_seed is not None:
            parts.append(f"shuffled (seed {shuffle_seed})")
        if self.delay and self.delay.column:
            parts.append(f"labels delayed as in {quoted(self.delay.column)}")
        elif self.delay:
            unit = "" if self.delay.seconds else " event" if self.delay.events == 1 else " events"
            parts.append(f"labels {self.delay.text}{unit} late")
        if self.label_share < 1:
            share = f"{100 * self.label_share:g}%"
            parts.append(f"{share} of labels learned (seed {self.seed}), all scored")
        if self.policy:
            parts.append(f"only labels {POLICIES[self.policy]} learned, all scored")
        if self.budget is not None:
            parts.append(f"at most {self.budget:,} labels learned, chosen as for review")
        if self.warm_up and self.moves_labels:
            parts.append(f"all labels of the first {self.warm_up:,} events given at once")
        return "; ".join(parts)


def parse_protocol(
    holdout: str | None = None,
    delay: str | None = None,
    share: str | None = None,
    seed: int = 0,
    policy: str | None = None,
    warm_up: int = 0,
    budget: int | None = None,
) -> Protocol:
    """
    >>> parse_protocol("14%", "2h", "0.1").in_words(None)
    'test-then-train; labels 2h late; 10% of labels learned (seed 0), all scored'
    """
    if policy is not None and policy not in POLICIES:
        raise InputError(f"--label-policy {quoted(policy)}: expected {' or '.join(POLICIES)}")
    if policy and share is not None:
        raise InputError(
            "--label-policy and --label-share both choose the labels; for a random share under "
            "--label-policy review, set audit.share"
        )
    protocol = Protocol(
        None if holdout is None else _holdout(holdout),
        None if delay is None else _delay(delay.strip()),
        1.0 if share is None else _label_share(share),
        seed,
        policy,
        warm_up,
        budget,
    )
    if budget is not None and protocol.holdout is None:
        raise InputError("--label-budget needs events to score on; add --holdout, such as 20%")
    if budget is not None and (protocol.moves_labels or warm_up):
        raise InputError(
            "--label-budget chooses the labels itself, and gives them at once; leave out "
            "--label-delay, --label-share, --label-policy and --warm-up"
        )
    return protocol


def parse_precision(text: str) -> float:
    value = number(text)
    if value is None or not 0 < value < 1:
        raise InputError(
            f"--target-precision {quoted(text)}: expected a share below 1, such as 0.99 or 99%"
        )
    return value


def number(text: str) -> float | None:
    """A finite number, or a percentage as a share.

    >>> number("99.5%"), number("0.1"), number("nan")
    (0.995, 0.1, None)
    """
    digits = text.strip().removesuffix("%").strip()
    with suppress(ValueError):
        if abs(value := float(digits)) < _MAX_COUNT:
            return float(Fraction(str(value)) / 100) if text.strip().endswith("%") else value
    return None


def _holdout(text: str) -> int | Fraction | None:
    value, percent = number(text), "%" in text
    if value == 0:
        return None
    if value is not None and (0 < value < 1 or (percent and value == 1)):
        return Fraction(str(value))
    if value is not None and value >= 1 and value.is_integer() and not percent:
        return int(value)
    raise InputError(
        f"--holdout {quoted(text)}: expected a number of events, such as 1000, "
        "or a share of them, such as 20%"
    )


def _delay(text: str) -> Delay | None:
    with suppress(ValueError):
        return Delay(text, seconds=seconds(text))
    if re.fullmatch(r"0+\s*(ms|[smhdw])?", text):
        return None
    value = number(text)
    if value is not None and value >= 1 and value.is_integer() and "%" not in text:
        return Delay(f"{int(value):,}", events=int(value))
    if not text or text[0] in "0123456789-+.":
        raise InputError(
            f"--label-delay {quoted(text)}: expected a number of events, a duration "
            "such as 30s, 15m, 12h or 7d, or the name of a column"
        )
    return Delay(text)


def _label_share(text: str) -> float:
    value = number(text)
    if value is None or not 0 < value <= 1:
        raise InputError(f"--label-share {quoted(text)}: expected a share, such as 0.1 or 10%")
    return value
