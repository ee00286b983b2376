"""Three workers on six partitions, and the faults that befall them."""

import itertools
import random
import signal
import sys
import time
from typing import NamedTuple

import psutil

from tests.support.kafka_clients import fresh_settings
from tests.support.workers import eventually
from tests.worker import disks
from tests.worker.fault_run.audit import FEATURES, audit
from tests.worker.fault_run.traffic import LABEL_PARTITIONS, Traffic
from tests.worker.launcher import ForkingGroup
from tests.worker.rigging import Rig

WORKERS, PARTITIONS = 3, 6
PATIENCE_SECONDS, MAX_PAUSE_SECONDS = 180, 45
SETTINGS = (
    *(f"features.text.{name}={value}" for name, value in FEATURES["text"].items()),
    *("worker.snapshot_bytes=500KB", "worker.batch_records=500", "labels.max_bytes=50KB"),
)
_BROKER_FAULTS_IN_A_ROUND = 2

# Each is a method of Run, and its arguments.
FAULTS = {
    "kill": ("kill",),
    "kill in a transaction": ("kill_at", "written", "predictions"),
    "kill after a commit": ("kill_at", "committed", "predictions"),
    "kill in a model snapshot": ("kill_at", "committed", "part of a model"),
    "kill in a checkpoint": ("kill_at", "written", "checkpoint"),
    "freeze before a commit": ("freeze_at", "ready", "predictions"),
    "freeze in a transaction": ("freeze_at", "written", "predictions"),
    "freeze as a transaction ends": ("freeze_at", "ending", "predictions"),
    "freeze before a model snapshot": ("freeze_at", "ready", "model"),
    "freeze before a checkpoint": ("freeze_at", "ready", "checkpoint"),
    "freeze before a deletion": ("freeze_at", "trimming", None),
    "freeze for about a session": ("freeze_briefly",),
    "join and leave": ("join_and_leave",),
    "disk deleted while it runs": ("spoil_running", disks.delete),
    "disk damaged while it runs": ("spoil_running", disks.overwrite),
    "disk deleted while it is down": ("spoil_stopped", disks.delete),
    "disk damaged while it is down": ("spoil_stopped", disks.overwrite),
    "disk scratched while it is down": ("spoil_stopped", disks.scratch),
    "disk cut short while it is down": ("spoil_stopped", disks.cut_short),
}


class WorkerQuit(Exception):
    pass


class Plan(NamedTuple):
    client: str
    routing: str = "id"
    seed: int = 1
    without: str | None = None
    default_timeouts: bool = False
    tenants: bool = False


def drawn(count, seed, broker_faults, only=None):
    """A round has every fault of a worker once, and the next two faults of a broker."""
    rng = random.Random(seed)

    def shuffled(kinds):
        return rng.sample(kinds, len(kinds))

    def endless(kinds):
        return itertools.chain.from_iterable(map(shuffled, itertools.repeat(kinds)))

    of_brokers = endless([*broker_faults])
    rounds = (
        shuffled([*FAULTS, *itertools.islice(of_brokers, _BROKER_FAULTS_IN_A_ROUND)])
        for _ in itertools.count()
    )
    faults = itertools.chain.from_iterable(rounds)
    if only:
        kinds = [it for it in (*FAULTS, *broker_faults) if any(word in it for word in only)]
        faults = endless(kinds or sys.exit(f"No fault has {' or '.join(only)} in its name."))
    return list(itertools.islice(faults, count))


def run(cluster, folder, plan, faults):
    """Returns the figures, what the audit found wrong, and the longest pause with its cause."""
    kafka = fresh_settings(
        bootstrap_servers=cluster.addresses,
        client=plan.client,
        session_timeout_ms=10_000 if plan.default_timeouts else 2000,
    )
    events, labels = kafka.input[0], f"{kafka.group}-labels"
    kafka = kafka.model_copy(update={"input": (events, labels)})
    by_id = plan.routing == "id"
    settings = (*SETTINGS, f"inputs.{labels}.role=labels" if by_id else "labels.routing=key")
    with ForkingGroup(kafka, folder, partitions=0) as group:
        group.broker.create_topic(events, PARTITIONS, {})
        group.broker.create_topic(labels, LABEL_PARTITIONS if by_id else PARTITIONS, {})
        settings = (*settings, *["events.tenant=tenant"] * plan.tenants)
        trial = Run(cluster, group, Rig(folder, kafka, plan.without), settings, plan.seed)
        traffic = Traffic(kafka, PARTITIONS, plan.routing, plan.seed, plan.tenants)
        tables, on_disk, amiss = {}, 0, []
        try:
            trial.settle()
            with traffic:
                trial.suffer(faults, traffic)
            cluster.wait_until_whole()
            tables = trial.final_counts()
            if (on_disk := trial.percent_on_disk()) <= 50:
                amiss.append(f"only {on_disk}% of the remembered events were on disk")
            for worker in trial.live:
                worker.stop()
        except WorkerQuit as error:  # The audit may tell why.
            amiss.append(str(error))
        figures, wrong = audit(group, tables, plan.tenants)
        figures["percent of events on disk"] = on_disk
        return figures, amiss + wrong, _longest(traffic.pauses, trial.began)


def _longest(pauses, began):
    start, end = max(pauses, key=lambda it: it[1] - it[0], default=(0, 0))
    causes = [fault for moment, fault in began.items() if start - 1 < moment < end]
    earlier = [fault for moment, fault in began.items() if moment < end]
    return end - start, " and ".join(causes or earlier[-1:]) or "no fault"


class Run:
    def __init__(self, cluster, group, rig, settings, seed):
        self.cluster, self.group, self.rig, self.settings = cluster, group, rig, settings
        self.rng, self.live = random.Random(seed), []
        self.began = {}  # the faults, by their time
        for _ in range(WORKERS):
            self.join()

    def suffer(self, faults, traffic):
        self.wait_for_answers(traffic)
        started = time.monotonic()
        for number, fault in enumerate(faults, 1):
            print(f"{time.monotonic() - started:4.0f} s  {number}: {fault}", file=sys.stderr)
            if fault in FAULTS:
                self.began[time.monotonic()] = f"fault {number}, {fault}"
                self.strike(*FAULTS[fault])
            else:
                self.cluster.wait_until_whole()
                self.wait_for_answers(traffic)
                self.began[time.monotonic()] = f"fault {number}, {fault}"
                self.strike_broker(traffic, *self.cluster.FAULTS[fault])
        self.wait_for_answers(traffic)

    def strike(self, method, *arguments):
        getattr(self, method)(*arguments)
        # Otherwise the next fault falls on a group that is still recovering.
        if self.rng.random() < 0.5:
            self.settle()

    def strike_broker(self, traffic, *fault):
        transactional_id = self.rig.transactional_id(self.rng.choice(self.live))
        with self.cluster.struck(self.group.kafka, transactional_id, *fault):
            self.wait_for_answers(traffic)

    def join(self):
        self.live.append(self.group.start(*self.settings, alter=self.rig.install))

    def settle(self, workers=None):
        """Waits until these workers serve all the partitions between them."""
        workers = workers or self.live

        def shared_out():
            shares = [self.rig.partitions(it) for it in workers]
            return all(shares) and sorted(itertools.chain(*shares)) == list(range(PARTITIONS))

        self._wait(shared_out)

    def wait_for_answers(self, traffic):
        moment = time.monotonic()
        self._wait(lambda: traffic.answered_since(moment))
        self.settle()

    def kill(self):
        time.sleep(self.rng.random())
        victim = self.rng.choice(self.live)
        victim.kill()
        self._replace(victim)

    def kill_at(self, point, cargo):
        self._replace(self.rig.spring(self._suspects(cargo), "SIGKILL", point, cargo))

    def freeze_at(self, point, cargo):
        """Until the others have taken its partitions over."""
        victim = self.rig.spring(self._suspects(cargo), "SIGSTOP", point, cargo)
        eventually(lambda: psutil.Process(victim.process.pid).status() == psutil.STATUS_STOPPED)
        self.settle([it for it in self.live if it is not victim])
        time.sleep(self.rng.random())
        victim.process.send_signal(signal.SIGCONT)

    def freeze_briefly(self):
        """Its thaw races its eviction, and the timeout of its transaction."""
        victim = self.rig.spring(self._suspects("predictions"), "SIGSTOP", "ending", "predictions")
        time.sleep(self.group.kafka.session_timeout_ms / 1000 * self.rng.uniform(0.8, 1.8))
        victim.process.send_signal(signal.SIGCONT)

    def join_and_leave(self):
        self.join()
        self.settle()
        self.live.pop(self.rng.randrange(WORKERS)).stop()

    def spoil_running(self, spoil):
        """A worker that is using the files must notice, and say so."""
        victim, files = self._with_files()
        before = victim.log.count(disks.RECOVERY)
        for file in files:
            spoil(file, self.rng)

        def is_over():
            is_in_use = set(files) & set(disks.open_files(victim))
            return victim.log.count(disks.RECOVERY) > before or not is_in_use

        self._wait(is_over)

    def spoil_stopped(self, spoil):
        """Its files go to whichever workers take its partitions."""
        victim, files = self._with_files()
        victim.kill()
        for file in files:
            spoil(file, self.rng)
        self._replace(victim)

    def percent_on_disk(self):
        in_memory, in_all = map(sum, zip(*map(self.rig.event_bytes, self.live), strict=True))
        return round(100 * (1 - in_memory / in_all))

    def final_counts(self):
        """Once the input is used up, and then each worker has followed the rest."""

        def measured_since(moment):
            ages = [it.metric("model_staleness_seconds") for it in self.live]
            return max(ages) < time.monotonic() - moment - 0.3

        def drained():
            self.settle()
            moment = time.monotonic()
            self._wait(lambda: measured_since(moment), every=0.3)
            return all(it.metric("lag_records") == 0 and it.metric("ready") for it in self.live)

        for _ in range(3):  # the input, then what was forwarded, then what was learned from that
            self._wait(drained)
        return {f"worker {it.process.pid}": self.rig.counts(it) for it in self.live}

    def _wait(self, condition, every=0.05):
        def holds():
            for worker in self.live:
                if worker.process.poll() is not None:
                    raise WorkerQuit(f"a worker quit: {worker.log[-1500:]}")
            return condition()

        eventually(holds, PATIENCE_SECONDS, self._logs, every)

    def _with_files(self):
        """After repeated faults of its disk, a worker keeps no files until it is restarted."""
        self.settle()
        victim = self.rng.choice(self.live)
        if files := disks.open_files(victim):
            return victim, files
        victim.kill()
        self._replace(victim)
        return self._with_files()

    def _suspects(self, cargo):
        """Any worker has predictions, but a snapshot comes from whichever has one due."""
        return [self.rng.choice(self.live)] if cargo == "predictions" else self.live

    def _replace(self, victim):
        assert victim.process.wait(PATIENCE_SECONDS) == -signal.SIGKILL, victim.log
        assert "Traceback" not in victim.log, victim.log
        self.live.remove(victim)
        self.join()

    def _logs(self):
        return "\n".join(worker.log[-3000:] for worker in self.live)
