"""When each site's episodes begin and end. A site has one incident open at a time, and a warning for each limit."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.bundles import Bundle
from flockcast.kernels.compiler import helper, kernel
from flockcast.kernels.records import Record, finite, floats
from flockcast.model.design import Design
from flockcast.model.monitors import ahead, baseline, detector
from flockcast.model.monitors.detector import DEPARTURE, ERROR, LEVEL, NOISE
from flockcast.model.panels import FORECAST, Issued, Panel
from flockcast.model.stages import screening
from flockcast.model.stages.screening import GLITCH, OUTSIDE, SILENT, STUCK
from flockcast.options.model import Outputs
from flockcast.storage import Tree, arrays

KINDS = (*screening.KINDS, "unusual", "expected")
UNUSUAL, EXPECTED = KINDS.index("unusual"), KINDS.index("expected")
# In place of a kind, for a row that raises no episode:
NOTHING = -1  # an ordinary one
CONTINUES = -2  # one that keeps an episode open
EXCUSED = -3  # one that says nothing either way

WARM_UP = 40  # readings before any is unusual. The site must also have gone through a season
SETTLING = 12  # first readings, which the screening cannot judge and a forecast cannot follow. They are passed over
QUIET = 7, 24  # an episode ends after a season of ordinary readings, within these bounds
REVIEW = 32  # rows between reviews of the records. An episode puts them off,
ADOPTION = 200  # but after so many rows, what it brought is the site's new habit
AFTERMATH = 3  # rows after a rare covariate or a silence, which are excused with it
RARE_SPELLS = 3  # of rare covariates, before a site's errors in them are known
RARE_MARGIN = 2.0  # times the worst such error, for one to be unusual
INTERRUPTS = 1.5  # the score with which one reading ends a slow episode, and raises its own
FULL_EXCUSE = 1e9  # leaves only the forecast's errors to judge by
LARGEST_SCORE = 1000.0

FINDING = np.dtype(  # an episode, as numbers
    [
        *[(name, "i8") for name in ("site", "kind", "raised", "ended", "time")],
        *[(name, "f8") for name in ("score", "actual", "forecast")],
        ("signal", "i8"),  # of the detector, or for a warning, its side
        ("span", "i8"),
        ("value", "f8"),  # of the signal's mean over that span,
        ("usual", "f8"),
        ("bound", "f8"),  # and what it is held against: its record, its usual size, or a limit
        ("is_open", "?"),
    ],
    align=True,
)
INCIDENT, WARNINGS = range(2)  # where a site's findings lie: the warnings go by side
PROGRESS = floats(
    "readings",
    "ticks",  # since the site settled
    "quiet",  # readings since the last unusual one,
    "steady",  # since the last of the open episode that was unusual by itself,
    "unreviewed",  # and since the records were reviewed
    "adoptions",  # reviews in a row that an episode has put off to the last
    "excused",  # rows that are left of an aftermath
    "extrapolating",  # likewise, of a covariate that was far from its mean
    "rare_spells",
    "rare_error",  # the worst in them
    "vast_error",  # the latest; see `detector.VAST`
    "vastest_error",  # and the largest, since a jump's echo may come between two jumps
)


class State(NamedTuple):
    """By site."""

    open: np.ndarray  # FINDING
    progress: np.ndarray  # PROGRESS
    means: np.ndarray
    baseline: baseline.Baseline
    limits: np.ndarray  # the last that the rows brought, by side


class Rules(NamedTuple):
    sensitivity: detector.Sensitivity
    outside_counts: bool  # whether an `outside` alert opens an episode by itself
    excusable: bool  # whether there are known covariates
    warm_ticks: int
    warns_from: int  # readings. Until it has gone round its first season, a site's bands are mostly guesses
    quiet: int
    shape: baseline.Shape
    limits: ahead.Limits


class Tracker:
    """The monitor of episodes."""

    def __init__(self, design: Design, outputs: Outputs) -> None:
        shape, quiet = baseline.shape(design), int(np.clip(min(design.seasons, default=np.inf), *QUIET))
        self._rules = Rules(
            sensitivity=detector.SENSITIVITIES[outputs.sensitivity],
            outside_counts=outputs.sensitivity == "high",
            excusable=bool(design.known_columns),
            warm_ticks=min(shape.period, baseline.PHASES) + quiet,
            warns_from=max(ahead.WARM_UP, quiet if design.seasons else 0),
            quiet=quiet,
            shape=shape,
            limits=ahead.limits(outputs),
        )
        self.every_step = self._rules.limits.any
        self.blank = State(
            open=np.zeros((1, WARNINGS + 2), FINDING),
            progress=np.zeros(1, PROGRESS),
            means=detector.blank(),
            baseline=baseline.blank(design),
            limits=np.full((1, 2), np.nan),
        )
        self.news: list[np.ndarray] = []
        found = np.zeros(2, FINDING)  # scratch for one row's, and a blank to clear it with
        self._arguments = Bundle(
            rules=self._rules, signals=np.empty(len(detector.MARGINS)), found=found, state=self.blank
        )
        self._bound_to: tuple[State | None, Panel | None, Issued | None] = None, None, None

    def observe(self, state: State, panel: Panel, issued: Issued) -> None:
        # Rows that come one at a time come in the same arrays, and passing those to Numba costs more than the work.
        was_state, was_panel, was_issued = self._bound_to
        if state is not was_state or panel is not was_panel or issued is not was_issued:
            self._scratch = np.empty(_MOST_NEWS * len(issued.verdicts), FINDING)
            given = panel.runs, panel.readings, panel.censored, panel.covariates, panel.limits, panel.dates
            rows = Observed(*given, issued.verdicts, issued.bands)
            self._arguments.update(rows=rows, news=self._scratch, **{} if state is was_state else {"state": state})
            self._track, self._bound_to = self._arguments.bound(_track), (state, panel, issued)
        if count := self._track():
            self.news.append(self._scratch[:count].copy())

    def restore(self, site: State, tree: Tree) -> None:
        arrays.restore(site, tree, strict=False)

    def take_news(self) -> list[np.ndarray]:
        """The findings that have been raised or have ended since the last call."""
        news, self.news = self.news, []
        return news


_MOST_NEWS = 4  # of one row: an incident ends and another begins, and each warning changes


class Observed(NamedTuple):
    """What is read of a panel, and of what was issued from it."""

    runs: np.ndarray
    readings: np.ndarray
    censored: np.ndarray
    covariates: np.ndarray
    limits: np.ndarray
    dates: np.ndarray
    verdicts: np.ndarray
    bands: np.ndarray


@kernel
def _track(args: Bundle) -> int:
    """Returns how many findings it has written into `args.news`."""
    state, rules, rows, news, signals, found = args.state, args.rules, args.rows, args.news, args.signals, args.found
    count = 0
    for run in rows.runs:
        site = run.site
        for offset in range(run.count):
            row, out, tick = run.row + offset, run.out + offset, run.tick + offset
            reading, verdict, date = rows.readings[row], rows.verdicts[out], rows.dates[run.date + offset]
            found[0] = found[1]
            covariates = baseline.follow_covariates(state.baseline, site, rows.covariates[row], date.holiday)
            kind = _screened(state.progress[site], verdict, covariates)
            if finite(reading) and rows.censored[row]:
                kind = NOTHING
            elif finite(reading) and kind == NOTHING:
                kind = _judged(state, rules, site, date.clock, reading, verdict, covariates, signals, found[0])
            found[0].actual, found[0].forecast = reading, verdict.forecast
            count = _follow_incident(state, rules, site, tick, kind, found, news, count)

            for side in range(2):
                if len(rows.limits) and finite(rows.limits[row, side]):
                    state.limits[site, side] = rows.limits[row, side]
                if finite(reading):
                    count = _follow_warning(state, rules, site, side, tick, rows.bands[:, out], news, count)
    return count


@helper
def _screened(progress: Record, verdict: Record, covariates: int) -> int:
    """The kind of a row that the screening has settled."""
    progress.ticks += progress.readings > SETTLING
    progress.extrapolating = AFTERMATH + 1 if covariates != baseline.USUAL else max(progress.extrapolating - 1, 0)
    if covariates >= baseline.RARE_VALUE or verdict.alert == SILENT:
        progress.rare_spells += covariates >= baseline.RARE_VALUE and not progress.excused
        progress.excused = AFTERMATH + 1
    return verdict.alert if verdict.alert in (STUCK, SILENT) else NOTHING


@helper
def _judged(
    state: State,
    rules: Rules,
    site: int,
    clock: int,
    reading: float,
    verdict: Record,
    covariates: int,
    signals: np.ndarray,
    found: Record,
) -> int:
    """The kind of a row that has a reading. The detector learns from it, unless it is suspect or excused."""
    progress, means, error = state.progress[site], state.means[site], reading - verdict.forecast
    glitch = verdict.alert == GLITCH
    if verdict.suspect and not glitch:
        return CONTINUES
    warm = progress.readings >= WARM_UP and progress.ticks >= rules.warm_ticks
    progress.readings += not glitch
    if progress.readings <= SETTLING:
        return GLITCH if glitch else NOTHING
    if progress.excused:
        progress.excused -= 1
        if glitch:
            return GLITCH
        return UNUSUAL if _is_beyond_excuse(progress, means[ERROR, 0], error, covariates, found) and warm else EXCUSED

    signals[LEVEL] = reading
    signals[ERROR] = error
    signals[NOISE] = np.sqrt(abs(error))
    signals[DEPARTURE] = reading - baseline.expect(state.baseline, rules.shape, site, clock)
    detector.average(means, signals, glitch)
    incident = state.open[site, INCIDENT]
    excuse = FULL_EXCUSE if progress.extrapolating else 1.0 * rules.excusable
    detector.judge(means, signals, rules.sensitivity, excuse, incident.is_open, found)
    if glitch:
        return GLITCH if found.score > 1 or not warm else NOTHING

    holds = incident.is_open and incident.kind == UNUSUAL and detector.holds(means, rules.sensitivity, incident)
    unusual = warm and found.score > 1
    if not unusual:
        baseline.learn(state.baseline, rules.shape, site, clock, reading, detector.limit(means[DEPARTURE, 0], warm))
    detector.remember(means, signals, warm, unusual)
    _review(state, site, warm, unusual or incident.is_open)
    if unusual:
        return UNUSUAL
    if warm and rules.outside_counts and verdict.alert == OUTSIDE:
        return OUTSIDE
    return CONTINUES if holds else NOTHING


@helper
def _review(state: State, site: int, warm: bool, in_episode: bool) -> None:
    """Bring the records up to date, if that is due. A new site's follow every row."""
    progress, means = state.progress[site], state.means[site]
    progress.unreviewed += 1
    if warm and progress.unreviewed < (ADOPTION if in_episode else REVIEW):
        return
    adopts = progress.unreviewed >= ADOPTION
    progress.adoptions = progress.adoptions + 1 if adopts else 0
    if adopts:
        baseline.shift(state.baseline, site, detector.recentre(means))
    vast = detector.vast_error(means) if warm else 0.0
    routine = screening.is_alike(vast, progress.vast_error, 0.0)
    routine |= screening.is_alike(vast, progress.vastest_error, 0.0)
    progress.vast_error = vast or progress.vast_error
    progress.vastest_error = vast if abs(vast) > abs(progress.vastest_error) else progress.vastest_error
    detector.review(means, progress.unreviewed, not warm or progress.adoptions > 1, adopts, routine)
    progress.unreviewed = 0


@helper
def _is_beyond_excuse(progress: Record, usual: Record, error: float, covariates: int, found: Record) -> bool:
    """Whether an error on a holiday, or the like, is far worse than any on earlier ones."""
    worst = max(progress.rare_error, usual.high, -usual.low)
    found.score = abs(error) / (RARE_MARGIN * worst)
    found.signal, found.span = ERROR, 1
    found.value, found.usual, found.bound = error, 0.0, worst
    if abs(error) > progress.rare_error:
        progress.rare_error = abs(error)
    else:
        progress.rare_error -= progress.rare_error / detector.MEMORY
    if covariates == baseline.NEW_VALUE:  # the model has yet to learn its effect
        progress.rare_spells = 0
    return found.score > 1 and progress.rare_spells >= RARE_SPELLS


@helper
def _follow_incident(
    state: State, rules: Rules, site: int, tick: int, kind: int, found: np.ndarray, news: np.ndarray, count: int
) -> int:
    findings, progress, present = state.open[site], state.progress[site], finite(found[0].actual)
    incident = findings[INCIDENT]
    if kind != EXCUSED:
        progress.quiet = progress.quiet + present if kind == NOTHING else 0
    sudden = kind in (UNUSUAL, GLITCH) and found[0].span == 1
    interrupts = incident.kind == UNUSUAL and sudden and found[0].score > INTERRUPTS and progress.steady >= rules.quiet
    progress.steady = progress.steady + 1 if incident.is_open and not sudden else 0
    ends = present if incident.kind == SILENT else kind == SILENT or interrupts or progress.quiet >= rules.quiet
    if incident.is_open and ends:
        incident.is_open, incident.ended = False, tick
        if incident.kind != SILENT:
            detector.forget(state.means[site])
        count = _tell(findings, INCIDENT, site, news, count)
    if kind >= 0 and not incident.is_open:
        findings[INCIDENT] = found[0]
        incident.score = min(max(incident.score, 1.0), LARGEST_SCORE)
        incident.kind, incident.is_open = kind, True
        incident.raised = incident.time = tick
        count = _tell(findings, INCIDENT, site, news, count)
    return count


@helper
def _follow_warning(
    state: State, rules: Rules, site: int, side: int, tick: int, bands: np.ndarray, news: np.ndarray, count: int
) -> int:
    warning, limits = state.open[site, WARNINGS + side], rules.limits
    limit = state.limits[site, side] if limits.in_column[side] else limits.fixed[side]
    if not warning.is_open and not (finite(limit) and state.progress[site].readings >= rules.warns_from):
        return count
    least = limits.ending if warning.is_open else limits.raising
    step, chance = ahead.first_to_pass(bands, side, limit, least, limits.deviations)
    if warning.is_open == (step > 0):
        return count
    warning.is_open = step > 0
    if warning.is_open:
        warning.kind, warning.signal, warning.bound = EXPECTED, side, limit
        warning.raised, warning.time = tick, tick + step
        warning.score, warning.actual, warning.forecast = chance, np.nan, bands[FORECAST, step - 1]
    else:
        warning.ended = tick
    return _tell(state.open[site], WARNINGS + side, site, news, count)


@helper
def _tell(findings: np.ndarray, which: int, site: int, news: np.ndarray, count: int) -> int:
    news[count] = findings[which]
    news[count].site = site
    return count + 1
