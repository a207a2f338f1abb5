"""A report's page, open in a real browser."""

import json
import re
from contextlib import contextmanager

from flockcast import report

DESK = {"viewport": {"width": 1280, "height": 850}, "timezone_id": "America/Los_Angeles"}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
READOUT = "#forecast .readout"


@contextmanager
def opened(browser, path, device=DESK):
    """A file, or a gateway's URL. It must log nothing, open no dialog and ask for nothing else."""
    trouble, is_live = [], isinstance(path, str)
    url = path if is_live else path.as_uri()
    with browser.new_context(offline=not is_live, **device) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url.startswith(url) or trouble.append(request))
        page.goto(url, timeout=120_000)
        yield page
    assert not trouble, [str(one) for one in trouble]


def written(folder, content):
    path = folder / "report.html"
    path.write_text(report.render(content), "utf-8")
    return path


def data_of(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])


def column(page, table, number=1):
    return page.locator(f"#{table} tbody td:nth-child({number})").all_inner_texts()
