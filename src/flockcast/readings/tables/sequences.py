"""A table as sequences for regression: its rows in the order of their sites, sequences and times, on no grid."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.errors import InputError, first_few
from flockcast.options import limits
from flockcast.options.layout import Layout, fold
from flockcast.readings.tables import aside
from flockcast.readings.tables.columns import Fault, Source
from flockcast.readings.tables.headers import Header, Roles, assign, is_index
from flockcast.readings.tables.rows import TableRows, load, read_rows
from flockcast.readings.tables.sources import Input, opened


@dataclass(frozen=True, eq=False)
class Sequences:
    layout: Layout  # `past` names the inputs
    keys: pd.DataFrame  # for each row: its site, sequence and time, and its `position` in the file
    labels: np.ndarray
    inputs: dict[str, np.ndarray]  # floats, or text for a category. An empty cell is NaN or None
    notes: list[str]
    set_aside: pd.DataFrame


def read_sequences(source: Input, layout: Layout, sequence: str, inputs: tuple[str, ...]) -> Sequences:
    """With no `inputs`, they are the columns of numbers that have no other role. A saved `layout` has a `memory`."""
    notes: list[str] = []
    with opened(source, layout, notes) as cells:
        sequence = cells.names[Header(cells.names).find("sequence", sequence)]
        layout, roles = _assign(cells, layout, sequence, inputs)
        named = {*inputs, *layout.categories}
        sieve = load(cells, roles, layout)
        layout, rows = read_rows(sieve, layout, notes)
        unnamed = pd.isna(rows.values[sequence])
        problem = f": {sequence!r} is empty; give every row its sequence"
        sieve.refuse(Fault(rows.origin[unnamed], "it has no sequence", problem))
        rows = rows.without(unnamed)

        texts = [name for name in layout.past if name in layout.categories and name not in named]
        if texts:
            some = first_few(texts, 5, "...")
            notes.append(f"Left out columns of text: {some}. Name one in --inputs to use it as a category.")
        used = tuple(name for name in layout.past if name not in texts)
        if not used:
            raise InputError("the table has no column of numbers to predict from; name the inputs with --inputs")
        target = cells.names[roles.targets[0]]
        keys, values = _ordered(rows, sequence, [target, *used], layout, notes)
        set_aside = sieve.listed()
    categories = tuple(name for name in used if name in layout.categories)
    layout = replace(layout, past=used, known=(), categories=categories)
    notes += [f"The input {name!r} is a category." for name in categories] + aside.describe(set_aside)
    return Sequences(layout, keys, values.pop(target), values, notes, set_aside)


def _assign(cells: Source, layout: Layout, sequence: str, inputs: tuple[str, ...]) -> tuple[Layout, Roles]:
    """The sequence is read as a known category, and the inputs as past covariates."""
    columns, categories = Header(cells.names), layout.categories
    for name in inputs:
        columns.find("inputs", name)
    with_time = [name for name in inputs if layout.time and fold(name) == fold(layout.time)]
    if with_time:
        raise InputError(f"{with_time[0]!r} is the time, so it is no input; copy it under another name to use it")
    untimed = layout.memory is not None and layout.time is None
    layout = replace(layout, past=inputs, known=(sequence,), categories=(sequence,))
    if not inputs:
        _, roles = assign(cells, layout, untimed)
        taken = {*roles.time, *roles.site, *roles.targets, *roles.covariates.values()}
        inputs = tuple(name for at, name in enumerate(cells.names) if at not in taken and not is_index(name))
        if len(inputs) >= limits.COVARIATES:
            raise InputError(
                f"the table has {len(inputs):,} other columns, and the limit is {limits.COVARIATES - 1} inputs; "
                "choose some with --inputs"
            )
    if others := {*categories} - {*inputs}:
        raise InputError(f"--categories names {min(others)!r}, which is not an input")
    return assign(cells, replace(layout, past=inputs, categories=(sequence, *categories)), untimed)


def _ordered(
    rows: TableRows, sequence: str, names: list[str], layout: Layout, notes: list[str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """One row for each site, sequence and time. A sequence's rows take its places in the file in the order of time."""
    keys = pd.DataFrame({"site": np.array(rows.names, object)[rows.site], "sequence": rows.values[sequence]})
    number = keys.groupby(["site", "sequence"], sort=False).ngroup()
    keys["time"] = rows.times if layout.time else number.groupby(number).cumcount()
    step = number * len(keys) + pd.factorize(keys["time"], sort=True)[0]
    values = pd.DataFrame({name: pd.Series(rows.values[name], dtype=rows.values[name].dtype) for name in names})

    repeats = step.duplicated()
    if repeats.any():
        clashes = values.groupby(step).transform("nunique") > 1
        if clashes.any(axis=None) and not layout.duplicates:
            name = clashes.any().idxmax()
            rivals = values[name][step == step[clashes[name].idxmax()]].dropna().drop_duplicates()
            one, other = rivals.index[:2]
            raise InputError(
                f"{rows.where(one)} and {rows.where(other)} give {name!r} two values, {rivals[one]!s:.40} and "
                f"{rivals[other]!s:.40}, for sequence {keys['sequence'][one]!r:.40} at {keys['time'][one]}; "
                f"remove one, or give --duplicates mean{'' if layout.site else ', or --site for several sites'}"
            )
        merging = {name: "first" if values[name].dtype == object else layout.duplicates or "first" for name in names}
        steps = values.groupby(step)
        values = steps.agg(merging).where(steps.count() > 0).loc[step].reset_index(drop=True)  # no values have no sum
        merged = (
            f"Took the {layout.duplicates} of rows with one time" if clashes.any(axis=None) else "Dropped repeated rows"
        )
        notes.append(f"{merged}: {repeats.sum():,}.")

    order, positions = step[~repeats].sort_values().index, number[~repeats].sort_values(kind="stable").index
    columns = {name: values[name].to_numpy()[order] for name in names}
    return keys.loc[order].assign(position=positions).reset_index(drop=True), columns
