"""When each site's episodes begin and end. A site has one incident open at a time, and a warning for each limit."""

from typing import NamedTuple

import numpy as np

from flockcast.core import screening
from flockcast.core.blocks import Block, Issued
from flockcast.core.design import Design
from flockcast.core.outputs import Outputs
from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.records import Record, finite, floats
from flockcast.monitors import detector
from flockcast.storage import Tree, arrays

KINDS = (*screening.KINDS, "unusual", "expected")
UNUSUAL, EXPECTED = KINDS.index("unusual"), KINDS.index("expected")
NONE = -1
QUIET = 50

FINDING = np.dtype(  # an episode, as numbers
    [
        ("site", "i8"),
        ("kind", "i8"),
        ("raised", "i8"),
        ("ended", "i8"),
        ("is_open", "?"),
        ("time", "i8"),
        ("score", "f8"),
        ("actual", "f8"),
        ("forecast", "f8"),
        ("span", "i8"),
        ("value", "f8"),
        ("bound", "f8"),
    ],
    align=True,
)
PROGRESS = floats("readings", "quiet")


class State(NamedTuple):
    open: np.ndarray  # FINDING, by site
    progress: np.ndarray
    means: np.ndarray


class Tracker:
    every_step = False

    def __init__(self, design: Design, outputs: Outputs) -> None:
        self.blank = State(
            np.zeros((1, 3), FINDING), np.zeros(1, PROGRESS), np.zeros((1, len(detector.SPANS)), detector.MEAN)
        )
        self._margin = detector.MARGINS[outputs.sensitivity]
        self._news: list[np.ndarray] = []

    def observe(self, state: State, block: Block, issued: Issued) -> None:
        news = np.empty(2 * len(issued.verdicts) + 1, FINDING)
        if count := _track(state, self._margin, block.runs, block.readings, issued.verdicts, news):
            self._news.append(news[:count].copy())

    def restore(self, site: State, tree: Tree) -> None:
        arrays.restore(site, tree, strict=False)

    def take_news(self) -> list[np.ndarray]:
        """The findings that have been raised or have ended since the last call."""
        news, self._news = self._news, []
        return news


@kernel
def _track(
    state: State, margin: float, runs: np.ndarray, readings: np.ndarray, verdicts: np.ndarray, news: np.ndarray
) -> int:
    count = 0
    for run in runs:
        incident, progress = state.open[run.site, 0], state.progress[run.site]
        for row in range(run.count):
            reading, verdict, tick = readings[run.row + row], verdicts[run.out + row], run.tick + row
            found, kind = news[-1], NONE
            if verdict.alert != screening.SOUND and verdict.alert != screening.OUTSIDE:
                kind = verdict.alert
                found.score = np.nan
            elif finite(reading):
                progress.readings += 1
                if detector.judge(state.means[run.site], progress.readings, reading, margin, found):
                    kind = UNUSUAL
            progress.quiet = progress.quiet + finite(reading) if kind == NONE else 0
            silence_begins = kind == screening.SILENT and incident.kind != kind
            silence_ends = incident.kind == screening.SILENT and finite(reading)
            if incident.is_open and (progress.quiet >= QUIET or silence_begins or silence_ends):
                incident.is_open = False
                incident.ended = tick
                count = _tell(state.open[run.site], run.site, news, count)
            if kind != NONE and not incident.is_open:
                state.open[run.site, 0] = found
                _open(incident, kind, tick, reading, verdict.forecast)
                count = _tell(state.open[run.site], run.site, news, count)
    return count


@helper
def _open(finding: Record, kind: int, tick: int, actual: float, forecast: float) -> None:
    finding.kind = kind
    finding.is_open = True
    finding.raised = tick
    finding.time = tick
    finding.actual = actual
    finding.forecast = forecast


@helper
def _tell(findings: np.ndarray, site: int, news: np.ndarray, count: int) -> int:
    news[count] = findings[0]
    news[count].site = site
    return count + 1
