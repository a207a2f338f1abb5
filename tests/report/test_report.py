"""The report: its page in a real browser, at a desk's width and a phone's; its words, its size and its figure."""

import json
import re
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reports
from pages import DESK, PHONE, READOUT, column, data_of, opened, written
from playwright.sync_api import expect
from reports import HOURLY, NAMES, NOW

from flockcast import regress, report, run
from flockcast.errors import InputError
from flockcast.model.monitors.episodes import Episode
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY, HOUR, MINUTE, WEEK
from flockcast.report import wording
from flockcast.report.content import Alert, Content

MARKUP = ["</script><img src=x onerror=alert(1)>", "<b>x</b> $data", "a&b=#%{y} $^$", "__proto__"]


@pytest.fixture(scope="module", params=[DESK, PHONE], ids=["desk", "phone"])
def full(request, browser, tmp_path_factory):
    with opened(browser, written(tmp_path_factory.mktemp("full"), reports.content()), request.param) as page:
        yield page


@pytest.fixture
def page(full):
    """The full page, at its first site."""
    full.evaluate("location.hash = 'site=Harbour'")
    expect(full.locator("#next h2")).to_contain_text("Harbour")
    full.click("#show-recent")
    return full


def on_phone(page):
    return page.viewport_size == PHONE["viewport"]


def plot_area(page):
    page.locator("#forecast .plot").scroll_into_view_if_needed()
    box = page.locator("#forecast .nsewdrag").first.bounding_box()
    return lambda share: (box["x"] + share * box["width"], box["y"] + box["height"] / 2)


def test_it_opens_on_what_comes_next_and_what_needs_attention(page):
    coming = reports.content().sites[0].coming
    peak = coming.forecast.argmax()
    expect(page.locator("#highlights .tile").nth(1)).to_have_text(
        f"Highest{coming.forecast[peak]:.0f}Wed 13 Mar 2024, {peak}:00"
    )
    assert column(page, "numbers") == [f"Wed 13 Mar 2024, {hour:02}:00" for hour in range(24)]
    for number, values in enumerate(coming, 2):
        assert column(page, "numbers", number) == [f"{value:.0f}" for value in values]
    flags = page.inner_text("#flags")
    assert "4 alerts" in flags
    assert "Forecast worst: West" in flags
    assert "90.0% of readings 1 hour ahead, and at worst 85.9%, 24 hours ahead" in flags
    assert page.locator("#worst-list a").all_inner_texts() == NAMES[::-1]
    assert "Sun 10 Mar 2024, 23:00 to Wed 13 Mar 2024, 23:00" in page.inner_text("#drawn")  # a third is the future
    assert "Wed 20 Dec 2023, 16:00 to Tue 12 Mar 2024, 23:00" in page.inner_text("#site-verdict")
    assert not re.search(r"\bsteps\b|twin|Last value|undefined|null|NaN", page.inner_text("body"))


def test_a_coming_value_is_read_by_mouse_or_touch(page):
    at = plot_area(page)((48 + 15) / 73)  # 48 hours of the past, 24 to come, and a margin
    (page.touchscreen.tap if on_phone(page) else page.mouse.move)(*at)
    forecast, lower, upper = (values[14] for values in reports.content().sites[0].coming)
    expect(page.locator(READOUT)).to_have_text(
        f"Wed 13 Mar 2024, 14:00Forecast {forecast:.0f}90% range {lower:.0f} to {upper:.0f}"
    )


def test_the_keyboard_reads_zooms_and_follows_links(page):
    site = reports.content().sites[0]
    page.focus("#site")
    page.keyboard.press("Tab")
    for key in ("End", "PageUp", "PageUp", "ArrowLeft", "ArrowLeft", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator(READOUT)).to_contain_text(f"Tue 12 Mar 2024, 23:00Reading {site.past.actual[-1]:.0f}")
    page.keyboard.press("+")
    expect(page.locator("#drawn")).to_contain_text("Mon 11 Mar 2024, 23:00 to Wed 13 Mar 2024, 11:00")
    page.keyboard.press("Home")  # the view follows
    expect(page.locator("#drawn")).to_contain_text("Showing Tue 27 Feb 2024, 00:00")

    page.locator("#reasons .plot").press("End")
    parts = [float(text.replace("−", "-")) for text in page.locator("#reasons td:last-child").all_inner_texts()]
    assert parts == [round(values[-1]) for values in (*site.parts.values(), site.coming.forecast)]
    page.locator("#coverage .plot").press("Home")
    expect(page.locator("#coverage .readout")).to_contain_text("1 hour aheadThis site 90.0%")
    page.locator("#worst-list a").first.press("Enter")
    expect(page.locator("#next h2")).to_contain_text("West")


def test_the_past_zooms_and_a_glitch_does_not_flatten_it(page):
    page.click("#show-all")
    expect(page.locator("#drawn")).to_contain_text("Tue 27 Feb 2024, 00:00 to Wed 13 Mar 2024, 23:00")
    assert page.eval_on_selector("#forecast .plot", "plot => plot.layout.yaxis.range[1]") < 800
    if on_phone(page):
        page.touchscreen.tap(*plot_area(page)(0.5))
        expect(page.locator(READOUT)).to_contain_text(re.compile("[56] Mar"))
        page.tap("#zoom-in")
    else:
        at = plot_area(page)
        page.mouse.move(*at(0.26))
        page.mouse.down()
        page.mouse.move(*at(0.76), steps=3)
        page.mouse.up()
    expect(page.locator("#drawn")).to_have_text(re.compile(r"[12] Mar 2024.* to .* (9|10) Mar 2024"))
    first, last = map(pd.Timestamp, page.eval_on_selector("#forecast .plot", "plot => plot.layout.xaxis.range"))
    assert (last - first) / pd.Timedelta("1D") == pytest.approx(8, abs=0.2)


def test_tables_sort_and_are_searched(page):
    button = page.locator("#sites").get_by_role("button", name=re.compile("^Typical miss"))
    button.click()
    assert column(page, "sites") == NAMES
    button.press("Enter")
    assert column(page, "sites") == NAMES[::-1]
    expect(page.locator("#sites th[aria-sort=descending]")).to_contain_text("Typical miss")
    page.fill("#find", "OLD")
    assert column(page, "sites") == ["Old town"]
    page.fill("#find", "")
    page.locator("#alerts").get_by_role("button", name="Reading").click(click_count=2)
    assert column(page, "alerts", 4) == ["429,000,000", "700", "612", "–"]


def test_links_back_and_the_menus_agree(page):
    def shows(name, ahead, miss):
        expect(page.locator("#next h2")).to_contain_text(name)
        expect(page.locator("#ahead")).to_have_value(ahead)
        expect(page.locator("#site")).to_have_value(name)
        assert column(page, "numbers", 2)[0] == f"{reports.site(name, NAMES.index(name)).coming.forecast[0]:.0f}"
        expect(page.locator("#sites .chosen td").nth(4)).to_have_text(miss)

    page.locator("#sites").get_by_role("link", name="Old town").click()
    assert page.url.endswith("#site=Old+town")
    expect(page.locator("#forecast")).to_be_in_viewport()
    page.select_option("#ahead", "last")
    page.select_option("#site", "West")
    shows("West", "last", "22")
    page.go_back()
    shows("Old town", "last", "21")
    address = page.url
    page.goto("about:blank")
    page.go_back()
    assert page.url == address
    shows("Old town", "last", "21")
    page.go_back()
    shows("Old town", "all", "17")


def test_an_alert_links_to_its_moment(page):
    page.locator("#alert-list li", has_text="Suspect reading").get_by_role("link").click()
    expect(page.locator(READOUT)).to_have_text(re.compile("Mon 4 Mar 2024, 15:00Reading 429,000,000.*Suspect reading"))
    expect(page.locator("#drawn")).to_contain_text("Sun 3 Mar 2024, 03:00 to Wed 6 Mar 2024, 03:00")


def test_nothing_is_cut_off_or_broken_into_letters(page):
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    assert page.locator("#sites").get_by_role("link", name=NAMES[1]).bounding_box()["height"] < 45  # two lines
    assert page.eval_on_selector("#numbers th:nth-child(4)", "high => high.getBoundingClientRect().right < innerWidth")
    assert page.locator("#network .textpoint").count() == len(NAMES)
    assert page.locator("#errors .xtick text").all_text_contents() == ["1 hour", "12 hours", "24 hours"]
    cut = """labels => labels.filter(label => {
        const [text, box] = [label, label.closest(".plot")].map(node => node.getBoundingClientRect());
        const outside = text.left < box.left - 1 || text.right > box.right + 1 || text.bottom > box.bottom + 1;
        return text.width && outside;
    }).map(label => label.textContent)"""
    assert page.eval_on_selector_all(".plot text", cut) == []


def test_a_users_text_stays_text(browser, tmp_path):
    content = reports.content(MARKUP, target=MARKUP[0])
    parts = {"level": np.ones(24), MARKUP[0]: np.ones(24)}
    content = replace(content, sites=[replace(site, parts=parts, helpers={MARKUP[0]: 0.1}) for site in content.sites])
    with opened(browser, written(tmp_path, content)) as page:
        assert page.inner_text("h1") == f"Forecast of {MARKUP[0]}"
        assert set(page.locator("#site option").all_inner_texts()) == set(column(page, "sites")) == set(MARKUP)
        assert set(page.locator("#network .textpoint").all_text_contents()) > set(MARKUP[1:])
        assert MARKUP[0] in page.inner_text("#reasons")
        for name in MARKUP[2:]:
            page.locator("#sites").get_by_role("link", name=name).click()
            expect(page.locator("#site")).to_have_value(name)
        page.evaluate("location.hash = 'site=<img src=x>&made=1&at=2'")
        expect(page.locator("#notice")).to_contain_text("“<img src=x>” is not in this report")
        assert page.locator("img").count() == 0
        policy = page.get_attribute("meta[http-equiv]", "content")
        assert re.match(r"default-src 'none'; script-src 'sha256-\S+' 'sha256-\S+';", policy)
    summary = report.summary_html(content)
    assert "&lt;img src=x" in summary
    assert not re.search("<img|<b>x|</script", summary)
    report.plot(content, MARKUP[2]).savefig(tmp_path / "plot.png")  # "$^$" is bad TeX


def test_a_runs_report_agrees_with_its_files(browser, tmp_path):
    walks = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=0)
    run(pd.DataFrame(walks, columns=["a", "b", "c"]), wide=True, horizon=2, out=tmp_path)
    latest = pd.read_csv(tmp_path / "latest.csv").query("site == 'a'")
    metrics = json.loads((tmp_path / "metrics.json").read_text())["overall"]
    overall = data_of((tmp_path / "report.html").read_text("utf-8"))["overall"]
    for name in ("relative_rmse", "coverage"):
        assert overall[name] == pytest.approx([metrics[step][name] for step in "12"], rel=1e-3)
    with opened(browser, tmp_path / "report.html") as page:
        page.select_option("#site", "a")
        expect(page.locator("#next h2")).to_contain_text("at a")
        assert column(page, "numbers") == [str(time) for time in latest["time"]]
        shown = [float(text.replace("−", "-")) for text in column(page, "numbers", 2)]
        assert shown == pytest.approx(latest["forecast"], abs=0.05)
        assert "1 step ahead, repeating the last reading would have done" in page.inner_text("#verdict")


def test_with_signals_it_shows_who_helps_whom(browser, tmp_path):
    walks = np.random.default_rng(0).normal(size=(2, 401)).cumsum(axis=1)
    table = pd.DataFrame({"upstream": walks[0, 1:], "downstream": walks[0, :-1], "apart": walks[1, 1:]})
    run(table, wide=True, share="signals", total=True, out=tmp_path)
    with opened(browser, tmp_path / "report.html", PHONE) as page:
        strongest = page.locator("#helpers li").first
        expect(strongest).to_have_text(re.compile(r"upstream helps downstream.*remove [3-9]\d\.\d% of"))
        strongest.get_by_role("link", name="downstream").click()
        expect(page.locator("#helped h3")).to_have_text("Who helps downstream")
        assert page.locator("#helpers a").all_inner_texts() == ["upstream"]


@pytest.mark.parametrize(("y", "horizon"), [([1.0], 1), ([5.0] * 30, 2), ([1, np.nan, 2e-12, 1e9], 2)])
def test_short_and_flat_series_are_drawn(browser, tmp_path, y, horizon):
    run(pd.DataFrame({"y": y}), horizon=horizon, out=tmp_path)
    with opened(browser, tmp_path / "report.html") as page:
        assert page.locator("#forecast .scatterlayer .point").count() >= horizon
        assert len(column(page, "numbers")) == horizon
        assert not re.search(r"undefined|null|NaN|false|∞", page.inner_text("body"))


def test_a_live_report_with_no_sites_says_so(browser, tmp_path):
    content = Content(replace(reports.content().run, live=True, edges=()), [], [])
    with opened(browser, written(tmp_path, content)) as page:
        assert "No site has a reading yet" in page.inner_text("header")
    assert "No site" in report.summary_html(content)


def test_207_sites_all_have_charts():
    html = report.render(reports.content([f"sensor {number}" for number in range(207)], horizon=12))
    assert len(html.encode()) < 10_000_000
    assert sum("chart" in site for site in data_of(html)["sites"]) == 207


@pytest.mark.parametrize(("count", "horizon", "name"), [(10_000, 2, "meter"), (400, 1000, "<" * 500)])
def test_the_worst_and_the_alerted_get_the_room(count, horizon, name):
    good, bad = (reports.site("", number, horizon) for number in (0, 9))
    sites = [replace(good, name=f"{number} {name}", tick=NOW - 2000 * (number % 150)) for number in range(count)]
    sites[-1] = replace(bad, name="worst")
    sites[-2] = replace(good, name="alerted")
    sites.append(replace(bad, name="total", is_total=True))
    alerts = [Alert("alerted", NOW - age, "outside", 1.0, 2.0, 1.5, 2.5) for age in range(2000)]
    html = report.render(Content(replace(reports.content().run, horizon=horizon), sites, alerts))
    data = data_of(html)
    charted = {site["name"] for site in data["sites"] if "chart" in site}
    assert len(html.encode()) < 20_000_000
    assert {"worst", "alerted", "total"} < charted
    assert len(charted) < count == data["run"]["count"] == len(data["sites"]) - 1
    assert data["worst"][0] == "worst"
    assert "total" not in data["worst"]


def test_a_site_with_no_chart_is_accounted_for(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("flockcast.report.standing.CHARTS", 2)
    content = reports.content()
    with opened(browser, written(tmp_path, replace(content, alerts=content.alerts[:1]))) as page:
        assert page.locator("#sites a").all_inner_texts() == ["West", "Harbour"]
        assert "2 of the 4 sites have charts" in page.inner_text("#more")
        page.evaluate("location.hash = 'site=Old+town'")
        expect(page.locator("#notice")).to_contain_text("has no chart in this report; its forecast is in latest.csv")


@pytest.mark.parametrize(
    ("calendar", "steps", "span", "time", "label"),
    [
        (HOURLY, 24, "24 hours", "2024-10-27T02:00+01:00", "Sun 27 Oct 2024, 02:00 CET"),
        (HOURLY, 168, "7 days", "2024-10-27T02:00+02:00", "Sun 27 Oct 2024, 02:00 CEST"),
        (Calendar("elapsed", 15 * MINUTE), 6, "90 minutes", "2024-03-05T14:15", "Tue 5 Mar 2024, 14:15"),
        (Calendar("elapsed", 15 * MINUTE), 95, "23 hours 45 minutes", "2024-03-05", "Tue 5 Mar 2024, 00:00"),
        (Calendar("elapsed", HOUR, zone="UTC", epoch="s"), 1, "1 hour", 86_400, "Fri 2 Jan 1970, 00:00"),
        (Calendar("wall", DAY), 1, "1 day", "2024-02-29", "Thu 29 Feb 2024"),
        (Calendar("wall", WEEK), 2, "2 weeks", "2024-02-29", "Thu 29 Feb 2024"),
        (Calendar("business", 1), 5, "5 business days", "2024-03-04", "Mon 4 Mar 2024"),
        (Calendar("month", 3), 4, "12 months", "2024-04-01", "Apr 2024"),
        (Calendar("month", 12), 6, "6 years", "2024-01-01", "2024"),
        (Calendar("number", 5), 3, "3 steps", 15, "15"),
    ],
)
def test_time_is_told_in_the_datas_own_units(calendar, steps, span, time, label):
    assert wording.duration(calendar, steps) == span
    assert wording.when(calendar, [calendar.tick(time)]) == [label]


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e-3, 1e9), (1, 0), (1e90, 0)])
def test_values_keep_the_digits_that_move(scale, offset):
    content = reports.content()
    site = content.sites[1]
    moved = replace(
        site,
        past=replace(site.past, actual=site.past.actual * scale + offset),
        coming=type(site.coming)(*(values * scale + offset for values in site.coming)),
    )
    chart = data_of(report.render(replace(content, sites=[moved], alerts=None)))["sites"][0]["chart"]
    assert (np.array(chart["coming"]["forecast"], float) - offset) / scale == pytest.approx(site.coming.forecast, abs=1)


def test_weak_covariates_are_summed_so_that_the_parts_still_add_up():
    content = reports.content()
    parts = {"level": np.full(24, 100.0), **{f"x{size}": np.full(24, float(size)) for size in range(20)}}
    site = data_of(report.render(replace(content, sites=[replace(content.sites[0], parts=parts)])))["sites"][0]
    shown = {name: values[0] for name, values in site["chart"]["parts"]}
    assert shown == {"level": 100, **{f"x{size}": size for size in range(15, 20)}, "15 other inputs": sum(range(15))}


def test_the_figure(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # so that importing it fails
    content = reports.content()
    content.sites[0].past.actual[-5] = -9e9
    content = replace(content, alerts=[*content.alerts, Alert("Harbour", NOW - 4, "glitch", -9e9, 1, 0, 2)])
    (axes,) = report.plot(content, "Harbour").axes
    lines = {line.get_label(): line for line in axes.lines}
    assert lines["forecast"].get_xdata()[0] == pd.Timestamp("2024-03-13", tz="Europe/Paris")
    assert np.array_equal(lines["forecast"].get_ydata(), content.sites[0].coming.forecast)
    assert list(lines["alert"].get_ydata()) == [700, axes.get_ylim()[0]]
    assert axes.get_ylim()[0] > 300
    assert [fan.get_label() for fan in axes.collections] == ["90% range", "quantiles 0.25 to 0.75"]
    with pytest.raises(InputError, match="there is no site 'East'; the sites are 'Harbour'"):
        report.plot(content, "East")


@pytest.mark.parametrize("calendar", [Calendar("number", 1), Calendar("month", 1)])
def test_a_lone_site_is_plotted_without_its_name(tmp_path, calendar):
    content = reports.content(horizon=1, calendar=calendar, tick=650)
    with pytest.raises(InputError, match="name the site"):
        report.plot(content)
    figure = report.plot(replace(content, sites=content.sites[:1]))
    figure.savefig(tmp_path / "plot.png")
    assert figure.axes[0].get_title("left").startswith("Harbour: the next")


def test_the_notebooks_summary_is_short_and_starts_with_the_worst():
    summary = report.summary_html(reports.content([f"s{number}" for number in range(30)]))
    assert summary.count("<tr>") == 11
    assert f"<td>s29</td><td>Wed 13 Mar 2024, 00:00</td><td>{reports.site('', 29).coming.forecast[0]:,.0f}<" in summary


def episode(site, kind, raised, ended, time=None, event=""):
    return Episode(site, kind, raised, ended, time or raised, 2.0, 1.0, 1.0, f"{site}{raised}", f"Why {kind}.", event)


def test_episodes_are_listed_open_first_and_drawn_and_their_links_hold(browser, tmp_path):
    episodes = [
        episode("Harbour", "outside", NOW - 10, NOW - 5),
        episode("Harbour", "expected", NOW - 20, None, time=NOW + 4),
        episode("West", "unusual", NOW - 30, None, event="e"),
        episode("Old town", "unusual", NOW - 1000, NOW - 990, event="e"),
    ]
    with opened(browser, written(tmp_path, replace(reports.content(), episodes=episodes))) as page:
        assert "2 open episodes" in page.inner_text("#flags .poor >> nth=0")
        assert column(page, "episodes", 4) == [*["Still open"] * 2, "Tue 12 Mar 2024, 18:00", "Wed 31 Jan 2024, 17:00"]
        assert column(page, "episodes", 5)[1] == "Why unusual. It began at 2 sites together."
        page.select_option("#site", "Harbour")
        expect(page.locator("#next h2")).to_contain_text("Harbour")
        shapes = page.eval_on_selector("#forecast .plot", "plot => plot.layout.shapes.map(one => [one.x0, one.x1])")
        assert shapes[1:3] == [["2024-03-13 03:00"] * 2, ["2024-03-12 13:00", "2024-03-12 18:00"]]

        link = page.locator("#episode-list li", has_text="Unusual reading, ended").get_by_role("link")
        for _ in range(2):  # the second time, the address does not change
            link.click()
            expect(page.locator(READOUT)).to_have_text(re.compile("12 Mar 2024, 13:00.*Ended episode: Why outside"))
            page.locator("#forecast .plot").press("End")
        assert page.locator("#episodes").get_by_role("link", name="Old town").count() == 0
        assert "does not have the readings of that time" in page.inner_text("#episodes-left-out")
        page.evaluate("location.hash = 'site=Old+town&at=Wed+31+Jan+2024,+07:00'")
        expect(page.locator("#notice")).to_contain_text("does not have the readings of Wed 31 Jan 2024, 07:00")


def test_only_an_alert_that_no_later_reading_has_ended_is_current():
    content = reports.content()
    content.sites[1].past.actual[-51:] = 612.0
    alerts = [*content.alerts, Alert("Old town", NOW + 3, "silent", *[np.nan] * 4)]
    rows = data_of(report.render(replace(content, alerts=alerts)))["alerts"]["rows"]
    assert [(row["site"], row["kind"]) for row in rows if row["current"]] == [
        ("Old town", "silent"),
        (NAMES[1], "stuck"),
    ]


def test_sums_groups_and_the_comparison_agree_with_the_files(browser, tmp_path):
    """One item has a logger's code, one never sells, one goes silent and one is new."""
    rng, items = np.random.default_rng(0), []
    for number, name in enumerate(["coded", "idle", "silent", "plain", MARKUP[0]]):
        usual = (name != "idle") * (50 + 10 * np.sin(np.arange(207) * 2 * np.pi / 7))
        item = pd.DataFrame(
            {"time": range(207), "item": name, "brand": f"<b>{number % 2}", "y": rng.poisson(usual) * 1.0}
        )
        item = item.assign(plan=usual + 20 * (name == "plain"), promo=0.0, y=item["y"].where(item["time"] < 200))
        items.append(item[:150] if name == "silent" else item[200:] if name == MARKUP[0] else item)
    items[0].loc[190, "y"] = -9999
    flags = {"group": "brand", "total": True, "sum_over": [3, 7], "quantiles": [0.9], "compare": "plan"}
    run(pd.concat(items), target="y", site="item", known=["promo"], horizon=7, seasons=[7], **flags, out=tmp_path)
    sums = pd.read_csv(tmp_path / "sums.csv").query("site == 'total' and cutoff == 199")
    overall = json.loads((tmp_path / "metrics.json").read_text())["backtest"]["overall"]

    def numbers(table, number):
        return [float(text.replace(",", "")) for text in column(page, table, number)]

    with opened(browser, tmp_path / "report.html") as page:
        assert numbers("sums", 5) == pytest.approx(sums["q0.9"].tolist(), abs=0.5)
        assert sum(numbers("groups", 4)) == pytest.approx(sums["forecast"].iloc[1], abs=1)
        assert f"{1 - overall['compared_mae'] / overall['compare_mae']:.1%} smaller" in page.inner_text("#comparison")
        assert dict(zip(column(page, "compared"), column(page, "compared", 2), strict=True))["plain"] == "flockcast"
        assert "leaves out 1 site that went silent: silent (last read 149)" in page.inner_text("#origin")
        assert page.eval_on_selector("#forecast .plot", "plot => plot.layout.yaxis.range[0]") > 0
        page.select_option("#site", "coded")
        expect(page.locator("#site-verdict")).to_contain_text("1 suspect reading was left out")
        assert float(page.inner_text("#trust .tile b >> nth=0")) < 10
        for name in ("idle", MARKUP[0]):
            page.select_option("#site", name)
            expect(page.locator("#next h2")).to_contain_text(name)
            assert not re.search(r"undefined|null|NaN|false|\de−\d", page.inner_text("body"))
        assert "no reading yet" in page.inner_text("#origin")


def test_values_that_differ_do_not_look_alike():
    site = reports.content().sites[1]
    rare = np.where(np.arange(360) % 10, 0.0, 5000.0)
    coming = type(site.coming)(np.full(24, 0.3), np.zeros(24), np.full(24, 0.9))
    places = wording.decimals(replace(site, past=replace(site.past, actual=rare), coming=coming, quantiles={}))
    assert len({wording.number(values[0], places) for values in coming}) == 3
    assert wording.number(1 + 1e-10, 12) != wording.number(1 + 2e-10, 12)


def test_a_live_site_with_no_forecast_yet_is_not_denied(browser, tmp_path):
    content = Content(replace(reports.content().run, live=True, edges=()), [], [], waiting=["a"])
    with opened(browser, written(tmp_path, content)) as page:
        assert "1 site has sent rows, but no forecast yet: a" in page.inner_text("header")


def test_a_regressions_page(browser, tmp_path):
    table = pd.DataFrame({"unit": np.repeat([*MARKUP, "running"], 20), "wear": np.tile(np.arange(20.0), 5)})
    table["life"] = (20 - table["wear"]).where(table["unit"] != "running")
    flags = {"target": "life", "sequence": "unit", "window": 3, "networks": 2, "out": tmp_path, "state": tmp_path / "s"}
    made = regress(table[20:], **flags).predictions
    regress(table[:20], **flags)  # a night with one of the machines
    with opened(browser, tmp_path / "report.html", PHONE) as page:
        assert column(page, "sequences")[0] == "running"
        assert float(column(page, "sequences", 3)[0]) == pytest.approx(made["prediction"].iloc[-1], abs=0.05)
        assert page.locator("#scatter .scatterlayer .point").count() == 40
        page.locator("#sequences").get_by_role("link", name=MARKUP[0]).click()
        expect(page.locator("#course .readout")).to_have_text(re.compile(r"19Truth 1\.0"))
        assert "unseen sequences" in page.inner_text("#errors")
        assert len(column(page, "sequences")) == 5
        page.get_by_label("Only those with no label yet").check()
        assert column(page, "sequences") == ["running"]
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        assert not re.search(r"undefined|null|NaN|false", page.inner_text("body"))
