import os
from pathlib import Path

import pytest

from flockcast.cli import main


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
