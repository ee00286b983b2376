"""Has a live group undo labels or erase events, and waits until it has committed that."""

import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress

from stream_nb.changelog import chunks
from stream_nb.changelog.chunks import Gap
from stream_nb.changelog.commands import Command
from stream_nb.changelog.group import GroupState
from stream_nb.changelog.reader import StateReader
from stream_nb.changelog.restoring import every_partition, restored
from stream_nb.engine.repair import Erase, Report, Undo, labels_before, repair
from stream_nb.errors import InputError, Unavailable, quoted
from stream_nb.events.admission import Admission
from stream_nb.kafka.interface import Broker, OffsetGone, Partition
from stream_nb.kafka.ranges import read_between
from stream_nb.model.model import Model
from stream_nb.settings import Settings

ANSWER_SECONDS = 10  # beside a session's timeout, for any worker to show that it is there

_PATIENCE_SECONDS = 900
_POLL_SECONDS = 0.1


def rehearse(broker: Broker, settings: Settings, order: Undo | Erase) -> Report:
    """Returns what the order would do now. It needs no worker, and writes nothing."""
    with restored(broker, settings, every_partition) as reader:
        engine = reader.state.engine
        total = Report(forgotten=labels_before(engine))
        _check(order, reader.state)
        for number in engine.partitions:
            report = Report()
            for _ in repair(engine, number, order, report):
                pass
            total += report
        return total


def carry_out(broker: Broker, settings: Settings, order: Undo | Erase) -> Report:
    group = settings.kafka.group
    with restored(broker, settings) as reader:
        _check(order, reader.state)
        # A worker of an earlier release would stop at a command.
        if all(progress.needs_upgrade for progress in reader.state.used.values()):
            raise InputError(f"no worker of this release has run in the group {group}; start one")
        places = [(settings.kafka.repartition_topic, number) for number in reader.state.changelogs]

    def send(order: Undo | Erase | None) -> int:
        after = {number: end for (_, number), end in broker.end_offsets(places).items()}
        command = Command(secrets.randbits(52), order, after)
        with closing(broker.sender()) as sender:
            sender.send([command.record(settings.kafka.model_topic)])
        return command.token

    # First a question alone, so that no order lies in wait for a worker that starts much later.
    token, seconds = send(None), ANSWER_SECONDS + settings.kafka.session_timeout_ms / 1000
    if not _await(broker, settings, lambda reader: _reports(reader.state, token), seconds):
        raise Unavailable(
            f"no worker of the group {group} answered within {seconds:.0f} s, so nothing was "
            "changed; start a worker, and try again"
        )
    # An event that has yet to move to its owner would arrive after the order, and escape it.
    if not _await(broker, settings, lambda reader: _is_sorted(reader.state), _PATIENCE_SECONDS):
        raise Unavailable(
            f"the group {group} is still moving its remembered events to their owners, so nothing "
            "was changed; try again later"
        )
    token, total = send(order), Report()

    def is_done(reader: StateReader) -> bool:
        nonlocal total
        state = reader.state
        reports = _reports(state, token)
        total = sum(reports, Report(forgotten=labels_before(state.engine)))
        pending = any(command.token == token for command in state.pending_commands().values())
        if pending or len(reports) < len(state.used):
            return False
        return isinstance(order, Undo) or _is_scrubbed(broker, reader)

    if not _await(broker, settings, is_done, _PATIENCE_SECONDS):
        raise Unavailable(
            f"the group {group} has not finished after {_PATIENCE_SECONDS // 60} minutes; the "
            "order stands, and its workers will finish it. See their logs"
        )
    return total


def check_tenant(model: Model, tenant: str | None, is_needed: bool) -> None:
    if tenant is not None and not model.has_tenants:
        raise InputError("--tenant: this group has no tenants; see events.tenant")
    if tenant is None and is_needed and model.has_tenants:
        raise InputError("an id belongs to its tenant; name that with --tenant")


def _check(order: Undo | Erase, state: GroupState) -> None:
    """Both our settings and the group's own may ignore a field."""
    models = state.engine.models.values()
    needs_tenant = isinstance(order, Erase) and bool(order.ids)
    check_tenant(state.engine.model, order.tenant, needs_tenant)
    for name in order.where if isinstance(order, Erase) else ():
        ours = Admission(state.settings).ignores(name)
        if ours or all(model.converter.ignores(name) for model in models):
            raise InputError(
                f"--where: {quoted(name)} is ignored, so it is never stored; find the events' ids "
                "in your own records, and give them with --id"
            )


def _is_sorted(state: GroupState) -> bool:
    return not state.owners or all(progress.is_sorted for progress in state.used.values())


def _reports(state: GroupState, token: int) -> list[Report]:
    reports = (progress.reports for progress in state.used.values())
    return [each[token] for each in reports if token in each]


def _is_scrubbed(broker: Broker, reader: StateReader) -> bool:
    """Says whether every older commit has been deleted. The stores' owners have seen to theirs."""
    state, firsts, models = reader.state, reader.firsts(), reader.state.model_topic
    erased = {number: each.progress.erased_at for number, each in state.changelogs.items()}
    if firsts[reader.models] < (models.snapshot_offset or 0) or any(
        models.manifest.commits.get(number, 0) < commit for number, commit in erased.items()
    ):
        return False
    ends = broker.end_offsets(reader.changelogs)
    return all(
        _first_commit(broker, place, firsts[place], ends[place]) >= erased[place[1]]
        for place in reader.changelogs
        if erased[place[1]]
    )


def _first_commit(broker: Broker, place: Partition, first: int, end: int) -> int:
    """Returns the number of the partition's oldest commit. An erasure's last holds no values."""
    with suppress(OffsetGone):
        for records, _ in read_between(broker, {place: first}, {place: end}):
            if records:
                return chunks.number_of(records[0])
    return 0


def _await(
    broker: Broker, settings: Settings, condition: Callable[[StateReader], object], seconds: float
) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        # The snapshots that an erasure brings may overtake our reading.
        with suppress(Gap), restored(broker, settings) as reader:
            while not condition(reader):
                if time.monotonic() > deadline:
                    return False
                reader.follow(_POLL_SECONDS)
            return True
    return False
