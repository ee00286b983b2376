import tomllib

import pytest
from typer.testing import CliRunner

from stream_nb.cli import build_app
from stream_nb.errors import InputError


def test_the_command_writes_once(tmp_path):
    path, output = tmp_path / "orders.csv", tmp_path / "stream-nb.toml"
    rows = (f"{['Peru', 'Togo'][n % 2]},{n % 7},{['yes', 'no', 'no'][n % 3]}" for n in range(60))
    path.write_text("\n".join(["land,amount,is_fraud", *rows]))
    command = ["init", str(path), "--output", str(output)]
    assert "stream-nb replay" in CliRunner().invoke(build_app(), [*command, "--label=land"]).stderr
    assert tomllib.loads(output.read_text())["events"]["label"] == "land"
    with pytest.raises(InputError, match="exists"):
        CliRunner().invoke(build_app(), command, catch_exceptions=False)
    assert tomllib.loads(output.read_text())["events"]["label"] == "land"
