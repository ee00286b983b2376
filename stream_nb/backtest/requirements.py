"""Thresholds on a summary's figures, such as `spam.precision>=0.99`."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stream_nb.backtest.protocol.options import number
from stream_nb.backtest.summary import Summary
from stream_nb.errors import InputError, listed, printable, quoted

_OVERALL = (
    "accuracy",
    "log_loss",
    "calibration_error",
    "cost",
    "label_coverage",
    "scored",
    "bad_lines",
)
_BY_CLASS = ("precision", "recall", "f1", "support")
_BY_ACTION = ("precision", "share")
_ACTIONS = "actions."
_AUTOMATION = "automation"
_SHARES = ("accuracy", "calibration_error", "label_coverage", "precision", "recall", "f1", "share")
_TESTS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
# Greedy, because a class may itself be called ">50K".
_FORM = re.compile(r"(.+)(>=|<=|>|<)([^<>]+)", re.DOTALL)


class Requirement(NamedTuple):
    text: str
    subject: str  # a class, an action or "automation"; empty for an overall figure
    figure: str
    test: str
    threshold: float

    @property
    def _names_an_action(self) -> bool:
        return self.subject.startswith(_ACTIONS) and self.figure in _BY_ACTION

    def fault(self, summary: Summary) -> str | None:
        """Says why the requirement is not met, if it is not.

        A figure without support meets nothing.
        """
        name, is_action = self.subject, self.figure == "share"
        if self._names_an_action and name not in (*summary.classes, *summary.actions):
            name, is_action = name.removeprefix(_ACTIONS), True
        known = summary.actions if is_action else summary.classes
        holder: object = known.get(name, summary)
        # A class or an action of that name comes first.
        if self.subject == _AUTOMATION and self.figure in _BY_ACTION and name not in known:
            holder = summary.automation
        if holder is None:
            found = "the figure is absent, as the rule never declines; see decision.otherwise"
        elif self.subject and holder is summary:
            kind = "action" if is_action else "class"
            found = f"no {kind} {quoted(name)} among {listed(list(known)) or 'none'}"
        elif (value := getattr(holder, self.figure)) is None:
            found = "the figure is absent, for want of support"
        elif _TESTS[self.test](value, self.threshold):
            return None
        else:
            found = f"it is {value:.6g}"
        return f"{printable(self.text)}: {found}"


def parse_requirement(text: str) -> Requirement:
    """
    >>> parse_requirement(">50K.recall >= 60%")[1:]
    ('>50K', 'recall', '>=', 0.6)
    """
    match = _FORM.fullmatch(text)
    threshold = number(match[3]) if match else None
    if not match or threshold is None:
        raise InputError(
            f"--require {quoted(text)}: expected a figure, one of >= <= > <, and a number; "
            "quote it for the shell, as in 'spam.precision>=0.99'"
        )
    subject, _, figure = match[1].strip().rpartition(".")
    if figure not in ((*_BY_CLASS, "share") if subject else _OVERALL):
        by_class = ", ".join(f"CLASS.{name}" for name in _BY_CLASS)
        raise InputError(
            f"--require {quoted(text)}: expected {', '.join(_OVERALL)}, {by_class}, "
            "automation.share, automation.precision, actions.ACTION.precision or ACTION.share"
        )
    if figure in _SHARES and not 0 <= threshold <= 1:
        raise InputError(f"--require {quoted(text)}: {figure} is a share; write 0.99 or 99%")
    return Requirement(text, subject, figure, match[2], threshold)


def wanted_precision(requirements: Sequence[Requirement]) -> float | None:
    """Returns the highest precision required of a class or action that a threshold can reach."""
    floors = (
        requirement
        for requirement in requirements
        if requirement.figure == "precision" and ">" in requirement.test
    )
    return max((floor.threshold for floor in floors if 0 < floor.threshold < 1), default=None)


def unmet(requirements: Sequence[Requirement], summary: Summary) -> list[str]:
    return [fault for requirement in requirements if (fault := requirement.fault(summary))]
