"""Python's callers see keywords: in the signatures, in errors and in notes."""

import inspect
from dataclasses import fields

import pandas as pd
import pytest

from flockcast import Forecaster, InputError, regress, run
from flockcast.batch.job import ForecastJob
from flockcast.options.flags import declared
from flockcast.options.keywords import in_keywords
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.options.regression import OF_MODEL, OF_TABLE, Regression
from flockcast.regression.job import RegressionJob

TABLE = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=9), "y": range(9), "--wide": 1.0})


@pytest.mark.parametrize(
    ("function", "job", "flags"),
    [
        (run, ForecastJob, [*declared(Layout), *declared(Options)]),
        (regress, RegressionJob, [*declared(Regression), *OF_TABLE, *OF_MODEL]),
    ],
    ids=["run", "regress"],
)
def test_every_flag_has_a_typed_keyword(function, job, flags):
    own = {field.name for field in fields(job)} - {"source", "flags"}
    assert set(inspect.signature(function).parameters) == {"table", *own, *flags}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give --every, such as --every 1h", "give every=, such as every='1h'"),
        ("--steps goes up to 9, so --horizon must be", "steps= goes up to 9, so horizon= must be"),
        ("give --fill last; or --fill 0.", "give fill='last'; or fill=0."),
        ("give --timezone Asia/Tokyo, or --time-format '%d.%m'", "give timezone='Asia/Tokyo', or time_format='%d.%m'"),
        ("use --no-total, or --skip-bad-rows to go on", "use total=False, or skip_bad_rows=True to go on"),
        ("the site's '--wide' is in a--b, with --known 'x'", "the site's '--wide' is in a--b, with known='x'"),
        ("the folder that flockcast run --state wrote", "the folder that flockcast run --state wrote"),
    ],
)
def test_flags_become_keywords(message, expected):
    assert in_keywords(message) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(TABLE, horizn=2), "there is no option 'horizn'; did you mean 'horizon'\\?"),
        (lambda: run(TABLE, scorefrom="last"), "did you mean 'score_from'"),
        (lambda: run(TABLE, freq="D"), "did you mean 'every'"),
        (lambda: run(TABLE, xyz=1), "there are address, alert_above"),
        (lambda: regress(TABLE, windows=2), "did you mean 'window'"),
        (lambda: run(TABLE, target="z"), "^target='z' is not a column; there are 'time', 'y', '--wide'$"),
        (lambda: regress(TABLE), "with target=, and .* with sequence=$"),
        (lambda: Forecaster(every="often"), "^every='often' is not a step"),
    ],
)
def test_an_error_names_the_keyword(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_note_names_the_keyword_and_none_is_no_flag():
    notes = run(TABLE, known="--wide", out=None, horizon=None).notes
    assert any(note.startswith("known='--wide' has no future rows") for note in notes)
