"""The commands themselves: their flags, what they import, and what they show."""

import re
import subprocess
import sys
from typing import Annotated

import msgspec
import pandas as pd
import pytest
import typer
from common import synthetic

from flockcast.cli.flags import taking
from flockcast.options.flags import Flag, declared


def test_a_flag_is_one_declaration():
    class Extra(msgspec.Struct):
        warm_start: Annotated[bool, Flag("", "On until it is turned off.")] = True
        total: Annotated[bool, Flag("", "Off until it is turned on.")] = False
        size: Annotated[int | None, Flag("N", "A number.")] = 3

    app, seen = typer.Typer(), []
    app.command()(taking(declared(Extra))(lambda **flags: seen.append(flags)))
    for arguments in ([], ["--no-warm-start", "--total", "--size", "0"]):
        app(arguments, standalone_mode=False)
    assert seen == [{}, {"warm_start": False, "total": True, "size": 0}]


def test_a_node_loads_no_table_reader():
    code = "import sys, flockcast.serve.node.node, flockcast.readings.configure\n"
    code += "print('flockcast.readings.tables' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_help_does_not_load_the_numerics():
    code = (
        "import sys; from flockcast.cli import main; main(['--help']); assert not {'numpy', 'numba'} & set(sys.modules)"
    )
    assert b"demo" in subprocess.check_output([sys.executable, "-c", code])


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("matplotlib", "paper --data x --out x", "paper"),
        ("zenoh", "node x", "net"),
        ("cryptography", "init x", "net"),
        ("ray", "run x --out x --engine ray", "ray"),
    ],
)
def test_a_command_that_needs_an_extra_names_it(monkeypatch, flockcast, module, command, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"flockcast[{extra}]" in flockcast(*command.split(), status=2)


def test_a_terminal_that_lacks_a_letter(tmp_path, monkeypatch):
    synthetic(3, 120).replace("s0000", "Zürich").to_csv(tmp_path / "in.csv", index=False)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "flockcast", "run", "in.csv", "--target", "y", "--out", "out"]
    assert rb"Z\xfcrich" in subprocess.check_output(command, cwd=tmp_path)
    assert "Zürich" in set(pd.read_csv(tmp_path / "out" / "latest.csv")["site"])


def test_a_long_name_is_not_broken_in_the_terminal(tmp_path, flockcast, monkeypatch):
    name = "sensor.living_room_temperature_by_the_north_wall"
    synthetic(3, 120).replace("s0000", name).to_csv(tmp_path / "in.csv", index=False)
    monkeypatch.setenv("COLUMNS", "80")
    lines = flockcast("run", tmp_path / "in.csv", "--seasons", 24, "--out", tmp_path, "--no-report").splitlines()
    figures, next_site = lines[lines.index(name) + 1 :][:2]
    assert len(figures.split()) == 7
    assert next_site.startswith("all sites")
    assert len(figures) == len(next_site) <= 80


def test_large_figures_are_written_out(tmp_path, flockcast):
    table = synthetic(1, 60)
    table.assign(y=table["y"] * 1e5).to_csv(tmp_path / "in.csv", index=False)
    shown = flockcast("run", tmp_path / "in.csv", "--out", tmp_path, "--no-report")
    assert re.search(r"s0000 +\d+,\d{3} +\d+,\d{3} ", shown)
