"""Frames of any library as pandas has them, and results in the library and the types that came in."""

from typing import Any, Self

import msgspec
import narwhals.stable.v2 as nw
import pandas as pd

from flockcast.errors import InputError


def opened(frame: Any, what: str) -> nw.DataFrame:
    found = nw.from_native(frame, pass_through=True)
    if not isinstance(found, nw.DataFrame | nw.LazyFrame):
        raise InputError(f"{what} must be a pandas or Polars data frame, not a {type(frame).__name__}")
    return found.collect() if isinstance(found, nw.LazyFrame) else found


def as_pandas(frame: nw.DataFrame) -> pd.DataFrame:
    """A frame of its own, with a plain index. It goes through NumPy, since Polars' own conversion needs pyarrow."""
    if frame.implementation.is_pandas():
        return frame.to_native().reset_index(drop=True).rename(columns=str)
    table = pd.DataFrame({column.name: column.to_numpy() for column in frame.iter_columns()})
    for name, dtype in frame.schema.items():
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:
            table[name] = table[name].dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return table


class Dtype(msgspec.Struct, frozen=True):
    """A column's type, in plain values that can be saved."""

    name: str  # as pandas has it, or for another library as Narwhals does
    categories: list[Any] | None = None
    ordered: bool = False
    unit: Any = None
    zone: str | None = None

    @classmethod
    def of(cls, column: nw.Series) -> Self:
        if column.implementation.is_pandas():
            dtype = column.to_native().dtype
            if isinstance(dtype, pd.CategoricalDtype):
                return cls("category", dtype.categories.tolist(), bool(dtype.ordered))
            return cls(str(dtype))
        dtype = column.dtype
        if isinstance(dtype, nw.Datetime):
            return cls("Datetime", unit=dtype.time_unit, zone=dtype.time_zone)
        return cls(type(dtype).__name__, list(dtype.categories) if isinstance(dtype, nw.Enum) else None)

    def in_pandas(self, column: pd.Series) -> pd.Series:
        if self.categories is not None:
            return column.astype(pd.CategoricalDtype(self._categories(column), self.ordered))
        return column.astype(self.name)

    def in_narwhals(self, column: pd.Series) -> Any:
        """An expression for that column, which has come through NumPy."""
        own = nw.col(str(column.name))
        if self.categories is not None:
            return own.cast(nw.Enum(self._categories(column)))
        if self.zone:
            own = own.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        return own.cast(nw.Datetime(self.unit, self.zone) if self.unit else getattr(nw, self.name))

    def _categories(self, column: pd.Series) -> list[Any]:
        """With any that came later."""
        return list(dict.fromkeys([*(self.categories or ()), *column.unique().tolist()]))


class Types(msgspec.Struct, frozen=True):
    library: str
    id: Dtype
    time: Dtype

    @classmethod
    def of(cls, frame: nw.DataFrame, id: str, time: str) -> Self:
        return cls(frame.implementation.value, Dtype.of(frame[id]), Dtype.of(frame[time]))

    def native(self, table: pd.DataFrame, id: str, times: list[str]) -> Any:
        """Sorted by the id, and then by each of the columns of `times`."""
        dtypes = {id: self.id} | dict.fromkeys(times, self.time)
        if self.library == "pandas":
            table = table.assign(**{name: dtype.in_pandas(table[name]) for name, dtype in dtypes.items()})
            return table.sort_values([id, *times], ignore_index=True)
        columns = {name: _for_narwhals(column) for name, column in table.items()}
        frame = nw.from_dict(columns, backend=nw.Implementation(self.library))  # type: ignore[arg-type]
        typed = frame.with_columns(dtype.in_narwhals(table[name]) for name, dtype in dtypes.items())
        return typed.sort(id, *times).to_native()


def _for_narwhals(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None).to_numpy()
    return column.tolist() if column.dtype.kind == "O" else column.to_numpy()
