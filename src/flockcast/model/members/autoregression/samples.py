"""Record each row in the running statistics, and make the features of its queries."""

import numpy as np

from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.records import clip, finite
from flockcast.model.batch import Arguments
from flockcast.model.members.autoregression import features, statistics
from flockcast.model.members.autoregression.features import sequence
from flockcast.model.members.autoregression.features.view import LARGEST, Viewpoint
from flockcast.model.members.autoregression.statistics import band_scale, bridged, target_at
from flockcast.model.rings import slot
from flockcast.model.stage import Kind, mixed, share

WARM_UP = 5  # readings before the scales mean anything


@kernel
def describe(args: Arguments) -> None:
    """A label's features are made again from the statistics as they stood at its cutoff."""
    batch, plan, rings, work = args.batch, args.plan, args.past, args.workspace
    for number in range(batch.size[0].rows):
        row = batch.rows[number]
        history = statistics.of(rings, row.site, plan.seasons)
        if row.new:
            for covariate in range(batch.covariates.shape[1]):
                ring = history.covariates[slot(row.tick, len(history.covariates))]
                ring[covariate] = batch.covariates[number, covariate]
            statistics.record(history, batch.bands, row.tick, float(row.clock - row.tick), row.reading, row.restart)
        now = target_at(history, row.tick)

        for at in range(row.labels, row.end):
            query, sample, known = batch.queries[at], work.samples[at], batch.known[at]
            then = target_at(history, query.cutoff)
            sample.origin = bridged(then)
            sample.scale = band_scale(history, query.cutoff, query.band)
            sample.prior = _prior_mean(batch.priors, batch.forecasts[at, : args.column], query.age)
            sample.label = sample.own = np.nan
            sample.warm = then.readings >= WARM_UP and sample.scale > 0 and not (then.gap and plan.bridges)
            if at == row.labels < row.questions:
                missed = now.last - sample.prior
                now.miss = clip(missed, LARGEST * sample.scale) if sample.warm and not now.gap and finite(missed) else 0
            if not sample.warm:
                continue
            if finite(query.reading) and not (then.gap or now.gap):
                sample.label = clip((now.level - then.level) / sample.scale, LARGEST)
            shift = float(batch.dates[at].clock - query.cutoff - query.step)
            view = Viewpoint(query.cutoff, query.step, shift, sample.scale, sample.prior)
            if query.step == 1:
                sequence.write(history, view, known, work.sequences[at])
            features.write(history, view, batch.forecasts[at], plan.read, known, work.features[at])


@inline
def _prior_mean(priors: np.ndarray, forecasts: np.ndarray, labels: float) -> float:
    """Of the earlier members, by their prior shares. NaN if all abstain."""
    mean = np.nan
    for column, forecast in enumerate(forecasts):
        if finite(forecast) and priors[column].kind == Kind.FORECAST:
            mean = mixed(mean, forecast, share(priors[column], labels))
    return mean
