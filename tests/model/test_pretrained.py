"""The pre-trained network: against plain NumPy, against exact answers, and on series that are hard to be sane on."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from watching import Watched

from flockcast.errors import InputError
from flockcast.kernels.levels import LEVELS
from flockcast.model.design import Design
from flockcast.model.members import pretrained
from flockcast.model.members.pretrained import memory, network
from flockcast.model.members.pretrained.memory import MARKS, PLAIN, SEASONAL, SHOWN
from flockcast.storage import arrays

POINT, LOWER, MEDIAN, UPPER = 0, *(1 + LEVELS.tolist().index(level) for level in (0.05, 0.5, 0.95))


class Network(Watched):
    """With the network as its only member."""

    def __init__(self, seasons=(), horizon=12):
        super().__init__(Design(horizon, seasons), [pretrained.on_readings])
        self.memory = self.stage("pretrained").past.memory
        self.sites.hook("pretrained", lambda batch, queue: setattr(self, "queue", queue))

    def walk(self, readings, cutoffs=None):
        """The forecast and its quantiles after each reading, or after the last few. Where it abstains, they are 0."""
        asked = np.arange(len(readings)) >= len(readings) - (cutoffs or len(readings))
        made = self.run(readings, asked=asked)
        wanted = made.asks & (made.queries["cutoff"] >= self.tick - asked.sum())
        points = made.forecasts[wanted]
        quantiles = np.nan_to_num(np.hstack([points, points + made.spreads[wanted, 0]]), posinf=np.inf, neginf=-np.inf)
        return quantiles.reshape(asked.sum(), self.design.horizon, -1)

    def last(self, readings):
        return self.walk(readings, 1)[0]


def daily(length, seed=0):
    """A daily cycle of amplitude 10 about 50, in noise of 1."""
    return 50 + 10 * np.sin(np.arange(length) * np.pi / 12) + np.random.default_rng(seed).normal(size=length)


def gappy(length):
    readings = daily(length)
    readings[np.random.default_rng(1).random(length) < 0.1] = np.nan
    readings[100:140] = np.nan
    return readings


def covered(forecasts, truth):
    return np.mean((forecasts[..., LOWER] <= truth) & (truth <= forecasts[..., UPPER]))


def rmse(forecasts, truth):
    return np.sqrt(np.mean((forecasts[..., POINT] - truth) ** 2))


@pytest.mark.parametrize("horizon", [1, 2, 5, 24])
def test_the_network_against_numpy(horizon):
    """From the kernel's own inputs, the forecast at the last step."""
    layers = np.load(files(pretrained) / f"{pretrained.WEIGHTS}.npz", allow_pickle=False)
    layers = {name: layer.astype(float) for name, layer in layers.items()}

    def dense(name, *inputs):
        return np.concatenate([*inputs, [1]]) @ layers[name]

    site, row = Network((4, 24), horizon), horizon - 1
    for reading in gappy(160):
        made, queue = site.last([reading])[-1], site.queue
        entry = queue.steps[row]
        lead, step = queue.lead_inputs[entry["lead"]], queue.step_inputs[row]
        wide = dense("cutoff", queue.cutoff_inputs[0]) + dense("lead", lead) + dense("step", step)
        outputs = dense("outputs", dense("narrow", wide.clip(0)).clip(0))
        sizes = np.cumsum([SHOWN, SHOWN, 12, 3, MARKS])
        factors, coefficients, gaps, (width, shift, skew), leans, _ = np.split(outputs, sizes)
        point = np.average(queue.distances[row], weights=lead[:SHOWN] ** 2 * np.exp(factors.clip(-12, 12)))
        point += 0.1 * coefficients @ step[:SHOWN] + 0.3 * shift
        ladder = np.cumsum([0, *(network.NORMAL_GAPS * np.exp(gaps))])
        quantiles = point + 0.1 * leans @ step[-MARKS:] + np.exp(width) * (0.3 * skew + ladder - ladder[network.MEDIAN])
        assert (made - entry["consensus"]) / entry["scale"] == pytest.approx([point, *quantiles], rel=2e-4, abs=2e-3)


def smoothed(values, rate):
    """The moving average after each value: a plain mean at first."""
    means = [values[0]]
    for count, value in enumerate(values[1:], 2):
        means.append(means[-1] + max(rate, 1 / count) * (value - means[-1]))
    return np.array(means)


def by_phase(values, season, rate):
    return (
        pd.Series(values).groupby(np.arange(len(values)) % season).transform(lambda v: smoothed(list(v), rate)).values
    )


def holt(values, span):
    """The level and the slope: least squares at first, and then with the gains that it had reached."""
    slope, level = np.polyfit(np.arange(1 - len(values[:span]), 1), values[:span], 1)
    for value in values[span:]:
        error = (value - level - slope) / (span * (span + 1))
        level, slope = level + slope + error * (4 * span - 2), slope + error * 6
    return level, slope


def twin_growth(y, step):
    """For under 50 values, all of them positive."""
    drift = scatter = 0.0
    for count, change in enumerate(np.diff(y), 1):
        news = np.clip(change - drift, -2.5 * scatter, 2.5 * scatter) if count > 10 else change - drift
        drift, scatter = drift + news / count, scatter + max(0.04, 1 / count) * (abs(news) - scatter)
    logarithms = np.log(y)
    (level, slope), (long_level, long_slope) = holt(logarithms, 10), holt(logarithms, 40)
    sizes = [y[0], *(np.exp(holt(logarithms[:end], 10)[0]) for end in range(2, len(y)))]
    weights = (1 - 1 / 40) ** np.arange(len(sizes))[::-1].clip(max=len(sizes) - 40)
    bend, free_rate = np.polyfit(sizes, np.diff(logarithms), 1, w=np.sqrt(weights))
    ceiling = -free_rate / bend
    size, *ahead = (
        y[-1] * min(np.exp(rise), 1 + abs(rise))
        for rise in np.array([level, level + slope * step, long_level + long_slope * step]) - logarithms[-1]
    )
    verhulst = ceiling / (1 + (ceiling / size - 1) * np.exp(-free_rate * step))
    return [y[-1] + drift * step, *ahead, min(verhulst, size * (1 + free_rate * max(1 - size / ceiling, 0) * step))]


def twin_guesses(y, season, step):
    """Every guess at a step within the season, from the whole history at once."""
    changes, last, then = np.diff(y), y[-1], step - 1 - season
    plain = [last, y[-2], *(smoothed(y, rate)[-1] for rate in (0.5, 0.25, 0.1, 0.03, 0.003))]
    for rate, damping in (0.35, 0.25), (0.08, 0.03), (0.01, 0):
        plain.append(last + smoothed(changes, rate)[-1] * step / (1 + damping * (step - 1)))
    intercept, slope = holt(y, 10)
    plain.append(intercept + slope * step / (1 + 0.04 * (step - 1)))
    plain.append(np.polyval(np.polyfit(np.arange(len(y)), y, 1), len(y) - 1 + step))  # under 50 values
    plain += twin_growth(y, step)

    def over(profile, rate):
        return smoothed(y[season:] - profile[:-season], rate)[-1]

    def growth(profile, rate):
        level = smoothed(y[season:], rate)[-1] + softening
        return level / (level - over(profile, rate))

    variance = np.mean((y[1:] - smoothed(y, 0.003)[:-1]) ** 2)
    softening = 0.1 * (np.sqrt(variance) + 0.1 * np.sqrt(np.mean(changes**2)))
    fast, slow = by_phase(y, season, 0.3), by_phase(y, season, 0.06)
    usual = by_phase(changes, season, 0.06)
    path, trend = usual[-season:][:step].sum(), usual[-season:].mean() * step
    adjusted = np.cumsum([0, *(changes[season:] - usual[:-season])])
    excess, slow_excess = (adjusted[-1] - smoothed(adjusted, rate)[-1] for rate in (0.4, 0.12))
    seasonal = [
        *(y[then], y[then] + last - y[-1 - season], y[then] + over(y, 0.2), y[then - season]),
        *(np.median(y[then::-season][:3]), fast[then], fast[then] + over(fast, 0.3)),
        *(
            slow[then],
            slow[then] + over(slow, 0.15),
            slow[-season:].take(range(step - 3, step + 2), mode="wrap").mean(),
        ),
        *(last + by_phase(changes, season, 0.3)[-season:][:step].sum(), last + path, last + path - excess - trend / 2),
        *(last + path - slow_excess, last + path - slow_excess - trend),
        last + (path - trend) * growth(slow, 0.15) - excess + trend,
        *(slow[then] * growth(slow, 0.3), y[then] * growth(y, 0.15)),
    ]
    return np.array(plain + seasonal)


@pytest.mark.parametrize("step", [1, 4, 7])
def test_the_guesses_against_numpy(step):
    readings, site = daily(47) + np.arange(47) % 7, Network((7,), step)
    site.last(readings)
    assert site.queue.guesses[: PLAIN + SEASONAL] == pytest.approx(twin_guesses(readings, 7, step), rel=1e-4)


def test_the_errors_of_the_guesses_against_numpy():
    """At the lead of three steps, for the last value and the last season's. Later errors weigh more."""
    readings, site = 50 + np.random.default_rng(0).normal(size=70), Network((7,), 3)
    site.last(readings)
    errors = site.memory.skills[0, 1, memory.ERROR]
    for guess, misses in (0, readings[3:] - readings[:-3]), (PLAIN, (readings[7:] - readings[:-7])[3:]):
        assert errors[guess] == pytest.approx(np.average(misses**2, weights=np.arange(1, len(misses) + 1)))


@pytest.mark.parametrize("unit", [1e-12, 3.7, 1e97])
def test_the_unit_does_not_matter(unit):
    usual = Network((24,), 24).walk(gappy(300))
    np.testing.assert_allclose(Network((24,), 24).walk(unit * gappy(300)) / unit, usual, rtol=1e-4, atol=1e-3)


def test_a_huge_offset_with_a_tiny_spread():
    signal = daily(500)
    forecasts = (Network((24,), 1).walk(1e9 + 1e-3 * signal)[200:-1, 0] - 1e9) / 1e-3
    assert rmse(forecasts, signal[201:]) < 1.2
    assert 0.85 < covered(forecasts, signal[201:]) < 0.96
    usual = covered(Network((24,), 1).walk(1e3 + signal)[200:-1, 0] - 1e3, signal[201:])
    assert covered(forecasts, signal[201:]) == pytest.approx(usual, abs=0.02)


def test_a_forecast_depends_on_its_own_past_alone():
    """Not on later readings, on which forecasts were asked for, on a forgotten past, or on the horizon."""
    readings = gappy(300)
    expected = Network((24,), 24).walk(readings)[199]
    site = Network((24,), 24)
    site.walk(-daily(90, seed=3))
    site.sites.rewind("a")
    assert np.array_equal(site.last(readings[:200]), expected)
    assert np.array_equal(Network((24,), 24).last([np.nan, *readings[:200]]), expected)
    assert np.array_equal(Network((24,), 2).last(readings[:200]), expected[:2])


def test_the_first_readings():
    nothing, *forecasts = Network().walk([np.nan, 5, 10, 1])
    assert not nothing.any()
    for made in forecasts:
        assert 1 < made[0, UPPER] - max(made[0, LOWER], 0) < 30  # it is not trained on what the floor hides
        assert 1 < made[0, POINT] < 15


HARD = {
    "zeros": np.zeros(400),
    "constant": np.full(400, -7.0),
    "huge": 1e100 * np.sin(np.arange(400)),
    "tiny": 1e-300 * daily(400),
    "one spike": np.where(np.arange(400) == 300, 1e100, 0),
    "glitch": np.where(np.arange(400) == 300, 1e100, 1e-12 * daily(400)),
    "doubling": 2.0 ** np.arange(300),
    "one reading": [3, *[np.nan] * 400],
    "every other": np.where(np.arange(400) % 2, np.nan, daily(400)),
    "infinite": [1, 2, np.inf, -np.inf, 3],
}


@pytest.mark.parametrize("seasons", [(), (2,), (5, 7, 24, 168)])
@pytest.mark.parametrize("name", HARD)
def test_finite_and_ordered(name, seasons):
    forecasts = Network(seasons, 20).walk(HARD[name])
    assert np.isfinite(forecasts).all()
    assert (np.diff(forecasts[..., 1:]) >= 0).all()


def test_a_constant_stays():
    assert Network((24,)).last(np.full(200, 7.0))[:, [POINT, LOWER, UPPER]] == pytest.approx(7, abs=0.1)


def test_a_gap_keeps_the_phase_and_widens_the_band():
    readings = daily(600)
    forecasts = Network((24,), 1).walk([*readings[:500], *[np.nan] * 99])[499:, 0]
    assert rmse(forecasts, readings[500:]) < 1.5
    walk = np.cumsum(np.random.default_rng(0).normal(size=300))
    forecasts = Network((), 1).walk([*walk, *[np.nan] * 25])[:, 0]
    widths = forecasts[:, UPPER] - forecasts[:, LOWER]
    assert 3 < widths[-1] / widths[299] < 8  # √26 for a random walk


@pytest.mark.parametrize(("factor", "shift"), [(1, 1000), (1, -1e6), (1000, 0)])
def test_a_series_that_moves_far_away_starts_afresh(factor, shift):
    readings = daily(700)
    forecasts = Network((24,), 1).walk([*readings[:500], *(factor * readings[500:-1] + shift)], 150)[:, 0]
    assert rmse((forecasts - shift) / factor, readings[-150:]) < 1.5
    assert np.median(forecasts[:, UPPER] - forecasts[:, LOWER]) / factor < 6


def test_an_outage_that_reads_zero_does_not():
    site = Network((24,), 1)
    site.last([*1000 + daily(200), *np.zeros(24), *1000 + daily(24)])
    assert site.memory.series["steps"][0] == 248


def test_a_day_that_never_has_a_reading():
    week = np.resize([100, 110, 120, 130, 140, np.nan, 40], 7 * 20) + np.random.default_rng(0).normal(size=7 * 20)
    friday, saturday, _ = Network((7,), 2).walk(week, 3)
    assert [friday[1, POINT], saturday[0, POINT]] == pytest.approx([40, 40], abs=3)


@pytest.mark.parametrize("seasons", [(), (12,)])
def test_steady_growth_goes_on(seasons):
    assert Network(seasons).last(100 + 5 * np.arange(48))[-1, POINT] == pytest.approx(395, abs=2)
    noisy = 200 + 47 * np.arange(18) + np.random.default_rng(0).normal(0, 5, 18)
    assert Network(seasons).last(noisy)[-1, POINT] == pytest.approx(200 + 47 * 29, rel=0.05)


def test_a_peak_seen_three_times():
    month = np.arange(48)
    sales = 1000 + 5 * month + np.resize([0, 0, 0, 0, 0, 300, 1200, 0, 0, 0, 0, 0], 48)
    made = Network((12,)).last(sales[:36] + np.random.default_rng(0).normal(0, 30, 36))
    assert made[:, POINT] == pytest.approx(sales[36:], abs=90)
    assert np.median(made[:, UPPER] - made[:, LOWER]) < 250


def test_the_seasons_that_matter_are_found_among_four():
    time, rng = np.arange(1500), np.random.default_rng(0)
    readings = 10 * rng.normal(size=11)[time % 11] + 10 * rng.normal(size=30)[time % 30] + rng.normal(size=1500)
    assert rmse(Network((4, 7, 11, 30), 1).walk(readings[:-1], 300)[:, 0], readings[-300:]) < 4  # either alone: 10


def test_a_long_run_and_a_long_horizon():
    readings = daily(21_000)
    site = Network((24, 168), 1000)
    made = site.last(readings[:20_000])
    assert rmse(made, readings[20_000:]) < 1.3
    assert covered(made, readings[20_000:]) > 0.85
    assert (made[:, UPPER] - made[:, LOWER]).max() < 10


def test_sizes():
    assert sum(array.nbytes for array in arrays.leaves(memory.blank(24, (24, 168)))) < 60_000
    assert len((files(pretrained) / f"{pretrained.WEIGHTS}.npz").read_bytes()) < 1_000_000


def test_unknown_weights_are_refused():
    with pytest.raises(InputError, match="no pre-trained weights named"):
        network.load("../lstm-0")
