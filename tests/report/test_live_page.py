"""A real gateway's page, in a real browser."""

import re

import numpy as np
import pytest
from gateways import Gateway, until
from pages import READOUT, column, opened
from playwright.sync_api import expect

from flockcast.report.standing import CHARTS

METERS = [f"m/{number} &" for number in range(CHARTS + 10)]


def rows(site, times):
    return [{"site": site, "time": time, "y": round(50 + 10 * np.sin(time), 1)} for time in times]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    flags = "--target", "y", "--every", "1", "--graph", "none", "--seasons", "none", "--horizon", "2"
    with Gateway(tmp_path_factory.mktemp("live") / "state", *flags) as started:
        started.post([row for site in METERS for row in rows(site, range(50, 60))])
        started.post([*rows("dead", range(20)), *rows("back", range(20)), *rows("lone", [59])])
        yield started


@pytest.mark.slow
def test_any_site_is_drawn_on_request_as_the_api_has_it(browser, gateway):
    until(lambda: gateway.get("/episodes?site=back&open=1")["total"])
    gateway.post(rows("back", [59]))
    with opened(browser, f"http://{gateway.address}/") as page:
        assert re.search(r"as of \w+ \d+ \w+ \d{4}, \d\d:", page.inner_text("#live"))
        page.get_by_role("button", name="1 silent site").click()
        assert column(page, "sites") == ["dead"]
        assert [text for text in column(page, "episodes", 4) if "open" in text] == ["Still open"]

        undrawn = min(set(METERS) - set(page.locator("#site option").all_inner_texts()))
        page.select_option("#only", "all")
        page.fill("#find", undrawn)
        page.locator("#sites").get_by_role("link", name=undrawn, exact=True).click()
        for name in (undrawn, "back", "lone"):
            if name != undrawn:
                page.evaluate(f"location.hash = 'site={name}'")
            expect(page.locator("#site")).to_have_value(name)
            answer = gateway.forecast(name)["forecasts"]
            assert column(page, "numbers") == [str(step["time"]) for step in answer]
            shown = list(map(float, column(page, "numbers", 2)))
            assert shown == pytest.approx([step["forecast"] for step in answer], abs=0.06)
            page.locator("#forecast .plot").press("ArrowLeft")
            expect(page.locator(READOUT)).to_contain_text(f"59Reading {rows(name, [59])[0]['y']}")
            expect(page.locator("#caution")).to_be_hidden()


def test_the_api_pages_examples_make_no_site(gateway):
    paths, before = gateway.get("/openapi.json")["paths"], gateway.last_times()
    keys = paths["/rows"]["post"]["requestBody"]["content"]["application/jsonl"]["schema"]["properties"]
    answer = gateway.post([{key: schema["examples"][0] for key, schema in keys.items()}])
    assert (answer["accepted"], "NUMBER" in answer["rejected"][0]["error"]) == (0, True)
    line = paths["/api/v2/write"]["post"]["requestBody"]["content"]["text/plain"]["schema"]["examples"][0]
    assert gateway.request("POST", "/api/v2/write", line.encode())[0] in (400, 422)
    assert gateway.last_times() == before
