"""report.html of `flockcast regress`: predictions against the truth, and each sequence over time."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from flockcast.report import wording
from flockcast.report.detail import evenly_spaced
from flockcast.report.page import shell
from flockcast.report.payload import encode

POINTS = 4_000  # in the picture of predictions against the truth
CHARTS, STEPS = 250, 200  # sequences that are drawn, and the most points of each
LISTED = 3_000  # sequences, and sites


def render(made: pd.DataFrame, metrics: Mapping[str, object], target: str) -> str:
    """`made` has the columns of predictions.csv, with times as text, and `moment`, `unseen` and `is_scored`."""
    values = made["actual"].fillna(made["prediction"]).dropna()
    spread = values.quantile(0.95) - values.quantile(0.05) or values.abs().max()
    places = wording.places_of(min(spread, 5 * (made["upper"] - made["lower"]).median() or np.inf))
    # Where it can, the page shows what was predicted without any of the sequence, since the other flatters.
    is_honest = bool(made["unseen"][made["is_scored"]].notna().any())
    made = made.assign(shown=made["unseen"] if is_honest else made["prediction"])
    made["squared"] = (made["unseen"].fillna(made["prediction"]) - made["actual"]).where(made["is_scored"]) ** 2
    scored = made[made["is_scored"] & made["shown"].notna()]
    sample = scored.sample(min(len(scored), POINTS), random_state=0).sort_values("actual")
    sites = metrics["sites"]
    assert isinstance(sites, dict)
    page = {
        **metrics,
        "sites": [{"name": wording.shorten(name), **figures} for name, figures in sites.items()][:LISTED],
        "target": wording.shorten(target),
        "places": places,
        "honest": is_honest,
        "examples": len(made),
        "asked": int(made["actual"].isna().sum()),
        "count": made.groupby(["site", "sequence"]).ngroups,
        "several": made["site"].nunique() > 1,
        "points": {name: _rounded(sample[name], places) for name in ("actual", "shown")},
        "sequences": _sequences(made, places),
    }
    head, tail = shell("regression.html", ("regression",))
    return head + encode(page).decode() + tail


def _sequences(made: pd.DataFrame, places: int) -> list[dict[str, object]]:
    """First those whose last example has no label, from the least prediction up; then the worst predicted."""
    made = made.sort_values("moment", kind="stable")
    groups = made.groupby(["site", "sequence"], sort=False)
    last = made.assign(rmse=groups["squared"].transform("mean") ** 0.5, examples=groups["site"].transform("size"))
    last = last.drop_duplicates(["site", "sequence"], keep="last")
    asked, learnt = last[last["actual"].isna()], last[last["actual"].notna()]
    asked, learnt = asked.sort_values("prediction"), learnt.sort_values("rmse", ascending=False)
    drawn = {
        *asked.index[: max(CHARTS - len(learnt), CHARTS // 2)],
        *learnt.index[: max(CHARTS - len(asked), CHARTS // 2)],
    }
    rows = []
    for row in pd.concat([asked, learnt])[:LISTED].itertuples():
        names = {name: wording.shorten(getattr(row, name), 60) for name in ("site", "sequence")}
        figures = {
            name: getattr(row, name) for name in ("time", "examples", "actual", "prediction", "lower", "upper", "rmse")
        }
        is_drawn = row.Index in drawn and row.examples > 1
        rows.append(
            {
                **names,
                **figures,
                "chart": _chart(groups.get_group((row.site, row.sequence)), places) if is_drawn else None,
            }
        )
    return rows


def _chart(own: pd.DataFrame, places: int) -> dict[str, list]:
    own = own.iloc[evenly_spaced(len(own), STEPS)]
    columns = {name: _rounded(own[name], places) for name in ("actual", "prediction", "lower", "upper")}
    return {"time": own["time"].tolist(), **columns}


def _rounded(values: pd.Series, places: int) -> list[float]:
    return [round(value, places) for value in values.tolist()]
