"""The keywords of `run` and `regress`, typed. Each is the flag of that name, and None is a flag that was not given."""

import os
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Literal, TypeAlias, TypedDict

import networkx as nx

from flockcast.batch.replay.selection import Cutoffs, Steps, Time
from flockcast.options.trainers import Trainer
from flockcast.readings.tables.sources import Input

Folder: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]  # text may have commas between them


class EngineKeywords(TypedDict, total=False):
    engine: Literal["local", "ray"]
    threads: int | None
    address: str | None


class _LearningKeywords(EngineKeywords, total=False):
    trainer: Literal["ekf", "pf", "rbpf", "sgd"] | Trainer | None
    hidden: int | None
    seed: int | None
    graph: "Literal['ring', 'complete', 'none'] | Folder | nx.Graph | None"
    interval: int | None
    categories: Names | None
    duplicates: Literal["mean", "min", "max", "sum"] | None
    missing: str | float | Iterable[str | float] | None


class _JobKeywords(TypedDict, total=False):
    """Where the table is and how it is spelt, and where the results go."""

    target: str | None
    time: str | Sequence[str] | None
    site: str | Sequence[str] | None
    level: float | None
    out: Folder | None
    state: Folder | None
    report: bool
    query: str | None
    encoding: str | None
    sheet: str | None
    dates: Literal["dmy", "mdy", "ymd", "serial", "number"] | None
    time_format: str | None
    decimal: Literal[".", ","] | None
    footnotes: Names | None
    skip_bad_rows: bool | None


class ModelKeywords(_LearningKeywords, total=False):
    """Those that shape the sites' forecasts, which the adapters take too."""

    seasons: str | int | Iterable[int] | None
    holidays: str | None
    timezone: str | tzinfo | None
    known: Names | None
    past: Names | None
    censored: str | None
    fill: Literal["last"] | float | None
    counter: bool | None
    lateness: int | None
    min: float | str | None
    max: float | str | None
    pretrained: bool | None
    foundation: Folder | None
    share: Literal["models", "signals"] | None


class RunKeywords(_JobKeywords, ModelKeywords, total=False):
    horizon: int | None
    every: str | float | None
    wide: bool | None
    group: Names | None
    total: bool | None
    known_file: "Input | None"
    issued: str | None
    quantiles: str | float | Iterable[float] | None
    sum_over: str | int | Iterable[int] | None
    paths: int | None
    cutoffs: Cutoffs
    steps: Steps | None
    score_from: Time | None
    compare: str | None
    sensitivity: Literal["low", "normal", "high"] | None
    alert_above: float | str | None
    alert_below: float | str | None
    alert_chance: float | None
    format: Literal["csv", "parquet"] | None
    write_to: str | None
    webhook: str | None
    webhook_format: Literal["json", "slack", "teams", "discord", "google"] | None


class RegressKeywords(_JobKeywords, _LearningKeywords, total=False):
    sequence: str | None
    window: int | None
    inputs: Names | None
    pooling: Literal["last", "mean", "max"] | None
    networks: int | None
    in_order: bool
