"""Machines that wear out, as a table for `regress`."""

import numpy as np
import pandas as pd

SMALL = {"target": "life", "sequence": "unit", "hidden": 2, "networks": 2}


def machines(count, seed=0, plants=1):
    """Wear grows to 1 at a pace of the machine's own, so the life that is left shows in its level and its slope."""
    rng, parts = np.random.default_rng(seed), []
    for unit in range(count):
        life = int(rng.integers(15, 40))
        wear = np.arange(1, life + 1) / life
        columns = {"wear": wear + rng.normal(0, 0.02, life), "noise": rng.normal(size=life)}
        keys = {"plant": f"p{unit % plants}", "unit": f"u{seed}-{unit}", "time": np.arange(life)}
        parts.append(pd.DataFrame(keys | columns | {"life": np.arange(life, 0, -1.0)}))
    return pd.concat(parts, ignore_index=True).round(4)
