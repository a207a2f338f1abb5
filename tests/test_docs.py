"""The manual's examples run, and print what it says they do."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The user's files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-01-09 23:00", freq="h", name="time")
    table = pd.DataFrame(index=pd.MultiIndex.from_product([times, ["north", "south", "west"]], names=["time", "site"]))
    table = table.reset_index().assign(temperature=10 + rng.normal(size=len(table)))
    table["load"] = 50 + 9 * np.sin(table["time"].dt.hour * np.pi / 12) - table["temperature"]
    clock = {part: getattr(table["time"].dt, part) for part in ("year", "month", "day", "hour")}
    air = {"station": table["site"], "PM2.5": table["load"], "TEMP": table["temperature"], "wd": "NW"}
    for name, frame in {
        "readings.csv": table,
        "until-monday.csv": table[clock["day"] < 9],
        "tuesday.csv": table[clock["day"] == 9],
        "air.csv.gz": pd.DataFrame(clock | air),
        "farms.csv": table.pivot(index="time", columns="site", values="load").reset_index(),
        "load.csv": table[["time", "site", "load"]],
    }.items():
        frame.to_csv(name, index=False)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples(page, files, capfd):
    """What an example shows must be in what it prints. In that, `...` stands for any text."""
    names = {}
    try:
        for language, code, shown in EXAMPLE.findall(page.read_text()):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            else:
                subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True, timeout=300)
            printed = capfd.readouterr().out
            assert re.search(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL), f"{shown}\n{printed}"
            assert shown or language == "sh" or not printed, f"the page does not show what this prints:\n{code}"
    finally:
        for process in (value for value in names.values() if isinstance(value, subprocess.Popen)):
            process.kill()
            process.wait()


def test_the_demo(flockcast, tmp_path):
    shown = flockcast("demo", "--out", tmp_path)
    assert re.search(r"time +forecast +lower +upper +q0.1 +q0.5 +q0.9", shown)
    assert re.search(r"8 May 2013, 22:00.* JFK +(glitch|outside) +13.1 ", shown)
    for trainer in ("the default", "the paper's particles"):
        assert all(0.5 < float(ratio) < 1 for ratio in re.search(rf"{trainer} +(\S+) +(\S+)", shown).groups())
    assert '"parts":[["level"' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def example(name, *arguments):
    return subprocess.check_output([sys.executable, ROOT / "examples" / name, *arguments], text=True, timeout=300)


def test_four_nodes_hear_one_another():
    answers = [line for line in example("four_nodes.py").splitlines() if "has heard" in line]
    assert len(answers) == 4
    assert all(
        name in answer.partition("heard")[2] for answer in answers for name in ("north", "east", "south", "west")
    )


def test_turbofan(data):
    alone, ring, one = (line.partition(":")[2].split() for line in example("turbofan.py", data).splitlines()[1:])
    assert sum(map(float, ring)) < sum(map(float, alone))
    assert float(*one) <= 16
