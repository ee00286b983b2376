"""Reads a live group's state, without joining the group or writing anything."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager

from stream_nb.changelog.chunks import Gap
from stream_nb.changelog.group import GroupState, refusal
from stream_nb.changelog.reader import StateReader
from stream_nb.errors import InputError, StateError, Unavailable
from stream_nb.kafka.interface import Broker
from stream_nb.settings import Settings

_ATTEMPTS = 10  # a snapshot may replace what is being read


def every_partition(state: GroupState) -> Collection[int]:
    return list(state.used)


@contextmanager
def restored(
    broker: Broker,
    settings: Settings,
    stores: Callable[[GroupState], Collection[int]] | None = None,
    *,
    skip_lost: bool = False,
) -> Iterator[StateReader]:
    """The models come with the settings that the group last saved, whatever ours are.

    `stores` picks the partitions whose remembered events the engine gets too.
    """
    kafka = settings.kafka
    no_state = InputError(f"the group {kafka.group} has no model yet; check kafka.group")
    counts = broker.partition_counts([kafka.state_topic, kafka.model_topic])
    if len(counts) < 2:
        raise no_state
    for _ in range(_ATTEMPTS):
        state = GroupState(settings, counts[kafka.state_topic])
        with closing(StateReader(broker, state)) as reader, ExitStack() as stack:
            try:
                if not reader.load_models(_keep_waiting, own_settings=True):
                    raise no_state
                reader.catch_up((), _keep_waiting, skip_lost=skip_lost)
                if stores:
                    borrowed = reader.borrowed(stores(state), _keep_waiting)
                    state.engine.partitions = stack.enter_context(borrowed)
            except Gap as gap:
                fault: Exception = gap
                continue
            except StateError as error:
                raise refusal(settings, error) from None
            yield reader
            return
    raise Unavailable(f"the state is trimmed faster than it can be read, or is incomplete: {fault}")


def _keep_waiting() -> None:
    pass
