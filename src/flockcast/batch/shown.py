"""The frames that a state shows of itself, the same whether it is one flock or several blocks."""

import pandas as pd

from flockcast.batch.replay.alerts import KEPT
from flockcast.batch.replay.flock import Flock
from flockcast.batch.store import State
from flockcast.batch.totals.tops import ask_each, tops_of
from flockcast.batch.totals.total import Top
from flockcast.batch.writing import sheets
from flockcast.batch.writing.paths import PathRows


def shown(state: State, name: str) -> pd.DataFrame:
    """One of `sheets.SHOWN`."""
    if isinstance(state, Flock):
        return sheets.SHOWN[name](state).frame()
    frames = []
    for block in state.every:
        with state.reading(block) as path:
            frames += [sheet.frame() for sheet in sheets.read(path, name)]
    whole = _joined(state, frames) if frames else shown(state.new_flock(), name)
    return whole[-KEPT:].reset_index(drop=True) if name == "last alerts" else whole


def shown_paths(state: State, count: int) -> pd.DataFrame:
    def ask(flock: Flock) -> tuple[pd.DataFrame, dict[str, Top]]:
        rows = PathRows(flock, count)
        return rows.frame(), tops_of(flock, paths=rows.totals)

    return _joined(state, ask_each(state, ask))


def in_order(state: State, frame: pd.DataFrame) -> pd.DataFrame:
    """Rows that came block by block are put by time and then by site, as one flock gives them."""
    if isinstance(state, Flock):
        return frame
    time = next(name for name in ("cutoff", "raised", "time") if name in frame)
    keys = pd.DataFrame({"time": frame[time], "is_total": frame["site"].isin(state.members), "site": frame["site"]})
    return frame.take(keys.sort_values(list(keys), kind="stable").index).reset_index(drop=True)


def _joined(state: State, frames: list[pd.DataFrame]) -> pd.DataFrame:
    return in_order(state, pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True))
