"""Every row that the runs of one `--state` have read. A later file adds to them, fills them in and corrects them."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from flockcast.model.columns import Covariates
from flockcast.options.layout import Layout
from flockcast.readings.tables.sequences import Sequences
from flockcast.storage import Tree

SEQUENCE = ["site", "sequence"]
KEY = [*SEQUENCE, "moment"]  # a moment is a time as a number: microseconds, for a date
FACTS = [
    "label",
    "learnt",  # the label with which the example that ends here was learnt
    "place",  # among all the rows, in the order in which they first came
]
TELLING = 8  # different rows that are taken not to come again, in the same order, by chance


def covariates(layout: Layout) -> Covariates:
    return Covariates((), layout.past, layout.categories)


def of_table(table: Sequences) -> pd.DataFrame:
    """By KEY: the FACTS, with each row's place in this file, and then a numbered column for each input."""
    keys, times = table.keys, pd.Index(table.keys["time"])
    moments = times.as_unit("us").asi8 if isinstance(times, pd.DatetimeIndex) else times
    inputs = covariates(table.layout).table(table.labels, table.inputs)[:, 1:]
    facts = [table.labels, np.full(len(keys), np.nan), keys["position"]]
    return keyed(keys["site"], keys["sequence"], moments, np.column_stack([*facts, inputs]), columns(inputs.shape[1]))


def columns(width: int) -> list:
    return [*FACTS, *range(width)]


def keyed(site: ArrayLike, sequence: ArrayLike, moment: ArrayLike, values: np.ndarray, names: list) -> pd.DataFrame:
    return pd.DataFrame(values, pd.MultiIndex.from_arrays([site, sequence, moment], names=KEY), names, float)


def empty(names: list) -> pd.DataFrame:
    return keyed([], [], np.empty(0, np.int64), np.empty((0, len(names))), names)


def to_tree(frame: pd.DataFrame) -> Tree:
    keys = {name: frame.index.get_level_values(name).tolist() for name in SEQUENCE}
    return keys | {"moment": frame.index.get_level_values("moment").to_numpy(), "values": frame.to_numpy(float)}


def from_tree(tree: Tree | None, names: list) -> pd.DataFrame:
    if tree is None:
        return empty(names)
    return keyed(tree["site"], tree["sequence"], tree["moment"], tree["values"], names)


def merged(kept: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """In the order of KEY. A cell that is empty in `new` keeps its value, and a row keeps its place."""
    if kept.empty:
        return new.sort_index()
    before = kept.reindex(new.index)
    new = new.assign(place=before["place"].fillna(new["place"] + np.nanmax([kept["place"].max(), -1]) + 1))
    return pd.concat([kept[~kept.index.isin(new.index)], new.fillna(before)]).sort_index()


def of_sequences(frame: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Whether each row of `frame` is of a sequence that `others` has."""
    return frame.index.droplevel("moment").isin(others.index.droplevel("moment").unique())


def times(moments: pd.Index, like: pd.Series) -> pd.Index:
    """The times that the moments stand for."""
    if like.dtype.kind != "M":
        return moments
    return pd.to_datetime(moments.astype(np.int64), unit="us", utc=True).tz_convert(like.dt.tz).as_unit("us")


def counted_on(new: pd.DataFrame, kept: pd.DataFrame, files: dict[str, np.ndarray]) -> pd.DataFrame:
    """Number the rows of a file that has no times: as earlier ones where it repeats them, and otherwise after them.

    `files` has the number of each sequence's first row in each earlier file, by its digest, and gains this file's.
    """
    groups = new.groupby(SEQUENCE, sort=False)
    hashes = pd.util.hash_pandas_object(new.drop(columns="place"))
    digest = hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()
    if digest not in files:
        earlier, moments = kept.groupby(SEQUENCE).indices, kept.index.get_level_values("moment").to_numpy(np.int64)
        old_rows, new_rows = (frame.drop(columns=["learnt", "place"]).to_numpy() for frame in (kept, new))
        files[digest] = starts = np.zeros(groups.ngroups, np.int64)
        numbers = groups.ngroup().to_numpy()
        for name, own in groups.indices.items():
            if name in earlier:
                starts[numbers[own[0]]] = moments[earlier[name][0]] + _start(old_rows[earlier[name]], new_rows[own])
    keys = new.index.to_frame(index=False)
    keys["moment"] += files[digest][groups.ngroup().to_numpy()]
    return new.set_axis(pd.MultiIndex.from_frame(keys))


def _start(old: np.ndarray, new: np.ndarray) -> int:
    """Where among a sequence's `old` rows the `new` ones begin. Each row is its label, and then its inputs."""
    old_inputs, new_inputs = (np.nan_to_num(rows[:, 1:], nan=np.inf) for rows in (old, new))
    for start in np.flatnonzero((old_inputs == new_inputs[0]).all(axis=1)):
        shared = min(len(old) - int(start), len(new))
        if np.array_equal(old_inputs[start : start + shared], new_inputs[:shared]):
            is_resent = shared == len(old) and not (np.abs(old[:, 0] - new[:shared, 0]) > 0).any()
            if is_resent or len(np.unique(new_inputs[:shared], axis=0)) >= TELLING:
                return int(start)
    return len(old)
