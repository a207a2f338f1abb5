import os
from pathlib import Path

import pytest


@pytest.fixture
def data():
    """The folder of public data sets that docs/accuracy.md lists."""
    if "FLOCKCAST_DATA" not in os.environ:
        pytest.skip("FLOCKCAST_DATA is not set")
    return Path(os.environ["FLOCKCAST_DATA"])
