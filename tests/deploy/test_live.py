"""Two workers on Apache Kafka, started as the image starts them, and scraped by Prometheus."""

import inspect
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from collections import Counter
from contextlib import contextmanager, suppress

import pytest
import yaml
from numba.core.caching import UserProvidedCacheLocator

from stream_nb import compiled
from tests.deploy.files import DEPLOY, queries, run
from tests.support.cli import COMMAND
from tests.support.kafka import free_ports
from tests.support.workers import Group, eventually

COMPILING = "compiling the model's kernels"
SCRAPE_SECONDS = 0.25
SETTINGS = (
    "features.title.counting=bernoulli",
    "features.country.type=category",
    "model.max_vocabulary=100",
    "model.calibrate=false",  # which after so few labels would vary with the order of partitions
    "decision.rule=risk",
    "decision.loss={deliver={spam=1}, quarantine={ham=3}}",
    "models.next.model.alpha=2",
    "audit.share=0.5",
)


@pytest.fixture
def image_command(instructions, tmp_path):
    """The image's kernels, entry point and variables, around the package that is under test.

    Compiling takes minutes, so the image's script runs on the tests' own cache. The image gets only
    the files that the script used, and a worker that needs any other kernel has to compile it.
    """
    declared = [word for step in instructions if step.cmd == "ENV" for word in step.value]
    variables = dict(zip(declared[::2], declared[1::2], strict=True))
    script = DEPLOY / "image/compile_kernels.py"
    trace = run(sys.executable, script, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"})
    subfolder = UserProvidedCacheLocator.get_suitable_cache_subpath(compiled.__file__)
    (kernels := tmp_path / "kernels" / subfolder).mkdir(parents=True)
    for file in set(re.findall(r"(?:loaded from|saved to) '(.+)'", trace)):
        shutil.copy(file, kernels)
    assert COMPILING in inspect.getsource(compiled)
    (tmp_path / "bin").mkdir()
    entrypoint = shutil.copy(DEPLOY / "image/entrypoint", tmp_path / "bin")

    def command(container):
        cache = f"{tmp_path / container}{variables['NUMBA_CACHE_DIR']}"
        return ["env", f"NUMBA_CACHE_DIR={cache}", entrypoint, *COMMAND]

    return command


@contextmanager
def prometheus(program, workers, folder):
    """Gives a function from a query to its values by labels."""
    interval = f"{SCRAPE_SECONDS * 1000:.0f}ms"
    targets = [worker.address.removeprefix("http://") for worker in workers]
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": "500ms"},
        "rule_files": [
            str(DEPLOY / "prometheus" / name) for name in ("recording.yml", "alerts.yml")
        ],
        "scrape_configs": [{"job_name": "live", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query, at=None):
        form = urllib.parse.urlencode({"query": query, "time": at or time.time()}).encode()
        with opener.open(f"http://{address}/api/v1/query", form, timeout=30) as response:
            result = json.load(response)["data"]["result"]
        return {tuple(row["metric"].values()): float(row["value"][1]) for row in result}

    def scraping():
        with suppress(OSError):
            return ask("sum(stream_nb_ready)") == {(): len(workers)}

    arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    server = subprocess.Popen([program, *arguments, f"--web.listen-address={address}"], cwd=folder)
    try:
        eventually(scraping, what="the first scrapes")
        yield ask
    finally:
        server.kill()
        server.wait()


def scraped_moment(ask, workers):
    """A time by which each worker has been scraped anew. Under load, some scrapes time out."""
    since = time.time()

    def attempt():
        at = time.time()
        time.sleep(2 * SCRAPE_SECONDS)  # for the scrapes that are under way
        return ask(f"count(timestamp(stream_nb_ready) > {since})", at) == {(): len(workers)} and at

    return eventually(attempt, what="a scrape of every worker")


def noisy_events(count, prefix):
    chance = random.Random(prefix)
    for number in range(count):
        label = chance.choice(["ham", "spam"])
        look = label if chance.random() < 0.8 else {"ham": "spam", "spam": "ham"}[label]
        text = f"{look} word{chance.randrange(500)}"
        features = {"body": text, "title": text, "country": look, "amount": chance.random()}
        yield {"id": f"{prefix}{number}", "features": features}, label


def test_prometheus_shows_what_the_group_did(tool, image_command, kafka_settings, tmp_path):
    promtool, program = tool("promtool"), tool("prometheus")
    with Group(kafka_settings, tmp_path, partitions=4) as group:
        workers = [group.start(*SETTINGS, command=image_command(name)) for name in "ab"]
        group.send(*(event | {"label": label} for event, label in noisy_events(200, "old")))
        for worker in workers:
            worker.wait_metric("assigned_partitions", 2)
            worker.wait_metric("learned_events", 200)

        with prometheus(program, workers, tmp_path) as ask:

            def wait_for(series, total):
                eventually(lambda: ask(f"sum(stream_nb_{series})") == {(): total}, what=series)

            def counted(at):
                names = "correct_predictions", "scored_predictions", "scored_labels"
                return [
                    Counter(ask(f"sum by (class) (stream_nb_{name}_total)", at)) for name in names
                ]

            wait_for("scored_labels_total", 200)
            began = time.time()
            before = counted(scraped_moment(ask, workers))
            events = list(noisy_events(400, "new"))
            labels = {event["id"]: label for event, label in events[:300]}
            group.send(*(event for event, _ in events), b"not JSON")
            wait_for("predictions_total", 400)
            group.send(*({"id": name, "label": label} for name, label in labels.items()))
            # A label that the audit asked for stands for two predictions, and any other for none.
            audited = {own["id"] for own in group.predictions() if own.get("audit")} & labels.keys()
            wait_for("labels_total", 500)
            wait_for("scored_labels_total", 200 + 2 * len(audited))
            at = scraped_moment(ask, workers)
            added = [now - then for now, then in zip(counted(at), before, strict=True)]
            window = f"{(at - began) * 1000:.0f}ms"
            panels = list(queries(window, "live"))[::-1]  # so that a panel's first query is kept
            eventually(
                lambda: all(ask(query) for _, query in panels if "estimate" in query), what="rules"
            )
            shown = [
                (title, ask(query, None if "estimate" in query else at)) for title, query in panels
            ]
            eventually(lambda: ask('ALERTS{alertname="StreamNBDeadLetters"}'), what="the alert")
            eventually(lambda: ask("job_class:stream_nb_precision:ratio_increase1h"), what="a rule")

        for worker in workers:
            run(promtool, "check", "metrics", input=worker.get("/metrics")[1])
            assert worker.metric("labels_total", result="joined") > 0
            assert COMPILING not in worker.log
        served = {
            answer["id"]: answer["label"]
            for answer in group.predictions()
            if answer["id"] in audited
        }

    assert [title for title, values in shown if not values] == ["Worst tenants"]  # it has none
    assert [title for title, values in shown if any(map(math.isnan, values.values()))] == []
    truths = {name: labels[name] for name in audited}
    correct = Counter((label,) for name, label in served.items() if label == labels[name])
    predicted, support = (Counter((name,) for name in each.values()) for each in (served, truths))
    assert added == [each + each for each in (correct, predicted, support)]
    for title, totals in (("Precision", predicted), ("Recall", support)):
        expected = {name: correct[name] / total for name, total in totals.items()}
        assert all(0.5 < value < 1 for value in expected.values()), expected
        # Prometheus stretches each worker's increase to the window by a slightly different factor.
        assert dict(shown)[title] == pytest.approx(expected, abs=0.01)
    assert dict(shown)["Label coverage"] == pytest.approx({(): 0.75}, abs=0.05)
    assert sum(dict(shown)["Learned labels"].values()) == 500
