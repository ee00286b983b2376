import io
import json
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rich.live import Live
from typer.testing import CliRunner

from stream_nb.cli import build_app
from stream_nb.demo import streams
from stream_nb.demo.demo import Demo
from stream_nb.demo.display import Scene
from stream_nb.demo.feeder import Feeder
from stream_nb.demo.figures import Figures
from stream_nb.demo.mixing import mix
from stream_nb.demo.screen import Screen
from stream_nb.demo.venue import (
    apart_from_production,
    open_venue,
    suited_to_drift,
    suited_to_review,
)
from stream_nb.engine.engine import Engine
from stream_nb.engine.warming import warm_up
from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.kafka import connect
from stream_nb.kafka.embedded import embedded_broker
from stream_nb.metrics.tally import Tally
from stream_nb.model.model import Model
from stream_nb.records import Record
from stream_nb.settings.loading import load_settings
from tests.support.cli import COMMAND
from tests.support.http import request


def settings_with(*assignments):
    return load_settings(None, ["metrics.port=0", "review.port=0", *assignments], environ={})


def records(events):
    return [Record(json.dumps(event).encode(), "log", n) for n, event in enumerate(events, 1)]


def mixed(events, *assignments):
    items = mix(records(events), ("inline", "late"), settings_with(*assignments))
    return [json.loads(record.value) for record in items]


def write_log(path, count, bad_lines=()):
    lines = (json.dumps({"text": f"word{n % 2}", "label": f"c{n % 2}"}) for n in range(count))
    path.write_text("\n".join([*bad_lines, *lines]))
    return str(path)


class Watcher:
    """A display that keeps what it is shown, and stops the demo once `enough` holds."""

    def __init__(self, enough=lambda watcher: False):
        self.enough, self.statuses, self.warnings = enough, [], []
        self.announce, self.warn = self.statuses.append, self.warnings.append

    def show(self, scene, figures, progress):
        self.scene, self.figures = scene, figures
        if self.enough(self):
            self.demo.stop()

    def run(self, stream, settings, stay=False):
        self.demo = Demo(self, time.monotonic(), stay=stay)
        self.summary = self.demo.run(stream, settings)
        return self


def scrape_when_fed(watcher):
    if not watcher.statuses[-1].startswith("All fed"):
        return False
    with urllib.request.urlopen(watcher.scene.metrics) as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = [sample for family in families for sample in family.samples]
    watcher.scraped = {
        (sample.name, sample.labels.get("class")): sample.value for sample in samples
    }
    return True


def answered_on_the_page(watcher):
    figures = watcher.figures
    is_due = figures.read_back >= streams.SIMULATED_TICKETS + 150 and not hasattr(watcher, "card")
    if is_due and figures.learned == watcher.demo._reviewer.sent:
        page = watcher.scene.review
        card = request(page, "POST", "/next", {"tab": "a"}).body.get("card")
        # For a moment, the page may still offer a ticket that the simulated reviewer has labelled.
        if card and card["id"] not in watcher.demo._reviewer._truths:
            watcher.card = card
            request(page, "POST", "/labels", {"id": card["id"], "label": "by hand"})
    return "by hand" in watcher.demo._monitor.learned


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Side by side, since a demo mostly waits."""
    folder, settings = tmp_path_factory.mktemp("demo"), settings_with()
    warm_up(settings)
    large = write_log(folder / "large.jsonl", 40_000, ["{broken", "plain text"])
    drift = suited_to_drift(settings)
    with socket.create_server(("127.0.0.1", 0)) as busy, ThreadPoolExecutor() as pool:
        port = busy.getsockname()[1]
        crowded = settings_with(f"metrics.port={port}")
        jobs = {
            "phishing": pool.submit(
                Watcher(scrape_when_fed).run, streams.phishing(crowded), crowded, stay=True
            ),
            "large": pool.submit(Watcher().run, streams.from_log(large, settings), settings),
            "drift": pool.submit(
                Watcher(lambda watcher: watcher.figures.drifts).run,
                streams.drifting(drift),
                drift,
                stay=True,
            ),
        }
        return {name: job.result() for name, job in jobs.items()} | {"busy port": port}


def test_phishing_is_fed_as_a_mix_and_every_prediction_is_read_back(runs):
    summary = runs["phishing"].summary
    assert "500 labelled events, 750 unlabelled, 500 late labels" in summary
    assert "750 predictions (750 read back from the topic), 0 dead letters" in summary
    assert "1,000 labels learned" in summary
    assert "Abdelhamid" in summary
    assert "cannot show crash recovery" in summary
    assert runs["phishing"].figures.rolling.accuracy > 0.85


def test_under_review_the_page_has_tickets_to_answer():
    settings = suited_to_review(settings_with())
    run = Watcher(answered_on_the_page).run(streams.for_review(settings), settings, stay=True)
    assert "0 labelled events" in run.summary
    assert [field["name"] for field in run.card["fields"]] == ["text", "channel"]
    simulated = int(re.search(r"(\d+) of them from the simulated reviewer", run.summary)[1])
    assert 20 < simulated < streams.SIMULATED_TICKETS
    assert run.figures.learned == simulated + 1


def test_the_summary_agrees_with_the_metrics_on_another_port_than_the_busy_one(runs):
    run = runs["phishing"]
    assert f":{runs['busy port']}/" not in run.scene.metrics
    for name in ("legitimate", "phishing"):
        precision = run.scraped["stream_nb_rolling_precision_ratio", name]
        recall = run.scraped["stream_nb_rolling_recall_ratio", name]
        assert re.search(rf"{name} +{precision:.2%} +{recall:.2%}", run.summary)


def test_a_large_log_is_cut_and_its_bad_lines_are_counted(runs):
    run = runs["large"]
    taken = int(re.search(r"Cut to the first ([\d,]+) records", run.summary)[1].replace(",", ""))
    assert 2 < taken < 40_000
    assert run.figures.learned == taken - 2
    assert "Skipped 2 bad lines" in run.summary
    assert "large.jsonl:2: not JSON" in run.summary


def test_the_drifting_stream_raises_an_alarm(runs):
    run = runs["drift"]
    assert re.search(r"[1-9] drift alarm", run.summary)
    assert "synthetic" in run.summary
    assert any(warning.startswith("drift:") for warning in run.warnings)


def test_what_the_drifting_demo_remembers_stops_growing():
    settings = suited_to_drift(settings_with())
    engine, builder = Engine(Model(settings)), EventBuilder(settings)
    stream, sizes = streams.drifting(settings), []
    items = (
        replace(item, timestamp=1.7e9 + n / stream.rate) for n, item in enumerate(stream.items)
    )
    for _ in range(2):
        engine.process(builder.build(islice(items, 20_000))[0])
        sizes.append(len(engine.partitions[0].store))
    assert 0 < sizes[1] < 1.05 * sizes[0]


def test_ctrl_c_gives_the_summary_and_a_pipe_gets_no_escape_codes(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    command = [*COMMAND, "demo", "--set", "metrics.port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as demo:
        progress = ""
        while "read back" not in progress and (line := demo.stderr.readline()):
            progress += line
        demo.send_signal(signal.SIGINT)
        summary, rest = demo.communicate()
    assert demo.returncode == 0, progress + rest
    assert re.search(r"Stopped after the first [\d,]+ of 1,250 records", summary)
    assert "/metrics" in progress
    assert "\x1b" not in progress + rest + summary


def test_a_real_cluster_gets_throw_away_names_except_where_the_user_gave_one(
    kafka_settings, tmp_path, temporary_folder
):
    (address,), output = kafka_settings.bootstrap_servers, kafka_settings.output
    settings = settings_with(f"kafka.bootstrap_servers={address}", f"kafka.output={output}")
    with closing(connect(settings.kafka)) as broker:
        broker.create_topic(output, 1, {})
        stream = streams.from_log(write_log(tmp_path / "log.jsonl", 6), settings)
        run = Watcher().run(stream, settings)
        created = re.findall(r"^  (\S+)$", run.summary, re.MULTILINE)
        assert len(broker.partition_counts(created)) == 7
    assert all(topic.startswith("stream-nb-demo-") for topic in created)
    assert run.scene.settings.kafka.output == output
    assert "3 predictions (3 read back" in run.summary
    assert "embedded" not in run.summary
    assert list(temporary_folder.iterdir()) == []


def test_the_feed_waits_for_a_worker_that_is_behind(tmp_path):
    with open_venue(settings_with()) as venue:
        stream = streams.from_log(write_log(tmp_path / "log.jsonl", 10_000), venue.settings)
        held_up = threading.Event()

        def nothing_handled(sent):
            if feeder.sent and checks[feeder.sent] > 20:
                held_up.set()
                feeder.stop()
            checks[feeder.sent] += 1
            return sent == 0

        checks, feeder = Counter(), Feeder(stream, venue.settings, nothing_handled)
        feeder.run(0.1, to_the_end=True)
    assert held_up.is_set()
    assert feeder.taken < 3000


def test_phishing_is_the_set_that_river_ships():
    events = [json.loads(record.value) for record in streams.phishing(settings_with()).items]
    assert Counter(event["label"] for event in events) == {"legitimate": 702, "phishing": 548}
    assert {len(event["features"]) for event in events} == {9}


def test_a_late_label_follows_its_event_under_the_users_keys():
    events = [{"x": n, "meta": {"y": "a", "at": 1000 + n}} for n in range(30)]
    sent = mixed(events, "events.label=meta.y", "events.time=meta.at")
    assert sent[:2] == [events[0], {"x": 1, "meta": {"at": 1001}, "id": "demo-2"}]
    assert sent.index({"id": "demo-2", "meta.y": "a", "meta.at": 1001}) > 20
    assert len(sent) == 45


@pytest.mark.parametrize(
    "events",
    [
        [{"id": "same", "x": n, "label": "a"} for n in range(9)],
        [{"time": n * 30 * 86400, "x": n, "label": "a"} for n in range(9)],
        [{"x": n, "y": float("nan"), "label": "a"} for n in range(9)],
    ],
    ids=["reused id", "months apart", "NaN"],
)
def test_no_label_is_lost_by_being_sent_late(events):
    settings = settings_with()
    engine = Engine(Model(settings))
    engine.process(EventBuilder(settings).build(records(mixed(events)))[0])
    assert engine.model.learned == 9


def test_a_log_that_is_already_a_mix_is_sent_as_it_is(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("text,label\nwin,spam\nhello,\nlunch,ham\n")
    assert streams.from_log(str(log), settings_with()).deliveries == ("inline",)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "holds no events"),
        ('{"id": 1}\n{broken\n', [], "no usable event.*log.jsonl:1"),
        ('{"x": 1}\n', ["--drift"], "not both"),
    ],
)
def test_a_useless_log_is_refused_at_once(tmp_path, monkeypatch, content, options, message):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    log = tmp_path / "log.jsonl"
    log.write_text(content)
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(build_app(), ["demo", str(log), *options], catch_exceptions=False)


@pytest.mark.parametrize(("width", "height"), [(80, 24), (160, 50), (50, 18)])
def test_the_screen_fits_many_classes_and_keeps_users_text_as_text(width, height):
    name = "[red]\x1b[2J"
    figures = Figures(Tally())
    figures.rolling.confusion.update({(f"c{n}", f"c{n}"): 1 for n in range(77)} | {(name, name): 9})
    figures.history += [(0.5, False), (0.9, True)] * 200
    prediction = {"label": name, "decision": name, "probabilities": {name: 1}, "learned": 3}
    figures.read(records([prediction | {"id": "[/]" * 99}] * 99 + ["someone else's record"]))
    console = Console(file=io.StringIO(), width=width, height=height)
    live = Live(console=console)
    Screen(live).show(Scene("[/]", settings_with(), "http://127.0.0.1:1/metrics"), figures, 0.5)
    console.print(live.get_renderable())
    shown = console.file.getvalue()
    assert len(shown.splitlines()) <= height
    assert "\x1b" not in shown
    assert shown.count("[red]") >= 2
    assert "http://127.0.0.1:1/metrics" in shown


def test_built_in_data_keeps_off_the_names_in_a_config(tmp_path, monkeypatch):
    config = tmp_path / "production.toml"
    names = "".join(f'{key} = "live-{key}"\n' for key in ("group", "input", "output", "state"))
    flags, environ = ["kafka.output=mine"], {"STREAM_NB_KAFKA__DEAD_LETTERS": "live"}
    with embedded_broker(settings_with().kafka) as cluster:
        config.write_text(f'[kafka]\nbootstrap_servers = "{cluster.bootstrap_servers[0]}"\n{names}')
        monkeypatch.setattr("stream_nb.demo.venue.connect", lambda _: connect(cluster))
        settings = load_settings(config, flags, environ=environ)
        with open_venue(apart_from_production(settings, flags)) as venue:
            kafka = venue.settings.kafka
    assert (kafka.bootstrap_servers, kafka.output) == (cluster.bootstrap_servers, "mine")
    for name in (kafka.group, *kafka.input, kafka.dead_letters, kafka.state_topic):
        assert name.startswith("stream-nb-demo-")
