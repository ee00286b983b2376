"""A group's state through a broker in memory, in orders that a real one seldom happens to give."""

import itertools

import pytest

from stream_nb.changelog import chunks
from stream_nb.changelog.group import Gap, GroupState
from stream_nb.changelog.reader import StateReader
from stream_nb.changelog.snapshots import Snapshots
from stream_nb.engine.engine import Engine
from stream_nb.errors import StateError, Unavailable
from stream_nb.kafka.interface import Outgoing
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings
from tests.support.engine import counts
from tests.support.events import as_they_arrive
from tests.support.state import StateWriter, follow, remembered

# Low enough that the vocabulary is pruned between a label and its correction.
SETTINGS = validate_settings({"worker": {"snapshot_bytes": 1}, "model": {"max_vocabulary": 300}})
COMMITS = SETTINGS.kafka.state_topic


class Owner(StateWriter):
    def __init__(self, partitions=1):
        super().__init__(SETTINGS, partitions)
        self.found()
        self._events = iter(as_they_arrive(2000))

    def work(self, batches):
        for _ in range(batches):
            self.commit([next(self._events) for _ in range(40)])

    def assert_equalled_by(self, follower):
        ours, theirs = self.reader.state.engine, follower.state.engine
        assert ours.model.learned
        assert counts(theirs.model) == counts(ours.model)
        assert theirs.model.calibration.updates == ours.model.calibration.updates
        for partition in theirs.partitions.values():
            assert remembered(partition.store) == remembered(ours.partitions[0].store)
            assert partition.saved() == ours.partitions[0].saved()


@pytest.fixture
def owner(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1000)
    owner = Owner()
    owner.work(5)
    return owner


def test_neither_its_own_commits_nor_a_snapshot_met_on_the_way_count_twice(owner):
    onlooker = owner.restored(owned=())
    owner.snapshot(trim=False)
    owner.work(5)
    follow(onlooker)
    assert onlooker.state.engine.model.cap_hits()["vocabulary"]
    owner.assert_equalled_by(onlooker)
    owner.assert_equalled_by(owner.restored())


@pytest.mark.parametrize(("batches", "is_due"), [(0, False), (20, True)])
def test_commits_made_while_a_snapshot_is_written_count_towards_the_next(owner, batches, is_due):
    follow(owner.reader)
    snapshots = Snapshots(owner.reader.state)
    pieces = snapshots.due()
    owner.work(batches)
    follow(owner.reader)
    owner.append(list(itertools.chain(*pieces)))
    follow(owner.reader)
    assert (snapshots.due() is not None) == is_due


def test_a_commit_that_comes_twice_counts_once(owner):
    owner.append(
        [Outgoing(it.source, it.value, it.key, (), 0) for it in owner.cluster.records(COMMITS)]
    )
    owner.assert_equalled_by(owner.restored())


def test_a_partition_that_is_taken_over_brings_its_store_and_no_counts(owner):
    heir = owner.restored(owned=())
    heir.catch_up([0], lambda: None)
    assert len(heir.state.engine.partitions[0].store) > 100
    owner.assert_equalled_by(heir)


def test_a_follower_that_falls_behind_a_deletion_must_restore(owner):
    following, rebalancing = owner.restored(owned=()), owner.restored(owned=())
    owner.work(1)
    owner.snapshot()
    with pytest.raises(Gap):
        follow(following)
    with pytest.raises(Gap):
        rebalancing.catch_up((), lambda: None)
    owner.assert_equalled_by(owner.restored())


def test_a_restore_that_loses_a_race_with_a_snapshot_is_not_taken_for_damage(owner):
    with pytest.raises(Gap):
        owner.restored(pulse=owner.snapshot)
    owner.assert_equalled_by(owner.restored())


def test_a_snapshot_cut_off_anywhere_replaces_nothing(owner):
    records = owner.due()
    assert len(records) > 5
    for end in range(1, len(records)):
        owner.append(records[:end])
        owner.checkpoint()
        owner.trim()
        assert not any(owner.reader.firsts().values())
    owner.work(2)
    owner.assert_equalled_by(owner.restored())


def test_nothing_is_deleted_until_a_snapshot_and_a_checkpoint_have_been_read_back(owner):
    for records in (owner.due(), owner.reader.state.record(0, checkpoint=True)):
        owner.append(records)
        owner.trim()
        assert not owner.reader.firsts()[COMMITS, 0]
        follow(owner.reader)
    owner.trim()
    assert owner.reader.firsts()[COMMITS, 0]
    owner.assert_equalled_by(owner.restored())


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (b"entry 7 0 0 1", "is commit 7, after commit 5"),
        (b"hologram 6 0 0 1", "newer release"),
        (b"someone else's", "not written by stream-nb"),
        (b"entry 6 0 0 1", "not written by stream-nb"),
    ],
)
def test_a_stray_record_is_refused_with_its_place(owner, key, cause):
    owner.append([Outgoing(COMMITS, b"{}", key, (), 0)])
    with pytest.raises(StateError, match=cause) as refusal:
        owner.restored()
    assert owner.cluster.records(COMMITS)[-1].place in str(refusal.value)


def test_a_model_of_more_partitions_than_we_know_of_is_not_loaded():
    with pytest.raises(Unavailable, match="fewer partitions"):
        Owner(partitions=2).restored(partitions=1)


@pytest.mark.parametrize("finished", [True, False])
def test_commits_may_come_between_the_pieces_of_a_snapshot(owner, finished):
    owner.snapshot()
    owner.work(12)
    for number, piece in enumerate(
        itertools.islice(owner.snapshots.due(), None if finished else 2)
    ):
        owner.work(number % 5 == 0)
        owner.append(piece)
    before = owner.reader.firsts()
    owner.work(1)
    owner.trim()
    assert (owner.reader.firsts() != before) == finished
    owner.assert_equalled_by(owner.restored())


def test_models_that_have_learned_nothing_are_not_written_again(owner):
    owner.snapshot()
    topic, starts = SETTINGS.kafka.model_topic, []
    written = len(owner.cluster.records(topic))
    for turn in range(2):
        for batch in range(40):
            owner.commit([{"id": f"{turn}-{batch}-{n}", "text": "a b"} for n in range(10)])
        owner.snapshot()
        starts.append(owner.reader.firsts()[COMMITS, 0])
    assert [it.key.split()[0] for it in owner.cluster.records(topic)[written:]] == [b"manifest"] * 2
    assert starts[0] < starts[1]
    owner.assert_equalled_by(owner.restored())


def test_a_first_snapshot_is_found_by_a_worker_that_looked_while_it_was_half_written():
    writer = StateWriter(SETTINGS)
    state = GroupState(SETTINGS, 1)
    *model, manifest = itertools.chain(*Snapshots(state).of_models(Engine(Model(SETTINGS))))
    reader = StateReader(writer.cluster.connect(SETTINGS.kafka), state)
    writer.append(model)
    assert not reader.load_models(lambda: None)
    writer.append([manifest])
    assert reader.load_models(lambda: None)
