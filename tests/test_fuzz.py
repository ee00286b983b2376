import json
import subprocess
import sys

from tests.support.data import ROOT


def test_any_input_gives_a_result_or_a_refusal():
    # By hand it runs more rounds.
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.fuzz", "40"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)) == 9, "each reader must both accept and refuse something"
