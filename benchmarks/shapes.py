"""Forty more kinds of made-up series, in the form of cases.py: meters, growth and decline, closures, wild readings.

    python benchmarks/shapes.py [--only fading,cold_snap] [--seed 0] [--write DIR]

Each carries a simple method that is told the kind, sees only the rows up to its cutoff, and has the same judge.
Its figure is printed beside flockcast's, to show that the limit can be met.
"""

import cases
import numpy as np
import pandas as pd
from cases import Outputs
from kinds import covariates, readings, trends

CASES = [
    trends.lifetime_meter,
    trends.midnight_counter,
    trends.counter_restart,
    trends.disk_sawtooth,
    trends.disk_creep,
    trends.compound_growth,
    trends.s_curve,
    trends.s_curve_band,
    trends.fading,
    trends.discontinued,
    trends.discontinued_band,
    trends.back_in_stock,
    trends.one_year_daily,
    trends.one_year_monthly,
    trends.december_once,
    trends.week_53,
    trends.lockdown_echo,
    trends.long_lockdown,
    trends.working_month,
    trends.monthly_batch,
    trends.part_month,
    readings.full_battery,
    readings.small_counts,
    readings.turns_negative,
    readings.solar_night,
    readings.solar_snow,
    readings.wild_in_range,
    readings.last_spike,
    readings.heavy_tails,
    readings.on_change,
    readings.short_history,
    covariates.still_covariate,
    covariates.first_discounts,
    covariates.cold_snap,
    covariates.collinear,
    covariates.shut_for_weeks,
    covariates.shut_at_month_end,
    covariates.open_days,
    covariates.more_panels,
    covariates.holidays_seen_once,
]


def run_simple(case):
    """What the case's simple method forecasts, in the form of flockcast's outputs."""
    y, words = case.table.drop_duplicates("time")["y"].to_numpy(float), case.flags.split()
    horizon, parts = int(words[words.index("--horizon") + 1]), []
    for cutoff in np.flatnonzero(case.cutoffs[:-1]):
        rows = np.arange(cutoff + 1, min(cutoff + 1 + horizon, len(y)))
        parts.append(pd.DataFrame({"row": rows, "step": rows - cutoff, "forecast": case.simple(y[: cutoff + 1], rows)}))
    made = pd.concat(parts)
    return Outputs(made.assign(upper=made["forecast"]), pd.DataFrame(), {})


if __name__ == "__main__":
    cases.main(CASES, __doc__, lambda case: f"simple {case.judge(run_simple(case)):<8.3g}")
