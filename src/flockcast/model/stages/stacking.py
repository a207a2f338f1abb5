"""Combine the members' forecasts, with weights learnt from their errors.

For each band of steps, a site keeps the running products of the members' errors: a Gram matrix G. The weights minimise

    wᵀ G w + Σ confidence · (w - prior)²

with none below zero, and those of the forecasts adding up to one. A member that abstains is scored as the stack is.

Each member states its prior as the share that it takes from the columns before it. A flock learns those shares, each
by regressing the error of the columns before it on the member's distance from them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.levels import LEVELS, MASS
from flockcast.kernels.records import Record, clip, finite, towards
from flockcast.model import common
from flockcast.model.bands import is_taught
from flockcast.model.batch import Arguments, Batch
from flockcast.model.stage import Column, Kind, Own, SavedStage, Stage, ceiling, mixed, priors, share
from flockcast.model.stages.simplex import SLIGHT, Workspace, solve

RATE = 0.0018  # at which the first step's Gram matrix fades,
FASTEST = 0.1  # and the most that this becomes
RECENT = 0.03  # the rate of the stack's squared error
INFLUENCE = 64.0  # the most that one label counts for, in usual ones,
SPARSE_INFLUENCE = 1000.0  # and the same where many readings are zero: there a sale is no outlier
REACH = 3.0  # of the errors that the members expect: so far from the mean, a member has half of its weight
PASSES = 4
TINY = 1e-300  # its inverse is finite
EVEN = 5.0  # labels' worth of error that is added to each member's, where they are compared
STATED = 10.0  # telling labels that a member's stated share counts for, against the flock's
LEARNT = 25.0  # those that the flock's share adds to a member's confidence, once it is known
NEWCOMER_AGE = 100.0  # at which a newcomer is half-way to its flock's shares

PRODUCT, SQUARE = range(2)  # the sums of the regression for a share


class Stacks(NamedTuple):
    """By site and slot. There is a slot for each band, and a last one for the first step without shared members."""

    weights: np.ndarray  # by column
    shares: np.ndarray  # by column: the prior,
    trust: np.ndarray  # how far that is the flock's,
    ceilings: np.ndarray  # and the most that the weight may be
    labels: np.ndarray  # by column: those that it has had a forecast for
    gram: np.ndarray
    squares: np.ndarray  # by column: the member's recent squared error
    square: np.ndarray  # the stack's recent squared error,
    errors: np.ndarray  # and how many have gone into that


class Tallies(NamedTuple):
    sums: np.ndarray  # by site, or by common part and cohort; then by band, column, and PRODUCT or SQUARE


class Stacker(Stage):
    def __init__(self, bands: np.ndarray, columns: Sequence[Column]) -> None:
        slots, size = len(bands) + 1, len(columns)
        stacks = Stacks(
            weights=np.zeros((1, slots, size)),
            shares=np.tile(priors(columns)["young"], (1, slots, 1)),
            trust=np.zeros((1, slots, size)),
            ceilings=np.ones((1, slots, size)),
            labels=np.zeros((1, slots, size)),
            gram=np.zeros((1, slots, size, size)),
            squares=np.zeros((1, slots, size)),
            square=np.zeros((1, slots)),
            errors=np.zeros((1, slots)),
        )
        names = {"columns": tuple(column.name for column in columns)}
        self._shape = len(bands), size, 2
        sums = Tallies(np.zeros((1, common.COHORTS, *self._shape), np.float32))
        super().__init__("stack", [stack], learnt=stacks, names=names, common=sums, absorb=absorb)

    def log(self, length: int) -> Tallies:
        return Tallies(np.zeros((1, *self._shape) if length else (1, 0, 0, 0), np.float32))

    def pools(self, common: tuple) -> list[np.ndarray]:
        return [Tallies(*common).sums]

    cohorts = pools

    def workspace(self, batch: Batch) -> Workspace:
        return Workspace(*np.zeros((len(Workspace._fields), len(batch.priors))))

    def carry(self, site: Own, saved: SavedStage) -> None:
        """A new band starts from the last one. A new member starts as one that has abstained so far."""
        ours, theirs, old = Stacks(*site.learnt), saved.learnt, saved.names["columns"]
        bands, old_bands = ours.weights.shape[1] - 1, theirs["weights"].shape[1] - 1
        slots = np.array([*np.arange(bands).clip(max=old_bands - 1), old_bands])
        kept = np.array([[name == other for other in old] for name in self.names["columns"]], float)
        weights = theirs["weights"][0, slots]
        as_old = np.where(kept.any(axis=1, keepdims=True), kept, weights[:, None])
        ours.weights[0] = weights @ kept.T
        ours.labels[0] = theirs["labels"][0, slots] @ kept.T
        for name in theirs.keys() & {"shares", "trust", "ceilings"}:
            own = getattr(ours, name)
            own[0] = np.where(kept.any(axis=1), theirs[name][0, slots] @ kept.T, own[0])
        ours.gram[0] = as_old @ theirs["gram"][0, slots] @ as_old.mT
        ours.squares[0] = np.einsum("sij,sj->si", as_old, theirs["squares"][0, slots])
        ours.square[0] = theirs["square"][0, slots]
        ours.errors[0] = theirs["errors"][0, slots]


@kernel
def stack(args: Arguments) -> None:
    """Fill in each query's forecast, width and shape, and learn from each label."""
    batch, stacks, work = args.batch, args.learnt, args.workspace
    priors, alone = batch.priors, len(batch.bands)
    for row in batch.rows[: batch.size[0].rows]:
        site = row.site
        for number in range(row.labels, row.end):
            query = batch.queries[number]
            if row.fresh and number == row.questions:
                _take_priors(priors, batch.bands, stacks, args.common.sums, row)
            gather(priors, batch.forecasts[number], query, work.forecasts)
            _spread(priors, stacks, row, query, work, batch.spreads[number])
            query.forecast = combine(priors, stacks, site, query.band, work.forecasts, query.width)
            if query.untried and query.shares:
                query.forecast = _as_newcomer(priors, work.forecasts, query.forecast)
            query.disagreement = _disagreement(priors, work.forecasts, query.forecast)
            if finite(query.reading):
                noise = _learn(priors, stacks, row, query.band, query, query.forecast, work)
                if args.log.sums.size and TINY < noise < np.inf:
                    _tally(priors, stacks.shares[site, query.band], query, noise, work, args.log.sums[site, query.band])
            if query.step == 1:
                for column in range(len(priors)):
                    work.forecasts[column] = np.nan if priors[column].shared else work.forecasts[column]
                query.alone = combine(priors, stacks, site, alone, work.forecasts, query.width)
                if finite(query.reading):
                    _learn(priors, stacks, row, alone, query, query.alone, work)


@kernel
def absorb(args: Arguments, visits: np.ndarray) -> None:
    for visit in visits:
        common.gather(args.common.sums[visit.common, visit.cohort], args.log.sums[visit.site], visit)


@helper
def _take_priors(priors: np.ndarray, bands: np.ndarray, stacks: Stacks, sums: np.ndarray, row: Record) -> None:
    """From the stated share to that of the flock's old sites, and for a newcomer on to that of its cohort."""
    site, newness = row.site, 1 / (1 + row.age / NEWCOMER_AGE)
    for slot in range(len(bands) + 1):
        if not is_taught(bands[slot % len(bands)], row.tick, row):
            continue
        shares, trust, labels = stacks.shares[site, slot], stacks.trust[site, slot], stacks.labels[site, slot]
        has_flock, step = row.common != common.NONE and slot < len(bands), bands[slot % len(bands)].middle
        for column, prior in enumerate(priors):
            if trust[column] and not has_flock:  # it keeps what it last had from its flock
                continue
            most = ceiling(prior, row.flock_rows if prior.shared else labels[column], step)
            found = most * share(prior, labels[column])
            if has_flock:
                found, trust[column] = _learnt(found, sums[row.common, common.PEERS, slot, column])
            if has_flock and row.cohort != common.PEERS:
                found += newness * (prior.newcomer - found)
                found, _ = _learnt(found, sums[row.common, row.cohort, slot, column])
            shares[column] = min(found, most)
            stacks.ceilings[site, slot, column] = most


@inline
def _learnt(stated: float, sums: np.ndarray) -> tuple[float, float]:
    """The share, and how far it is known."""
    evidence = max(sums[SQUARE], 0.0) + STATED
    return min(max((sums[PRODUCT] + STATED * stated) / evidence, 0.0), 1.0), 1 - STATED / evidence


@inline
def _tally(
    priors: np.ndarray, shares: np.ndarray, label: Record, noise: float, work: Workspace, sums: np.ndarray
) -> None:
    before = np.nan
    for column in range(len(priors)):
        distance = work.forecasts[column] - before
        sums[column, PRODUCT] *= 1 - common.TALLY_RATE
        sums[column, SQUARE] *= 1 - common.TALLY_RATE
        if priors[column].kind != Kind.FORECAST or not finite(work.forecasts[column]):
            continue
        if finite(distance):
            sums[column, PRODUCT] += distance * (label.reading - before) / noise
            sums[column, SQUARE] += distance * distance / noise
        before = mixed(before, work.forecasts[column], shares[column])


@inline
def gather(priors: np.ndarray, forecasts: np.ndarray, query: Record, out: np.ndarray) -> None:
    """The members' forecasts, with any recurring event put back."""
    for column in range(len(priors)):
        forecast = forecasts[column] * query.factor
        if priors[column].kind == Kind.INPUT or not finite(forecast):
            out[column] = np.nan
        elif priors[column].kind == Kind.CORRECTION:
            out[column] = forecast
        else:
            out[column] = max(forecast + query.offset, query.floor)


@helper
def combine(priors: np.ndarray, stacks: Stacks, site: int, slot: int, forecasts: np.ndarray, width: float) -> float:
    """A member that has had no label yet takes its prior share of the others' mean. If all abstain, it is zero."""
    weights, labels, shares = stacks.weights[site, slot], stacks.labels[site, slot], stacks.shares[site, slot]
    mean, correction = _robust_mean(priors, weights, labels, forecasts, REACH * width), 0.0
    for column in range(len(priors)):
        forecast = forecasts[column]
        if not finite(forecast):
            continue
        if priors[column].kind == Kind.CORRECTION:
            correction += forecast * (weights[column] if labels[column] else shares[column])
        elif not labels[column]:
            mean = mixed(mean, forecast, shares[column])
    return mean + correction if finite(mean) else 0.0


@inline
def _suits_newcomers(prior: Record) -> bool:
    return prior.newcomer > prior.young


@inline
def _as_newcomer(priors: np.ndarray, forecasts: np.ndarray, mean: float) -> float:
    """A site's weights say nothing of its first promotion, so it leans on the members that a newcomer does."""
    for prior, forecast in zip(priors, forecasts):  # noqa: B905  # Numba has no `strict`
        if _suits_newcomers(prior) and finite(forecast):
            mean = mixed(mean, forecast, prior.newcomer - prior.share)
    return mean


@inline
def _robust_mean(
    priors: np.ndarray, weights: np.ndarray, labels: np.ndarray, forecasts: np.ndarray, reach: float
) -> float:
    """The centre of a Cauchy distribution, by reweighting. So a member that is far from the others has no pull."""
    mean = np.nan
    for _ in range(PASSES if reach > 0 else 1):
        origin, total, mass = mean, 0.0, 0.0
        for column in range(len(priors)):
            if finite(forecasts[column]) and priors[column].kind == Kind.FORECAST and labels[column]:
                origin = origin if finite(origin) else forecasts[column]  # so that a huge level costs no digits
                weight, distance = weights[column] + SLIGHT, forecasts[column] - origin
                weight /= 1 + min((distance / reach) ** 2, 1 / SLIGHT) if finite(mean) else 1.0
                total += weight * distance
                mass += weight
        mean = origin + total / mass if mass else np.nan
    return mean


@inline
def _spread(
    priors: np.ndarray, stacks: Stacks, row: Record, query: Record, work: Workspace, spreads: np.ndarray
) -> None:
    """The mean of the members' quantiles about their own forecasts. Those with smaller errors count for more.

    The member that newcomers lean on narrows with the level, even on a holiday. Of old sites, that suits only
    sparse counts.
    """
    gram, shares, forecasts = stacks.gram[row.site, query.band], stacks.shares[row.site, query.band], work.forecasts
    first, left, mass = -1, 1.0, 0.0
    query.spread_from = np.nan
    for column in range(len(priors) - 1, -1, -1):
        is_heard = row.cohort != common.PEERS or query.sparse or not _suits_newcomers(priors[column])
        if priors[column].spread and is_heard and finite(forecasts[column]):
            weight = (left * shares[column] + SLIGHT) / (gram[column, column] + EVEN) ** 2
            left *= 1 - shares[column]
            mass += weight
            if first < 0:
                first = column
                query.spread_from = forecasts[column]
            query.spread_from += weight / mass * (forecasts[column] - query.spread_from)
            for level in range(len(LEVELS)):  # the first one's row gathers the mean
                spreads[first, level] += weight / mass * (spreads[column, level] - spreads[first, level])
    width = 0.0
    for level in range(len(LEVELS) if mass else 0):
        width += MASS[level] * abs(spreads[first, level])
    query.width = width * query.factor
    for level in range(len(LEVELS)):
        query.shape[level] = spreads[first, level] / width if width > 0 else 0.0


@inline
def _disagreement(priors: np.ndarray, forecasts: np.ndarray, mean: float) -> float:
    """The members' mean distance from the stack."""
    distance = count = 0.0
    for column, forecast in enumerate(forecasts):
        if priors[column].share and priors[column].kind == Kind.FORECAST and finite(forecast):
            distance += abs(forecast - mean)
            count += 1
    return distance / max(count, 1.0)


@helper
def _learn(
    priors: np.ndarray, stacks: Stacks, row: Record, slot: int, label: Record, forecast: float, work: Workspace
) -> float:
    """Returns the variance by which the label's errors were divided."""
    site = row.site
    weights, labels, gram = stacks.weights[site, slot], stacks.labels[site, slot], stacks.gram[site, slot]
    error, errors, scatter = forecast - label.reading, work.errors, 0.0
    for column in range(len(priors)):
        said = work.forecasts[column]
        if not finite(said):
            errors[column] = _abstainer_error(priors[column], labels[column], label, error)
            continue
        if not labels[column]:
            _admit(priors, weights, column, stacks.shares[site, slot, column])
        labels[column] += 1
        if priors[column].kind == Kind.CORRECTION:
            errors[column] = said
            scatter += said * said
        else:
            errors[column] = said - label.reading
            scatter += weights[column] * (said - forecast) ** 2

    # Dividing by the recent errors lets calm and wild stretches count alike. Those of a far step overlap, so each says
    # less; only in a random walk do all `step` of them.
    before = stacks.square[site, slot] if stacks.errors[site, slot] > 1 else error * error
    stacks.errors[site, slot] += 1
    stacks.square[site, slot] = towards(stacks.square[site, slot], error * error, RECENT, stacks.errors[site, slot])
    square = least = stacks.square[site, slot]
    for column in range(len(priors)):
        if priors[column].kind == Kind.FORECAST:
            own = towards(stacks.squares[site, slot, column], errors[column] ** 2, RECENT, stacks.errors[site, slot])
            stacks.squares[site, slot, column] = own
            least = min(least, own)
    overlap = np.sqrt(max(label.step / row.thinning, 1.0))
    usual, influence = (before, SPARSE_INFLUENCE) if label.sparse else (square, INFLUENCE)
    noise = overlap * (usual + (error * error + scatter) / influence)
    farthest = np.sqrt(influence * noise / overlap)  # or one member that is far off would drown what the rest show
    for column in range(len(priors)):
        if priors[column].kind == Kind.FORECAST:
            errors[column] = error + clip(errors[column] - error, farthest)
    if TINY < noise < np.inf:
        # Where one member has lately done far better than the stack, what went before no longer holds.
        behind = square / least if square > least else 1.0  # both are zero while the stack has been exact
        kept = 1 - min(max(RATE / np.sqrt(overlap) * behind**2, common.AGEING / (label.age + label.step)), FASTEST)
        for i in range(len(priors)):
            scaled = errors[i] / noise
            for j in range(len(priors)):
                gram[i, j] = kept * gram[i, j] + scaled * errors[j]
    for column in range(len(priors)):
        work.confidence[column] = priors[column].confidence + LEARNT * stacks.trust[site, slot, column]
    solve(priors, weights, stacks.shares[site, slot], stacks.ceilings[site, slot], gram, work)
    return noise


@inline
def _abstainer_error(prior: Record, labels: float, label: Record, stack_error: float) -> float:
    if prior.kind == Kind.CORRECTION:
        return 0.0
    if prior.spread and not labels and finite(label.spread_from):
        return label.spread_from - label.reading  # a network that has never spoken must not get the stack's record
    return stack_error


@inline
def _admit(priors: np.ndarray, weights: np.ndarray, column: int, first: float) -> None:
    """Give a member its first weight."""
    others = 0.0
    for other in range(len(priors)):
        if priors[column].kind == priors[other].kind == Kind.FORECAST:
            others += weights[other]
            weights[other] *= 1 - first
    weights[column] = first if others or priors[column].kind == Kind.CORRECTION else 1.0
