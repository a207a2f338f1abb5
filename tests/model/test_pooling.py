"""The priors that a flock learns: against the exact answer, and in shops whose promotions are known."""

import numpy as np
import pandas as pd
import pytest
from test_effects import DAILY, Site

import flockcast
from flockcast.kernels import kalman
from flockcast.model.design import Design
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.members.effects import pooling
from flockcast.options.model import Outputs

DAYS = pd.date_range("2023-01-02", periods=200)
WEEK = np.array([1, 0.9, 0.95, 1, 1.2, 1.4, 0.7])
FIRST_PROMOTION = 180  # of the shop called "last"


def pool_of(sites, name="a"):
    return sites.commons.store.site(name)[0]["effects"].pool[0]


def weekly_site(seed, rows=60):
    site, random = Site(DAILY, (7,), log=64), np.random.default_rng(seed)
    site.sites.commons.link("a", None)
    site.run(WEEK[np.arange(rows) % 7] + random.normal(0, 0.1, rows))
    return site


def lean(site):
    """Take the pool's prior, at a tick with no reading."""
    site.sites.commons.adopted(np.array([0]), np.array([0]), np.array([1.0]))
    site.learnt.units["leant"] = 0
    site.run([np.nan])


def test_a_site_that_takes_a_prior_is_as_one_that_started_from_it():
    site, random = weekly_site(0), np.random.default_rng(1)
    stated = site.terms.products["variance"].astype(float)
    gradients, labels = random.normal(size=(20, len(stated))), random.normal(size=20)
    gradients[:, 0] = 0  # the level is not pooled

    def posterior(centre, variances):
        gain = variances[:, None] * gradients.T @ np.linalg.inv(gradients * variances @ gradients.T + np.eye(20))
        return centre + gain @ (labels - gradients @ centre), np.diag(variances) - gain @ gradients * variances

    weights, covariance = posterior(np.zeros(len(stated)), stated)
    site.learnt.weights[0], site.learnt.covariance[0] = weights, kalman.packed(covariance.astype(np.float32))
    sites, mean = 9, random.normal(0, 0.1, len(stated))
    pool_of(site.sites)[:] = [np.full(len(stated), sites), sites * mean, 0.1 * sites * stated]
    lean(site)

    between = stated * 0.1 ** (sites / (sites + pooling.STATED))
    mean *= (1 - pooling.CHANCE * 0.1 * stated / sites / mean**2).clip(0)
    shift = mean * pooling.INDEPENDENT / (pooling.INDEPENDENT + between / (stated + mean**2))
    assert site.learnt.weights[0, 1:] == pytest.approx(posterior(shift, between)[0][1:], abs=1e-3)


def test_the_pool_weighs_each_site_by_what_it_has_learnt():
    site = weekly_site(0, rows=10)
    site.sites.commons.absorb(np.array([0]), np.array([site.tick - 9]))
    products, pool = site.terms.products, pool_of(site.sites)
    variances = np.diag(kalman.unpacked(site.learnt.covariance[0], len(products)))
    certainty = 1 - variances / products["variance"]
    learnt = certainty > pooling.SLIGHT
    assert 5 < learnt.sum() < len(learnt)
    assert pool[pooling.SITES] == pytest.approx(certainty * learnt, abs=1e-5)
    assert pool[pooling.SUM] == pytest.approx(certainty * learnt * site.learnt.weights[0], abs=1e-5)


@pytest.mark.parametrize("value", [0.0, -1e14, 1e14])
def test_any_pool_that_a_neighbour_may_send_gives_a_finite_forecast(value):
    site = weekly_site(0)
    for pool in site.sites.commons.shared_pools:
        pool[:] = value
    site.sites.commons.absorb(np.array([0]), np.array([site.tick - 9]))
    lean(site)
    assert np.isfinite(site.run(WEEK).bands).all()


def test_the_pool_is_carried_over_to_a_longer_horizon():
    old, new = (Sites(resolve(Design(horizon=horizon, seasons=(7,))), Outputs(), log=8) for horizon in (2, 3))
    old.add(["a"])
    old.commons.link("a", None)
    pool_of(old)[:] = 0.5
    new.restore("a", old.site_tree("a"), old.spec)
    assert pool_of(new).size
    assert (pool_of(new) == 0.5).all()


def test_weights_that_no_reading_tells_apart_do_not_run_away():
    """The seven weekdays add up to nothing, so only the prior holds their sum. Sites and pool each follow the other."""
    hours, random = pd.date_range("2024-01-01", periods=1500, freq="h"), np.random.default_rng(0)
    shape = 100 + 10 * np.sin(hours.hour * np.pi / 12) - 10 * (hours.day_of_week > 4)
    weather = random.normal(0, 1, len(hours)).cumsum()
    loads = {site: shape + weather + random.normal(0, 1, len(hours)) for site in "abcdef"}
    table = pd.DataFrame(loads, hours).assign(weather=weather).rename_axis("time").reset_index()
    table = table.melt(["time", "weather"], var_name="site", value_name="y")

    def error(graph):
        made = flockcast.run(table, known="weather", target="y", graph=graph, report=False).forecasts
        return (made["forecast"] - made["actual"])[made["time"] > hours[1000]].std()

    assert error("complete") < 1.01 * error("none")


def shops(lifts):
    """Their sizes differ a thousandfold. Each has a few promotions of its own, but the last has only one."""
    random, tables = np.random.default_rng(0), []
    for number, lift in enumerate(lifts):
        last = number == len(lifts) - 1
        promotion = np.isin(np.arange(len(DAYS)), FIRST_PROMOTION if last else random.choice(range(20, 170), 6))
        sales = 10 ** (number % 4) * WEEK[DAYS.day_of_week] * (1 + lift * promotion) * random.normal(1, 0.04, len(DAYS))
        site = "last" if last else f"shop {number}"
        tables.append(pd.DataFrame({"time": DAYS, "site": site, "sales": sales, "promotion": promotion.astype(int)}))
    return pd.concat(tables, ignore_index=True)


def forecasts(table, **options):
    return flockcast.run(table, target="sales", known="promotion", horizon=7, report=False, **options).forecasts


def share_of_the_first_promotion(made):
    """The forecast over what was sold, at each step."""
    made = made[(made["site"] == "last") & (made["time"] == DAYS[FIRST_PROMOTION])]
    return made["forecast"] / made["actual"]


@pytest.mark.parametrize("graph", ["complete", "ring"])
def test_a_shops_first_promotion_is_forecast_from_those_of_the_others(graph):
    table = shops([0.6] * 8)
    assert share_of_the_first_promotion(forecasts(table, graph="none")).max() < 0.7
    assert share_of_the_first_promotion(forecasts(table, graph=graph)).between(0.78, 1.1).all()


def test_little_is_borrowed_where_the_others_disagree():
    shares = share_of_the_first_promotion(forecasts(shops([0.6, -0.6] * 4 + [0.0])))
    assert shares.between(0.9, 1.1).all()


@pytest.mark.parametrize("graph", ["complete", "ring"])
def test_no_forecast_borrows_from_a_neighbours_later_rows(graph):
    table, cut = shops([0.6] * 4), DAYS[100]
    changed = table.assign(sales=table["sales"].where(table["time"] <= cut, table["sales"] * (1 + table["promotion"])))
    before, after = (forecasts(rows, graph=graph).set_index("cutoff")["forecast"] for rows in (table, changed))
    assert before[before.index <= cut].equals(after[after.index <= cut])
    assert not before.equals(after)


@pytest.mark.parametrize("shared", ["complete", "ring"])
def test_a_newcomer_borrows_its_first_weekend_for_the_far_steps_at_no_cost_to_the_first(shared):
    hours, random = np.arange(600), np.random.default_rng(0)
    week = np.sin(hours * np.pi / 12) - (hours // 24 % 7 >= 5)
    loads = {site: 50 + 10 * week + random.normal(0, 0.2, len(hours)).cumsum() for site in "abcd"}
    table = pd.DataFrame(loads).rename_axis("time").reset_index().melt("time", var_name="site", value_name="load")
    table = table[(table["site"] != "d") | (table["time"] >= 384)]

    def errors(graph):
        made = flockcast.run(table, target="load", horizon=12, seasons=[24, 168], graph=graph, report=False).forecasts
        made = made[(made["site"] == "d") & (made["cutoff"] >= 408)]  # from its second day
        return ((made["forecast"] - made["actual"]) ** 2).groupby(made["step"]).mean() ** 0.5

    ratios = errors(shared) / errors("none")
    assert ratios[1] < 1.01
    assert ratios[12] < 0.9


def test_each_tick_teaches_each_band_at_some_sites_of_a_crowd(monkeypatch):
    """If all the sites learnt from the same few ticks, the flock would learn those by heart."""
    labels, take = [], Sites.observe_panel

    def note(batch, workspace):
        queries = batch.queries[: batch.rows["end"][batch.size["rows"][0] - 1]]
        labels.append(queries[np.isfinite(queries["reading"]) & (queries["band"] == 1)])

    monkeypatch.setattr(Sites, "observe_panel", lambda own, *given: own.hook("calibration", note) or take(own, *given))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 64))).rename_axis("time").add_prefix("s")
    flockcast.run(table.reset_index().melt("time", var_name="site"), horizon=2, score_from="last", threads=1)
    sites = np.bincount(np.concatenate(labels)["cutoff"])[70:]
    assert 4 < sites.min() < 64 / 4 < sites.max() < 32
