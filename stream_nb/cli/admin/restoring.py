"""Reads a live group's state, without joining the group or writing anything."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from stream_nb.changelog.group import Gap, GroupState, refusal
from stream_nb.changelog.reader import StateReader
from stream_nb.errors import InputError, StateError, Unavailable
from stream_nb.kafka.interface import Broker
from stream_nb.settings import Settings

_ATTEMPTS = 10  # a snapshot may replace what is being read


@contextmanager
def restored(broker: Broker, settings: Settings, *, ledgers: bool = False) -> Iterator[StateReader]:
    """The models come with the settings that the group last saved, whatever ours are."""
    kafka = settings.kafka
    no_state = InputError(f"the group {kafka.group} has no model yet; check kafka.group")
    counts = broker.partition_counts([kafka.state_topic, kafka.model_topic])
    if len(counts) < 2:
        raise no_state
    for _ in range(_ATTEMPTS):
        state = GroupState(settings, counts[kafka.state_topic])
        with closing(StateReader(broker, state)) as reader:
            try:
                if not reader.load_models(_keep_waiting, own_settings=True):
                    raise no_state
                reader.catch_up(list(state.tracks) if ledgers else (), _keep_waiting)
            except Gap as gap:
                fault: Exception = gap
                continue
            except StateError as error:
                raise refusal(settings, error) from None
            yield reader
            return
    raise Unavailable(f"snapshots replace the state faster than it can be read: {fault}")


def _keep_waiting() -> None:
    pass
