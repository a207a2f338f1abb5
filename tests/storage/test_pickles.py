"""A new pickle names only public paths, so that it opens however the package is rearranged."""

import pickle
from io import BytesIO

from formats.spread import Pickles, series

import flockcast


def test_new_pickles_name_only_public_paths(tmp_path):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    Pickles().store(tmp_path / "pickles")
    flockcast.run(series("D")[["time", "y"]][:10], hidden=0, state=tmp_path / "state")
    saved = Recorder(BytesIO(pickle.dumps(flockcast.load(tmp_path / "state")))).load()
    assert len(saved.latest) == 1
    for file in (tmp_path / "pickles").iterdir():
        Recorder(BytesIO(file.read_bytes())).load()

    assert {module for module, _ in named if module.startswith("flockcast.")} == {
        "flockcast.compat.river",
        "flockcast.compat.sklearn",
    }
    classes = {name for name in flockcast.__all__ if isinstance(getattr(flockcast, name), type)}
    assert {name for module, name in named if module == "flockcast"} >= classes - {"ParticleFilter"}
