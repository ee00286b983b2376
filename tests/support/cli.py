"""Runs the command as a user would."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "stream_nb"]


def stream_nb(*arguments, expect=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    return done
