"""The worker's life: connect, wait for a lease, work a shift under it, and recover from faults.

connecting -> joining -> restoring -> serving
                 ^-----------+----------+      a rebalance keeps the state in memory
    ^------------+-----------+----------+      any fault drops it, since a commit may be lost
"""

import logging
import secrets
import threading
import time
from contextlib import ExitStack, closing

from stream_nb.broker import connect
from stream_nb.broker.interface import Broker, Lease, Member, OffsetGone
from stream_nb.engine.warming import warm_up
from stream_nb.errors import StateError, Unavailable
from stream_nb.model import saved
from stream_nb.model.model import Model
from stream_nb.settings import Settings
from stream_nb.worker import topics
from stream_nb.worker.batch import Batcher
from stream_nb.worker.follower import Follower, Gap, refusal
from stream_nb.worker.monitor import Monitor
from stream_nb.worker.shift import Interrupted, Shift, Tools

log = logging.getLogger(__name__)

_DEFAULT_MESSAGE_BYTES = 2**20
_FAULTS_BEFORE_RECONNECTING = 4  # leaving the group disturbs the others, so it is not tried first
_GAPS_BEFORE_REFUSING = 3
_MAX_DELAY_SECONDS = 5.0


class Worker:
    """`first_model` starts a group that has no state, and is ignored by one that has."""

    def __init__(
        self, settings: Settings, monitor: Monitor, first_model: Model | None = None
    ) -> None:
        self._settings = settings
        self._monitor = monitor
        self._first_model = saved.dumps(first_model) if first_model else None
        self._transactional_id = f"{settings.kafka.group}-{secrets.token_hex(8)}"
        self._stop = threading.Event()
        self._faults = 0  # since the last committed batch or restore
        self._gaps: list[int | None] = []  # likewise: the model snapshot that each gap followed
        self._has_served = False

    def stop(self) -> None:
        """Ends `run` after the current commit. Safe in a signal handler or another thread."""
        self._stop.set()

    def run(self) -> None:
        topics.all_topics(self._settings.kafka)
        warm_up(self._settings)
        try:
            while not self._stop.is_set():
                try:
                    self._connect_and_work()
                except Unavailable as fault:
                    self._back_off(fault)
        except StateError as error:
            raise refusal(self._settings, error) from None
        finally:
            self._monitor.ready = False
        log.info("stopped")

    def _connect_and_work(self) -> None:
        kafka = self._settings.kafka
        with closing(connect(kafka)) as broker:
            self._prepare_topics(broker)
            with closing(broker.member(kafka.input)) as member:
                while not self._stop.is_set():
                    try:
                        self._work(broker, member)
                    except (Unavailable, OffsetGone, Gap) as fault:
                        if (
                            self._faults % _FAULTS_BEFORE_RECONNECTING
                            == _FAULTS_BEFORE_RECONNECTING - 1
                        ):
                            raise Unavailable(str(fault)) from None
                        self._back_off(fault)

    def _work(self, broker: Broker, member: Member) -> None:
        """Works shift after shift on one state in memory, which is dropped on the way out."""
        settings, monitor = self._settings, self._monitor
        config = broker.topic_config(settings.kafka.dead_letters)
        batcher = Batcher(settings, int(config.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES)))
        with ExitStack() as stack:
            # First, because it ends any transaction that we left open, which would block readers.
            transactor = stack.enter_context(closing(broker.transactor(self._transactional_id)))
            follower = None
            while lease := self._await_lease(member):
                partitions = self._prepare_topics(broker)
                if follower is None:
                    follower = stack.enter_context(closing(Follower(broker, settings, partitions)))
                if len(follower.tracks) != partitions:
                    return
                stopping = self._stop.is_set
                tools = Tools(
                    settings, broker, member, transactor, follower, batcher, monitor, stopping
                )
                try:
                    self._work_shift(tools, lease)
                except Interrupted:
                    monitor.count("rebalances", amount=not stopping())
                except Gap as gap:
                    self._note_gap(follower, gap)
                    raise
                finally:
                    monitor.ready = False

    def _work_shift(self, tools: Tools, lease: Lease) -> None:
        started, shift = time.monotonic(), Shift(tools, lease)
        shift.restore(self._model_to_start_from)
        engine, seconds = tools.follower.engine, time.monotonic() - started
        self._monitor.restored(engine, seconds)
        log.info(
            "ready after %.1f s, with %d labels in the model; partitions: %s",
            *(seconds, engine.model.learned, ", ".join(map(str, sorted(engine.ledgers))) or "none"),
        )
        if self._first_model:
            log.info("the group has a state, so the model file is not read again")
        self._first_model, self._gaps, self._has_served = None, [], True
        commits = self._monitor.commits
        try:
            shift.serve()
        except Unavailable:
            self._monitor.count("commit_failures")
            raise
        finally:
            if (
                self._monitor.commits > commits
                or time.monotonic() - started > 10 * _MAX_DELAY_SECONDS
            ):
                self._faults = 0

    def _await_lease(self, member: Member) -> Lease | None:
        inputs = self._settings.kafka.input
        while not self._stop.is_set():
            self._monitor.beat()
            lease, _ = member.poll(0.1, 1)
            # While partitions are being added, one topic may have a number that another lacks.
            if lease and all(
                (it, n) in lease.partitions for it in inputs for _, n in lease.partitions
            ):
                member.pause(lease.partitions)
                return lease
            if lease:
                self._stop.wait(0.1)
        return None

    def _prepare_topics(self, broker: Broker) -> int:
        try:
            return topics.prepare(broker, self._settings.kafka)
        except topics.UnevenInputs as error:
            if self._has_served:
                raise Unavailable(str(error)) from None
            raise

    def _model_to_start_from(self) -> Model:
        if self._first_model is None:
            return Model(self._settings)
        return saved.restore(saved.parse(self._first_model), self._settings)

    def _note_gap(self, follower: Follower, gap: Gap) -> None:
        """A gap that keeps following the same model snapshot is damage, not a race with a newer."""
        self._gaps.append(follower.model_offset)
        if self._gaps.count(follower.model_offset) >= _GAPS_BEFORE_REFUSING:
            raise StateError(f"it is incomplete: {gap}")

    def _back_off(self, fault: Exception) -> None:
        delay = min(0.05 * 2 ** min(self._faults, 10), _MAX_DELAY_SECONDS)
        self._faults += 1
        log.warning("waiting for Kafka, and trying again in %.1f s: %s", delay, fault)
        self._monitor.beat()
        self._stop.wait(delay)
