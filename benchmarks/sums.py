"""Whether the bands and quantiles of sums hold their levels.

python benchmarks/sums.py [pasta] [zones]
"""

import duckdb
import pandas as pd
from common import data_folder, run_sections, show

import flockcast

LEVELS = [0.1, 0.5, 0.9]


def coverage(title, sums):
    rows = []
    for steps, own in sums.dropna(subset="actual").groupby("steps"):
        below = [(own["actual"] <= own[f"q{level}"]).mean() for level in LEVELS]
        rows.append([steps, len(own), own["actual"].between(own["lower"], own["upper"]).mean(), *below])
    show(title, ["steps", "sums", "in the 90% band", *(f"under q{level}" for level in LEVELS)], rows)


def pasta_sales():
    """Daily, of 118 items. On a day with no row, the shop was shut."""
    sales = duckdb.read_parquet(str(data_folder() / "board/pasta_promotions.parquet")).df()
    days = pd.date_range(sales["time"].min(), sales["time"].max())
    grid = pd.MultiIndex.from_product([sorted(set(sales["site"])), days], names=["site", "time"])
    table = sales.set_index(["site", "time"])[["y", "promo"]].reindex(grid).reset_index()
    return table.assign(closed=table["y"].isna() * 1).fillna(0), days


def pasta():
    """From weekly cutoffs in the last year."""
    (table, days), known = pasta_sales(), ["promo", "closed"]
    sums = flockcast.run(table, target="y", known=known, horizon=28, cutoffs=7, sum_over=[7, 28], quantiles=LEVELS).sums
    coverage("Pasta", sums[sums["cutoff"].between(days[-1] - pd.Timedelta(weeks=51), days[-29])])


def zones():
    """Hourly load of 8 zones, from every cutoff."""
    known = ["temp_f", "dewp_f", "holiday"]
    path = data_folder() / "zones.csv.gz"
    coverage(
        "Zones", flockcast.run(path, target="load_mw", known=known, horizon=24, sum_over=24, quantiles=LEVELS).sums
    )


if __name__ == "__main__":
    run_sections([pasta, zones])
