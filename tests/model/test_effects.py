"""The effects, driven as the core drives them, against a NumPy twin and series whose effects are known."""

import numpy as np
import pandas as pd
import pytest
from watching import Watched

from flockcast.kernels import kalman
from flockcast.model.design import Covariate, Design
from flockcast.model.driver.explaining import explain
from flockcast.model.members import effects, events
from flockcast.model.members.effects import basis, design, learning, state
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY, HOUR, SECOND
from flockcast.storage import arrays

HOURLY, DAILY = Calendar("elapsed", HOUR), Calendar("wall", DAY)


def designed(calendar, seasons, known=None, holidays=None, horizon=3):
    """A covariate with several columns is a category."""
    covariates = tuple(Covariate(name, True, width) for name, width in (known or {}).items())
    return Design(horizon, seasons, covariates, calendar, holidays)


class Site(Watched):
    """With the effects and the events as its only members."""

    def __init__(self, calendar, *details, start="2021-01-04", log=None, **more):
        registry = [effects.member, events.stage]
        super().__init__(designed(calendar, *details, **more), registry, log, calendar.tick(start) if calendar else 0)
        name = self.columns[0]
        self.terms, (self.memory, self.learnt, _) = self.sites.plan.stages[name].plan, self.stage(name)

    def run(self, y, *columns, learn=True):
        """`hindsight` has what each step's cutoff said of each row."""
        made = super().run(y, np.column_stack(columns) if columns else None, fresh=np.full(len(y), learn))
        made.ahead = self.ahead(made, self.columns[0])
        made.hindsight = np.column_stack([pd.Series(own).shift(step) for step, own in enumerate(made.ahead.T, 1)])
        made.remainders = made.rows["reading"] - made.fitted[:, 0]
        return made


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def heating(temperature):
    return 2 * np.logaddexp(0, (12 - temperature) / 2) * 2


def building(rows, seed=0):
    """A load with a daily shape, and a temperature that leaves the range of its first weeks."""
    random, ticks = np.random.default_rng(seed), np.arange(rows)
    weather = pd.Series(random.normal(0, 16, rows)).ewm(alpha=0.05, adjust=False).mean().to_numpy()
    temperature = 4 + 14 * ticks / rows + 3 * np.sin(ticks * 2 * np.pi / 24) + weather
    return 100 + 10 * np.cos(ticks * 2 * np.pi / 24) + heating(temperature) + random.normal(0, 0.5, rows), temperature


def twin(described, factors, y):
    """The filter as a textbook has it, with a numerical gradient. Returns each reading's remainder."""
    sums = np.array([term.sum for term in described])
    prior = np.array([term.variance for term in described])
    drift = np.array([term.drift for term in described])
    weights, covariance = np.array([term.mean for term in described]), np.diag(prior)

    def effect(weights, today, sunday):
        added, daily, weekly, gain, rest = (weights[..., sums == s] @ today[sums == s] for s in design.Sum)
        shape = daily + weekly + rest * (weights[..., sums == 2] @ sunday[sums == 2] - weekly)
        return added + shape + gain * (shape + basis.LIFT)

    remainders, noise, scale = [0.0], 0.0, 0.0
    for row in range(1, len(y)):
        today, sunday = (
            np.array([made[term.left.name] * made[term.right.name] for term in described])
            for made in (factors(row, None), factors(row, 6))
        )
        weights[sums < 3] *= scale / y[: row + 1].std()
        scale = y[: row + 1].std()
        nudge = 1e-5 * np.eye(len(weights))
        gradient = (effect(weights + nudge, today, sunday) - effect(weights - nudge, today, sunday)) / 2e-5
        error = (y[row] - y[0]) / scale - effect(weights, today, sunday)
        noise = max(noise, learning.QUIETEST * scale)
        own = design.NOISE + learning.SCATTER * (noise / scale) ** 2
        variance = gradient @ covariance @ gradient + own
        surprise = abs(error) * scale * np.sqrt(own / variance)
        if row >= learning.YOUNG:
            variance += own * max(surprise / (learning.HUBER * noise) - 1, 0)
            surprise = min(surprise, 5 * noise)
        noise = np.sqrt(noise**2 + max(0.01, 1 / (row + 1)) * (surprise**2 - noise**2))
        gain = covariance @ gradient / variance
        weights = weights + gain * error
        covariance = covariance - np.outer(gain, gain) * variance
        covariance += np.diag(drift * (np.diag(covariance) < prior))
        remainders.append(y[row] - y[0] - scale * effect(weights, today, sunday))
    return remainders


def test_the_filter_agrees_with_its_twin():
    times = pd.date_range("2021-06-28", periods=300, freq="h")  # 4 July is a Sunday, and is kept on the Monday too
    y = building(300)[0]

    def factors(row, weekday):
        time = times[row]
        weekday = time.weekday() if weekday is None else weekday
        made = {"1": 1, "weekend": (weekday > 4) - 2 / 7, "holiday": time.day in (4, 5)}
        made |= {"before a holiday": 0, "after a holiday": time.day == 6, "bridge a holiday": 0}
        made |= {f"weekday {day}": (day == weekday) - 1 / 7 for day in range(7)}
        waves = [(wave, k) for wave in (np.cos, np.sin) for k in range(1, 13)]
        return made | {f"{wave.__name__} {k}/24": wave(2 * np.pi * k * time.hour / 24) for wave, k in waves}

    made = Site(HOURLY, (24, 168), holidays="US", start="2021-06-28").run(y)
    expected = twin(design.Plan(designed(HOURLY, (24, 168), {}, "US")).terms, factors, y)
    np.testing.assert_allclose(made.remainders, expected, atol=0.02)


def test_hindsight_is_what_was_forecast():
    y, temperature = building(1500)
    y[200:230] = temperature[400:405] = np.nan
    made = Site(HOURLY, (24, 168), {"t": 1}, horizon=24).run(y, temperature)
    labels = ~made.asks & (made.queries["cutoff"] >= made.rows["tick"][8])
    cutoffs, steps = made.queries["cutoff"][labels] - made.rows["tick"][0], made.queries["step"][labels]
    assert set(steps) == set(range(1, 25))
    whole = np.isfinite(temperature).cumprod().astype(bool) | (np.arange(1500) > 430)  # a missing value holds the last
    kept = whole[cutoffs] & whole[cutoffs + steps]
    np.testing.assert_allclose(made.forecasts[labels, 0][kept], made.ahead[cutoffs, steps - 1][kept], rtol=1e-6)
    assert np.isnan(made.remainders[200:230]).all()
    assert np.isnan(made.forecasts[0]).all()


def test_nothing_after_the_cutoff_counts_but_the_covariates_of_the_steps():
    y, temperature = building(400)
    other = temperature.copy()
    other[303:] *= 3
    cut, whole = (Site(HOURLY, (24,), {"t": 1}) for _ in range(2))
    first = cut.run(y[:300], temperature)
    np.testing.assert_array_equal(first.ahead, whole.run(y, other).ahead[:300])
    cut.run(y[300:], other[300:])
    for ours, theirs in zip(*(arrays.leaves((own.learnt, own.memory)) for own in (cut, whole)), strict=True):
        assert ours.tobytes() == theirs.tobytes()


def test_a_replay_learns_nothing():
    y, temperature = building(300)
    site = Site(HOURLY, (24,), {"t": 1})
    site.run(y[:200], temperature)
    before = [array.tobytes() for array in arrays.leaves(site.learnt)]
    assert rmse(site.run(y[200:], temperature[200:], learn=False).remainders) < 15
    assert [array.tobytes() for array in arrays.leaves(site.learnt)] == before


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e97, 0), (1, 1e10)])
def test_units_do_not_matter(factor, offset):
    y, temperature = building(600)
    plain = Site(HOURLY, (24, 168), {"t": 1}).run(y, temperature)
    scaled = Site(HOURLY, (24, 168), {"t": 1}).run(y * factor + offset, temperature * factor + offset)
    np.testing.assert_allclose((scaled.ahead[:-3] - offset) / factor, plain.ahead[:-3], atol=0.02)


def test_the_parts_recover_the_effect_of_temperature():
    y, temperature = building(3000)
    site = Site(HOURLY, (24, 168), {"t": 1}, horizon=24)
    made = site.run(y[:-24], temperature)
    parts = explain(site.sites, "a", temperature[-24:, None])
    assert list(parts) == ["level", "seasons", "t", "rest"]
    np.testing.assert_allclose(sum(parts.values()) - parts["rest"], made.ahead[-1])
    assert np.ptp(parts["level"]) < 1e-4
    assert (
        rmse(parts["t"] - heating(temperature[-24:]) + heating(site.stage("intake").past.covariates["mean"][0, 0])) < 1
    )
    assert rmse(made.hindsight[-1000:, 23] - y[-1024:-24]) < 0.8


def test_a_wider_span_keeps_the_curve_and_a_valid_covariance():
    y, temperature = building(1200)
    site, widened, uncarried = sites = [Site(HOURLY, (24,), {"t": 1}) for _ in range(3)]
    for each in sites:
        each.run(y, temperature)
        each.stage("intake").past.covariates["spread"] *= 4  # or so rare a value would not stretch the span
        each.run([np.nan], [temperature.max() + 0.15 * np.ptp(temperature)], learn=each is not site)
    uncarried.learnt.weights[:] = site.learnt.weights
    assert widened.learnt.spans["unit"][0, 0] > 1.03 * site.learnt.spans["unit"][0, 0]
    before, after, slid = (each.run([np.nan] * 300, temperature[600:], learn=False).ahead for each in sites)
    assert rmse(after - before) < 0.4 * rmse(slid - before)
    covariance = kalman.unpacked(widened.learnt.covariance[0], len(site.terms.products))
    assert np.linalg.eigvalsh(covariance).min() > 0
    stored = kalman.packed(covariance)
    np.testing.assert_allclose(widened.learnt.covariance[0], stored, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "factor", "offset"),
    [(slice(0, 1), 0, -9999), (slice(3, 4), 0, -9999), (slice(500, None), 1000, 0), (slice(500, None), 0.001, 0)],
)
def test_a_sentinel_or_a_new_unit_is_soon_forgotten(rows, factor, offset):
    y, temperature = building(1500)
    temperature[rows] = temperature[rows] * factor + offset
    made = Site(HOURLY, (24,), {"t": 1}).run(y, temperature)
    assert rmse(made.hindsight[1000:, 0] - y[1000:]) < 0.8


def test_a_glitch_or_a_new_unit_of_the_readings_is_soon_forgotten():
    y, temperature = building(1500)
    y[300] = 4e8
    y[800:] *= 1000
    errors = Site(HOURLY, (24,), {"t": 1}).run(y, temperature).hindsight[:, 0] - y
    assert rmse(errors[301:800]) < 1
    assert rmse(errors[1100:]) < 1000


def test_categories_and_rare_flags_are_learnt():
    random = np.random.default_rng(1)
    sky, closed = random.choice(3, 500, p=[0.6, 0.3, 0.1]).repeat(6), (np.arange(3000) // 24 % 40 == 9) * 1.0
    y = (100 + 40 * np.sin(np.arange(3000) * np.pi / 12)) * np.array([1, 0.9, 0.5])[sky] * (1 - 0.8 * closed)
    made = Site(HOURLY, (24,), {"sky": 8, "closed": 1}).run(
        y + random.normal(0, 2, 3000), random.normal(size=(3, 8))[sky], closed
    )
    errors = (made.hindsight[:, 2] - y)[2000:]
    assert rmse(errors) < 3
    assert rmse(errors[closed[2000:] == 1]) < 12  # of a drop of 80


def test_the_first_holiday_is_taken_for_most_of_a_sunday():
    days = pd.date_range("2021-02-22", "2021-05-31")  # Memorial Day is the first
    y = np.where(days.day_of_week < 5, 1000, 300) + np.random.default_rng(0).normal(0, 10, len(days))
    assert Site(DAILY, (7,), holidays="US", start="2021-02-22").run(y).hindsight[-1, 2] < 600


def daily_forecasts(days, y):
    made = Site(DAILY, (7, 365), horizon=8, start=str(days[0].date())).run(y)
    return pd.Series(made.queries["forecast"][made.asks][7::8], days).shift(8)


def test_christmas_comes_back_and_a_glitch_does_not():
    days = pd.date_range("2019-03-01", "2024-01-20")
    truth = 1000 + (days.month == 12) * (1500 * (days.day == 24) - 950 * (days.day == 25))
    y = truth + np.random.default_rng(0).normal(0, 30, len(days)) + 1e6 * (days == "2023-01-10")
    assert np.abs(daily_forecasts(days, y) - truth)[-300:].max() < 80


def test_the_first_and_last_of_the_month_follow_the_date_over_a_leap_day():
    days = pd.date_range("2021-01-01", "2024-03-05")
    truth = 1000 - 300 * (days.day_of_week > 4) + 900 * days.is_month_start + 500 * days.is_month_end
    made = daily_forecasts(days, truth + np.random.default_rng(0).normal(0, 30, len(days)))
    assert np.abs(made - truth)[-100:].max() < 80


def test_a_first_year_of_growth_is_not_taken_for_a_yearly_shape():
    days = pd.date_range("2021-01-01", periods=500)
    truth = np.arange(500.0)
    assert np.abs(daily_forecasts(days, truth + np.random.default_rng(0).normal(0, 10, 500)) - truth)[300:].max() < 50


@pytest.mark.parametrize(
    ("calendar", "seasons"),
    [
        (None, ()),
        (None, (24, 168)),
        (None, (2, 7, 30, 365)),
        (Calendar("elapsed", SECOND), (3600, 86400)),
        (Calendar("elapsed", HOUR // 4, zone="Europe/Paris"), (96, 672)),
        (Calendar("business", 1), (5,)),
        (Calendar("wall", 7 * DAY, 4 * DAY), (52,)),
        (Calendar("month", 1), (12,)),
        (Calendar("month", 12, zone="Asia/Tokyo"), ()),
    ],
)
def test_any_calendar_learns_a_covariate(calendar, seasons):
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    y = 3 * x + random.normal(0, 0.1, 400)
    site = Site(calendar, seasons, {"x": 1, "absent": 1}, calendar and "DE", start="2021-01-04T00:00")
    assert rmse(site.run(y, x, x * np.nan).hindsight[300:, 2] - y[300:]) < 1
    names = [term.name for term in design.Plan(site.design).terms]
    assert len(set(names)) == len(names) == len(site.terms.products)


def test_constant_and_intermittent_series_stay_in_their_range():
    random = np.random.default_rng(0)
    assert (Site(DAILY, (7, 365), {"x": 1}).run([5.0] * 100, random.normal(size=100)).ahead == 5).all()
    sales = random.poisson(0.03, 3000) * 4.0
    assert np.abs(Site(DAILY, (7, 365), {"x": 1}).run(sales, random.normal(size=3000)).ahead).max() < 6


def test_covariates_that_outgrow_their_span_again_and_again_do_no_harm():
    random, ticks = np.random.default_rng(0), np.arange(4000)
    y = (1 + ticks / 200) * (2 + np.sin(ticks * np.pi / 12))
    site = Site(HOURLY, (24, 168), {"time": 1, "heavy": 1})
    assert rmse(site.run(y, ticks, random.standard_cauchy(4000)).hindsight[3000:, 2] / y[3000:] - 1) < 0.05
    assert site.learnt.units["readings"][0] == 4000


def test_the_basis_is_capped_and_keeps_its_names():
    few, many = ({f"x{n}": 1 for n in range(count)} for count in (2, 64))
    rich, plain = (design.Plan(designed(HOURLY, (24, 168), known, "US")).terms for known in (few, many))
    assert len(plain) <= design.MOST_WEIGHTS
    assert {term.name for term in plain if term.part == "x1"} < {term.name for term in rich}
    assert not design.Plan(designed(Calendar("month", 1), (12,))).is_worthwhile
    assert design.Plan(designed(DAILY, (7, 365))).is_worthwhile


def test_a_site_without_covariates_is_small():
    site = Site(HOURLY, (24, 168), horizon=24)
    assert sum(array.nbytes for array in arrays.leaves((site.learnt, site.memory))) < 60_000
    assert site.terms.products["left"].max() < state.FIXED
