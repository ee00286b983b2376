"""Brings a partition's remembered events from an earlier format version into a store.

They lay in the state topic, as a snapshot in pages and the commits after it. That topic is not
trimmed until every partition has been upgraded.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import msgspec
import numpy as np

from stream_nb.changelog import chunks, commits
from stream_nb.changelog.chunks import Gap, Message
from stream_nb.changelog.commits import WindowChange
from stream_nb.changelog.repartition import Forwards
from stream_nb.engine.models import Models
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.served import columns_of
from stream_nb.engine.store import records
from stream_nb.model.decision import Decider
from stream_nb.storage import encoding
from stream_nb.storage.migrations import version_2

_BATCH_BYTES = 2**20
_SUPPORT = 1000  # so many events vouch for the clock, which an earlier release may have left ahead


def upgrade(
    state: PartitionState, messages: Mapping[int, Sequence[Message]], commit: int, models: Models
) -> Iterator[None]:
    """Fills a new state as of this commit, a part at a time. It needs the partition's messages."""
    ledger = version_2.Ledger(state.number)
    with encoding.shape_checked():
        for message in _replayed(messages[state.number], commit):
            ledger.apply(encoding.decode_earlier(message.data))
            yield
        for changes in msgspec.convert(ledger.windows, list[dict[str, WindowChange]]):
            commits.change_windows(state.windows, changes, models)
        clock = ledger.clock, ledger.last, ledger.elapsed, ledger.stride, ledger.believed
        state.clock[["time", "last", "elapsed", "stride", "believed"]] = clock
        state.clock["support"] = min(ledger.believed, _SUPPORT)
        state.bookmarks.outcomes = ledger.outcomes
        state.bookmarks.count_labels(ledger.labels_by_source)
        for batch in _batched(ledger.records(partial(_decide, models))):
            table = records.unpack(records.split(batch))
            table.rows["written"] = 1
            state.store.write(table)
            yield


def untaken_forwards(
    number: int, messages: Mapping[int, Sequence[Message]], models: Models
) -> list[Forwards]:
    """Returns what the partition had forwarded, and no owner had taken."""
    found, taken = [], dict[int, int]()
    with encoding.shape_checked():
        for message in (each for each in messages[number] if each.kind == version_2.FORWARD):
            if (owner := message.piece) not in taken:
                last = latest(messages.get(owner, ()))
                commit = encoding.decode_earlier(last[0].data) if last else [{}]
                taken[owner] = version_2.forwards_taken(commit, number)
            if message.end > taken[owner]:
                old, decide = encoding.decode_earlier(message.data), partial(_decide, models)
                plain = msgspec.msgpack.encode(version_2.forwarded(old, number, decide))
                found.append(msgspec.msgpack.decode(plain, type=Forwards))
    return found


def latest(messages: Sequence[Message]) -> list[Message]:
    """Returns the one message that says how far a partition had come, if there is any."""
    said = [message for message in messages if message.kind != version_2.FORWARD]
    return sorted(said, key=lambda message: message.number)[-1:]


def _replayed(messages: Sequence[Message], commit: int) -> list[Message]:
    """Returns the pages of the latest whole snapshot, and then the commits after it."""
    whole: list[Message] = []
    pages: list[Message] = []
    for page in messages:
        if page.kind in (version_2.PAGE, version_2.LAST_PAGE):
            follows = page.piece == len(pages) and page.number == (pages or [page])[0].number
            pages = [page] if page.piece == 0 else [*pages, page] if follows else []
            whole = pages if pages and page.kind == version_2.LAST_PAGE else whole
    numbers = range(whole[0].number + 1 if whole else 1, commit + 1)
    later = {each.number: each for each in messages if each.kind == chunks.COMMIT}
    if missing := next((number for number in numbers if number not in later), None):
        raise Gap(f"commit {missing} of a partition is missing, and no snapshot replaces it")
    return [*whole, *(later[number] for number in numbers)]


def _batched(each: Iterator[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for record in each:
        batch += record
        if len(batch) >= _BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    if batch:
        yield bytes(batch)


def _decide(
    models: Models, key: str, class_keys: list[float], shares: list[float], likeliest: float
) -> str | None:
    model = models.get(key)
    if model is None or model.settings.decision.is_plain:
        return None
    *columns, best = columns_of(model.classes, np.array([*class_keys, likeliest])).tolist()
    probabilities = np.bincount(np.array(columns, int) + 1, shares, len(model.classes) + 1)[
        None, 1:
    ]
    decider = Decider(model.settings.decision, model.classes)
    choice = int(decider.decide(probabilities, np.array([best])).choices[0])
    return [*decider.actions, ""][choice]
