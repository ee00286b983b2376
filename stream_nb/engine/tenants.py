"""What the engine does for tenants: it keeps each within its room, and withholds dissenters."""

from collections import defaultdict

import numpy as np

from stream_nb import tenancy
from stream_nb.compiled import Array
from stream_nb.engine.join.plan import Plan
from stream_nb.errors import BadEvent
from stream_nb.events.columns import EventColumns
from stream_nb.model.layout import LEARN, RELEARN, UNLEARN
from stream_nb.model.model import Model
from stream_nb.model.tenants.roster import Roster, are_checkpoints
from stream_nb.records import Rejection


def admitted(events: EventColumns, model: Model) -> tuple[EventColumns, list[Rejection]]:
    """Refuses the records of a tenant past the cap, and labels past a tenant's own classes."""
    roster, faults = model.tenants, dict[int, BadEvent]()
    (whole,) = np.nonzero(events.sizes)
    features = [own for own in events.features if own]
    for place in whole[roster.numbers(features) == 0].tolist():
        try:
            model.admit_tenant(tenancy.tenant_of(events.features[place]))
        except BadEvent as fault:
            faults[place] = fault
    names = {*filter(None, map(model.classes.merged, events.labels)), *model.classes.names}
    if len(names) > model.settings.model.max_classes:
        faults = _past_their_classes(events, model) | faults
    if not faults:
        return events, []
    kept = np.delete(np.arange(len(events)), list(faults))
    rejections = [Rejection(events.records[n], faults[n].reason, str(faults[n])) for n in faults]
    return events.subset(kept), rejections


def _past_their_classes(events: EventColumns, model: Model) -> dict[int, BadEvent]:
    faults, claimed = {}, defaultdict[str | None, set[str]](set)
    for place, event in enumerate(events):
        if event.label is not None and (label := model.classes.merged(event.label)):
            tenant = tenancy.tenant_of(event.features or b"") or tenancy.unscoped(str(event.id))[0]
            try:
                model.check_own_classes(tenant, claimed[tenant], label)
            except BadEvent as fault:
                faults[place] = fault
    return faults


class Withholding:
    """Marks the labels that the shared counts take only faintly, and what takes them back.

    The mark is stored with the label, so every worker and every model counts it alike.
    """

    def __init__(self, plan: Plan, roster: Roster) -> None:
        self._plan, self._roster, tasks = plan, roster, plan.tasks
        (learned,) = np.nonzero(tasks["change"] == LEARN)
        self.points: list[int] = learned[are_checkpoints(tasks["tick"][learned])].tolist()
        self._teaches = np.isin(tasks["change"], (LEARN, RELEARN))
        self._first = int(tasks["serial"][self._teaches].min(initial=2**62))
        self._marks = np.zeros(np.count_nonzero(self._teaches), bool)  # by serial, from the first

    def mark(self, start: int, end: int) -> None:
        """The model must have had the tasks before these."""
        if start in self.points:
            self._roster.decide()
        tasks, are_withheld = self._plan.tasks[start:end], self._roster.rows["is_withheld"]
        if are_withheld.any():
            tenants, teaches = self._roster.numbers(self._plan.features[start:end]), self._teaches
            serials = tasks["serial"][teaches[start:end]] - self._first
            self._marks[serials] = are_withheld[tenants[teaches[start:end]]]
        self._copy_to(tasks, self._teaches[start:end] | (tasks["change"] == UNLEARN))
        if end == len(self._plan.tasks):
            self._copy_to(self._plan.table.rows, self._plan.table.rows["learned"] >= 0)

    def _copy_to(self, rows: Array, chosen: Array) -> None:
        chosen &= (rows["origin"] == self._plan.partition) & (rows["serial"] >= self._first)
        rows["withheld"][chosen] = self._marks[rows["serial"][chosen] - self._first]
