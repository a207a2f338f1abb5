"""report.html: one file, with its data, style and scripts inside it."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from string import Template

from flockcast.report.content import Content
from flockcast.report.payload import payload

LIMIT = 19_500_000  # bytes in the whole page
COMMON = ("elements", "chart", "table")
SCRIPTS = ("text", "forecast", "reasons", "accuracy", "sharing", "lists", "episodes", "decisions", "page")


def render(content: Content) -> str:
    head, tail = shell("page.html", SCRIPTS)
    budget = LIMIT - len(head.encode()) - len(tail.encode())
    return head + payload(content, budget) + tail


@cache
def shell(template: str, scripts: tuple[str, ...]) -> tuple[str, str]:
    """A page before and after its data. Its policy lets no script run but these two, and nothing be fetched."""
    # Not plotly.offline.get_plotlyjs, whose module imports Matplotlib and IPython.
    library = files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in (*COMMON, *scripts))
    parts = {
        "style": _asset("page.css"),
        "library": library,
        "script": script,
        "hashes": f"{_hash(library)} {_hash(script)}",
    }
    head, tail = _asset(template).split("$data")
    return Template(head).substitute(parts), Template(tail).substitute(parts)


def _asset(name: str) -> str:
    return files("flockcast.report").joinpath("assets", name).read_text("utf-8")


def _hash(script: str) -> str:
    digest = hashlib.sha256(script.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
