"""report.html in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from common import synthetic
from playwright.sync_api import sync_playwright

from flockcast import run

HOSTILE = "</script><img src=x onerror=alert(1)>/*data*/"


@pytest.fixture
def open_report():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
        page, trouble = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(), []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request))
        yield lambda folder: page.goto((folder / "report.html").as_uri()) and page
        assert not trouble


def test_the_demos_report(tmp_path, flockcast, open_report):
    assert "paper's particles" in flockcast("demo", "--out", tmp_path)
    page = open_report(tmp_path)
    assert "lower than" in page.inner_text("#verdict")
    for plot in ("forecast", "errors", "coverage", "curve"):
        assert page.locator(f"#{plot} polyline").count() >= 3
    assert page.locator("#graph circle").count() == page.locator("#table tbody tr").count() == 3
    before = page.inner_html("#forecast")
    page.select_option("#site", "JFK")
    assert page.inner_html("#forecast") != before
    assert page.inner_text("#site-verdict").startswith("JFK")


def test_names_stay_text_and_no_skill_is_said_plainly(tmp_path, open_report):
    walks = np.random.default_rng(0).normal(size=(500, 2)).cumsum(axis=0)
    run(pd.DataFrame(walks, columns=[HOSTILE, "b"]), wide=True, out=tmp_path)
    page = open_report(tmp_path)
    assert page.locator("#site option").all_inner_texts() == [HOSTILE, "b"]
    assert page.locator("img").count() == 0
    assert "the last value would have done as well" in page.inner_text("#verdict")


@pytest.mark.parametrize("y", [[1.0], [5.0] * 30, [1, np.nan, 2e-12, 1e9]])
def test_short_and_flat_series_are_drawn(tmp_path, open_report, y):
    run(pd.DataFrame({"y": y}), horizon=2, out=tmp_path)
    assert open_report(tmp_path).locator("#forecast polyline").count() >= 1


def test_a_large_flock_stays_small(tmp_path, open_report):
    run(synthetic(260, 380), horizon=2, hidden=0, out=tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    assert "first 250 sites" in open_report(tmp_path).inner_text("#more")
