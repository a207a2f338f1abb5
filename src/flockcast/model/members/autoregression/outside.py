"""The first step's filter under a trainer that is not compiled in: particle filters, or gradient descent."""

from collections.abc import Callable

import numpy as np

from flockcast import trainers
from flockcast.model.batch import Batch
from flockcast.model.members.autoregression.state import Workspace


def learn(batch: Batch, work: Workspace, width: int, learner_at: Callable[[int], trainers.Learner]) -> None:
    """Fill in each first step's own prediction, from the learner of its site."""
    rows = batch.rows[: batch.size["rows"][0]]
    if rows["new"][0]:
        places, rows = np.column_stack([rows["labels"], rows["questions"]]).ravel(), rows.repeat(2)
    else:
        places = rows["questions"]
    samples = work.samples[places]
    believed = rows["fresh"] & np.isfinite(rows["reading"]) & (places < rows["questions"])
    warm = samples["warm"][:, None, None]
    theirs = trainers.Samples(
        sequences=np.where(warm, work.sequences[places], 0).astype(float),
        lengths=np.full(len(places), work.sequences.shape[1]),
        linear=np.where(warm, work.features[places, None, :width], 0).astype(float),
        labels=np.where(np.isnan(samples["label"]), np.where(believed, np.inf, np.nan), samples["label"])[:, None],
        times=rows["tick"].copy(),
    )
    starts = np.flatnonzero(np.diff(rows["site"], prepend=-1)).tolist()
    predictions = [
        learner_at(rows["site"][start]).learn(theirs.take(slice(start, end)))[:, 0]
        for start, end in zip(starts, [*starts[1:], None], strict=True)
    ]
    work.samples["own"][places] = np.concatenate(predictions)
