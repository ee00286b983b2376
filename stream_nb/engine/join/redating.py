"""When the clock corrects itself, the few events that it had misdated are learned again."""

from stream_nb.engine.join.draft import Draft
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger.timeline import Timekeeper


def correct_times(plan: Plan, draft: Draft, timekeeper: Timekeeper) -> None:
    clock = plan.ledger.timeline.clock
    if timekeeper.rewound:
        # Only a young ledger is rewound, so it has few entries.
        times = [(it, min(it.time, clock)) for it in draft.everything() if it.features]
    else:
        # Read without a look at their age, since they were written before the clock's jump.
        doubts = {it.id: it for it in timekeeper.cleared if it.id is not None}
        times = [
            (entry, doubts[entry.id].time)
            for entry in draft.peek(doubts)
            if entry.features and entry.time == doubts[entry.id].stand_in
        ]
    labels = [entry.learned for entry, _ in times]
    for entry, _ in times:
        plan.unlearn(entry)
    if timekeeper.rewound:
        plan.rewind(clock)
    for (entry, time), label in zip(times, labels, strict=True):
        entry.time = time
        plan.teach(entry, label)
        draft.put(entry)
    timekeeper.corrected, timekeeper.rewound, timekeeper.cleared = False, False, []
