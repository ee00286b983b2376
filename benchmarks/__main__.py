import argparse
import importlib
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import cores
from benchmarks.harness import Bench
from tests.support.data import DATA

# Each suite's module and function. A module is imported only when one of its suites runs.
SPEEDS = {
    "late": "replay.late_labels",
    "replay": "replay.text",
    "one-at-a-time": "replay.one_at_a_time",
    "bernoulli": "replay.bernoulli",
    "tables": "replay.other_streams",
    "throughput": "live.throughput",
    "latency": "live.latency",
    "challenger": "group.challenger",
    "many-tenants": "tenants.scale",
    "learning-speed": "learning.speed",
}
SUITES = {
    "quality": "quality.accuracy",
    "harms": "harms.after_accidents",
    "few-labels": "selective.targets",
    "learning-online": "learning.online",
    "learning-curve": "learning.curve",
    "learning-texts": "learning.texts",
    "learning-tables": "learning.tables",
    "review-choices": "review.choices",
    "review-waits": "review.waits",
    "tenants": "tenants.accuracy",
    **SPEEDS,
    "following": "internals.following",
    "api": "group.api",
    "backlog": "group.backlog",
    "snapshot": "group.snapshot",
    "start": "start.start",
    "wide": "waiting.wide_events",
    "classes": "memory.many_classes",
    "scaling": "memory.scaling",
    "tokens": "memory.unique_tokens",
    "waiting": "waiting.many_waiting",
    "soak": "memory.soak",
}
ONLY_BY_NAME = ("waiting", "soak")
LEARNING = [name for name in SUITES if name.startswith("learning-")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    default = f"all but {' and '.join(ONLY_BY_NAME)}"
    names = f"{', '.join(SUITES)}, or learning for all that begin so"
    parser.add_argument("suites", nargs="*", help=f"of {names}; default: {default}")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder with streams/*.jsonl.gz")
    parser.add_argument("--runs", type=int, default=5, help="for each time's median and range")
    parser.add_argument(
        "--cores",
        choices=("all", "one", "both"),
        default="both",
        help="measure speeds on all cores, pinned to one, or both in turn (the default)",
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        help="multiplies the events of the speed suites, learning, wide and waiting; "
        "0.05 is a quick try",
    )
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path(__file__).parents[1] / "docs" / "images" / "learning-curve.png",
        metavar="FILE.png",
        help="draw learning-curve; without a file, to docs/images/learning-curve.png",
    )
    options = parser.parse_args()
    options.suites = [
        part for name in options.suites for part in (LEARNING if name == "learning" else [name])
    ]
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(sorted(unknown))}")
    if not (options.data / "streams").is_dir():
        parser.error("--data must name a folder with the public streams; see docs/benchmarks.md")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    if options.cores != "all" and not cores.CAN_PIN:
        parser.error("this system cannot pin a process to a core; use --cores all")
    return options


def run_suite(name: str, bench: Bench) -> None:
    module, function = SUITES[name].split(".")
    suite = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    print(f"\n## {name}, {'pinned to one core' if bench.one_core else 'on all cores'}", flush=True)
    with tempfile.TemporaryDirectory() as folder, cores.measured(bench.one_core):
        for line in suite(replace(bench, folder=Path(folder))):
            print(line, flush=True)


def main() -> None:
    options = parse_options()
    pinnings = {"all": [False], "one": [True], "both": [False, True]}[options.cores]
    print(cores.describe_machine())
    if True in pinnings:
        print(cores.describe_pinning())
    print(f"Runs of each time: {options.runs}. Scale: {options.scale:g}.")
    for name in options.suites or [name for name in SUITES if name not in ONLY_BY_NAME]:
        for one_core in pinnings if name in SPEEDS else pinnings[:1]:
            bench = Bench(options.data, Path(), options.runs, options.scale, one_core, options.plot)
            run_suite(name, bench)


if __name__ == "__main__":
    main()
