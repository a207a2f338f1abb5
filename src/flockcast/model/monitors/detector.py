"""Whether a site has ever done such a thing.

Four signals are each averaged over 1, 4, 16 and 64 rows. A mean is unusual once it is both several standard deviations
from its usual value and beyond its own record. The first test keeps ordinary noise quiet, and the second a site whose
spikes are its habit.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, clip, finite, floats, towards

ERROR = 0  # the reading less its forecast: spikes, and the start of a shift
LEVEL = 1  # the reading itself
DEPARTURE = 2  # the reading less the baseline: a missing peak, a shift or a drift
NOISE = 3  # the square root of the error's size

SPANS = np.array([1, 4, 16, 64])
RATES = 2 / (SPANS + 1)  # of exponential means with those spans
DEVIATIONS = np.array(  # by signal and span
    [
        [5.0, 5.0, 5.0, 5.0],
        [4.5, 3.5, 3.0, 3.0],
        [5.0, 5.0, 5.0, 5.0],
        [np.inf, np.inf, 4.5, 2.5],
    ]
)
MARGINS = np.array([0.1, 0.05, 0.2, 0.1])  # by signal: how far past its record, as a share of the range between records
# Known covariates explain a signal, unless the forecast has also erred that way, by so many standard deviations.
SURPRISES = np.array(
    [
        [0.0, 0.0, 0.0, 0.0],
        [3.5, 3.5, 3.5, 3.5],
        [4.0, 4.0, 2.5, 2.0],
        [0.0, 0.0, 0.0, 0.0],
    ]
)

# The level must also have moved so many standard deviations of the errors' mean, or independent noise would pass.
CHANCE = 4.5
NOISE_CHANGE = 0.4  # of its usual value, the least by which the noise must move: errors double, or fall to a third
MEMORY = 1000  # rows, of a mean's usual value and spread
CLIP = 4.0  # spreads, the most that one row counts for in those
FADING = 15_000  # rows in which a record falls most of the way back
GROWTH = 0.7  # of the range, the most that one incident adds to a record, so that the next like it is found too
VAST = 3.0  # ranges beyond its record. A like error that comes again is routine, as a disk's clearing is,
ROUTINE = 2.0  # and the records then grow by so many times what it added
YOUNG = 30  # rows. Until well past them a margin is wider, as records still fall often
HOLD = 0.75  # the score down to which a slow mean keeps open the episode that it raised
SLOW = 16  # the least span of such a mean
RESOLUTION = 1e-6  # of the reading, under which a change is rounding

MEAN = floats(
    "rows",
    "fractions",  # how many of the signal's values were not whole numbers
    "value",
    "usual",
    "spread",  # the mean distance of the value from the usual
    "high",  # the records,
    "low",
    "peak",  # and the extremes since they were reviewed
    "trough",
)


class Sensitivity(NamedTuple):
    """Factors on DEVIATIONS and MARGINS."""

    deviations: float
    margins: float


SENSITIVITIES = {"low": Sensitivity(1.3, 4.0), "normal": Sensitivity(1.0, 1.0), "high": Sensitivity(0.85, 0.4)}


def blank() -> np.ndarray:
    """One site's means, by signal and span."""
    means = np.zeros((1, *DEVIATIONS.shape), MEAN)
    means["high"] = means["peak"] = -np.inf
    means["low"] = means["trough"] = np.inf
    return means


@helper
def average(means: np.ndarray, signals: np.ndarray, suspect: bool) -> None:
    """Bring the means up to this row. A signal that is NaN is passed over. A suspect one enters no longer mean."""
    for signal in range(len(means)):
        for slot in range(1 if suspect else len(SPANS)):
            if finite(signals[signal]):
                mean, rate = means[signal, slot], RATES[slot]
                mean.rows += not suspect
                mean.fractions += not suspect and signals[signal] != np.floor(signals[signal])
                plain = slot == 0 or mean.rows <= 1
                mean.value = signals[signal] if plain else towards(mean.value, signals[signal], rate, mean.rows)


@helper
def judge(
    means: np.ndarray, signals: np.ndarray, sensitivity: Sensitivity, excuse: float, ongoing: bool, found: Record
) -> None:
    """Describe in `found` the shortest mean that is past its threshold. If none is, its score is at most 1.

    `excuse` multiplies SURPRISES. While an episode is `ongoing` they do not apply, but a mean that only remembers it
    does not count.
    """
    rise, fall = _surprises(means)
    found.score = 0.0
    for slot in range(len(SPANS)):
        if found.score > 1:
            break
        for signal in range(len(means)):
            mean = means[signal, slot]
            rising = mean.value > mean.usual
            surprise = rise if rising else fall
            excused = _is_fading(means[signal], slot) if ongoing else surprise < excuse * SURPRISES[signal, slot]
            excused |= signal == ERROR and _is_the_forecasts_fault(means, signals, slot)
            score = score_of(means, signal, slot, sensitivity)
            if score > found.score and finite(signals[signal]) and not excused:
                found.score = score
                found.signal = signal
                found.span = SPANS[slot]
                found.value = mean.value
                found.usual = mean.usual
                found.bound = (mean.high if rising else mean.low) if signal == LEVEL else usual_size(mean)


@helper
def holds(means: np.ndarray, sensitivity: Sensitivity, incident: Record) -> bool:
    """Whether the slow mean that raised an incident is still near its threshold, as it is all through a drift."""
    for signal in range(len(means)):
        for slot in range(len(SPANS)):
            if signal == incident.signal != LEVEL and SPANS[slot] == incident.span >= SLOW:
                return score_of(means, signal, slot, sensitivity) > HOLD and not _is_fading(means[signal], slot)
    return False


@helper
def score_of(means: np.ndarray, signal: int, slot: int, sensitivity: Sensitivity) -> float:
    """The mean's distance from its usual value, over that of its threshold."""
    mean, size = means[signal, slot], max(abs(means[LEVEL, 0].value), abs(means[LEVEL, 0].usual))
    if not (mean.high >= mean.low and finite(DEVIATIONS[signal, slot]) and size > 0):
        return 0.0
    record = mean.high - mean.usual if mean.value > mean.usual else mean.usual - mean.low
    margin = sensitivity.margins * MARGINS[signal] + (YOUNG / mean.rows) ** 2
    deviations = sensitivity.deviations * DEVIATIONS[signal, slot] * (1 + SPANS[slot] / mean.rows)
    threshold = max(record + margin * (mean.high - mean.low), deviations * _deviation(mean))
    if signal == LEVEL:
        threshold = max(threshold, sensitivity.deviations * CHANCE * _deviation(means[ERROR, slot]))
    elif signal == NOISE:
        threshold = max(threshold, sensitivity.deviations * NOISE_CHANGE * mean.usual)
    if signal != LEVEL:
        threshold *= _growth(means)
    if signal == NOISE:
        threshold += np.sqrt(RESOLUTION * size)
    else:
        counts = mean.high > mean.low and not means[LEVEL, 0].fractions
        threshold += RESOLUTION * size + counts * RATES[slot]  # by one more, since small counts have long tails
    return abs(mean.value - mean.usual) / threshold


@helper
def remember(means: np.ndarray, signals: np.ndarray, warm: bool, unusual: bool) -> None:
    """Count the means' present values towards what is usual, and towards the next review of the records."""
    for signal in range(len(means)):
        for slot in range(len(SPANS)):
            if not finite(signals[signal]):
                continue
            mean = means[signal, slot]
            if mean.rows > SPANS[slot] / 2:
                mean.peak, mean.trough = max(mean.peak, mean.value), min(mean.trough, mean.value)
            if unusual and signal == DEPARTURE:  # the baseline has not learnt this row either
                continue
            gap = clip(mean.value - mean.usual, limit(mean, warm))
            mean.usual = towards(mean.usual, mean.usual + gap, 1 / MEMORY, mean.rows)
            if mean.rows > 1:
                mean.spread = towards(mean.spread, abs(gap), 1 / MEMORY, mean.rows)


@helper
def forget(means: np.ndarray) -> None:
    """Take an episode that has ended out of the slow means, which would otherwise raise it again."""
    for signal in range(len(means)):
        for slot in range(len(SPANS)):
            if SPANS[slot] >= SLOW:
                means[signal, slot].value = means[signal, slot].usual


@helper
def recentre(means: np.ndarray) -> float:
    """Take a lasting departure out of its means. Returns it, for the baseline to take in."""
    amount = means[DEPARTURE, -1].value - means[DEPARTURE, -1].usual
    for mean in means[DEPARTURE]:
        mean.value -= amount
    return amount


@inline
def vast_error(means: np.ndarray) -> float:
    """The largest error since the last review, if it was vast, or else 0."""
    mean = means[ERROR, 0]
    rise, fall = mean.peak - mean.high, mean.low - mean.trough
    if not max(rise, fall) > VAST * (mean.high - mean.low) > 0:
        return 0.0
    return mean.peak if rise > fall else mean.trough


@helper
def review(means: np.ndarray, rows: float, wholly: bool, adopts: bool, routine: bool) -> None:
    """Move the records towards the extremes of the last `rows` rows.

    They grow by at most GROWTH, unless `wholly`. A site that `adopts` a change takes its level and noise whole.
    """
    for signal in range(len(means)):
        whole = wholly or routine or (adopts and signal in (LEVEL, NOISE))
        times = ROUTINE if routine and signal != LEVEL else 1.0
        for mean in means[signal]:
            if mean.peak < mean.trough:
                continue
            most = np.inf if whole or not mean.high > mean.low else GROWTH * (mean.high - mean.low)
            mean.high = _reviewed(mean.high, mean.peak, most, times, rows)
            mean.low = -_reviewed(-mean.low, -mean.trough, most, times, rows)
            mean.peak, mean.trough = -np.inf, np.inf


@inline
def usual_size(mean: Record) -> float:
    """What the mean stays within on about 19 rows in 20."""
    return abs(mean.usual) + 2 * _deviation(mean)


@inline
def limit(mean: Record, warm: bool) -> float:
    """The most that one row may count for."""
    return CLIP * mean.spread if warm and mean.spread > 0 and mean.rows > YOUNG else np.inf


@inline
def _deviation(mean: Record) -> float:
    """The standard deviation of a normal distribution with that spread."""
    return 1.25 * mean.spread


@inline
def _growth(means: np.ndarray) -> float:
    """How much larger errors are to be expected, where a positive series has grown past its usual level."""
    level = means[LEVEL, -1]
    return min(max(level.value / level.usual, 1.0), 2.0) if means[LEVEL, 0].low > 0 else 1.0


@inline
def _is_the_forecasts_fault(means: np.ndarray, signals: np.ndarray, slot: int) -> bool:
    """Whether a baseline that is usually about as good came far nearer, as when the forecast echoes an incident."""
    error, departure = means[ERROR, slot], means[DEPARTURE, slot]
    comparable = finite(signals[DEPARTURE]) and means[DEPARTURE, 0].spread < 2 * means[ERROR, 0].spread
    return comparable and abs(departure.value) < abs(error.value) / 2


@inline
def _is_fading(means: np.ndarray, slot: int) -> bool:
    """Whether one signal's last few rows are under half as far out as its slow mean."""
    mean, recent = means[slot], means[1]
    return SPANS[slot] >= SLOW and (recent.value - mean.usual) / (mean.value - mean.usual) < 0.5


@inline
def _reviewed(record: float, peak: float, most: float, times: float, rows: float) -> float:
    if peak <= record:
        return record + rows / FADING * (peak - record)
    return record + min(times * (peak - record), most) if finite(record) else peak


@inline
def _surprises(means: np.ndarray) -> tuple[float, float]:
    """How far the errors' means have risen and fallen at most, in standard deviations."""
    rise, fall = 0.0, 0.0
    for mean in means[ERROR]:
        deviations = (mean.value - mean.usual) / (_deviation(mean) + 1e-300)
        rise, fall = max(rise, deviations), max(fall, -deviations)
    return rise, fall
