"""The page shows each incident where it happened, and says what a forecast or a score leaves out."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reports
from pages import DESK, PHONE, READOUT, column, data_of, opened, written
from playwright.sync_api import expect
from reports import NOW

from flockcast import load, report, run
from flockcast.model.monitors.episodes import Episode
from flockcast.report import wording
from flockcast.report.content import Content, Past

# Click each link of a table, and say what the page then shows. One call, since each click from outside takes long.
CLICK_ALL = """async table => {
    const more = document.querySelector(`#${table} .show-more`);
    while (!more.hidden) more.click();
    const rows = () => document.querySelectorAll(`#${table} tbody tr`), shown = [];
    for (const number of rows().keys()) {
        rows()[number].querySelector("a").click();
        await new Promise(setTimeout);
        const plot = document.querySelector("#forecast .plot"), box = plot.getBoundingClientRect();
        const {x, y} = plot.data.find(trace => trace.line?.color === "#1c2430");
        const [from, to] = plot.layout.xaxis.range;
        shown.push({
            site: document.getElementById("site").value,
            cursor: plot.layout.shapes.at(-1).x0,
            readings: x.map((time, at) => [time, y[at]]).filter(([time]) => from <= time && time <= to),
            inSight: box.top >= 0 && box.bottom <= innerHeight && document.getElementById("notice").hidden,
        });
    }
    return shown;
}"""


def links_show_their_readings(page, table, incidents, readings):
    """`incidents` have a site and a time, and `readings` are by those. Only a suspect one is not on the line."""
    shown = page.evaluate(CLICK_ALL, table)
    assert sorted((one["site"], one["cursor"]) for one in shown) == sorted(
        (site, f"{time:%Y-%m-%d %H:%M}") for site, time in zip(incidents["site"], incidents["time"], strict=True)
    )
    for one in shown:
        drawn = pd.Series(dict(one["readings"]), dtype=float).dropna()
        true = readings[one["site"]].reindex(pd.to_datetime(drawn.index))
        assert one["inSight"]
        assert (drawn.index < one["cursor"]).any()
        assert drawn.to_numpy() == pytest.approx(true.to_numpy(), abs=0.51)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Three nights of two sites. Their incidents are at the nights' ends, and where rows leave the last 360."""
    folder, rng = tmp_path_factory.mktemp("troubled"), np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=1800, freq="h")
    wave = 100 + 20 * np.sin(np.arange(1800) * np.pi / 12)
    table = pd.DataFrame({site: wave + rng.normal(0, 2, 1800) for site in ("B1_10", "B1_2")}, times)
    table.iloc[[300, 699, 1150, 1440], 0] = 9999
    table.iloc[500:560, 1], table.iloc[900:1000, 1], table.iloc[1740:, 1] = 77.0, np.nan, np.nan
    alerts = []
    for night in (table[:700], table[700:1500], table[1500:]):
        result = run(night.reset_index(names="time"), wide=True, state=folder / "state", out=folder)
        alerts.append(result.alerts)
    return folder, table, result.episodes, pd.concat(alerts)


@pytest.mark.parametrize("device", [DESK, PHONE], ids=["desk", "phone"])
def test_every_link_shows_its_own_readings(browser, troubled, device):
    folder, table, episodes, alerts = troubled
    assert {"glitch", "silent"} < set(episodes.loc[episodes["time"] < table.index[-400], "kind"])
    with opened(browser, folder / "report.html", device) as page:
        links_show_their_readings(page, "episodes", episodes, table)
        if device is DESK:
            links_show_their_readings(page, "alerts", alerts, table)
        page.locator("#episodes tbody a").last.click()
        expect(page.locator("#next h2")).to_contain_text("Earlier readings")
        page.get_by_role("link", name="Back to the latest forecast").click()
        expect(page.locator("#highlights")).to_be_visible()


def test_every_episode_of_air_links_to_its_readings(browser, data, tmp_path):
    table = pd.read_csv(data / "air.csv.gz", parse_dates=["time"])
    episodes = run(table, target="PM2.5", horizon=24, score_from="last", out=tmp_path).episodes
    readings = table.pivot(index="time", columns="site", values="PM2.5")
    for device in (DESK, PHONE):
        with opened(browser, tmp_path / "report.html", device) as page:
            links_show_their_readings(page, "episodes", episodes, readings)


def test_an_open_silence_shows_where_the_readings_stopped(browser, troubled):
    with opened(browser, troubled[0] / "report.html") as page:
        page.locator("#episode-list li", has_text="No readings, open").get_by_role("link").click()
        expect(page.locator(READOUT)).to_contain_text(re.compile("Reading none.*Open episode"))
        shaded = page.eval_on_selector("#forecast .plot", "plot => plot.layout.shapes.at(-2).x0")
        assert pd.Timestamp(shaded) == troubled[1].index[1740]
        expect(page.locator("#caution")).to_contain_text("silent since Wed 13 Mar 2024, 11:00")
        assert page.locator("#site option").all_inner_texts() == ["B1_2", "B1_10"]


def test_only_the_readings_around_incidents_are_kept_and_forget_drops_them(troubled, tmp_path):
    table = troubled[1].reset_index(names="time")
    run(table, wide=True, state=tmp_path, cutoffs="last")
    whole, by_night = load(tmp_path), load(troubled[0] / "state")
    kept = whole._flock.excerpts["B1_10"]
    assert 0 < len(kept.ticks) < 720
    assert set(by_night._flock.excerpts["B1_10"].ticks) == set(kept.ticks)
    whole.forget("B1_10")
    assert list(load(tmp_path)._flock.excerpts) == ["B1_2"]


def test_silent_sites_are_counted_marked_and_found(browser, tmp_path):
    content = reports.content()
    dead = replace(reports.site("Old town", 2, tick=NOW - 100), is_silent=True)
    warning = Episode("Old town", "expected", NOW - 101, None, NOW - 95, 2.0, 1.0, 1.0, "w", "Likely above 900.")
    content = replace(content, sites=[*content.sites[:2], dead, content.sites[3]], episodes=[warning])
    with opened(browser, written(tmp_path, content), PHONE) as page:
        assert "1 episode, none open" in page.inner_text("#flags")
        assert "Limit ahead, out of date" in page.inner_text("#episode-list")
        page.get_by_role("button", name="1 silent site").click()
        expect(page.locator("#sites")).to_be_in_viewport()
        assert (column(page, "sites"), column(page, "sites", 7)) == (["Old town"], ["–"])
        assert column(page, "sites", 2)[0].split() == "Silent since Fri 8 Mar 2024, 19:00".split()  # noqa: SIM905
        page.locator("#sites").get_by_role("link").click()
        expect(page.locator("#next h2")).to_contain_text("The last forecast")
        expect(page.locator("#caution")).to_be_in_viewport()
    assert "(silent since)" in report.summary_html(content)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Of three items, one has its whole promotion plan, one has three days of it, and one has none."""
    folder, rng, items = tmp_path_factory.mktemp("shop"), np.random.default_rng(0), []
    for name, planned in {"whole": 7, "part": 3, "none": 0}.items():
        promo = rng.integers(0, 2, 100 + planned)
        item = pd.DataFrame({"time": range(len(promo)), "item": name, "promo": promo, "y": 5000.0 + 9000 * promo})
        items.append(item.assign(y=(item["y"] + rng.normal(0, 200, len(item)))[:100]))
    flags = {"sum_over": [3, 7], "quantiles": [0.1, 0.5, 0.9], "total": True, "score_from": 60}
    run(pd.concat(items), site="item", known="promo", horizon=7, **flags, out=folder)
    return folder / "report.html"


def test_a_missing_plan_and_an_unscored_start_are_told_and_a_phone_shows_every_amount(browser, shop):
    with opened(browser, shop, PHONE) as page:
        assert "“promo” lacks future values at 2 sites" in page.inner_text("#flags")
        expect(page.locator("#caution")).to_contain_text("has no future values at some of its sites")
        for name, words in {"none": "“promo” has no future values, so", "part": "no values after 102, so"}.items():
            page.select_option("#site", name)
            expect(page.locator("#caution")).to_contain_text(words)
            expect(page.locator("#sums-caution")).to_contain_text(words)
            assert ("from your data" in page.inner_text("#reasons")) == (name == "part")
        page.select_option("#site", "whole")
        expect(page.locator("#caution")).to_be_hidden()

        assert "The first 60 steps served only for learning" in page.inner_text("#site-verdict")
        assert "61 to 99. --score-from left out" in page.inner_text("#about")
        beyond = "cells => cells.filter(cell => cell.getBoundingClientRect().right > innerWidth).length"
        assert page.eval_on_selector_all("#sums td, #numbers td", beyond) == 0
        assert page.locator('#sums td[data-title="90%"]').count() == 2
        peak = page.inner_text("#highlights .tile >> nth=1 >> b")
        expect(page.locator("#reasons tr").last).to_contain_text(peak)


def test_with_only_the_last_cutoff_the_page_does_not_ask_for_more_readings(browser, tmp_path):
    run(pd.DataFrame({"y": np.sin(np.arange(100.0))}), score_from="last", out=tmp_path)
    with opened(browser, tmp_path / "report.html") as page:
        assert "The first 99 steps served only for learning" in page.inner_text("#site-verdict")
        assert "more readings" not in page.inner_text("body")


def test_long_names_stay_distinct():
    names = [f"{'a' * 150}{middle}{'z' * 150}" for middle in "123"]
    assert len({wording.shorten(name, 60) for name in names}) == 3
    assert len(wording.shorten(names[0], 60)) <= 60
    assert len({site["name"] for site in data_of(report.render(reports.content(names)))["sites"]}) == 3


@pytest.mark.slow
def test_of_100_000_sites_the_page_is_small_and_leads_with_each_kind_of_trouble(browser, tmp_path):
    """More are stuck, and more are silent, than the table has rows."""
    good, bad = (reports.site("", number, horizon=2) for number in (0, 9))
    listed = replace(good, past=Past(good.past.actual[-24:]))
    sites = [replace(listed, name=f"meter {number}", is_silent=number < 15_000) for number in range(99_999)]
    sites += [replace(bad, name="worst"), replace(good, name="total", is_total=True)]
    sites += [replace(listed, name=f"total/feeder={n}", is_total=True, groups={"feeder": str(n)}) for n in range(5000)]
    stuck = [
        Episode(f"meter {n}", "stuck", NOW - 5, None, NOW - 5, 2.0, 1.0, 1.0, str(n), "Stuck.")
        for n in range(50_000, 65_000)
    ]
    content = Content(replace(reports.content().run, horizon=2), sites, [], stuck)
    drawn = set(report.to_draw(content))
    path = written(
        tmp_path, replace(content, sites=[replace(own, past=good.past) if own.name in drawn else own for own in sites])
    )
    assert path.stat().st_size < 20_000_000
    with opened(browser, path) as page:
        assert column(page, "sites")[:2] == ["total", "meter 50000"]
        assert [text.split()[0] for text in column(page, "sites", 2)[1:15]] == ["Open"] * 10 + ["Silent"] * 4
        assert "15,000 silent sites" in page.inner_text("#flags")
        assert re.search(r"lists the first [\d,]+ of the 100,000", page.inner_text("#more"))
        assert re.search(r"lists [\d,]+ of the 5,000 groups", page.inner_text("#groups-more"))
        page.locator("#flags").get_by_role("link", name="worst").click()
        expect(page.locator("#site")).to_have_value("worst")


def test_a_nights_page_compares_earlier_nights_forecasts_and_scores_a_total_that_lacks_a_site(browser, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"time": np.arange(60).repeat(3), "site": [*"abc"] * 60, "y": rng.normal(50, 1, 180)})
    table = table.assign(plan=table["y"] + 5).query("site != 'c' or time < 57")
    table.loc[table["time"] == 58, "plan"] = [-9999, 55]
    for night in (table[:171], table[171:173], table[173:175], table[175:]):
        run(night, compare="plan", total=True, score_from="last", state=tmp_path, out=tmp_path)
    with opened(browser, tmp_path / "report.html") as page:
        assert "flockcast won. Both were checked on the same 5 forecasts." in page.inner_text("#comparison-verdict")
        assert dict(zip(column(page, "compared"), column(page, "compared", 2), strict=True))["total"] == "flockcast"
        assert re.search("against 3 readings.*no usable reading", page.inner_text("#site-verdict"))
