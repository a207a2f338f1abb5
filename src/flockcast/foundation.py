"""Mixes a foundation model's quantiles into a finished forecast. Nothing learns from it.

This is the only module that needs PyTorch, and it imports it only when a model is loaded.
"""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.core.blocks import FORECAST, LOWER, Block, Issued
from flockcast.core.calibration import normal
from flockcast.core.design import Design
from flockcast.core.outputs import Outputs
from flockcast.driver.sites import Sites
from flockcast.errors import InputError, require
from flockcast.monitors.context import COVARIATES, LENGTH, READING, TRUSTED_FROM, Context

WEIGHT = 0.6  # of the foundation model
BATCH_VALUES = 32_768  # of history, in one pass of the model
REMEMBERED = 4_000_000  # values of its latest answers, since a forecast is often asked for twice


class Question(NamedTuple):
    """All that the model is told at one cutoff."""

    readings: np.ndarray  # from the first that is not missing
    past: np.ndarray  # by row and covariate, the known ones first
    future: np.ndarray  # by step and known covariate
    categories: np.ndarray  # whether each covariate is one

    def digest(self) -> bytes:
        shapes = repr([part.shape for part in self]).encode()
        return hashlib.sha256(b"".join([shapes, *(part.tobytes() for part in self)])).digest()


class Model:
    """Chronos-2, or a model that was fine-tuned from it. Any thread may ask it."""

    def __init__(self, name: str) -> None:
        require("chronos", "foundation", "--foundation")
        from chronos import Chronos2Pipeline
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            self._pipeline = Chronos2Pipeline.from_pretrained(
                name, use_safetensors=True
            )  # the other format is a pickle
        except Exception as error:  # the hub, the file system and the model's own checks each have their kinds
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise InputError(
                f"cannot load the foundation model {name!r}: {cause:.200}. "
                "Give amazon/chronos-2, or a folder that holds its files"
            ) from None
        self.levels = np.array(self._pipeline.quantiles)
        self._answers: dict[bytes, np.ndarray] = {}
        self._lock = threading.Lock()

    def quantiles(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """For each question, by level and step. All have the same covariates and horizon."""
        keys = [question.digest() for question in questions]
        with self._lock:
            new = {key: question for key, question in zip(keys, questions, strict=True) if key not in self._answers}
            if new:
                self._answers.update(zip(new, self._predict(list(new.values())), strict=True))
            answers = [self._answers[key] for key in keys]
            while len(self._answers) * answers[0].size > REMEMBERED:
                del self._answers[next(iter(self._answers))]
        return answers

    def _predict(self, questions: list[Question]) -> list[np.ndarray]:
        predictions = self._pipeline.predict(
            [_as_input(question) for question in questions], prediction_length=len(questions[0].future)
        )
        return [
            question.readings[0] + np.nanstd(question.readings) * np.sort(prediction[0].double().numpy(), axis=0)
            for question, prediction in zip(questions, predictions, strict=True)
        ]


@cache
def load(name: str) -> Model:
    """By its name on the Hugging Face hub, or its folder. Call it before any work starts, to fail early."""
    return Model(name)


class Pending(NamedTuple):
    """A site's own forecast and its question, both copies: `mixed` is slow, and may run while the site goes on."""

    outputs: Outputs
    bands: np.ndarray
    question: Question

    def mixed(self) -> np.ndarray:
        bands = self.bands.copy()
        mix([(self.question, bands)], self.outputs)
        return bands


def ask(sites: Sites, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None) -> Pending:
    """As `Sites.forecast`, with the same arguments, up to the point where the model is needed."""
    design, tick = sites.spec.design, sites.tick(name)
    assert tick is not None
    outputs = sites.outputs if levels is None else replace(sites.outputs, quantiles=tuple(levels))
    future = np.full((design.horizon, len(design.known_columns)), np.nan)
    if known is not None and len(known):
        future[: len(known)] = known[: len(future), : future.shape[1]]
    rows = sites.monitored("context").rows[sites.index[name]]
    question = _question(design, _context(sites), rows, tick, future)
    return Pending(outputs, sites.forecast(name, known, levels), question)


def forecast(
    sites: Sites, name: str, known: np.ndarray | None = None, levels: Sequence[float] | None = None
) -> np.ndarray:
    """`Sites.forecast`, mixed with the model that the outputs name, if any."""
    return ask(sites, name, known, levels).mixed() if sites.outputs.foundation else sites.forecast(name, known, levels)


class Asker:
    """Makes a replay's questions. Make it before the sites learn their rows, and show it every run, in order."""

    def __init__(self, sites: Sites, names: Iterable[str]) -> None:
        self._design, self._context = sites.spec.design, _context(sites)
        kept, places = sites.monitored("context"), {name: sites.index[name] for name in names}
        self._kept = {name: (kept.rows[place].copy(), int(kept.tick[place])) for name, place in places.items()}

    def questions(
        self, names: Sequence[str], block: Block, runs: np.ndarray, issued: Issued, wanted: np.ndarray
    ) -> list[tuple[str, int, Question]]:
        """Each with its site and cutoff. `names` has one for each run, and `wanted` a flag for each issued row."""
        steps, known = np.arange(self._design.horizon), len(self._design.known_columns)
        found = []
        for name, run in zip(names, runs, strict=True):
            rows = self._context.extended(*self._kept[name], block, run, issued)
            self._kept[name] = rows[-LENGTH:].copy(), int(run["tick"] + run["count"] - 1)
            for offset in np.flatnonzero(wanted[run["out"] : run["out"] + run["count"]]):
                coming, cutoff = run["row"] + offset + 1 + steps, int(run["tick"] + offset)
                future = block.expected[coming, steps] if len(block.expected) else block.covariates[coming, :known]
                history = rows[offset + 1 : offset + 1 + LENGTH]
                found.append((name, cutoff, _question(self._design, self._context, history, cutoff, future)))
        return found


def _context(sites: Sites) -> Context:
    context = sites.monitors["context"]
    assert isinstance(context, Context)
    return context


def _question(design: Design, context: Context, rows: np.ndarray, cutoff: int, future: np.ndarray) -> Question:
    """`rows` end at the cutoff. `future` has the core's known columns by step; a missing one holds its last value."""
    readings = _without_wild(rows[:, READING], suspect=rows[:, TRUSTED_FROM] > cutoff)
    present = np.flatnonzero(~np.isnan(readings))
    first = present[0] if len(present) else len(rows)
    known = sum(covariate.known for covariate in design.covariates)
    future = np.where(np.isfinite(future), future, np.nan)[:, context.columns[:known]]
    held = pd.DataFrame(np.concatenate([rows[:, COVARIATES : COVARIATES + known], future])).ffill().to_numpy()
    categories = np.array([covariate.width > 1 for covariate in design.covariates], bool)
    return Question(readings[first:].copy(), rows[first:, COVARIATES:].copy(), held[len(rows) :].copy(), categories)


def _without_wild(readings: np.ndarray, suspect: np.ndarray) -> np.ndarray:
    """The model copes with an ordinary outlier, but it scales by the standard deviation, which a -9999 would swamp."""
    trusted = readings[~suspect & ~np.isnan(readings)]
    if not len(trusted):
        return np.full(len(readings), np.nan)
    low, high = trusted.min(), trusted.max()
    return np.where((readings < low - (high - low)) | (readings > high + (high - low)), np.nan, readings)


def _as_input(question: Question) -> dict[str, object]:
    """Each series is shifted and scaled here, as the model's float32 would lose a small spread on a large level."""
    rows, known = len(question.readings), question.future.shape[1]
    past, future = {}, {}
    for column, is_category in enumerate(question.categories):
        values = np.concatenate([question.past[:, column], question.future[:, column] if column < known else []])
        values = values.astype(str) if is_category else _standardised(values, rows)
        past[str(column)] = values[:rows]
        if column < known:
            future[str(column)] = values[rows:]
    return {"target": _standardised(question.readings, rows), "past_covariates": past, "future_covariates": future}


def _standardised(values: np.ndarray, rows: int) -> np.ndarray:
    """By the first `rows` of them. What did not vary in those says nothing, and is made zero."""
    seen = values[:rows][~np.isnan(values[:rows])]
    if not len(seen) or not seen.std():
        return np.zeros(len(values))
    return ((values - seen[0]) / seen.std()).clip(-1e6, 1e6)


def mix(asked: Iterable[tuple[Question, np.ndarray]], outputs: Outputs) -> None:
    """Change each question's bands in place, to the weighted mean of theirs and the model's, level by level."""
    assert outputs.foundation
    model = load(outputs.foundation)
    weights = _reading_off(model.levels, [(1 - outputs.level) / 2, (1 + outputs.level) / 2, *outputs.quantiles])
    for batch in _batches(pair for pair in asked if len(pair[0].readings)):
        answers = model.quantiles([question for question, _ in batch])
        for (question, bands), quantiles in zip(batch, answers, strict=True):
            usual_floor = 0.0 if np.nanmin(question.readings) >= 0 else -np.inf
            floor = usual_floor if outputs.minimum is None else outputs.minimum
            theirs = (weights @ quantiles.clip(floor, outputs.maximum)).clip(floor, outputs.maximum)
            bands[:] = np.where(np.isfinite(theirs), bands + WEIGHT * (theirs - bands), bands)


def _reading_off(given: np.ndarray, levels: list[float]) -> np.ndarray:
    """The matrix that takes quantiles at the `given` levels to bands: their mean, and then a quantile for each of
    `levels`, which is linear between and beyond the given ones on the scale of a normal distribution."""
    weights = np.zeros((LOWER + len(levels), len(given)))
    weights[FORECAST] = np.diff([0.0, *(given[1:] + given[:-1]) / 2, 1.0])
    knots, wanted = normal(given), normal(levels)
    below = (knots.searchsorted(wanted) - 1).clip(0, len(knots) - 2)
    share = (wanted - knots[below]) / (knots[below + 1] - knots[below])
    rows = LOWER + np.arange(len(levels))
    weights[rows, below], weights[rows, below + 1] = 1 - share, share
    return weights


def _batches(asked: Iterable[tuple[Question, np.ndarray]]) -> Iterator[list[tuple[Question, np.ndarray]]]:
    """The model pads a batch to its longest history."""
    batch: list[tuple[Question, np.ndarray]] = []
    longest = 0
    for question, bands in asked:
        size = (len(question.readings) + len(question.future)) * (1 + len(question.categories))
        if batch and (len(batch) + 1) * max(longest, size) > BATCH_VALUES:
            yield batch
            batch, longest = [], 0
        batch.append((question, bands))
        longest = max(longest, size)
    if batch:
        yield batch
