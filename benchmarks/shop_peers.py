"""The peers of shops.py, each in a process of its own. `history` fits one and saves it, and `today` goes on.

python benchmarks/shop_peers.py mlforecast|statsforecast FOLDER HORIZON history|today

For a night, each does the least that its library allows: it takes the new rows, and fits nothing again.
"""

import pickle
import sys
from pathlib import Path

import pandas as pd


def read(folder, name):
    """The rows with a reading, and those with only a promotion."""
    table = pd.read_parquet(folder / name).rename(columns={"site": "unique_id", "time": "ds"})
    return table[table["y"].notna()], table[table["y"].isna()].drop(columns="y")


def mlforecast(folder, horizon, name):
    """Points alone, from one LightGBM of 300 trees."""
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean

    saved, (rows, future) = folder / "mlforecast", read(folder, name)
    if name == "history":
        model = MLForecast(
            LGBMRegressor(n_estimators=300, n_jobs=1, verbose=-1),
            freq="D",
            lags=[7, 14, 28],
            lag_transforms={1: [RollingMean(days) for days in (7, 28, 91)]},
            date_features=["dayofweek", "dayofyear"],
        ).fit(rows, static_features=[])
    else:
        model = pickle.loads(saved.read_bytes())  # which this script has just written
        model.update(rows)
    saved.write_bytes(pickle.dumps(model))
    return model.predict(horizon, X_df=future)


def statsforecast(folder, horizon, name):
    """Points and an interval, from an AutoETS for each shop. It takes no promotions."""
    from statsforecast.models import AutoETS

    saved, rows = folder / "statsforecast", read(folder, "history")[0]
    rows = rows if name == "history" else pd.concat([rows, read(folder, name)[0]])
    series = {site: own.to_numpy(float) for site, own in rows.groupby("unique_id")["y"]}
    if name == "history":
        models = {site: AutoETS(season_length=7).fit(y) for site, y in series.items()}
        saved.write_bytes(pickle.dumps(models))
        made = {site: model.predict(horizon, level=[90]) for site, model in models.items()}
    else:
        models = pickle.loads(saved.read_bytes())
        made = {site: models[site].forward(y, horizon, level=[90]) for site, y in series.items()}
    return pd.concat({site: pd.DataFrame(own) for site, own in made.items()})


if __name__ == "__main__":
    peer, folder, horizon, name = sys.argv[1:]
    forecasts = {"mlforecast": mlforecast, "statsforecast": statsforecast}[peer](Path(folder), int(horizon), name)
    forecasts.to_csv(Path(folder, f"{peer}.csv"))
