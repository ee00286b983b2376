"""Strikes three workers and their brokers with seeded faults, and audits what they committed.

    python -m tests.worker.fault_run --client confluent --faults 150 --seed 1

The seed fixes the events and the order of faults. The timing is the machine's.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.worker.fault_run import brokers
from tests.worker.fault_run.run import MAX_PAUSE_SECONDS, Plan, drawn, run
from tests.worker.rigging import SAFEGUARDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--client", choices=("kafka-python", "confluent"), default="kafka-python")
    add("--routing", choices=("key", "id"), default="id", help="id: labels have no key")
    add("--brokers", type=int, choices=(1, 3), default=3)
    add("--faults", type=int, default=60)
    add("--seed", type=int, default=1)
    add("--only", nargs="+", metavar="WORD", help="just the faults with one of these in their name")
    add("--default-timeouts", action="store_true", help="slower, but pauses are as a user's")
    add("--tenants", action="store_true", help="deal the events to three tenants")
    add("--without", choices=SAFEGUARDS, help="take this out, to see the run fail")
    given = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="stream-nb-faults-"))
    print(f"The workers' logs are in {folder}", file=sys.stderr)
    plan = Plan(
        given.client,
        given.routing,
        given.seed,
        given.without,
        given.default_timeouts,
        given.tenants,
    )
    with brokers.three(given.default_timeouts) if given.brokers == 3 else brokers.one() as cluster:
        faults = drawn(given.faults, given.seed, cluster.FAULTS, given.only)
        figures, wrong, (pause, cause) = run(cluster, folder, plan, faults)
    print(f"faults: {len(faults)}", *(f"{name}: {n:,}" for name, n in figures.items()), sep="; ")
    print(f"Longest pause in a partition's predictions: {pause:.1f} s, after {cause}")
    right = "Every record was answered once, and all counts equal the replay's."
    print(*wrong or [right], sep="\n")
    if pause > MAX_PAUSE_SECONDS:
        print(f"The pause is over the limit of {MAX_PAUSE_SECONDS} s.")
    sys.exit(bool(wrong) or pause > MAX_PAUSE_SECONDS)


if __name__ == "__main__":
    main()
