"""From a table's rows to examples, in the order in which they are learnt."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.model.columns import Covariates
from flockcast.options.layout import Layout
from flockcast.options.regression import LONGEST
from flockcast.readings.tables.sequences import Sequences
from flockcast.regression.layer import NO_FOLD, Examples
from flockcast.regression.state import Remembered, State

SEQUENCE = ["site", "sequence"]
_CONTEXT = -1  # the position in the file of a row from an earlier one


class Schedule(NamedTuple):
    keys: pd.DataFrame  # each example's site, sequence, time and position in the file
    examples: Examples  # the labelled ones come first
    labelled: int
    repeated: int  # examples that were left out, because an earlier run had learnt them


def width(layout: Layout) -> int:
    return _inputs(layout).width(layout.past)


def check_lengths(table: Sequences, window: int | None) -> None:
    lengths = table.keys.groupby(SEQUENCE).size()
    if window is None and lengths.max() > LONGEST:
        raise InputError(
            f"the sequence {lengths.idxmax()[1]!r:.40} has {lengths.max():,} rows, and the limit is {LONGEST:,}; "
            "cut it up, or give --window"
        )


def plan(table: Sequences, state: State, in_order: bool) -> Schedule:
    """`state` remembers these examples from now on."""
    window = state.design.regression.window
    keys, rows = _with_context(table, state)
    sequences = keys.groupby(SEQUENCE, sort=False)
    keys["end"] = np.arange(len(keys)) + 1
    keys["start"] = keys["end"] - np.minimum(sequences.cumcount() + 1, window or LONGEST)
    is_example = keys["position"] != _CONTEXT if window else sequences.cumcount(ascending=False) == 0
    if window:
        _remember_rows(keys, rows, state, window - 1)

    keys = keys[is_example].sort_values("position" if in_order else [*SEQUENCE, "moment"])  # whatever the file's
    labelled, repeated = _with_folds(keys[keys["label"].notna()], state)
    if not in_order:
        labelled = _shuffled(labelled, [state.design.options.seed, state.layers[0].round])
    labelled = labelled.assign(round=_rounds(labelled["site"].tolist(), state))
    keys = pd.concat([labelled, keys[keys["label"].isna()].assign(fold=NO_FOLD, round=0)], ignore_index=True)
    examples = Examples(
        rows=rows,
        site=pd.Index(state.sites).get_indexer(keys["site"]),
        label=keys["label"].to_numpy(float),
        **{name: keys[name].to_numpy(np.int64) for name in ("start", "end", "round", "fold")},
    )
    return Schedule(keys[[*SEQUENCE, "time", "position"]], examples, len(labelled), repeated)


def _inputs(layout: Layout) -> Covariates:
    return Covariates((), layout.past, layout.categories)


def _with_context(table: Sequences, state: State) -> tuple[pd.DataFrame, np.ndarray]:
    """Each sequence's rows, after those of earlier files that its windows need. An empty cell holds the last value."""
    keys, rows = table.keys.assign(label=table.labels), _inputs(table.layout).table(table.labels, table.inputs)[:, 1:]
    times = pd.Index(keys["time"])
    keys["moment"] = (times.as_unit("us").asi8 if isinstance(times, pd.DatetimeIndex) else times).astype(float)
    number = keys.groupby(SEQUENCE, sort=False).ngroup().to_numpy()
    edges = np.flatnonzero(np.diff(number, prepend=-1, append=-1))
    sources, kept_rows, kept_times, offsets = [], [], [], np.zeros(len(keys), np.int64)
    firsts = keys.iloc[edges[:-1]]
    for first, end, site, name, moment in zip(
        edges[:-1], edges[1:], firsts["site"], firsts["sequence"], firsts["moment"], strict=True
    ):
        if (known := state.sites[site].sequences.get(name)) and len(known.times):
            if table.layout.time is None:  # rows that are merely counted go on from the last
                offsets[first:end] = moment = known.times[-1] + 1
            earlier = known.times < moment
            sources += [first] * int(earlier.sum())
            kept_rows.append(known.rows[earlier])
            kept_times.append(known.times[earlier])
    if offsets.any():
        keys = keys.assign(time=keys["time"] + offsets, moment=keys["moment"] + offsets)
    if sources:
        context = keys.iloc[sources].assign(position=_CONTEXT, label=np.nan, moment=np.concatenate(kept_times))
        number = np.concatenate([number[sources], number])
        order = number.argsort(kind="stable")
        keys, number = pd.concat([context, keys]).iloc[order].reset_index(drop=True), number[order]
        rows = np.concatenate([*kept_rows, rows])[order]
    return keys, np.ascontiguousarray(pd.DataFrame(rows).groupby(number).ffill().to_numpy(float))


def _remember_rows(keys: pd.DataFrame, rows: np.ndarray, state: State, count: int) -> None:
    moments = keys["moment"].to_numpy()
    for (site, name), own in keys.groupby(SEQUENCE, sort=False).indices.items():
        known, last = state.sites[site].sequences.setdefault(name, Remembered()), own[-max(count, 1) :]
        if not len(known.times) or moments[last[-1]] >= known.times[-1]:
            known.times, known.rows = moments[last], rows[last]


def _with_folds(keys: pd.DataFrame, state: State) -> tuple[pd.DataFrame, int]:
    """The examples that have not been learnt yet, and how many have. A site deals its sequences out to the folds."""
    regression, moments = state.design.regression, keys["moment"].to_numpy()
    folds, is_new = np.full(len(keys), NO_FOLD), np.ones(len(keys), bool)
    if state.layout.time is None and not regression.window:  # nothing tells such a sequence from a namesake
        return keys.assign(fold=folds), 0
    dealt = {name: sum(one.fold is not None for one in site.sequences.values()) for name, site in state.sites.items()}
    for (site, name), own in sorted(keys.groupby(SEQUENCE).indices.items(), key=lambda pair: pair[1][0]):
        known = state.sites[site].sequences.setdefault(name, Remembered())
        if known.fold is None:
            known.fold = dealt[site] % regression.networks if regression.window and regression.networks > 1 else NO_FOLD
            dealt[site] += 1
        folds[own], is_new[own] = known.fold, moments[own] > known.learnt
        known.learnt = max(known.learnt, float(moments[own].max()))
    return keys.assign(fold=folds)[is_new], int((~is_new).sum())


def _shuffled(keys: pd.DataFrame, seed: list[int]) -> pd.DataFrame:
    """With the sites taking turns."""
    keys = keys.iloc[np.random.default_rng(seed).permutation(len(keys))]
    return keys.assign(turn=keys.groupby("site").cumcount()).sort_values(["turn", "site"]).drop(columns="turn")


def _rounds(sites: list[str], state: State) -> np.ndarray:
    """A round ends when a site would have its second example in it."""
    rounds, round = np.empty(len(sites), np.int64), max(state.layers[0].round, 1)
    for number, site in enumerate(sites):
        if site in state.in_round:
            round, state.in_round = round + 1, set()
        state.in_round.add(site)
        rounds[number] = round
    return rounds
