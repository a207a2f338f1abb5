"""From a table's rows to examples, in the order in which they are learnt."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options.regression import LONGEST
from flockcast.readings.tables.sequences import Sequences
from flockcast.regression import rows
from flockcast.regression.layer import Examples
from flockcast.regression.network import NO_FOLD
from flockcast.regression.rows import SEQUENCE
from flockcast.regression.state import RegressionState
from flockcast.trainers.base import key


class Schedule(NamedTuple):
    places: pd.Series  # of the examples, by `rows.KEY`
    examples: Examples  # the labelled ones come first
    labelled: int
    repeated: int  # examples that were left out, because an earlier run had learnt them
    in_order: bool


def plan(table: Sequences, state: RegressionState, in_order: bool) -> Schedule:
    """The examples of this file. `state` has its rows from now on, and counts the labelled examples as learnt."""
    new = rows.of_table(table)
    if table.layout.time is None:
        new = rows.counted_on(new, state.rows, state.files)
    state.rows = rows.merged(state.rows, new)
    own = state.rows[rows.of_sequences(state.rows, new)]
    inputs = own.drop(columns=rows.FACTS).groupby(SEQUENCE).ffill()  # an empty cell holds the last value
    keys = _examples(own[rows.FACTS].assign(position=new["place"]), state.design.regression.window)
    keys = keys.sort_values("position") if in_order else keys  # a shuffle does not depend on the file's order

    is_repeat = _is_learnt(keys, state)
    labelled = keys[keys["label"].notna() & ~is_repeat]
    state.rows["learnt"] = labelled["label"].reindex(state.rows.index).fillna(state.rows["learnt"])
    labelled = labelled.assign(fold=_folds(labelled.index, state))
    if not in_order:
        labelled = _shuffled(labelled, [state.design.options.seed, state.layers[0].round])
    labelled = labelled.assign(round=_rounds(labelled.index.get_level_values("site").tolist(), state))
    asked = keys[keys["label"].isna() & ~_is_settled(keys, state)]
    keys = pd.concat([labelled, asked.assign(fold=NO_FOLD, round=0)])
    numbers, names = keys.index.get_level_values("sequence").factorize()
    examples = Examples(
        rows=np.ascontiguousarray(inputs.to_numpy(float)),
        site=pd.Index(state.sites).get_indexer(keys.index.get_level_values("site")),
        sequence=np.array([key(name) for name in names], np.int64)[numbers],
        label=keys["label"].to_numpy(float),
        **{name: keys[name].to_numpy(np.int64) for name in ("start", "end", "round", "fold")},
    )
    return Schedule(keys["place"], examples, len(labelled), int(is_repeat.sum()), in_order)


def _examples(keys: pd.DataFrame, window: int | None) -> pd.DataFrame:
    """The rows at which one ends, with its `start` and `end`. A row has a `position` if it is in this file."""
    sequences = keys.groupby(SEQUENCE)
    lengths, ends = sequences.cumcount() + 1, np.arange(len(keys)) + 1
    keys = keys.assign(start=ends - np.minimum(lengths, window or LONGEST), end=ends)
    if window:
        return keys[keys["position"].notna()]
    if lengths.max() > LONGEST:
        raise InputError(
            f"the sequence {lengths.idxmax()[1]!r:.40} has {lengths.max():,} rows, and the limit is {LONGEST:,}; "
            "cut it up, or give --window"
        )
    return keys.assign(position=sequences["position"].transform("max"))[sequences.cumcount(ascending=False) == 0]


def _is_learnt(keys: pd.DataFrame, state: RegressionState) -> np.ndarray:
    """With the label that it has now: a corrected one is learnt."""
    through = [state.sites[site].learnt_through.get(name, -np.inf) for site, name, _ in keys.index]
    was_learnt_unkept = keys["label"].notna() & (keys.index.get_level_values("moment") <= np.array(through))
    return ((keys["label"] == keys["learnt"]) | was_learnt_unkept).to_numpy()


def _is_settled(keys: pd.DataFrame, state: RegressionState) -> pd.Series:
    """Format 3 kept only a sequence's last window, so what it predicted is not replaced from fewer rows."""
    before = state.predictions.reindex(keys.index)
    is_cut = keys["end"] - keys["start"] < (state.design.regression.window or 0)
    return (before["place"] < 0) & (before["actual"].notna() | (is_cut & before["prediction"].notna()))


def _folds(keys: pd.Index, state: RegressionState) -> np.ndarray:
    """A site deals its sequences out to the networks."""
    regression = state.design.regression
    if not regression.window or regression.networks == 1:
        return np.full(len(keys), NO_FOLD)
    numbers, sequences = keys.droplevel("moment").factorize()
    dealt = np.empty(len(sequences), np.int64)
    for number, (site, name) in enumerate(sequences):
        folds = state.sites[site].folds
        dealt[number] = folds.setdefault(name, len(folds) % regression.networks)
    return dealt[numbers]


def _shuffled(keys: pd.DataFrame, seed: list[int]) -> pd.DataFrame:
    """With the sites taking turns."""
    keys = keys.iloc[np.random.default_rng(seed).permutation(len(keys))]
    return (
        keys.assign(turn=keys.groupby("site").cumcount().to_numpy()).sort_values(["turn", "site"]).drop(columns="turn")
    )


def _rounds(sites: list[str], state: RegressionState) -> np.ndarray:
    """A round ends when a site would have its second example in it."""
    rounds, round = np.empty(len(sites), np.int64), max(state.layers[0].round, 1)
    for number, site in enumerate(sites):
        if site in state.in_round:
            round, state.in_round = round + 1, set()
        state.in_round.add(site)
        rounds[number] = round
    return rounds
