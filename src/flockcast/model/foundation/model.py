"""Chronos-2. This is the only module that needs PyTorch, and it imports it only when a model is loaded."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np

from flockcast.errors import InputError, require
from flockcast.model.foundation.questions import Question
from flockcast.model.stages.calibration import positions

MOST_SERIES = 64  # targets and covariates, that the model reads side by side
REMEMBERED = 4_000_000  # values of its latest answers, since a forecast is often asked for twice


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
        self._answers: dict[tuple[bytes, ...], np.ndarray] = {}
        self._lock = threading.Lock()

    def quantiles(self, questions: Sequence[Question]) -> np.ndarray:
        """By question, level and step. The questions have the same cutoff, covariates and horizon."""
        key = tuple(question.digest() for question in questions)
        with self._lock:
            if key not in self._answers:
                self._answers[key] = self._two_views(questions)
            answer = self._answers[key]
            while len(self._answers) * answer.size > REMEMBERED:
                del self._answers[next(iter(self._answers))]
        return answer

    def _two_views(self, questions: Sequence[Question]) -> np.ndarray:
        """The mean of two answers that err differently: each series by itself, and all together and negated.

        Read together, sites that move alike gain much, and others lose a little.
        """
        alone = self._predict(questions, together=False)
        negated = [question._replace(readings=-question.readings) for question in questions]
        return (alone - interpolation(self.levels, 1 - self.levels) @ self._predict(negated, together=True)) / 2

    def _predict(self, questions: Sequence[Question], together: bool) -> np.ndarray:
        predictions = self._pipeline.predict(
            [_as_input(question) for question in questions],
            prediction_length=len(questions[0].future),
            batch_size=len(questions) * (1 + len(questions[0].categories)),
            cross_learning=together,
        )
        standardised = np.sort([prediction[0].double().numpy() for prediction in predictions], axis=1)
        origins = np.array([question.readings[0] for question in questions])
        scales = np.array([np.nanstd(question.readings) for question in questions])
        return origins[:, None, None] + scales[:, None, None] * standardised


@cache
def load(name: str) -> Model:
    """By its name on the Hugging Face hub, or its folder. Call it before any work starts, to fail early."""
    return Model(name)


def interpolation(given: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The matrix that takes quantiles at the `given` levels to those at `levels`.

    It is linear between and beyond the given ones, on the scale of a normal distribution.
    """
    places = positions(levels, given)
    below = places.astype(int).clip(0, len(given) - 2)
    share = places - below
    weights, rows = np.zeros((len(levels), len(given))), np.arange(len(levels))
    weights[rows, below] = 1 - share
    weights[rows, below + 1] = share
    return weights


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
