"""Finds a source of labels that disagrees with a confident model far more than the others do."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stream_nb.engine.results import Result
from stream_nb.errors import quoted

CONFIDENT = 0.9
AGREED, DISAGREED = VERDICTS = "agreed", "disagreed"

# The alert StreamNBSourceDisagrees has the same numbers.
_LEAST_DISAGREED, _LEAST_OTHERS = 20, 50
_LEAST_SHARE, _TIMES_THE_OTHERS = 0.25, 5


@dataclass(frozen=True)
class Dissent:
    labels: int  # that it gave where the model was confident
    share: float  # of those, that disagreed
    others: float  # the same share, over all other sources

    def warning(self, source: str) -> str:
        return (
            f"the source {quoted(source)} disagrees with {self.share:.0%} of {self.labels:,} "
            f"confident predictions, and the others with {self.others:.0%}; if its labels are "
            "wrong, take them back with `stream-nb labels undo`"
        )


def verdicts(result: Result) -> Counter[tuple[str, str]]:
    """Counts a batch's labels and corrections of confident predictions, by source and verdict."""
    plan, evaluation, counts = result.plan, result.answer.evaluation, Counter[tuple[str, str]]()
    if not plan.events:
        return counts
    tasks = plan.tasks[["input", "is_due"]][evaluation.tasks]
    for outcomes, sources in (
        (evaluation.outcomes, np.where(tasks["is_due"], -1, plan.sources[tasks["input"]])),
        (evaluation.revisions.after, plan.sources[evaluation.revising]),
    ):
        # The first labels of a class disagree whoever gives them.
        telling = (outcomes.rows["confidence"] >= CONFIDENT) & (outcomes.rows["truth"] >= 0)
        telling &= ~np.isnan(outcomes.rows["truth_probability"]) & (sources >= 0)
        sums = np.bincount(2 * sources[telling] + outcomes.wrong[telling])
        for code in np.flatnonzero(sums).tolist():
            counts[plan.table.names[code // 2], VERDICTS[code % 2]] += int(sums[code])
    return counts


def dissenting(counts: Mapping[tuple[str, str], int]) -> dict[str, Dissent]:
    found, total = {}, sum(counts.values())
    all_disagreed = sum(count for (_, verdict), count in counts.items() if verdict == DISAGREED)
    for (source, verdict), disagreed in counts.items():
        labels = disagreed + counts.get((source, AGREED), 0)
        if (
            verdict == DISAGREED
            and disagreed >= _LEAST_DISAGREED
            and total - labels >= _LEAST_OTHERS
        ):
            own = Dissent(
                labels, disagreed / labels, (all_disagreed - disagreed) / (total - labels)
            )
            if own.share >= max(_LEAST_SHARE, _TIMES_THE_OTHERS * own.others):
                found[source] = own
    return found
