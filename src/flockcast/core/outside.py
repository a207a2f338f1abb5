"""The first step's head under a trainer that is not compiled in: the paper's particle filters, or gradient descent."""

from collections.abc import Callable

import numpy as np

from flockcast import trainers
from flockcast.core.blocks import Samples
from flockcast.core.features.view import LARGEST


def learn(samples: Samples, learner_at: Callable[[int], trainers.Learner]) -> None:
    """Fill in `own` at the first step, from the learner of each site's place."""
    headers, frames = samples.headers, samples.frames[:, 0]
    unusable = np.where(headers["believed"], np.inf, np.nan)
    theirs = trainers.Samples(
        sequences=samples.sequences.astype(float),
        lengths=np.full(len(headers), samples.sequences.shape[1]),
        linear=samples.first[:, None].astype(float),
        labels=np.where(np.isnan(frames["label"]), unusable, frames["label"])[:, None],
        times=headers["tick"].copy(),
    )
    starts = np.flatnonzero(np.diff(headers["site"], prepend=-1)).tolist()
    predictions = [
        learner_at(headers["site"][start]).learn(theirs.take(slice(start, end)))[:, 0]
        for start, end in zip(starts, [*starts[1:], None], strict=True)
    ]
    forecasts = frames["origin"] + frames["scale"] * np.concatenate(predictions).clip(-LARGEST, LARGEST)
    frames["own"] = np.where(frames["warm"], forecasts, np.nan)
