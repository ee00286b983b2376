import json
import random
from types import SimpleNamespace

import pytest

from stream_nb.backtest.protocol.options import Protocol
from stream_nb.backtest.replay import replay
from stream_nb.engine.engine import Engine
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings
from stream_nb.sources import open_log


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read():
    """Reads a whole log. Keywords are sections of the settings."""

    def read(*names, need_label=False, **sections):
        log = open_log(list(map(str, names)), validate_settings(sections), need_label=need_label)
        batches = list(log.batches())
        records = [record for batch in batches for record in batch.records]
        return SimpleNamespace(
            log=log,
            records=records,
            events=[record.body or _parsed(record.value) for record in records],
            lines=[record.offset for record in records],
            rejections=[rejection for batch in batches for rejection in batch.rejections],
            warnings="\n".join(log.warnings),
        )

    return read


@pytest.fixture
def backtest():
    """Replays a log. Keywords are sections of the settings."""

    def backtest(*names, **sections):
        engine = Engine(Model(validate_settings(sections)))
        return replay(list(map(str, names)), engine, Protocol())

    return backtest


@pytest.fixture
def messages():
    """Pairs of a text and its class, which two of the text's words give away."""
    chance = random.Random(0)
    words = {
        "ham": ["lunch", "agenda", "thanks", "draft", "dinner", "notes"],
        "spam": ["prize", "winner", "claim", "voucher", "urgent", "cash"],
    }
    labels = chance.choices(list(words), k=80)
    filler = ["for", "your", "today", "now", "the", "please"]
    return [
        (" ".join(chance.sample(words[label], 2) + chance.sample(filler, 3)), label)
        for label in labels
    ]


def _parsed(value):
    try:
        return json.loads(value)
    except ValueError:
        return value
