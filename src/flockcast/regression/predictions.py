"""The latest prediction of every example, as the state keeps it and as predictions.csv lists it."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flockcast.batch.writing import output
from flockcast.errors import InputError
from flockcast.regression import rows

LISTED = ["actual", "prediction", "lower", "upper"]
COLUMNS = [*rows.SEQUENCE, "time", *LISTED]  # of predictions.csv
SCORED = [
    "unseen",  # a prediction made without any of the example's sequence
    "covered",  # whether the interval around that one held
    "linear",
    "mean",
]
KEPT = [
    *LISTED,
    *SCORED,
    "place",  # in predictions.csv
    "round",  # in which it was learnt
]
_APOSTROPHE = re.compile(r"^'(?=['\s]*[=+\-@\t\r])")  # that `output.line` put before what looks like a formula


def updated(kept: pd.DataFrame, made: pd.DataFrame, is_windowed: bool) -> pd.DataFrame:
    """In the order of their places. With no window a sequence is one example, however it has grown."""
    if kept.empty:
        return made.sort_values("place")
    made = made.assign(place=kept["place"].reindex(made.index).fillna(made["place"]))
    is_replaced = kept.index.isin(made.index) if is_windowed else rows.of_sequences(kept, made)
    return pd.concat([kept[~is_replaced], made]).sort_values("place", kind="stable")


def with_times(made: pd.DataFrame, like: pd.Series) -> pd.DataFrame:
    """With the keys as columns, and times of the same type as `like`."""
    return made.reset_index().assign(time=rows.times(made.index.get_level_values("moment"), like))


def labels(times: pd.Series) -> pd.Series:
    """ISO 8601, and only the day where that is all."""
    if times.dtype.kind != "M":
        return times
    whole_days = times.dt.tz is None and (times == times.dt.normalize()).all()
    return times.dt.strftime("%Y-%m-%d") if whole_days else times.map(pd.Timestamp.isoformat)


def lines(listed: pd.DataFrame) -> Iterator[bytes]:
    yield output.line(COLUMNS)
    yield from map(output.line, zip(*(listed[name].tolist() for name in COLUMNS), strict=True))


def with_file(kept: pd.DataFrame, path: Path, like: pd.Series) -> pd.DataFrame:
    """Format 3 kept predictions in predictions.csv alone. Those that the state lacks come before its own."""
    try:
        cells = pd.read_csv(path, dtype=str, usecols=COLUMNS, keep_default_na=False)
        site, sequence = (cells[name].str.replace(_APOSTROPHE, "", regex=True) for name in rows.SEQUENCE)
        if like.dtype.kind == "M":
            moments = pd.DatetimeIndex(pd.to_datetime(cells["time"], format="ISO8601", utc=True)).as_unit("us").asi8
        else:
            moments = pd.to_numeric(cells["time"])
        found = rows.keyed(site, sequence, moments, cells[LISTED].replace("", "nan").to_numpy().astype(float), LISTED)
    except ValueError as error:
        raise InputError(f"cannot read the earlier predictions in {path} ({error!s:.80}); move it away") from None
    found = found[~found.index.isin(kept.index) & ~found.index.duplicated(keep="last")]
    found = found.assign(place=np.nanmin([kept["place"].min(), 0]) + np.arange(-len(found), 0))
    return pd.concat([found.reindex(columns=KEPT), kept])
