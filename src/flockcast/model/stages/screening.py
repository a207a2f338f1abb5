"""How far to believe each reading, from the site's history and its known covariates alone.

A reading far outside all that the site has seen starts a *leap*, which has two stories: it is true, or it is a glitch.
The odds start from how far it is, and move with the evidence: a covariate or a precedent that explains it, the look of
a logger's code, and the readings that follow. Members do not learn from a leap. The forecast follows it by its chance
of being true and of lasting, and if it lasts, the site restarts there.

A sensor is *stuck* once it has stood still for much longer than it ever did. That too is forecast, and not learnt.
"""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, floats, towards, winsorised
from flockcast.options import limits

KINDS = ("glitch", "outside", "stuck", "silent")
GLITCH, OUTSIDE, STUCK, SILENT = range(len(KINDS))
SOUND = -1  # nothing to report

WATCH = floats(
    "readings",  # that were believed, since the site started or restarted
    "last",  # the latest of those,
    "change",  # the change that led to it,
    "gap",  # and the ticks since
    "moves",  # changes that have gone into
    "variance",  # their mean square
    "surprise",  # the mean square of a change less the usual one at its phase,
    "longest_move",  # and the largest of those lately
    "low",  # the range of the readings
    "high",
    "negative",  # 1 once any has been
    "whole",  # 1 while all have been whole numbers
    "zeros",  # the recent share that were zero,
    "repeats",  # and that equalled the one before
    "quiet",  # successive moves that were tiny
    "leap",  # the readings in the current leap,
    "moving",  # how many of them differed from the one before,
    "doubted",  # how many were called glitches,
    "latest",  # the latest of them,
    "odds",  # and the logarithm of the odds that they are true
    "true_leaps",  # the site's record
    "glitches",
    "rest",  # where the reading has stood,
    "still",  # for how many readings,
    "jitters",  # how many of those were near it but not equal,
    "longest_still",  # and the longest such stretch that has ended
    "stuck",  # 1 while it is
    "absent",  # successive ticks with no reading,
    "longest_absent",  # and the longest such gap that has ended
)
LEAP = floats("tick", "reading", "day")  # one of the site's latest, which may be the precedent of another
# A lag at which an earlier leap is a precedent. With `by_date`, it must be on the same day of the month.
CYCLE = np.dtype([("lag", "i8"), ("by_date", "?")], align=True)
LEAPS = 8

WILDEST = 15.0  # usual moves that one counts for in their scale, at most
YOUNG = 8  # moves before any reading is doubted
EVEN = 4.0  # the distance, in the site's ranges, at which a leap is as likely true as not
TAIL = 8.0  # usual surprises,
RECORD = 2.0  # and times the largest of late, beyond which a single reading is wild even within the range
RECORD_RATE = 0.001  # at which that largest one fades
WILD = -1.3  # the logarithm of the odds that a site's first such reading is true
LEAST_RECORD = 0.25  # of the odds that a site's earlier leaps give
SHARPNESS = 6.0  # the odds fall with this power of the distance

# Evidence, as the logarithm of a likelihood ratio.
EXPLAINED = 25.0  # a known covariate has an unusual value, or the same leap came a cycle ago
AGREES = 45.0  # the next reading is another value in the same place
REPEATS = 1.5  # it is the same value, which says more at a site whose readings often repeat:
OFTEN = 12.0
CODE = -12.0  # it is one of the values that loggers write for an error
DROPOUT = -4.0  # it is next to nothing, from a site that was always well clear of that

LASTING = 20.0  # times its age: how much longer a true leap or a standstill is as likely to last as not
SPIKE = 3.0  # readings from which that holds in full
SETTLED = 8  # moving readings after which a leap is the site's new level
PATIENCE = 100  # ticks of stillness or quiet before they are a new state of affairs
STEPWISE = 0.4  # of a site's readings that repeat the one before, for it to be taken for a price or a set point
NEAR = 0.01  # of a usual move: one within that is none
JITTERS = 400  # after so many, tiny moves are the series' new size
EARLY_CODES = -999.0  # and below

CODES = np.array(
    [
        *(-(10**digits - 1) / 10**point for digits in range(2, 10) for point in range(min(digits - 1, 4))),
        *((10**digits - 1) / 10**point for digits in range(4, 10) for point in range(digits - 2)),
        *(
            sign * (2**bits - less) / 10**point
            for sign in (1, -1)
            for bits in (15, 16, 31, 32)
            for less in (0, 1)
            for point in range(3)
        ),
    ]
)


@helper
def weigh(
    watch: Record, leaps: np.ndarray, cycles: np.ndarray, row: Record, day: int, longest_season: int, usual: float
) -> None:
    """Fill in what screening says of a row. `day` is that of the month, and `usual` the mean change at its phase."""
    reading = row.actual
    row.reading = np.nan
    row.alert = SOUND
    row.suspect = row.restart = False
    row.cleared = 0
    watch.gap += 1
    if np.isnan(reading):
        watch.absent += 1
        if watch.readings and watch.absent == patience(watch):
            row.alert = SILENT
        return
    watch.longest_absent = _longer(watch.longest_absent, watch.absent if watch.readings else 0)
    watch.absent = 0
    if row.shut and reading == 0:
        return
    if abs(reading) > limits.VALUE or _is_early_code(watch, reading):
        row.alert = GLITCH
        row.suspect = True
        return

    odds = _first_odds(watch, reading, usual)
    if odds < 0 and (
        row.explained or (not watch.leap and _has_precedent(leaps, cycles, row.tick, day, reading, watch.last))
    ):
        odds += EXPLAINED * (not _is_code(reading))
    if odds < 0:
        _follow_leap(watch, leaps, row, day, odds)
    elif watch.leap:
        expected = watch.last + watch.gap * usual
        if watch.leap == 1 and is_alike(reading, watch.latest, expected) and not _is_code(watch.latest):
            row.cleared = watch.doubted
            watch.odds = watch.moving = 1
        _end_leap(watch)
    if _sticks(watch, reading, row.explained):
        row.alert = STUCK
    row.suspect |= watch.stuck > 0

    row.restart = watch.readings == 0 or (watch.moving >= SETTLED and watch.odds > 0)
    if row.restart or not (watch.leap or watch.stuck):
        row.restart |= _has_gone_quiet(watch, reading - watch.last, longest_season)
        row.reading = reading
        _believe(watch, reading, usual, row.restart)


@inline
def hold(watch: Record, step: int) -> tuple[float, float, bool]:
    """The reading that members have not learnt, its chance of lasting for `step` more ticks, and whether it moves."""
    if watch.leap:
        true = 1 / (1 + np.exp(-watch.odds))
        return watch.latest, true * _lasts(watch.leap, step) if true > 1e-4 else 0.0, True
    return watch.rest, _lasts(watch.still, step) if watch.stuck else 0.0, False


@inline
def _lasts(age: float, step: int) -> float:
    """Most true leaps are lone spikes, so the first few readings promise less."""
    life = LASTING * age * min(age / SPIKE, 1.0)
    return life / (life + step)


@inline
def patience(watch: Record) -> float:
    """The ticks without a reading that make this site silent. Its nights or weekends soon stop counting."""
    return 2 * watch.longest_absent + 3


@helper
def _first_odds(watch: Record, reading: float, usual: float) -> float:
    """That a reading is true, from the reading alone. A move far beyond the tails is doubted until the next."""
    if watch.moves <= YOUNG:
        return np.inf
    odds = _range_odds(watch, reading)
    is_wild = abs(reading - watch.last - usual) > _reach(watch)
    if is_wild and not (watch.leap or watch.stuck or watch.repeats > STEPWISE):
        return min(odds, WILD + 2 * _record_odds(watch))
    return odds


@inline
def _reach(watch: Record) -> float:
    """The largest surprise that is not wild."""
    return max(TAIL * np.sqrt(watch.surprise + watch.variance * (watch.gap - 1)), RECORD * watch.longest_move)


@inline
def _record_odds(watch: Record) -> float:
    """From the site's earlier leaps. No number of glitches rules out a true one."""
    return np.log(max((1 + watch.true_leaps) / (1 + watch.glitches), LEAST_RECORD))


@inline
def _range_odds(watch: Record, reading: float) -> float:
    """To be doubted for longer, it must be both out of range and a long move."""
    if watch.low <= reading <= watch.high:
        return np.inf
    span = (watch.high - watch.low) * (1 + 13 / watch.moves)  # a young range says less,
    if watch.repeats > STEPWISE:  # and that of a price says nothing of its next step
        span = max(span, abs(watch.last) / 8)
    beyond = max(watch.low - reading, reading - watch.high) / span
    distance = min(beyond, abs(reading - watch.last) / (2.5 * np.sqrt(watch.variance)))
    odds = _record_odds(watch) - SHARPNESS * np.log(distance / EVEN)
    if distance > EVEN / 2 and _is_code(reading):
        return min(odds, 0.0) + CODE
    return min(odds, DROPOUT) if _is_dropout(watch, reading) else odds


@helper
def _is_code(reading: float) -> bool:
    for code in CODES:  # noqa: SIM110  # Numba has no generators
        if abs(reading - code) < 1e-7 * abs(code):
            return True
    return False


@inline
def _is_early_code(watch: Record, reading: float) -> bool:
    """With no range to go by yet, a code such as -999 is an error unless the readings so far lie near it."""
    is_near = watch.readings and is_alike(reading, watch.last, 0.0)
    return watch.moves <= YOUNG and reading <= EARLY_CODES and _is_code(reading) and not is_near


@inline
def _is_dropout(watch: Record, reading: float) -> bool:
    return abs(reading) < NEAR * watch.low and watch.low > 3 * np.sqrt(watch.variance)


@inline
def is_alike(reading: float, other: float, origin: float) -> bool:
    return 1 / 3 < (reading - origin) / (other - origin) < 3


@inline
def _has_precedent(leaps: np.ndarray, cycles: np.ndarray, tick: int, day: int, reading: float, origin: float) -> bool:
    """Whether a like leap came one of the cycles ago, or two like leaps came at the same interval."""
    for leap in leaps:
        if leap.tick < tick - 1 and is_alike(reading, leap.reading, origin):
            for cycle in cycles:
                if tick - leap.tick == cycle.lag and (leap.day == day or not cycle.by_date):
                    return True
            for older in leaps:
                if tick - leap.tick == leap.tick - older.tick and is_alike(reading, older.reading, origin):
                    return True
    return False


@inline
def _follow_leap(watch: Record, leaps: np.ndarray, row: Record, day: int, odds: float) -> None:
    reading = row.actual
    if not watch.leap or _is_code(reading) or _is_code(watch.latest) or not is_alike(reading, watch.latest, watch.last):
        if watch.leap and reading != watch.latest:
            _end_leap(watch)
        if not watch.leap:
            _remember(leaps, row.tick, day, reading)
        watch.odds = odds
    elif abs(reading - watch.latest) > NEAR * np.sqrt(watch.variance):
        watch.odds += AGREES
        watch.moving += 1
    else:
        watch.odds += REPEATS + OFTEN * (1.0 if _is_dropout(watch, reading) else np.sqrt(watch.repeats))
    watch.leap += 1
    watch.latest = reading
    if watch.odds < 0 < _range_odds(watch, reading):  # members wait for the next, but it may well be true
        row.alert = OUTSIDE
    elif watch.odds < 0:
        watch.doubted += 1
        row.alert = SOUND if watch.stuck else GLITCH
        row.suspect = True
    else:
        row.cleared = watch.doubted
        watch.doubted = 0


@inline
def _remember(leaps: np.ndarray, tick: int, day: int, reading: float) -> None:
    for place in range(len(leaps) - 1, 0, -1):
        leaps[place] = leaps[place - 1]
    leaps[0].tick = tick
    leaps[0].day = day
    leaps[0].reading = reading


@inline
def _end_leap(watch: Record) -> None:
    """One that was true, and was no mere standstill, is within the site's range from now on."""
    if watch.odds > 0 and watch.moving:
        watch.true_leaps += 1
        watch.low = min(watch.low, watch.latest)
        watch.high = max(watch.high, watch.latest)
    watch.glitches += watch.odds < 0
    watch.leap = watch.moving = watch.doubted = 0


@inline
def _sticks(watch: Record, reading: float, explained: bool) -> bool:
    """Follow how long the reading has stood still. Returns whether that has just become too long."""
    if abs(reading - watch.rest) > NEAR * np.sqrt(watch.variance):
        ended = _longer(watch.longest_still, watch.still) if watch.stuck else max(watch.longest_still, watch.still)
        watch.longest_still = ended
        watch.rest = reading
        watch.still = watch.jitters = watch.stuck = 0
        return False
    was_stuck = watch.stuck
    watch.still += was_stuck or not explained
    watch.jitters += reading != watch.rest
    too_long = watch.still > 3 * watch.longest_still + 6 and watch.moves > 4 * YOUNG + watch.still * (not was_stuck)
    watch.stuck = (was_stuck or too_long) and watch.jitters < JITTERS
    return watch.stuck > was_stuck


@inline
def _longer(longest: float, length: float) -> float:
    """One fault must not hide the next, so the record grows by steps, and catches up only with what recurs."""
    return max(longest, min(length, 3 * longest + 6))


@inline
def _has_gone_quiet(watch: Record, change: float, longest_season: int) -> bool:
    """Whether the scale belongs to a past that is over. A night or a weekend is not long enough to show that."""
    if change != 0 and abs(change - watch.change) > 0.01 * abs(change):  # a flat or interpolated stretch shows nothing
        watch.quiet = watch.quiet + 1 if 100 * change * change < watch.variance else 0
    return watch.quiet > min(max(PATIENCE, longest_season), 4 + watch.moves / 2)


@inline
def _believe(watch: Record, reading: float, usual: float, restart: bool) -> None:
    if restart:
        watch.readings = watch.moves = watch.variance = watch.quiet = watch.negative = 0
        watch.leap = watch.moving = watch.doubted = 0
        watch.last = watch.low = watch.high = reading
        watch.longest_move = 0.0
        watch.whole = 1.0
    change = reading - watch.last
    surprise = abs(change - usual) / watch.gap if not restart else 0.0
    if watch.moves > YOUNG:  # one wild reading that was believed must not hide the next
        surprise = min(surprise, _reach(watch))
    watch.longest_move = max((1 - RECORD_RATE) * watch.longest_move, surprise)
    watch.whole *= reading == np.rint(reading)
    change = winsorised(change, watch.variance * watch.gap, WILDEST, watch.moves)
    if change or (watch.moves and watch.still < PATIENCE):  # a flat stretch must not wear the scale away
        watch.moves += 1
        watch.variance = towards(watch.variance, change * change / watch.gap, 0.002, watch.moves)
        watch.surprise = towards(watch.surprise, surprise * surprise, 0.002, watch.moves)
    watch.readings += 1
    watch.last = reading
    watch.change = change
    watch.gap = 0
    watch.low = min(watch.low, reading)
    watch.high = max(watch.high, reading)
    watch.negative = max(watch.negative, reading < 0)
    watch.zeros = towards(watch.zeros, 1.0 * (reading == 0), 0.01, watch.readings)
    watch.repeats = towards(watch.repeats, 1.0 * (change == 0 and not restart), 0.01, watch.readings)
