import json

import pytest
from typer.testing import CliRunner

from stream_nb.cli import build_app
from stream_nb.errors import InputError


def run(*arguments):
    return CliRunner().invoke(build_app(), ["simulate", *map(str, arguments)])


def test_the_command_writes_the_same_lines_to_a_file_and_to_stdout(tmp_path):
    options = "--events", 300, "--classes", 12, "--features", 3, "--set", "events.label=class"
    printed = run(*options).stdout
    assert run(*options, "--output", tmp_path / "sim.jsonl").exit_code == 0
    assert (tmp_path / "sim.jsonl").read_text() == printed
    events = [json.loads(line) for line in printed.splitlines()]
    assert len(events) == 300
    assert len({event["class"] for event in events}) == 12
    assert list(events[0]["features"]) == ["x1", "x2", "x3"]


@pytest.mark.parametrize("option", ["--dependence=1", "--dependence=nan", "--output=."])
def test_the_command_refuses_what_it_cannot_do(option):
    assert isinstance(run(option).exception, InputError)
