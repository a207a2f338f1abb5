"""The most that flockcast accepts. Each is well above real use; docs/data.md lists those of a table."""

from flockcast.errors import InputError

SITES = 10_000  # that are in memory together
RUN_SITES = 1_000_000  # of a run that works a block at a time
COMPLETE = 300  # sites in a complete graph, whose edges grow with their square
GATEWAY_SITES = 100_000
GATEWAY_MODELS = 10_000  # of them, where all must be in memory
HORIZON = 1_000
SEASON = 100_000
SEASONS = 4
COVARIATES = 64
QUANTILES = 99
SUMS = 16  # lengths of sums
PATHS = 10_000
PATH_VALUES = 250_000  # paths times steps, at one site
UNITS = 1_000  # of an LSTM
VALUE = 1e100  # the size of a reading or a covariate, whose square must still be summed
LINE_BYTES = 1_000_000
COLUMNS = 11_000
GRID_STEPS = 100_000  # any table may span this many steps, however few its rows
GRID_STEPS_PER_ROW = 20  # a longer one needs a row for every so many, which a stray date does not give it
GRID_VALUES = 100_000_000
GAP = 1_000_000  # steps from one row to the next, where rows come one at a time
JUMP = 100_000  # the same at a live node whose times are plain numbers, which no clock can check
WEIGHTS = 100_000
MATRIX = 50_000_000  # entries in one learner's covariances or particles
MESSAGE_BYTES = 64_000_000
BODY_BYTES = 16_000_000  # of one request or message to a gateway
BATCH_ROWS = 100_000
NAME = 200  # characters in the name of a gateway's site
LATENESS = 10_000
FUTURE = 2_000  # rows of future covariates that a gateway keeps for a site
BUFFERED = 50_000  # rows that it holds for a site until their time, and that it keeps while an outage is filled
STEP_READINGS = 100_000  # that it combines into one step


def check(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{what} is {count:,}, and the limit is {limit:,}")
