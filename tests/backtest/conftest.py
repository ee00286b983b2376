"""Runs commands in this process, in an empty folder."""

import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from stream_nb.cli import main


class Done(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["stream-nb", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        done = Done(*capsys.readouterr())
        assert stopped.value.code == expect, done.err
        return done

    return run


@pytest.fixture
def write_log(tmp_path):
    def write(events, name="log.jsonl"):
        lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return name

    return write


@pytest.fixture
def backtest(cli, write_log):
    """Replays events, and gives the summary and the predictions."""

    def run(events, *flags):
        done = cli("replay", write_log(events), "--json", "--predictions", "out.jsonl", *flags)
        return done.json, list(map(json.loads, Path("out.jsonl").read_text().splitlines()))

    return run


@pytest.fixture
def messages():
    """Synthetic labelled messages, a minute apart, that a model gets mostly right."""
    words = {"ham": "see you at lunch now", "spam": "win free cash now", "work": "see the report"}

    def make(count, classes=("ham", "ham", "spam"), seed=1):
        draw, events = random.Random(seed), []
        for number in range(count):
            label = draw.choice(classes)
            spoken = words[label if draw.random() < 0.8 else draw.choice(classes)].split()
            features = {"text": " ".join(draw.sample(spoken, 2))}
            time = 1_700_000_000 + 60 * number
            events.append({"id": f"m{number}", "time": time, "features": features, "label": label})
        return events

    return make
