"""The manual's commands and settings, tried as they are written, on synthetic tickets."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from stream_nb.settings.loading import validate_settings
from tests.review.serving import KNOWN, Tab
from tests.support.data import ROOT
from tests.support.workers import Group, WorkerProcess, eventually

DOCS = ROOT / "docs"
# In an order in which each finds the files that it needs.
WALKED = [
    "start/getting-started.md",
    *(f"how-to/{name}.md" for name in ("backtests", "label-events", "review-queue")),
    *(f"how-to/{name}.md" for name in ("change-a-model", "operations", "start-from-class-names")),
    *(f"reference/{name}.md" for name in ("model-files", "sources")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines()]


@pytest.mark.parametrize("page", sorted(DOCS.rglob("*.md")), ids=lambda page: page.name)
def test_a_pages_settings_are_valid_and_its_commands_are_walked(page):
    for block in blocks(page, "toml"):
        validate_settings(tomllib.loads(block))
    if any(line.startswith("stream-nb ") for line in commands(page)):
        assert page.relative_to(DOCS).as_posix() in WALKED


def test_the_manual_is_short():
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= 16_000


class Newcomer:
    """Types the commands, with the test's own broker and ports for the usual ones."""

    def __init__(self, group):
        self.group, self.worker = group, None

    def type(self, line):
        if line.startswith("stream-nb run"):
            self.close()
            self.worker = self._start(line).wait_ready()
        elif line.startswith("stream-nb review"):
            self._review(self._start(line), labels=40 if "--labels" in line else 0)
        else:
            self._run(line)

    def close(self):
        if self.worker:
            self.worker.stop()

    def _run(self, line):
        kafka, is_metric = self.group.kafka, ":9464" in line
        line = line.replace("localhost:9092", kafka.bootstrap_servers[0])
        line = line.replace("-t predictions", f"-t {kafka.output}")
        line = line.replace("kafka:events", f"kafka:{kafka.input[0]}")
        if is_metric:
            self.worker.wait_metric("labels_total", 1, result="joined")
            line = line.replace("http://127.0.0.1:9464", self.worker.address)
        done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=False)
        assert done.returncode == 0, (line, done.stdout, done.stderr)

    def _start(self, line):
        log = self.group.folder / f"{len(self.group.workers)}.log"
        self.group.workers.append(WorkerProcess(shlex.split(line, comments=True), log))
        return self.group.workers[-1]

    def _review(self, server, labels):
        found = server.wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.log))
        tab = Tab(found[0])
        tab.state()
        tab.work(labels)
        server.stop()


def write_table(name, rows):
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.timeout(600)
def test_the_manual_leads_from_a_table_without_labels_to_a_worker(
    kafka_settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = [{"id": event["id"], "text": event["features"]["text"]} for event in KNOWN]
    labels = [{"id": event["id"], "label": event["label"]} for event in KNOWN]
    write_table("tickets.csv", rows)
    write_table("reviews.csv", labels)
    write_table("history.csv", [row | label for row, label in zip(rows, labels, strict=True)])
    (router,) = blocks(DOCS / "how-to/start-from-class-names.md", "toml")
    Path("router.toml").write_text(router)

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Group(kafka_settings, tmp_path) as group, closing(Newcomer(group)) as newcomer:
        for setting in [*group.options()[1::2], "review.port=0"]:
            name, _, value = setting.partition("=")
            monkeypatch.setenv(f"STREAM_NB_{name.upper().replace('.', '__')}", value)
        for page in WALKED:
            for line in commands(DOCS / page):
                newcomer.type(line)
        (prediction,) = eventually(group.predictions)
    assert (prediction["label"], prediction["learned"]) == ("delivery", 40)
    assert json.loads(Path("answers.jsonl").read_text())["label"] == "lost_card"
