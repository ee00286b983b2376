"""The join's state machine. Each id is in one state, and `_TABLE` is the whole of the machine.

The loop takes a batch's records in order. For each, it finds what the record is to the event under
its id, looks the transition up, and makes it. A transition changes the id's row and writes tasks
for the models. It needs no scores, so the whole batch is joined before any model runs.

Before a record, time may have things to do: a jump of the clock dates the doubted events anew, and
under `labels.confirm_after` the predictions whose time is up come due, as arrivals of their own.
"""

import math

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.engine.join import history
from stream_nb.engine.join.layout import (
    AMBIGUOUS,
    AS_SERVED,
    BARRED,
    BLANK,
    CORRECTED,
    DUE,
    EDIT,
    ENCODED,
    ERASE,
    EVENT,
    FORGOTTEN,
    HELD,
    INLINE,
    JOINED,
    LABEL,
    NEW,
    NO_ROOM_FOR_CLASS,
    NOTHING_GIVEN,
    OPEN,
    OUTRANKED,
    REPEAT,
    REPEATED,
    RETRACTED,
    SKIP,
    UNDO,
    Arrival,
    Batch,
)
from stream_nb.engine.store.records import (
    CONFIRMED,
    DEFERRED,
    EARLY,
    LABELLED,
    NONE,
    UNKNOWN,
    WAITING,
    WITHDRAWN,
    State,
)
from stream_nb.engine.store.retention import has_expired, is_kept
from stream_nb.model.layout import LEARN, NOTHING, RELEARN, REWIND, UNLEARN, Row

(
    _NOTHING,
    _START,  # predict the event; if a label stands, its own or an early one, learn that
    _SUCCEED,  # retire the old event, and start the new one under its id
    _PREDICT,  # predict it again, and learn nothing twice
    _REPLACE,  # put the new features in place of the old, under the same label and outcome
    _RECORD,  # add the label to the history; the counts follow whichever then stands
    _RESTAND,  # the counts follow whichever label stands now
    _SETTLE,  # judge the prediction by its standing label, or else as right
    _REMOVE,  # unlearn it, and forget it
    _REFUSE,
    _RELEARN,  # learn it again with other features; its age stays as it is
) = range(11)

_WITH_EVENT = {
    EVENT: _SUCCEED,
    REPEAT: _PREDICT,
    EDIT: _REPLACE,
    LABEL: _RECORD,
    BLANK: _REFUSE,
    DUE: _SETTLE,
    UNDO: _RESTAND,
    ERASE: _REMOVE,
}
_TABLE = {
    UNKNOWN: {EVENT: _START, LABEL: _RECORD},
    EARLY: {EVENT: _START, LABEL: _RECORD, UNDO: _RESTAND, ERASE: _REMOVE},
    WAITING: _WITH_EVENT,
    LABELLED: _WITH_EVENT | {ENCODED: _RELEARN},
    WITHDRAWN: _WITH_EVENT,
    CONFIRMED: _WITH_EVENT,
}
_TRANSITIONS = np.array(
    [[_TABLE[state].get(arrival, _NOTHING) for arrival in Arrival] for state in State]
)

# A jump of the clock may make millions of predictions due. So many are judged at once, and then a
# few more with each record.
TIMER_BURST, TIMERS_BY_RECORD = 20_000, 2
# `unanswered` rises with each prediction and falls by two with each late label, so it stays low
# while more than half of the predictions get one.
_FEW_UNANSWERED, _MOST_UNANSWERED = 8, 100_000
_MOST_VERSIONS = 10**10  # events that follow each other under one id


@kernel
def run(batch: Batch) -> int:
    """Joins from the cursor on. Returns the row of a remembered event, or -1 when it is done.

    For a row, the caller must say in the `arrival` of the record at the cursor what its features
    are to that row's, and run it again.
    """
    cursor = batch.cursor[0]
    while cursor.input < len(batch.inputs):
        record, reading = batch.inputs[cursor.input], batch.readings[cursor.input]
        if reading.jump:
            _follow_jump(batch, reading)
        number, arrival = _next_due(batch, record, reading), DUE
        is_timer = number >= 0
        if not is_timer:
            number = _row_for(batch, record, reading)
            arrival = _arrival(record, batch.rows[number])
            if arrival < 0:
                return number
        _make(batch, _TRANSITIONS[batch.rows[number].state, arrival], number, record, reading)
        if not is_timer:
            cursor.input += 1
            cursor.timer_credit = min(cursor.timer_credit + TIMERS_BY_RECORD, TIMER_BURST)
    return NONE


@part
def _row_for(batch: Batch, record: Row, reading: Row) -> int:
    """Returns the row of the record's event. It also refuses a record that cannot be taken."""
    rows, number = batch.rows, int(record.row)
    if record.label >= 0 and not _has_room(batch, record.label):
        record.refusal = NO_ROOM_FOR_CLASS
    if record.arrival < DUE:
        for own in (record.row, record.apart_row):
            if own >= 0:
                _expire(batch, own, reading)
        number = _among_senders(batch, record, reading)
    row = rows[number]
    if record.taken_from >= 0:
        taken_from = batch.inputs[record.taken_from]
        record.version, record.is_first = taken_from.version, taken_from.is_first
    if not record.is_taken:
        record.version = row.version if row.state != UNKNOWN else 0
    elif row.state != UNKNOWN:
        # A label that a backtest took out of an event goes to that event, not to a successor.
        while number >= 0 and rows[number].version != record.version:
            number = int(rows[number].older)
        number = number if number >= 0 else int(record.retired_row)
        if number < 0 or rows[number].state == UNKNOWN:
            record.refusal = FORGOTTEN
    return max(number, 0)


@part
def _expire(batch: Batch, number: int, reading: Row) -> None:
    row, cursor = batch.rows[number], batch.cursor[0]
    age, labels_since = reading.elapsed - row.seen, cursor.tick - row.tick
    expired = has_expired(is_kept(row.state, row.outcome), age, labels_since, batch.rules.retention)
    if row.state != UNKNOWN and expired:
        cursor.expired_events += row.state == WAITING
        cursor.expired_labels += row.state == EARLY
        _forget(batch, number)


@part
def _among_senders(batch: Batch, record: Row, reading: Row) -> int:
    """Returns the row of the record's id, unless the record's sender has a row apart."""
    first, apart = batch.rows[record.row], int(record.apart_row)
    if first.state == UNKNOWN:
        first.named, first.shared = NONE, False
    if apart >= 0 and first.named == apart:
        return int(record.row)
    if apart >= 0 and (batch.rows[apart].state != UNKNOWN or (record.is_sure and first.named >= 0)):
        is_new = record.features >= 0 and batch.rows[apart].state <= EARLY and not record.refusal
        if is_new and first.state != UNKNOWN:
            first.shared = True
            _put(batch, record.row, reading)  # so that it waits as long as the new one
        return apart
    if first.shared:
        record.refusal = AMBIGUOUS
    return int(record.row)


@part
def _arrival(record: Row, row: Row) -> int:
    if record.refusal:
        return SKIP
    if record.arrival >= 0:
        return int(record.arrival)
    if row.state <= EARLY:
        return EVENT
    return REPEAT if record.features == row.features and not record.is_partial else NONE


@part
def _make(batch: Batch, transition: int, number: int, record: Row, reading: Row) -> None:
    """Some transitions go on into others: an event's label, for one, is recorded like any."""
    row = batch.rows[number]
    starts = transition in (_START, _SUCCEED)
    early = NONE if row.state != EARLY else _last_source(batch, number)
    labelled_at = row.time
    if transition == _SUCCEED:
        _retire(batch, number, reading)
    if starts:
        _start(batch, number, record, reading)
    elif transition == _PREDICT:
        _serve(batch, number, record, reading)
    elif transition == _REPLACE:
        _replace(batch, number, record, reading)
    elif transition == _SETTLE:
        _settle(batch, number, reading)
    elif transition == _REMOVE:
        _revise(batch, number, NONE if row.state != CONFIRMED else AS_SERVED, True)
        _forget(batch, number)
    elif transition == _REFUSE:
        record.refusal = NOTHING_GIVEN
    elif transition == _RELEARN:
        _relearn(batch, number, record, reading)

    has_label = record.label >= 0 and _START <= transition <= _REPLACE
    if has_label or (transition == _RECORD and not record.label_follows):
        record.result, record.credited = REPEATED, record.source
        record.is_recorded = _add_label(batch, number, record, reading, transition)
    if starts or transition == _RESTAND or (record.is_recorded and transition != _SETTLE):
        before, waited = row.label, row.state == WAITING
        _follow_standing(batch, number, record, reading, starts)
        if starts:
            _note_start(record, row, early, labelled_at - reading.time)
        elif transition != _RESTAND:
            _note_label(record, row, reading, before, waited)
        if record.is_sure and (starts or row.state == EARLY):
            row.named = record.apart_row
        if record.has_id or row.learned >= 0:
            _put(batch, number, reading)


@part
def _start(batch: Batch, number: int, record: Row, reading: Row) -> None:
    row = batch.rows[number]
    if row.state == UNKNOWN:
        row.history, row.version = 0, _first_version(batch, reading)
    row.state, row.label, row.learned, row.outcome = WAITING, NONE, NONE, NONE
    row.time, row.given, row.dated = reading.time, record.given, record.dated
    row.features, row.width, row.doubt = record.features, record.width, reading.doubt
    row.served = record.served if record.served >= 0 else _spare_row(batch)
    record.version, record.is_first = row.version, True
    if not record.has_id:
        row.retired, row.version = True, batch.cursor[0].outcomes


@part
def _first_version(batch: Batch, reading: Row) -> int:
    """An id's retired events may outlive its latest one, so its versions must not start over."""
    retention = batch.rules.retention
    return int(reading.elapsed / min(retention.window, retention.keep_seconds)) * _MOST_VERSIONS


@part
def _retire(batch: Batch, number: int, reading: Row) -> None:
    """What the old event taught stays, and it can still be undone or erased."""
    row, spare = batch.rows[number], _spare_row(batch)
    batch.rows[spare] = row
    for place in range(row.history):
        batch.history[spare, place] = batch.history[number, place]
    batch.rows[spare].retired, batch.rows[spare].locator = True, NONE
    _put(batch, spare, reading)
    row.older, row.version, row.history = spare, row.version + 1, 0


@part
def _replace(batch: Batch, number: int, record: Row, reading: Row) -> None:
    row = batch.rows[number]
    label = row.learned if record.learn else NONE
    if label >= 0:
        _update(batch, number, UNLEARN, label)
    row.features, row.width = record.features, record.width
    if record.dated:
        row.given, row.dated = record.given, True
    _serve(batch, number, record, reading)
    # A label is held against the last prediction that was served before it.
    if row.state == WAITING and record.awaits_label:
        row.served = record.served if record.served >= 0 else _spare_row(batch)
    if label >= 0:
        _update(batch, number, RELEARN, label)
    _put(batch, number, reading)


@part
def _relearn(batch: Batch, number: int, record: Row, reading: Row) -> None:
    row = batch.rows[number]
    label, seen = row.learned, row.seen
    _update(batch, number, UNLEARN, label)
    row.features = record.features
    _update(batch, number, RELEARN, label)
    _put(batch, number, reading)
    row.seen = seen


@part
def _add_label(batch: Batch, number: int, record: Row, reading: Row, transition: int) -> bool:
    """Adds the record's label or withdrawal to the history, unless it is there already."""
    row, new, rules = batch.rows[number], batch.record[0], batch.rules
    starts = transition in (_START, _SUCCEED)
    new.label, new.source, new.undone = record.label, record.source, False
    new.date, new.dated = record.date, not math.isnan(record.date)
    new.time = _given_or(record, reading.time if starts else reading.last)
    new.inline = transition != _RECORD or record.was_inline
    new.inline |= record.features >= 0 and rules.editable
    if row.state == UNKNOWN:
        row.state, row.history, row.doubt = EARLY, 0, reading.doubts
        row.version = _first_version(batch, reading)
        row.label = row.learned = row.outcome = row.features = row.served = NONE
        row.time, row.given, row.dated = new.time, math.nan, False
    records, count = batch.history[number], row.history
    if not starts and history.is_redelivery(records, count, new, rules.editable):
        return False
    date = row.given if row.dated else math.nan
    row.history = history.add(records, count, new, record.is_first, date, batch.merits)
    return True


@part
def _follow_standing(batch: Batch, number: int, record: Row, reading: Row, starts: bool) -> None:
    """Brings the counts and the figures in line with the label that stands."""
    row, rules, cursor = batch.rows[number], batch.rules, batch.cursor[0]
    label = history.standing(batch.history[number], row.history, batch.merits, rules.is_ranked)
    if row.state == EARLY:
        row.label = label
        return
    # A label that waited takes up a class only now. If none is left, it does not stand.
    if label >= 0 and not _admit(batch, label):
        label = NONE
    if row.state != WAITING:
        if label != row.label:
            _revise(batch, number, label, record.learn)
            row.state = WITHDRAWN if label < 0 else LABELLED
    elif label >= 0:
        row.state, row.label = LABELLED, label
        if not (row.doubt or rules.editable) and row.time < row.given <= reading.clock:
            row.time = row.given  # a jump back had moved it, although it was right
        task = _update(batch, number, LEARN if record.learn else NOTHING, label)
        task.serves = starts and record.served < 0
        if record.learn and not starts:
            task.is_sparse = cursor.unanswered > _FEW_UNANSWERED
            task.is_dense = not task.is_sparse
            cursor.unanswered = max(cursor.unanswered - 2, 0)
        # A reported mistake teaches the counts at once, but waits like the rest to be judged.
        # Otherwise the figures would hear of the mistakes long before the confirmations.
        if rules.confirm_after and not starts:
            row.outcome = DEFERRED
        else:
            _judge(batch, number, task, reading)
    elif starts:
        cursor.unanswered = min(cursor.unanswered + 1, _MOST_UNANSWERED)
        _serve(batch, number, record, reading)


@part
def _note_start(record: Row, row: Row, early_source: int, delay: float) -> None:
    record.result = INLINE if row.state == LABELLED else NONE
    if row.state == LABELLED and early_source >= 0:
        record.result, record.credited, record.delay = JOINED, early_source, max(delay, 0.0)


@part
def _note_label(record: Row, row: Row, reading: Row, before: int, waited: bool) -> None:
    if waited and row.state == LABELLED:
        since = row.given if row.dated and row.given else row.time
        record.result, record.delay = JOINED, max(_given_or(record, reading.time) - since, 0.0)
    elif record.label < 0:
        record.result = RETRACTED if before != row.label or row.state == EARLY else REPEATED
    elif before == row.label:
        record.result = REPEATED if record.label == before else OUTRANKED
    else:
        record.result = HELD if before < 0 and row.state == EARLY else CORRECTED


@part
def _settle(batch: Batch, number: int, reading: Row) -> None:
    """Calibration scores the event again, which must not profit from the event's own label."""
    row = batch.rows[number]
    is_learned = row.learned >= 0 and row.learned == row.label
    if is_learned:
        _update(batch, number, UNLEARN, row.label)
    task = _update(batch, number, RELEARN if is_learned else NOTHING, row.label)
    task.is_due = True
    _judge(batch, number, task, reading)
    row.state = CONFIRMED if row.label < 0 else row.state
    _put(batch, number, reading)


@part
def _revise(batch: Batch, number: int, label: int, learn: bool) -> None:
    """Another label stands for an event that has been judged, or none does."""
    row, cursor = batch.rows[number], batch.cursor[0]
    before = AS_SERVED if row.state == CONFIRMED else row.label
    if row.outcome >= 0 and before != label:
        revision = batch.revisions[cursor.revisions]
        revision.outcome, revision.served, revision.taught = row.outcome, row.served, learn
        revision.before, revision.after, revision.input = before, label, cursor.input
        cursor.revisions += 1
    row.label, was_learned = label, row.learned >= 0
    if learn and was_learned:
        _update(batch, number, UNLEARN, row.learned)
    if learn and label >= 0:
        _update(batch, number, RELEARN if was_learned else LEARN, label)


@part
def _judge(batch: Batch, number: int, task: Row, reading: Row) -> None:
    row, cursor = batch.rows[number], batch.cursor[0]
    task.judges, task.served, task.clock = True, row.served, reading.clock
    task.outcome = row.outcome = cursor.outcomes
    cursor.outcomes += 1


@part
def _serve(batch: Batch, number: int, record: Row, reading: Row) -> None:
    """Has the record predicted, unless another worker has done that."""
    if record.served < 0:
        task = _update(batch, number, NOTHING, NONE)
        task.serves, task.served, task.time = True, _spare_row(batch), reading.time
        task.features, task.width = record.features, record.width


@part
def _update(batch: Batch, number: int, change: int, label: int) -> Row:
    """Returns a new task for the row. A label that is learned again keeps its place in time."""
    row, cursor = batch.rows[number], batch.cursor[0]
    if change == LEARN:
        row.tick = cursor.tick = cursor.tick + 1
        row.suspect = row.reported = False
    if change in (LEARN, RELEARN):
        row.learned, row.origin, row.serial = label, batch.rules.partition, cursor.serial
        cursor.serial += 1
    elif change == UNLEARN:
        row.learned = NONE
    task = batch.tasks[cursor.tasks]
    cursor.tasks += 1
    task.change, task.label, task.time, task.tick = change, label, row.time, row.tick
    task.origin, task.serial, task.row, task.input = row.origin, row.serial, number, cursor.input
    task.features, task.width, task.served, task.outcome = row.features, row.width, NONE, NONE
    task.serves = task.judges = task.is_due = task.is_sparse = task.is_dense = False
    task.reported, task.withheld, task.is_old = row.reported, row.withheld, False
    return task


@part
def _put(batch: Batch, number: int, reading: Row) -> None:
    """The row will be written. Its age and its place in the order of writing start anew."""
    row, cursor = batch.rows[number], batch.cursor[0]
    row.seen = reading.elapsed
    row.written = cursor.written = cursor.written + 1
    if batch.rules.confirm_after and (row.state == WAITING or row.outcome == DEFERRED):
        timer = batch.timers[cursor.end_timer]
        timer.row, timer.written = number, row.written
        cursor.end_timer += 1


@part
def _forget(batch: Batch, number: int) -> None:
    row, cursor = batch.rows[number], batch.cursor[0]
    row.state, row.doubt = UNKNOWN, 0
    row.written = cursor.written = cursor.written + 1


@part
def _next_due(batch: Batch, record: Row, reading: Row) -> int:
    """Returns the next row whose time is up before this record, or -1."""
    cursor = batch.cursor[0]
    while cursor.first_timer < cursor.end_timer and cursor.timer_credit and record.features >= 0:
        timer = batch.timers[cursor.first_timer]
        row = batch.rows[timer.row]
        is_current = row.written == timer.written
        if is_current and row.seen > reading.elapsed - batch.rules.confirm_after:
            break
        cursor.first_timer += 1
        if is_current:
            cursor.timer_credit -= 1
            return int(timer.row)
    return NONE


@part
def _follow_jump(batch: Batch, reading: Row) -> None:
    """The events that the clock had doubted are learned again, at their own times."""
    rows, doubted = batch.rows, _cleared(batch, reading)
    for number in doubted:
        if number >= 0 and rows[number].learned >= 0:
            label = rows[number].learned
            _update(batch, number, UNLEARN, label)
            rows[number].learned = label
    if reading.jump < 0:
        # The models' clocks go back with ours, and their counts stay as they are today.
        for number in range(len(rows)):
            rows[number].time += reading.jump
        rewind = _update(batch, _spare_row(batch), REWIND, NONE)
        rewind.time, rewind.features = reading.clock, NONE
    for number in doubted:
        if number >= 0:
            rows[number].time, rows[number].doubt = min(rows[number].given, reading.clock), 0
            if rows[number].learned >= 0:
                _update(batch, number, RELEARN, rows[number].learned)
            _put(batch, number, reading)
    for number in range(len(rows) if reading.jump > 0 else 0):
        if rows[number].state == EARLY and rows[number].doubt > reading.after_doubt:
            rows[number].doubt = 0  # it came after the pause, so the pause does not age it
            _put(batch, number, reading)
    reading.jump = 0.0  # so that it is not followed again when the loop is resumed


@part
def _cleared(batch: Batch, reading: Row) -> Array:
    """Returns the rows whose doubts a jump has cleared, in order. Some places hold -1."""
    doubted = batch.doubted[: reading.settled]
    for place in range(len(doubted)):
        doubted[place] = NONE
    for number in range(len(batch.rows)):
        row = batch.rows[number]
        place = row.doubt - reading.after_doubt - 1
        if 0 <= place < len(doubted) and row.state > EARLY:
            doubted[place] = number
    return doubted


@part
def _has_room(batch: Batch, label: int) -> bool:
    status = batch.classes[batch.class_of[label]]
    return bool(status != BARRED and (status == OPEN or batch.cursor[0].class_room > 0))


@part
def _admit(batch: Batch, label: int) -> bool:
    number, cursor = batch.class_of[label], batch.cursor[0]
    if batch.classes[number] == NEW and cursor.class_room > 0:
        batch.classes[number], batch.admitted[cursor.admitted] = OPEN, number
        cursor.class_room, cursor.admitted = cursor.class_room - 1, cursor.admitted + 1
    return bool(batch.classes[number] == OPEN)


@part
def _last_source(batch: Batch, number: int) -> int:
    """Returns the source of the row's last record if any of them is a label, or else -1."""
    records = batch.history[number, : batch.rows[number].history]
    for place in range(len(records)):
        if records[place].label >= 0:
            return int(records[-1].source)
    return NONE


@part
def _spare_row(batch: Batch) -> int:
    """Returns the current record's own row. Its prediction has the same number."""
    return int(len(batch.rows) - len(batch.inputs) + batch.cursor[0].input)


@part
def _given_or(record: Row, time: float) -> float:
    return time if math.isnan(record.given) or not record.given else float(record.given)
