"""What `check` and a worker say of a topic whose envelope is not set, and do once it is."""

import json

import pytest

from stream_nb.cli.admin.sample_check import sample_findings
from stream_nb.kafka.interface import Outgoing
from tests.events.envelopes import ATTRIBUTES, CLOUD_HEADERS, change, struct
from tests.support.memory_group import MemoryGroup

TEXT = {"type": "string"}
WRAPPERS = {
    "debezium": lambda row: (change("c", row), ()),
    "connect": lambda row: ({"schema": struct(id=TEXT, text=TEXT, label=TEXT), "payload": row}, ()),
    "cloudevents structured": lambda row: (ATTRIBUTES | {"data": row}, ()),
    "cloudevents binary": lambda row: (row, CLOUD_HEADERS),
}
ROWS = [
    {"id": "a", "text": "claim your prize", "label": "spam"},
    {"id": "b", "text": "lunch at noon", "label": "ham"},
    {"id": "c", "text": "a prize", "label": None},
]


def run(name, caplog, **events):
    """The findings of `check` and the worker's warnings, and its last prediction."""
    with MemoryGroup({"events": 1}, events=events) as group:
        for value, headers in map(WRAPPERS[name], ROWS):
            sent = Outgoing("events", json.dumps(value).encode(), None, headers)
            group.broker.sender().send([sent])
        found = sample_findings(group.broker, group.settings, {"events": 1})
        checked = "\n".join(finding.text for finding in found if finding.level != "ok")
        caplog.clear()
        group.start()
        return checked, caplog.text, group.predictions()[-1]


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_setting_is_named_until_it_is_given(name, caplog):
    envelope = name.split()[0]
    checked, logged, _ = run(name, caplog)
    assert f'set events.envelope = "{envelope}"' in checked
    assert logged.count(f'set events.envelope = "{envelope}"') == 1
    checked, logged, prediction = run(name, caplog, envelope=envelope)
    assert (checked, "envelope" in logged) == ("", False)
    assert (prediction["id"], prediction["label"], prediction["learned"]) == ("c", "spam", 2)
