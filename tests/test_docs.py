"""The manual's examples run, and print what it says they do."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from docs import blocks

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DECIMAL = re.compile(r"(?<![\w.])(-?\d+\.\d+)")
TOLERANCE = 0.05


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


@pytest.mark.parametrize("page", [page for page in PAGES if blocks.examples(page)], ids=lambda page: page.name)
def test_examples(page, files, capfd):
    with closing(blocks.run(page)) as ran:
        for language, code, shown in ran:
            printed = capfd.readouterr().out
            assert holds(printed, shown), f"the page shows:\n{shown}\nbut it prints:\n{printed}"
            assert shown or language == "sh" or not printed, f"the page does not show what this prints:\n{code}"


def holds(printed, shown):
    """Whether what is shown was printed. `...` stands for any text, and a number with a point may be a little off.

    Processors round differently, and a filter's small differences grow.
    """
    pattern = ".*?".join(DECIMAL.pattern.join(map(re.escape, DECIMAL.split(part)[::2])) for part in shown.split("..."))
    expected = [float(number) for number in DECIMAL.findall(shown)]
    found = re.search(pattern, printed + "\n", re.DOTALL)
    return bool(found) and list(map(float, found.groups())) == pytest.approx(expected, rel=TOLERANCE)


def test_a_number_that_is_shown_is_checked():
    assert holds("first\nq0.5 at 10:00 is -101.3, or so", "q0.5 at 10:00 is -100.0,...")
    for wrong in ("q0.5 at 10:00 is -110.0,", "q0.5 at 11:00 is -100.0,", "q0.51 at 10:00 is -100.0,", "is -100.0,"):
        assert not holds(wrong, "q0.5 at 10:00 is -100.0,...")


def test_the_demo(flockcast, tmp_path):
    shown = flockcast("demo", "--out", tmp_path)
    assert re.search(r"time +forecast +lower +upper +q0.1 +q0.5 +q0.9", shown)
    assert re.search(r"8 May 2013, 22:00.* JFK +(glitch|outside) +13.1 ", shown)
    for shared, most in {"the default": 1.01, "signals": 0.98, "particles": 1}.items():
        alone, ring = map(float, re.search(rf"{shared}\D+([\d.]+) +([\d.]+)", shown).groups())
        assert 0.5 < ring < most * alone < 1
    alone, in_flock = map(float, re.search(r"([\d.]+)\s°F\salone,\sand\s([\d.]+)", shown).groups())
    assert in_flock < 0.95 * alone
    page = (tmp_path / "report.html").read_text()
    assert '"parts":[["level"' in page
    assert '"helpers":[["' in page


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


@pytest.mark.slow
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
