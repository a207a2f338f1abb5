"""The flags that describe a table and a model. None means "not given", so that saved state can tell."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def given(arguments: dict[str, Any], *others: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None and name not in others}


Text = str | None
Out = Annotated[Path, option("DIR", "The folder for the results.")]
Target = Annotated[Text, option("COL", "The column to forecast.  [default: y, or the only one left]")]
Time = Annotated[Text, option("COL", "The time column, or several, as in year,month,day,hour.")]
Site = Annotated[Text, option("COL", "The column of site names.  [default: unique_id or site]")]
Wide = Annotated[bool, typer.Option("--wide", help="Each column is a site.")]
Past = Annotated[Text, option("A,B", "Covariates known up to the cutoff.")]
Known = Annotated[Text, option("C,D", "Covariates also known for the time being forecast.")]
Categories = Annotated[Text, option("A,C", "Covariates that are categories. In a table, text ones are.")]
Horizon = Annotated[int | None, option("STEPS", "How far to forecast.  [default: 1]")]
Seasons = Annotated[Text, option("24,168", "Periods in steps, or none.  [default: the usual for the step]")]
Level = Annotated[float | None, option("SHARE", "What the interval should hold.  [default: 0.9]")]
Min = Annotated[float | None, option("X", "The least possible value.  [default: 0 until a value is negative]")]
Max = Annotated[float | None, option("X", "The greatest possible value.")]
Trainer = Annotated[Text, option("ekf|pf|rbpf|sgd", "How each site learns.  [default: ekf]")]
Hidden = Annotated[int | None, option("N", "LSTM units; 0 leaves the linear path.  [default: 4]")]
Graph = Annotated[Text, option("ring|complete|none|EDGES.csv", "Who shares with whom.  [default: ring]")]
Interval = Annotated[int | None, option("ROWS", "How often beliefs are exchanged.  [default: 8]")]
Seed = Annotated[int | None, option("N", "One seed gives one result.  [default: 0]")]
Every = Annotated[Text, option("STEP", "The time step, such as 15min, 1h, 1d, 1B or 1mo.")]
Timezone = Annotated[Text, option("ZONE", "The local clock, such as Europe/Paris.")]
Encoding = Annotated[Text, option("NAME", "Of a text file, such as cp1252.  [default: UTF-8]")]
Dates = Annotated[Text, option("dmy|mdy|ymd|serial|number", "How to read ambiguous dates.")]
Decimal = Annotated[Text, option(".|,", "The decimal mark, where it is ambiguous.")]
Duplicates = Annotated[Text, option("mean|min|max", "How to merge different values for one site and time.")]
Missing = Annotated[Text, option("A,B", "Further words or numbers that mean a missing value.")]
Sheet = Annotated[Text, option("NAME", "The sheet of a workbook.")]
