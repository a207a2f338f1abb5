"""`flockcast.run` with the methods and the frames of statsforecast and mlforecast."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self, TypeVar, Unpack

import msgspec
import narwhals.stable.v2 as nw
import networkx as nx
import numpy as np
import pandas as pd
from narwhals.stable.v2.typing import IntoFrame

from flockcast.api.keywords import ModelKeywords
from flockcast.api.result import run
from flockcast.api.saved import Saved
from flockcast.compat.dataframes import Types, as_pandas, opened
from flockcast.compat.fitted import Fitted, quantile_column, site_names
from flockcast.errors import InputError, first_few, whole
from flockcast.options import limits
from flockcast.options.flags import flags_of
from flockcast.options.keywords import check_names, listing, naming_keywords
from flockcast.options.trainers import Trainer
from flockcast.readings.calendar.grid import parse_every
from flockcast.readings.configure import configure
from flockcast.storage import Storable, Tree

Frame = TypeVar("Frame", bound=IntoFrame)
Levels = Iterable[float] | None  # in per cent


class _Columns(msgspec.Struct, frozen=True):
    """What the columns of a first frame are for."""

    id: str
    time: str
    target: str
    types: Types
    static: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    changing: tuple[str, ...] = ()  # the known ones that changed within a series, and so need future values

    def options(self) -> dict[str, Any]:
        return {"site": self.id, "time": self.time, "target": self.target, "group": self.static, "known": self.known}


class FlockForecast(Storable):
    """Forecasts up to `horizon` steps of every series in a frame. `alias` names its columns in the results.

    `freq` is as pandas or Polars spells it, or a whole number. The other keywords are those of `flockcast.run`.
    """

    kind = "FlockForecast"

    @listing(ModelKeywords)
    @naming_keywords
    def __init__(
        self,
        freq: str | int | pd.offsets.BaseOffset | None = None,
        horizon: int = 1,
        *,
        alias: str = "flockcast",
        **options: Unpack[ModelKeywords],
    ) -> None:
        check_names(options, [*ModelKeywords.__annotations__, "freq", "horizon", "alias"])
        self.freq = None if freq is None else _step(freq)
        self.horizon, self.alias = whole("horizon", horizon, 1, limits.HORIZON), str(alias)
        self.notes: list[str] = []  # what the last fit, update or cross-validation inferred, skipped or set aside
        self._options = _plain(options)
        self._fitted: tuple[Fitted, _Columns] | None = None
        self._ids: dict[str, Any] = {}  # by the name of the site

    def __repr__(self) -> str:
        return f"FlockForecast(freq={self.freq!r}, horizon={self.horizon})"

    @property
    def saved(self) -> Saved:
        """The fitted model as `flockcast.load` gives one, to explain or plot a forecast."""
        return self._checked()[0].saved

    def fit(
        self,
        df: IntoFrame,
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
        static_features: Sequence[str] | None = None,
    ) -> Self:
        """Learn these rows afresh. `static_features` are groups, and the other columns are known covariates."""
        table, ids, columns = self._first(df, id_col, time_col, target_col, static_features)
        fitted = Fitted()
        self.notes = fitted.learn(table, self._keywords(self.horizon) | columns.options())
        self._fitted, self._ids = (fitted, columns), ids
        return self

    def update(self, df: IntoFrame) -> Self:
        """Learn later rows, corrections of recent ones, or new series."""
        fitted, columns = self._checked()
        table, ids = _table(opened(df, "df"), columns.id, columns.time, columns.target)
        self.notes = fitted.learn(table, self._keywords(self.horizon))
        self._ids = ids | self._ids
        return self

    @naming_keywords
    def predict(self, h: int, X_df: IntoFrame | None = None, level: Levels = None) -> Any:
        """The next `h` steps of each series. `X_df` has the known covariates for them. It changes nothing."""
        fitted, columns = self._checked()
        if whole("h", h, 1, limits.HORIZON) > self.horizon:
            raise InputError(f"h is {h}, and the model has learnt {self.horizon} steps; fit one with horizon={h}")
        bands, future = _bands(self.alias, level), None
        if X_df is not None:
            table, _ = _table(opened(X_df, "X_df"), columns.id, columns.time)
            table = table[table[columns.id].isin(fitted.saved.latest["site"].unique())]
            future = table.set_index([columns.id, columns.time]).filter(columns.known)
        forecasts = fitted.saved.what_if(future, list(bands.values()))
        forecasts = forecasts[forecasts["step"] <= h]
        _check_future(future, forecasts, columns)
        return self._native(forecasts, {"time": columns.time}, bands, self._ids, columns)

    def forecast(
        self, *, df: IntoFrame, h: int, X_df: IntoFrame | None = None, level: Levels = None, **columns: Any
    ) -> Any:
        """`fit` and `predict` on a model of its own, whose horizon is at least `h`."""
        model = type(self)(self.freq, alias=self.alias)
        model.horizon, model._options = max(self.horizon, whole("h", h, 1, limits.HORIZON)), self._options
        self.notes = model.fit(df, **columns).notes
        return model.predict(h, X_df, level)

    def cross_validation(
        self,
        df: Frame,
        *,
        h: int,
        n_windows: int = 1,
        step_size: int | None = None,
        level: Levels = None,
        id_col: str = "unique_id",
        time_col: str = "ds",
        target_col: str = "y",
        static_features: Sequence[str] | None = None,
    ) -> Frame:
        """Forecasts from `n_windows` cutoffs that are `step_size` apart, or `h`. A series' last ends with its readings.

        It is one pass over the rows, which learns as it goes. A model that was fitted stays as it was.
        """
        h, windows = whole("h", h, 1, limits.HORIZON), whole("n_windows", n_windows, 1, limits.GAP)
        stride = h if step_size is None else whole("step_size", step_size, 1, limits.GAP)
        bands = _bands(self.alias, level)
        table, ids, columns = self._first(df, id_col, time_col, target_col, static_features)
        options = self._keywords(max(self.horizon, h)) | columns.options()
        cutoffs = range(h, h + windows * stride, stride)
        result = run(table, cutoffs=cutoffs, steps=range(1, h + 1), quantiles=list(bands.values()), **options)
        forecasts, self.notes = result.forecasts.dropna(subset="actual"), result.notes
        if forecasts.empty:
            raise InputError(f"every series is too short for a window of {h} steps; give a smaller h")
        made = forecasts.groupby("site")["cutoff"].nunique().reindex(list(ids), fill_value=0)
        if short := made.index[made < windows].tolist():
            self.notes.append(f"Series with too few readings for every window: {len(short):,} ({first_few(short, 3)}).")
        kept = {"time": columns.time, "cutoff": "cutoff", "actual": columns.target}
        return self._native(forecasts, kept, bands, ids, columns)

    def to_tree(self) -> Tree:
        fitted = self._fitted and (self._fitted[0].to_tree(), self._fitted[1])
        return {
            "head": (self.freq, self.horizon, self.alias),
            "options": self._options,
            "fitted": fitted,
            "ids": self._ids,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        freq, horizon, alias = tree["head"]
        model = cls(freq, horizon, alias=alias)
        check_names(tree["options"], ModelKeywords.__annotations__)
        model._options, model._ids = tree["options"], dict(tree["ids"])
        if fitted := tree["fitted"]:
            model._fitted = Fitted.from_tree(fitted[0]), msgspec.convert(fitted[1], _Columns)
        return model

    def _checked(self) -> tuple[Fitted, _Columns]:
        if self._fitted is None:
            raise InputError("the model has not been fitted; call fit first")
        return self._fitted

    def _keywords(self, horizon: int) -> dict[str, Any]:
        """For `run`."""
        options: dict[str, Any] = self._options | {"every": self.freq, "horizon": horizon}
        if isinstance(options.get("graph"), list):
            options["graph"] = nx.Graph(map(tuple, options["graph"]))
        if isinstance(options.get("trainer"), dict):
            options["trainer"] = msgspec.convert(options["trainer"], Trainer)
        return options

    def _first(
        self, df: IntoFrame, id: str, time: str, target: str, static: Sequence[str] | None
    ) -> tuple[pd.DataFrame, dict[str, Any], _Columns]:
        frame, options = opened(df, "df"), self._options
        table, ids = _table(frame, id, time, target)
        named = {id, time, target, *options.get("past", ()), options.get("censored")}
        others = [name for name in table if name not in named]
        changes = table.groupby(id, observed=True)[others].nunique(dropna=False).gt(1).any()
        if static is None:  # the one with the fewest groups comes first, and sets who shares
            steady = [name for name in others if not changes[name] and name not in options.get("known", ())]
            counts = table[steady].select_dtypes(exclude=["number", "bool"]).dropna(axis=1).nunique()
            labels = counts.index[counts == len(ids)]  # as a series' name, which would leave each in a group alone
            static = counts[counts > 1].drop(labels, errors="ignore").sort_values(kind="stable").index.tolist()
            others = [name for name in others if name not in labels]
        static = tuple(name for name in ([static] if isinstance(static, str) else static) if name != id)
        for name in static:
            if changes.get(name, True):
                raise InputError(
                    f"static_features names {name!r:.40}, which is no column that is constant in each series"
                )
        known = tuple(options.get("known", [name for name in others if name not in static]))
        changing = tuple(name for name in known if changes.get(name))
        return table, ids, _Columns(id, time, target, Types.of(frame, id, time), static, known, changing)

    def _native(
        self,
        forecasts: pd.DataFrame,
        kept: Mapping[str, str],
        bands: Mapping[str, float],
        ids: Mapping[str, Any],
        columns: _Columns,
    ) -> Any:
        """`kept` has the columns that come between the id and the forecast, each with its new name."""
        table = {columns.id: forecasts["site"].map(ids)} | {new: forecasts[old] for old, new in kept.items()}
        table[self.alias] = forecasts["forecast"]
        table |= {name: forecasts[quantile_column(level)] for name, level in bands.items()}
        times = ["cutoff", columns.time] if "cutoff" in kept else [columns.time]
        return columns.types.native(pd.DataFrame(table), columns.id, times)


def _step(freq: object) -> str:
    step = re.sub(r"(?<=\d)m(?![a-z])", "min", str(getattr(freq, "freqstr", freq)))  # Polars' m is a minute
    try:
        parse_every(step)
    except InputError:
        raise InputError(f"freq={freq!r:.40} is not a step; give one such as 'h', 'D', 'W', 'MS', '15m' or 1") from None
    return step


def _plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """Checked, and as values that can be saved."""
    given = {name: value for name, value in options.items() if value is not None}
    flags = {name: value for name, value in given.items() if name not in ("engine", "threads", "address")}
    categories = flags.pop("categories", ())  # they are among the covariates, which only a frame shows
    layout, model = configure(flags)
    checked = flags_of(layout) | flags_of(model) | {"categories": configure({"known": categories})[0].known}
    return msgspec.to_builtins({name: checked.get(name, value) for name, value in given.items()}, enc_hook=int)


def _table(frame: nw.DataFrame, id: str, time: str, *others: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """With the sites' names in place of the ids, and the id of each name."""
    for name in (id, time, *others):
        if name not in frame.columns:
            raise InputError(f"the frame has no column {name!r:.40}; it has {first_few(frame.columns, 20)}")
    if not ((dtype := frame.schema[time]).is_integer() or dtype in (nw.Datetime, nw.Date)):
        raise InputError(f"{time!r:.40} must hold timestamps or whole numbers, not {dtype}; convert it first")
    table = as_pandas(frame)
    codes, distinct = pd.factorize(table[id])
    if (codes < 0).any():
        raise InputError(f"row {np.argmax(codes < 0):,} has no {id!r:.40}; give every row its id")
    names = site_names(ids := distinct.tolist())
    return table.assign(**{id: pd.Categorical.from_codes(codes, names)}), dict(zip(names, ids, strict=True))


def _bands(alias: str, level: Levels) -> dict[str, float]:
    """The quantile in each column."""
    levels = [] if level is None else list(level) if isinstance(level, Iterable) else [level]
    if not all(isinstance(own, Real) and 0 < float(own) < 100 for own in levels):
        raise InputError(f"level must be a list of percentages, such as [80, 95], not {level!r:.40}")
    sides = {"lo": -1, "hi": 1}
    return {f"{alias}-{side}-{own}": (100 + sign * own) / 200 for own in levels for side, sign in sides.items()}


def _check_future(future: pd.DataFrame | None, forecasts: pd.DataFrame, columns: _Columns) -> None:
    """`run` would take a covariate to stay as it was and say so in a note, which nobody here would see."""
    if lacking := [name for name in columns.changing if future is None or name not in future]:
        raise InputError(f"X_df must have the future values of {first_few(lacking, 5)}; if unknown, name them in past=")
    if future is not None and columns.changing:
        keys = pd.MultiIndex.from_frame(forecasts[["site", "time"]])
        if len(absent := keys[~keys.isin(future.index)]):
            site, time = absent[0]
            raise InputError(f"X_df lacks {len(absent):,} of the rows to forecast, such as {site!r:.40} at {time}")
