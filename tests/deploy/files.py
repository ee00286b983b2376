"""Reads what is under deploy/ as its tools would."""

import json
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/stream-nb.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def queries(span, job):
    """Each panel's title and queries, with variables filled in as Grafana does for "All"."""
    variables = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
    values = {"job": job, "instance": variables["instance"]["allValue"]}
    values |= dict.fromkeys(["window", "__rate_interval", "__range"], span)
    for panel in PANELS:
        for target in panel["targets"]:
            yield panel["title"], re.sub(r"\$(\w+)", lambda name: values[name[1]], target["expr"])
