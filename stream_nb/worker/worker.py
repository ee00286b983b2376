"""The worker's life: connect, wait for an assignment, work under it, and recover from faults.

connecting -> joining -> restoring -> serving
                 ^-----------+----------+      a rebalance keeps the state in memory
    ^------------+-----------+----------+      any fault drops it, since a commit may be lost
"""

import gc
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import closing

from stream_nb.changelog.chunks import Gap
from stream_nb.changelog.group import GroupState, refusal
from stream_nb.changelog.reader import StateReader
from stream_nb.engine.engine import Engine
from stream_nb.engine.store.retention import Retention
from stream_nb.engine.warming import warm_up
from stream_nb.errors import DiskFault, StateError, Unavailable
from stream_nb.events.builder import EventBuilder
from stream_nb.kafka import connect
from stream_nb.kafka.interface import Assignment, Broker, Member, OffsetGone
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.settings import Settings
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.worker import memory, topics
from stream_nb.worker.api.replica import Replica
from stream_nb.worker.committer import Committer, Interrupted, Tools
from stream_nb.worker.creating import thin_state
from stream_nb.worker.monitoring.monitor import Monitor
from stream_nb.worker.monitoring.watchdog import supervise
from stream_nb.worker.pacing import Pace
from stream_nb.worker.restore import Restore
from stream_nb.worker.serving import Serving

log = logging.getLogger(__name__)

_DEFAULT_MESSAGE_BYTES = 2**20
_FAULTS_BEFORE_RECONNECTING = 6  # leaving the group disturbs the others, so it is not tried first
_MAX_DELAY_SECONDS = 5.0
JOIN_SECONDS = 10.0  # beyond the session, for which a rebalance waits for a dead member
_DISK_SECONDS = 600.0  # after two faults of the disk within this time, it is used only in need
_CALM_SECONDS = 60.0  # a fault after this long is a new one, even if no batch came between


class _NotJoined(Unavailable):
    """A client waits minutes for a frozen coordinator to answer its join. A new one asks anew."""


class Worker:
    """`first_model` starts a group that has no state, and is ignored by one that has."""

    def __init__(
        self,
        settings: Settings,
        monitor: Monitor,
        first_model: Model | None = None,
        connect: Callable[[KafkaSettings], Broker] = connect,
    ) -> None:
        self._settings = settings
        self._monitor = monitor
        self._connect = connect
        self.replica = None if settings.api.port is None else Replica()
        # Stored, because a model in use takes many times the memory, and may never be needed.
        self._first_model = saved.dumps(first_model) if first_model else None
        self._transactional_id = f"{settings.kafka.group}-{secrets.token_hex(8)}"
        # No threading.Event: a signal handler that sets one can deadlock with a wait on it.
        self._stopping = False
        self._faults = 0  # in a row
        self._last_fault = 0, time.monotonic()  # the commits before it, and its time
        self._has_served = False
        self._disk_faults: list[float] = []  # the times of the latest
        self._pace = Pace()

    def stop(self) -> None:
        """Ends `run` after the current commit. Safe in a signal handler or another thread."""
        self._stopping = True

    def run(self) -> None:
        topics.all_topics(self._settings.kafka)
        log.info("%s", Retention.of(self._settings).in_words(self._settings))
        for name in self._settings.model_names:
            warm_up(self._settings.of_model(name))
        log.info("%s", memory.described(self._settings))
        try:
            supervise(self._work_until_stopped, self._monitor, self._is_stopping)
        except StateError as error:
            raise refusal(self._settings, error) from None
        log.info("stopped")

    def _work_until_stopped(self) -> None:
        while not self._stopping:
            try:
                self._connect_and_work()
            except Unavailable as fault:
                self._back_off(fault)

    def _connect_and_work(self) -> None:
        kafka = self._settings.kafka
        with closing(self._connect(kafka)) as broker:
            self._prepare_topics(broker)
            self._monitor.warn_once(list(thin_state(broker, kafka)))
            with closing(broker.member(kafka.input)) as member:
                while not self._stopping:
                    try:
                        self._work(broker, member)
                    except DiskFault as fault:
                        self._note_disk_fault(fault)
                    except (Unavailable, OffsetGone, Gap) as fault:
                        self._back_off(fault)
                        is_last = self._faults % _FAULTS_BEFORE_RECONNECTING == 0
                        if is_last or isinstance(fault, _NotJoined):
                            return

    def _work(self, broker: Broker, member: Member) -> None:
        """Works through assignments on one state in memory, which is dropped on the way out."""
        gc.collect()  # The last state may linger in a fault's traceback, and it is large.
        settings, monitor = self._settings, self._monitor
        partitions = self._prepare_topics(broker)
        config = broker.topic_config(settings.kafka.dead_letters)
        limit = int(config.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES))
        builder, state = EventBuilder(settings), GroupState(settings, partitions)
        caches = (
            len(self._disk_faults) < 2 or time.monotonic() - self._disk_faults[-2] > _DISK_SECONDS
        )
        with (
            # First, because it ends any transaction that we left open, which would block readers.
            closing(broker.transactor(self._transactional_id)) as transactor,
            closing(StateReader(broker, state, caches=caches)) as reader,
        ):
            tools = Tools(
                settings,
                broker,
                member,
                transactor,
                reader,
                builder,
                monitor,
                limit,
                self._is_stopping,
                self.replica,
                self._pace,
            )
            while assignment := self._await_assignment(member):
                if self._prepare_topics(broker) != partitions:
                    return
                if self._is_whole(assignment):
                    self._work_under(tools, assignment)
                else:
                    self._sleep(0.2)

    def _work_under(self, tools: Tools, assignment: Assignment) -> None:
        try:
            started, committer = time.monotonic(), Committer(tools, assignment)
            counts = tools.broker.partition_counts(self._settings.kafka.input)
            partitions = Restore(committer, counts).restore(self._first_model)
            serving = Serving(committer, partitions)
            self._first_model, self._has_served = None, True
            self._announce(tools.reader.state.engine, time.monotonic() - started)
            serving.serve()
        except Interrupted:
            if not self._stopping:
                self._monitor.count("rebalances")
        except Unavailable:
            if self._monitor.ready:
                self._monitor.count("commit_failures")
            raise
        finally:
            self._monitor.ready = False

    def _announce(self, engine: Engine, seconds: float) -> None:
        self._monitor.restored(engine, seconds)
        owned = ", ".join(map(str, sorted(engine.partitions))) or "none"
        log.info(
            "ready after %.1f s, with %d labels in the model; partitions: %s",
            *(seconds, engine.model.learned, owned),
        )

    def _await_assignment(self, member: Member) -> Assignment | None:
        kafka, waited = self._settings.kafka, 0.0
        while not self._stopping:
            self._monitor.beat()
            started = time.monotonic()
            assignment, _ = member.poll(0.1, 1)
            if assignment:
                member.pause(assignment.partitions)
                return assignment
            waited += min(time.monotonic() - started, 1)  # A freeze of our own does not count.
            if waited > kafka.session_timeout_ms / 1000 + JOIN_SECONDS:
                raise _NotJoined(
                    f"the group {kafka.group} has not let us join in {waited:.0f} s; its "
                    "coordinator may be down, or another worker stuck"
                )
        return None

    def _is_whole(self, assignment: Assignment) -> bool:
        """While partitions are being added, one topic may have a number that another lacks."""
        inputs, places = self._settings.kafka.input, assignment.partitions
        return self._settings.routes_by_id or all(
            (topic, number) in places for topic in inputs for _, number in places
        )

    def _prepare_topics(self, broker: Broker) -> int:
        try:
            return topics.prepare(broker, self._settings)
        except topics.UnevenInputs as error:
            if self._has_served:
                raise Unavailable(str(error)) from None
            raise

    def _note_disk_fault(self, fault: DiskFault) -> None:
        """The local files are only a cache, so the state is restored from Kafka."""
        self._monitor.count("disk_faults")
        self._disk_faults = [*self._disk_faults[-1:], time.monotonic()]
        self._back_off(fault)

    def _back_off(self, fault: Exception) -> None:
        commits, moment = self._last_fault
        if self._monitor.commits > commits or time.monotonic() - moment > _CALM_SECONDS:
            self._faults = 0
        self._last_fault = self._monitor.commits, time.monotonic()
        delay = min(0.05 * 2 ** min(self._faults, 10), _MAX_DELAY_SECONDS)
        self._faults += 1
        if isinstance(fault, Unavailable):
            log.warning("waiting for Kafka, and trying again in %.1f s: %s", delay, fault)
        elif isinstance(fault, DiskFault):
            log.warning("%s. Nothing is lost: restoring from Kafka in %.1f s", fault, delay)
        else:
            log.warning("restoring again in %.1f s: %s", delay, fault)
        self._sleep(delay)

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._stopping and time.monotonic() < deadline:
            self._monitor.beat()
            time.sleep(0.05)

    def _is_stopping(self) -> bool:
        return self._stopping
