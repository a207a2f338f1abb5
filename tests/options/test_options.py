"""An option means the same in Python and in every command."""

import inspect

import pytest

from flockcast import Forecaster, InputError
from flockcast.api.settings import ForecasterSettings
from flockcast.options.model import Options


def test_a_forecaster_has_every_setting_with_the_commands_default():
    assert set(inspect.signature(Forecaster).parameters) == {
        *ForecasterSettings.__struct_fields__,
        "webhook",
        "webhook_format",
    } - {"finds_period"}
    assert Forecaster().settings == ForecasterSettings()


@pytest.mark.parametrize("make", [Forecaster, Options])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizon": 7, "sum_over": (7, 28)}, "a sum over 28 steps is longer than the horizon, 7"),
        ({"sum_over": (0,)}, "the length of a sum"),
        ({"sensitivity": "loud"}, "low, normal or high"),
        ({"alert_chance": 50}, "between 0 and 1"),
        ({"alert_above": "nan"}, "a number or the name of a column"),
        ({"alert_below": [1]}, "a number or the name of a column"),
        ({"alert_above": 1, "alert_below": 2}, "must be under"),
    ],
)
def test_a_bad_option_names_its_cause(make, options, cause):
    with pytest.raises(InputError, match=cause):
        make(**options)


def test_a_limit_is_a_number_a_column_or_none():
    options = Options(alert_above="1e3", alert_below="reserve")
    assert (options.alert_above, options.limit_columns) == (1000.0, (None, "reserve"))
    assert Options(alert_above="none", foundation="none") == Options()
