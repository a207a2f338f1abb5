import dataclasses
import gc
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from flockcast.cli import main
from flockcast.readings.tables import Layout, read


def pytest_collection_modifyitems(items):
    """The longest files go first, so that neither process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_docs", "test_isolated"))


def pytest_collection_finish():
    """Or the garbage collector would keep going through all that the tests have imported."""
    gc.freeze()


@pytest.fixture
def data():
    """The folder of public data sets that docs/datasets.md lists."""
    if "FLOCKCAST_DATA" not in os.environ:
        pytest.skip("FLOCKCAST_DATA is not set")
    return Path(os.environ["FLOCKCAST_DATA"])


@pytest.fixture(params=["ekf", "pf", "rbpf", "sgd"])
def trainer(request):
    return request.param


@pytest.fixture
def flockcast(capsys):
    """Run the command line in this process. Returns its output, after checking its status."""

    def call(*arguments, status=0):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        assert err.count("\n") == (status != 0), err
        return err if status else out

    return call


@pytest.fixture
def load(tmp_path):
    """Read a table from its text."""

    def load(content, **flags):
        (tmp_path / "table").write_text(content, encoding="utf-8")
        return read(tmp_path / "table", Layout(**flags))

    return load


@pytest.fixture
def nights(tmp_path):
    """Read one file after another, keeping what a run with saved state keeps. Each gives only its new steps."""
    saved = {"layout": None, "calendar": None, "recent": None}

    def night(content, **flags):
        (tmp_path / "night").write_text(content, encoding="utf-8")
        layout = replace(saved["layout"] or Layout(), **flags)
        table = read(tmp_path / "night", layout, saved["calendar"], saved["recent"])
        before = saved["recent"].cutoffs() if saved["recent"] else {}
        saved.update(layout=table.layout, calendar=table.calendar, recent=table.recent)
        new = {name: own.since(before.get(name, own.start - 1) + 1) for name, own in table.sites.items()}
        return dataclasses.replace(table, sites={name: own for name, own in new.items() if len(own.y)})

    return night
