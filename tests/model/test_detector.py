"""The detector's kernels, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from incidents import KNOWN, clean, with_incident

from flockcast import Forecaster
from flockcast.model.design import Covariate, Design
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors import baseline, detector, tracker
from flockcast.model.monitors.detector import DEVIATIONS, MARGINS, SPANS
from flockcast.model.rows import Rows
from flockcast.options.model import Outputs
from flockcast.readings.calendar.dates import Dates


def twin(readings, forecasts, period):
    """The (raised, ended, score) of each episode, for a site with no covariate and no missing or suspect reading.

    No episode may interrupt another.
    """
    rows, value, usual, spread = np.zeros((4, 4, 4))
    high, peak, low, trough = (np.full((4, 4), sign * np.inf) for sign in (-1, -1, 1, 1))
    profile, times, visits = np.zeros((3, period))
    squares = products = slope = 0.0
    episodes, cause, quiet, unreviewed, adoptions = [], None, 0, 0, 0
    for row in range(tracker.SETTLING, len(readings)):
        reading, error = readings[row], readings[row] - forecasts[row]
        phase, warm = row % period, row >= tracker.SETTLING + 2 * period
        since = row - times[phase]
        departure = reading - profile[phase] - slope * since if visits[phase] else np.nan
        signals = np.array([error, reading, departure, abs(error) ** 0.5])
        on = np.isfinite(signals)
        rows[on] += 1
        value[on] += np.maximum(2 / (SPANS + 1), 1 / rows[on]) * (signals[on, None] - value[on])

        record = np.where(value > usual, high - usual, usual - low)
        beyond = record + (MARGINS[:, None] + (detector.YOUNG / rows) ** 2) * (high - low)
        far = DEVIATIONS * (1 + SPANS / rows) * 1.25 * spread
        rounding = (detector.RESOLUTION * max(abs(reading), abs(usual[1, 0]))) ** np.array([[1], [1], [1], [0.5]])
        threshold, is_open = np.maximum(beyond, far), cause is not None
        threshold[1] = np.maximum(threshold[1], detector.CHANCE * 1.25 * spread[0])
        threshold[3] = np.maximum(threshold[3], detector.NOISE_CHANGE * usual[3])
        threshold[[0, 2, 3]] *= np.clip(value[1, 3] / usual[1, 3], 1, 2)
        fading = is_open & (SPANS >= detector.SLOW) & ((value[:, [1]] - usual) / (value - usual) < 0.5)
        scores = np.where((high >= low) & ~fading, abs(value - usual) / (threshold + rounding), 0)
        scores[0] *= ~((spread[2, 0] < 2 * spread[0, 0]) & (abs(value[2]) < abs(value[0]) / 2))
        unusual = warm and scores.max() > 1
        holds = is_open and cause[0] != detector.LEVEL and cause[1] >= 2 and scores[cause] > detector.HOLD

        limit = np.where(warm & (spread > 0) & (rows > detector.YOUNG), detector.CLIP * spread, np.inf)
        if not unusual:
            step = slope * since + np.clip(departure, -limit[2, 0], limit[2, 0]) if visits[phase] else reading
            if visits[phase]:
                kept = 1 - 1 / baseline.REGRESSION_MEMORY
                squares, products = kept * squares + since**2, kept * products + since * step
                slope = products / squares
            visits[phase] += 1
            profile[phase] += max(period / baseline.MEMORY, 1 / visits[phase]) * step
            times[phase] += max(period / baseline.MEMORY, 1 / visits[phase]) * since
        peak, trough = np.where(rows > SPANS / 2, [np.maximum(peak, value), np.minimum(trough, value)], [peak, trough])
        gap, rate = np.clip(value - usual, -limit, limit), np.maximum(1 / detector.MEMORY, 1 / rows.clip(1))
        rate[2] *= not unusual
        usual += rate * gap
        spread += (rows > 1) * rate * (abs(gap) - spread)

        unreviewed += 1
        if not warm or unreviewed >= (tracker.ADOPTION if unusual or is_open else tracker.REVIEW):
            adoptions = adoptions + 1 if unreviewed >= tracker.ADOPTION else 0
            if adoptions:
                lasting = value[2, 3] - usual[2, 3]
                value[2], profile = value[2] - lasting, profile + lasting
            whole = np.array([[adoptions > 1], [adoptions > 0]] * 2) | (not warm)
            most = np.where(~whole & (high > low), detector.GROWTH * (high - low), np.inf)
            fade, seen = unreviewed / detector.FADING, peak >= trough
            high = np.where(seen, np.where(peak > high, np.fmin(peak, high + most), high + fade * (peak - high)), high)
            low = np.where(seen, np.where(trough < low, np.fmax(trough, low - most), low + fade * (trough - low)), low)
            peak[:], trough[:], unreviewed = -np.inf, np.inf, 0

        quiet = 0 if unusual or holds else quiet + 1
        if is_open and quiet >= period:
            episodes[-1][1], cause = row, None
            value[:, 2:] = usual[:, 2:]
        if unusual and not is_open:
            slot = np.argmax(scores.max(axis=0) > 1)
            cause = scores[:, slot].argmax(), slot
            episodes.append([row, np.nan, scores[cause]])
    return np.array(episodes)


def observed(design, readings, covariates):
    sites = Sites(resolve(design), Outputs())
    sites.add(["a"])
    panel = sites.lay_out({"a": Rows(0, readings, covariates)})
    issued = sites.observe_panel(panel, panel.runs)
    issued.verdicts["alert"], issued.verdicts["suspect"] = -1, 0
    own = tracker.Tracker(design, Outputs())
    own.observe(own.blank, panel._replace(dates=Dates(None).span(0, len(readings) + 1)), issued)
    return own, issued.verdicts["forecast"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["drift", "more noise", "shift"])
def test_the_kernel_is_its_twin(kind):
    readings = with_incident(clean(1, 2400, weather=False), kind, 1400)[0]["y"].to_numpy(copy=True)
    readings[[500, 900]] += 40
    own, forecasts = observed(Design(1, (24,)), readings, np.empty((len(readings), 0)))
    news = pd.DataFrame(np.concatenate(own.take_news())).groupby("raised", as_index=False).last()
    found = news.assign(ended=news["ended"].mask(news["is_open"]))[["raised", "ended", "score"]]
    assert len(found) >= 2
    np.testing.assert_allclose(found, twin(readings, forecasts, 24), rtol=1e-6)


def test_the_baseline_regresses_as_least_squares_does():
    table = clean(2, 1500)
    readings, temperature = table["y"].to_numpy() + 30 * table["holiday"].to_numpy(), table[["temperature"]].to_numpy()
    own, _ = observed(Design(1, (24,), (Covariate("temperature", known=True),)), readings, temperature)
    gram, weights = own.blank.baseline.gram[0], own.blank.baseline.weights[0]
    np.testing.assert_allclose(weights, np.linalg.solve(gram[:, :-1], gram[:, -1]), atol=0.01)

    readings = 3 * temperature[:, 0] + 0.1 * table.index.to_numpy()
    own, _ = observed(Design(1, (24,), (Covariate("temperature", known=True),)), readings, temperature)
    np.testing.assert_allclose(own.blank.baseline.weights[0], [3, 0, 0.1], atol=0.01)


def test_memory_is_flat():
    model, sizes = Forecaster(known=KNOWN), []
    for part in np.split(np.arange(3000), 3):
        model.learn_many(clean(0, 3000).drop(columns="noise").iloc[part])
        sizes.append(len(model.to_bytes()))
    assert max(sizes) - min(sizes) < 1000
