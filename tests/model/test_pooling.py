"""The effects that travel: against the exact answer under another prior, and in shops whose promotions are known."""

import numpy as np
import pandas as pd
import pytest
from test_effects import DAILY, Site

import flockcast
from flockcast.kernels import kalman
from flockcast.model.design import Design
from flockcast.model.driver.beliefs import SharedBeliefs
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.members.effects import pooling, stage
from flockcast.options.model import Outputs

DAYS = pd.date_range("2023-01-02", periods=200)
WEEK = np.array([1, 0.9, 0.95, 1, 1.2, 1.4, 0.7])
FIRST_PROMOTION = 180  # of the shop called "last"


def pooled(site, pool):
    """What the pool adds to the weights, at a tick with no reading."""
    site.shared.pool[0], site.shared.made[:] = pool, 0
    SharedBeliefs(site.sites).adopted(np.array([1]), np.array([0]), np.array([1.0]))
    site.run([np.nan], [np.nan], learn=False)
    return site.shared.pooled[0, (site.tick - 1) % (site.design.horizon + 1)]


def contribute(site, rows, pool):
    site.shared.pool[0] = pool
    SharedBeliefs(site.sites).absorb(np.array([1]), np.array([site.tick - 1 - rows]))
    pool[:] = site.shared.pool[0]


def pool_of(mean, square):
    return np.array([mean, square, np.ones(len(mean))], np.float32)


def weekly_site(seed, rows=60):
    site, random = Site(DAILY, (7,), {"x": 1}, log=64), np.random.default_rng(seed)
    site.run(WEEK[np.arange(rows) % 7] + random.normal(0, 0.1, rows), random.normal(size=rows))
    return site


def test_pooling_adds_the_change_that_the_pools_mean_would_have_made_as_a_prior():
    site, random = weekly_site(0), np.random.default_rng(1)
    prior, calendar = site.terms.products["variance"].astype(float), site.terms.products["column"] < 0
    mean = random.normal(0, 0.1, len(prior))
    gradients, labels = random.normal(size=(20, len(prior))), random.normal(size=20)

    def posterior(centre):
        gain = prior[:, None] * gradients.T @ np.linalg.inv(gradients * prior @ gradients.T + np.eye(20))
        return centre + gain @ (labels - gradients @ centre), np.diag(prior) - gain @ gradients * prior

    weights, covariance = posterior(np.zeros(len(prior)))
    site.learnt.covariance[0] = kalman.packed(covariance.astype(np.float32))
    expected = posterior(mean * calendar)[0] - weights  # the curve of x stays at home
    assert pooled(site, pool_of(mean, mean**2)) == pytest.approx(expected, abs=1e-4)
    assert pooled(site, pool_of(mean, 4 * mean**2)) == pytest.approx(expected / 4, abs=1e-4)


def test_between_two_looks_at_the_pool_its_part_follows_the_filter():
    site, random = (
        weekly_site(0, rows=stage.POOL_EVERY * 8 - DAILY.tick("2021-01-04") % stage.POOL_EVERY),
        np.random.default_rng(1),
    )
    mean = random.normal(0, 0.1, len(site.terms.products))
    first = pooled(site, pool_of(mean, mean**2)).copy()
    site.run(random.normal(1, 0.1, 6), random.normal(size=6))
    followed = site.shared.pooled[0, (site.tick - 1) % (site.design.horizon + 1)].copy()
    exact = pooled(site, pool_of(mean, mean**2))
    assert np.linalg.norm(followed - exact) < 0.2 * np.linalg.norm(first - exact)


def test_the_pool_weighs_each_site_by_its_rows_and_by_what_it_has_learnt():
    sites, rows = [weekly_site(0), weekly_site(1, rows=10)], [8, 10]
    products = sites[0].terms.products
    pool, calendar = np.zeros((3, len(products)), np.float32), products["column"] < 0
    for site, count in zip(sites, rows, strict=True):
        contribute(site, count, pool)

    weights = np.array([site.learnt.weights[0] for site in sites])
    variances = np.array([np.diag(kalman.unpacked(site.learnt.covariance[0], len(products))) for site in sites])
    evidence = np.array([[8 * np.exp(-10 / pooling.REACH)], [10]]) * (1 - variances / products["variance"]).clip(0)
    learnt = calendar & (evidence.sum(axis=0) > 0.1)
    assert learnt.sum() > 10
    for row, values in ((pooling.MEAN, weights), (pooling.SQUARE, weights**2)):
        expected = np.average(values[:, learnt], axis=0, weights=evidence[:, learnt])
        assert pool[row, learnt] == pytest.approx(expected, abs=1e-4)
    assert not pool[:, ~calendar].any()


@pytest.mark.parametrize("value", [0.0, -1e14, 1e14])
def test_any_pool_that_a_neighbour_may_send_gives_a_finite_change(value):
    site = weekly_site(0)
    pool = np.full((3, len(site.terms.products)), value, np.float32)
    contribute(site, 8, pool)
    assert np.isfinite(pooled(site, pool)).all()


def test_the_pool_is_carried_over_to_a_longer_horizon():
    old, new = (Sites(resolve(Design(horizon=horizon, seasons=(7,))), Outputs(), log=8) for horizon in (2, 3))
    old.add(["a"])
    old.state.shared["effects"].pool[:] = 0.5
    new.restore("a", old.site_tree("a"), old.spec)
    assert new.state.shared["effects"].pool.size
    assert (new.state.shared["effects"].pool == 0.5).all()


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


def test_a_shops_first_promotion_is_forecast_from_those_of_the_others():
    table = shops([0.6] * 8)
    assert share_of_the_first_promotion(forecasts(table, graph="none")).max() < 0.7
    assert share_of_the_first_promotion(forecasts(table)).between(0.78, 1.1).all()


def test_little_is_borrowed_where_the_others_disagree():
    shares = share_of_the_first_promotion(forecasts(shops([0.6, -0.6] * 4 + [0.0])))
    assert shares.between(0.9, 1.1).all()


def test_no_forecast_borrows_from_a_neighbours_later_rows():
    table, cut = shops([0.6] * 4), DAYS[100]
    changed = table.assign(sales=table["sales"].where(table["time"] <= cut, table["sales"] * (1 + table["promotion"])))
    before, after = (forecasts(rows).set_index("cutoff")["forecast"] for rows in (table, changed))
    assert before[before.index <= cut].equals(after[after.index <= cut])
    assert not before.equals(after)


def test_a_newcomer_borrows_its_first_weekend_for_the_far_steps_at_no_cost_to_the_first():
    hours, random = np.arange(600), np.random.default_rng(0)
    week = np.sin(hours * np.pi / 12) - (hours // 24 % 7 >= 5)
    loads = {site: 50 + 10 * week + random.normal(0, 0.2, len(hours)).cumsum() for site in "abcd"}
    table = pd.DataFrame(loads).rename_axis("time").reset_index().melt("time", var_name="site", value_name="load")
    table = table[(table["site"] != "d") | (table["time"] >= 384)]

    def errors(graph):
        made = flockcast.run(table, target="load", horizon=12, seasons=[24, 168], graph=graph, report=False).forecasts
        made = made[(made["site"] == "d") & (made["cutoff"] >= 408)]  # from its second day
        return ((made["forecast"] - made["actual"]) ** 2).groupby(made["step"]).mean() ** 0.5

    ratios = errors("ring") / errors("none")
    assert ratios[1] < 1.01
    assert ratios[12] < 0.9
