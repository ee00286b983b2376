"""`compare` on a Dask cluster that the tests start on this machine."""

import os

import pytest

distributed = pytest.importorskip("distributed")

GRID = "--grid=features.text.type=,ignore"


@pytest.fixture(scope="module")
def scheduler():
    """Its worker is another process, in another folder than the command."""
    with distributed.LocalCluster(
        host="127.0.0.1", n_workers=1, threads_per_worker=2, dashboard_address=None
    ) as cluster:
        yield f"--scheduler={cluster.scheduler_address}"


def test_the_results_equal_those_of_local_processes(cli, write_log, messages, scheduler):
    swapped = [
        event | {"label": "ham" if event["label"] == "spam" else "spam"} for event in messages(1200)
    ]
    log = write_log([*messages(600), "broken", *swapped[600:]])
    cli("replay", write_log(messages(20), "first.jsonl"), "--save-model=first.snb")
    arguments = "compare", log, GRID, "--model=first.snb", "--label-delay=3", "--json"
    local, remote = cli(*arguments, "--jobs=1"), cli(*arguments, scheduler)
    assert any(candidate["summary"]["drifts"] for candidate in local.json["candidates"])
    assert remote.json == local.json
    assert "\nlog.jsonl:601: " in f"\n{remote.err}"


def test_a_fault_on_a_worker_names_the_candidate(cli, write_log, scheduler):
    log = write_log([{"x": 1, "label": "a"}])
    done = cli("compare", log, "--grid=model.half_life=5,1d", scheduler, expect=2)
    assert "error: model.half_life=1d: " in done.err


def test_a_worker_that_sees_another_file_refuses(cli, write_log, messages, scheduler, monkeypatch):
    log, elsewhere = write_log(messages(50)), os.path.abspath("elsewhere")
    os.mkdir(elsewhere)
    write_log(messages(40), f"elsewhere/{log}")
    monkeypatch.setattr(os, "getcwd", lambda: elsewhere)
    assert "sees other files" in cli("compare", log, GRID, scheduler, expect=2).err


def test_an_address_that_dask_cannot_use_is_an_input_error(cli, write_log, messages):
    done = cli("compare", write_log(messages(5)), GRID, "--scheduler=nonsense://", expect=2)
    assert "--scheduler: cannot connect to Dask" in done.err
