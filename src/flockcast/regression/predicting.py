"""From the layers' outputs to each example's prediction and interval, beside those of the baselines."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd

from flockcast.batch.engines import Engine
from flockcast.regression.examples import Schedule
from flockcast.regression.intervals import Bands
from flockcast.regression.layer import Examples
from flockcast.regression.learning import learning
from flockcast.regression.network import combined, held_out
from flockcast.regression.predictions import SCORED
from flockcast.regression.state import RegressionSite, RegressionState

STRETCH = 1024  # examples between reports of progress
COLUMNS = (*Bands._fields, *SCORED)


def predict(
    schedule: Schedule,
    state: RegressionState,
    engine: Engine,
    progress: Callable[[float], None],
    note: Callable[[str], None],
) -> pd.DataFrame:
    """`predictions.KEPT` for each example."""
    examples, total = schedule.examples, len(schedule.examples.label)
    values = np.full((total, len(COLUMNS)), np.nan)
    if schedule.labelled:
        labelled, outputs = examples.take(slice(schedule.labelled)), []
        with learning(state.layers, labelled, engine) as learn:
            for start in range(0, schedule.labelled, STRETCH):
                outputs.append(learn(slice(start, start + STRETCH)))
                progress(min(start + STRETCH, schedule.labelled) / total)
        predictions, counts = np.concatenate(outputs, axis=2).swapaxes(0, 1)
        for number, site in enumerate(state.sites.values()):
            if len(own := np.flatnonzero(labelled.site == number)):
                values[own] = _scored(
                    site, labelled.take(own), predictions[:, own], counts[:, own], state, schedule.in_order
                )

    sites, predictors = list(state.sites.values()), _predictors(state, examples.site[schedule.labelled :], note)
    asked = schedule.labelled + np.flatnonzero(predictors[examples.site[schedule.labelled :]] >= 0)
    for start in range(0, len(asked), STRETCH):
        part = asked[start : start + STRETCH]
        questions = examples.take(part)._replace(site=predictors[examples.site[part]])
        means = combined(*np.array([layer.predict(questions) for layer in state.layers]).swapaxes(0, 1))
        for number in np.unique(questions.site):
            own = questions.site == number
            values[part[own], : len(Bands._fields)] = np.transpose(sites[number].intervals.around(means[own]))
        progress((part[-1] + 1) / total)
    made = pd.DataFrame(values, schedule.places.index, COLUMNS)
    made.insert(0, "actual", examples.label)
    return made.assign(place=schedule.places.to_numpy(), round=np.where(examples.round, examples.round, np.nan))


def _scored(
    site: RegressionSite,
    examples: Examples,
    predictions: np.ndarray,
    counts: np.ndarray,
    state: RegressionState,
    in_order: bool,
) -> np.ndarray:
    """COLUMNS, for one site's labelled examples. `predictions` and `counts` are by network and example."""
    labels, each = examples.label, np.arange(len(examples.label))
    means = combined(predictions, counts)
    if state.design.regression.window:
        is_unseen, unseen = held_out(predictions, counts, examples.fold)
    else:
        is_unseen, unseen = np.ones(len(labels), bool), means

    sums = np.concatenate([[site.label_sum], labels]).cumsum()
    site.label_sum, mean = float(sums[-1]), sums[:-1] / np.maximum(site.intervals.count + each, 1)
    linear = site.linear.learn(np.array([[_summary(rows)] for rows in examples.sequences()]), labels)
    is_first = site.intervals.count + each == 0
    # In a shuffle, the other networks have learnt later windows of the example's own sequence.
    bands, of_unseen = site.intervals.learn(
        np.array([means if in_order else unseen, unseen]), unseen, labels, examples.sequence
    )
    covered = (of_unseen.lower <= labels) & (labels <= of_unseen.upper)
    values = np.column_stack([*bands, np.where(is_unseen, of_unseen.prediction, np.nan), covered, linear, mean])
    return np.where(is_first[:, None], np.nan, values)  # before any label, there is no scale to predict on


def _summary(rows: np.ndarray) -> np.ndarray:
    """What the linear model sees of an example: its last row, and the mean of its rows."""
    present = ~np.isnan(rows)
    with np.errstate(invalid="ignore"):
        return np.concatenate([rows[-1], rows.sum(axis=0, where=present) / present.sum(axis=0)])


def _predictors(state: RegressionState, asking: np.ndarray, note: Callable[[str], None]) -> np.ndarray:
    """For each site, the one that predicts for it, or -1. One with no label yet has no scale, and takes the nearest."""
    names = list(state.sites)
    trained = [name for name, site in state.sites.items() if site.intervals.count]
    graph = nx.Graph({name: place.neighbours for name, place in state.layers[0].places.items()})
    paths = nx.multi_source_dijkstra_path(graph, trained) if trained else {}
    for name in (names[number] for number in np.unique(asking) if names[number] not in trained):
        cure = f"those of {paths[name][0]!r:.40} predict for it" if name in paths else "its predictions are empty"
        note(f"The site {name!r:.40} has had no label to teach its networks, so {cure}.")
    return pd.Index(names).get_indexer([paths[name][0] if name in paths else None for name in names])
