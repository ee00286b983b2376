import configparser
import email
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wheel"))
    (path,) = WheelBuilder(str(ROOT)).build(directory=folder, versions=["standard"])
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel):
    files = [path for path in (ROOT / "stream_nb").rglob("*") if path.is_file()]
    wanted = {it.relative_to(ROOT).as_posix() for it in files if "__pycache__" not in it.parts}
    assert "stream_nb/backtest/report/templates/page.html" in wanted
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted


def test_the_wheel_installs_the_command(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("entry_points.txt"))
    entry_points = configparser.ConfigParser()
    entry_points.read_string(wheel.read(name).decode())
    assert entry_points["console_scripts"]["stream-nb"] == "stream_nb.cli:main"


def test_the_wheel_refuses_a_msgspec_that_is_too_old(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("METADATA"))
    needs = map(Requirement, email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist"))
    (allowed,) = (need.specifier for need in needs if need.name == "msgspec")
    assert list(allowed.filter(["0.20.0", "0.21.0"])) == ["0.21.0"]


def test_the_docs_say_which_platforms_work():
    page = (ROOT / "docs/how-to/deployment.md").read_text()
    section = page.partition("\n## Platforms\n")[2].partition("\n## ")[0]
    assert all(name in section for name in ("Linux on x86-64", "Intel Macs", "Alpine", "Windows"))
