from contextlib import ExitStack

import pytest

from tests.worker.launcher import ForkingGroup


@pytest.fixture
def make_group(kafka_settings, tmp_path):
    def make(partitions=1, **changes):
        # Short, because a killed worker holds its partitions for this long.
        settings = kafka_settings.model_copy(update={"session_timeout_ms": 3000, **changes})
        return stack.enter_context(ForkingGroup(settings, tmp_path, partitions))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def group(make_group):
    return make_group()
