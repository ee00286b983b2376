"""Each earlier release is taken from git and runs a group, and then today's takes it over."""

import itertools
import signal
import subprocess
import sys
from functools import cache, partial

import pytest

from stream_nb import modelfile
from stream_nb.changelog import chunks
from stream_nb.worker import committer
from stream_nb.worker.transaction import Transaction
from tests.support import commit_points
from tests.support.data import ROOT
from tests.support.engine import counts
from tests.support.events import labelled
from tests.worker.streams import by_customer, events_of, labels_of, replayed

RELEASES = {1: "8d61cf6", 2: "4f0ca49"}  # by format version
KNOWN = list(labelled(300))
EVENTS, LABELS = events_of(KNOWN), labels_of(KNOWN)
# Version 2's command, which leaves its forwards untaken once a file exists.
HOLDING_FORWARDS = """
import os
from stream_nb.cli import main
from stream_nb.worker.assignment import Assignment
take = Assignment._take_forwards
Assignment._take_forwards = lambda work: os.path.exists({gate!r}) or take(work)
main()
"""


@pytest.fixture(scope="module")
def python_of(tmp_path_factory):
    """Gives the interpreter for a format version's release. Unoptimised kernels compile sooner."""

    @cache
    def unpack(version):
        commit = RELEASES[version]
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this checkout has no commit {commit}")
        folder = tmp_path_factory.mktemp("release")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return ["env", f"PYTHONPATH={folder}", "NUMBA_OPT=0", sys.executable, "-P"]

    return unpack


def _die_as_events_are_written():
    points = itertools.count()
    chunks.CHUNK_BYTES = committer.TRANSACTION_BYTES = 1024
    commit_points.install(lambda _: next(points) == 2 and signal.raise_signal(signal.SIGKILL))


def _die_as_events_move():
    move = Transaction.move

    def moving(*arguments):
        move(*arguments)
        commit_points.install(lambda _: signal.raise_signal(signal.SIGKILL))

    Transaction.move = moving


def by_field(found):
    """It leaves out the interactions, which count only what is learned after the upgrade."""
    return {key: count for key, count in found.items() if key[0] != "(interactions)"}


@pytest.mark.parametrize(("version", "routing"), [(1, "key"), (2, "key"), (2, "id")])
def test_a_live_group_is_taken_over_whole_despite_kills(
    python_of, version, routing, make_group, tmp_path
):
    group, python, gate = make_group(partitions=3), python_of(version), tmp_path / "gate"
    command, settings = [*python, "-m", "stream_nb"], ["worker.snapshot_bytes=1KB"]
    if routing == "id":
        command = [*python, "-c", HOLDING_FORWARDS.format(gate=str(gate))]
        settings.append("labels.routing=id")
    directory, group.directory = group.directory, None  # a setting that they lack
    send = partial(group.send, key=by_customer)
    send(*KNOWN[:100], *EVENTS[100:150])
    old = group.start(*settings, command=command)
    old.wait_for(lambda: old.metric("snapshots_total", kind="model"))
    send(*EVENTS[150:200], *LABELS[250:])
    old.wait_metric("waiting_labels", 50)
    old.wait_metric("learned_events", 100)
    if routing == "id":
        # One worker hands records to their owners itself, so it takes two to forward any.
        other = group.start(*settings, command=command).wait_ready()
        old.wait_for(lambda: old.metric("assigned_partitions") < 3)
        gate.touch()
    send(*EVENTS[200:250], *LABELS[100:120])
    old.wait_for(lambda: len(group.predictions()) == 150)
    if routing == "id":
        other.stop()
    old.wait_ready().wait_metric("lag_records", 0)
    subprocess.run([*command, "model", "export", tmp_path / "old", *group.options()], check=True)
    exported = modelfile.load(tmp_path / "old")
    assert counts(exported) == counts(group.model())
    assert exported.learned < 120 if routing == "id" else exported.learned == 120
    old_options, group.directory = group.options(*settings), directory

    # Its events are half written, which the old worker need not know.
    assert group.start(alter=_die_as_events_are_written).wait_exit() == -signal.SIGKILL
    assert any(group.read(topic) for topic in group.kafka.store_topics)
    assert old.process.poll() is None
    assert group.start(alter=_die_as_events_move).wait_exit() == -signal.SIGKILL
    new = group.start()
    assert old.wait_exit() == 2
    assert "upgrade stream-nb" in old.log

    withdrawals = [{"id": event["id"], "retract": True} for event in KNOWN[:10]]
    corrected = [event | {"label": "eggs"} for event in KNOWN[20:30]]
    group.send(*LABELS[120:250], *withdrawals, *labels_of(corrected), key=None)
    send(*EVENTS[250:], *KNOWN[10:20])
    expected = by_field(replayed(KNOWN[10:20] + corrected + KNOWN[30:]))
    new.wait_metric("assigned_partitions", 3)
    new.wait_metric("lag_records", 0)
    new.wait_for(lambda: by_field(counts(group.model())) == expected, 30)
    assert sorted(each["id"] for each in group.predictions()) == sorted(
        event["id"] for event in KNOWN[100:]
    )
    new.stop()
    late = subprocess.run([*command, "run", *old_options], capture_output=True, text=True)
    assert late.returncode == 2
    assert "upgrade stream-nb" in late.stderr
    restarted = group.start(f"worker.directory={tmp_path / 'empty'}").wait_ready()
    assert restarted.metric("remembered_events") == len(KNOWN)
    assert by_field(counts(group.model())) == expected
