"""Make the manual's pictures again: python docs/pictures.py [day-ahead monthly … report]

A page's picture is the one that its own examples save. The report's is of the demo, and needs Chromium.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import blocks
from PIL import Image
from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent


def example(page: Path) -> None:
    list(blocks.run(page))
    keep(page.with_suffix(".png"))


def report() -> None:
    subprocess.run(["flockcast", "demo", "--no-particles", "--out", "demo"], check=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(Path("demo/report.html").resolve().as_uri())
        page.wait_for_selector(".main-svg")
        page.screenshot(path="report.png")
    keep(DOCS / "report.png")


def keep(path: Path) -> None:
    """With a palette, it takes a third of the bytes."""
    picture = Image.open(path.name).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    pages = {page.stem: page for page in sorted(DOCS.rglob("*.md")) if page.with_suffix(".png").exists()}
    for name in sys.argv[1:] or pages:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            if name == "report":
                report()
            else:
                example(pages[name])
