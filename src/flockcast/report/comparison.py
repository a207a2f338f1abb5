"""flockcast's errors beside those of the forecast in use, on the same readings."""

import math
from typing import NamedTuple

from flockcast.report import wording
from flockcast.report.content import Backtest, Content


class ErrorSums(NamedTuple):
    forecasts: float
    mae: float
    compare_mae: float
    rmse: float
    compare_rmse: float


def compared(backtest: Backtest | None) -> dict[str, float] | None:
    """None if nothing was compared."""
    names = "compare_count", "compared_mae", "compare_mae", "compared_rmse", "compare_rmse"
    figures = [figure for name in names if isinstance(figure := (backtest or {}).get(name), int | float)]
    if len(figures) < len(names) or not (errors := ErrorSums(*figures)).forecasts:
        return None
    return errors._asdict() | {
        "mae_ratio": _ratio(errors.mae, errors.compare_mae),
        "rmse_ratio": _ratio(errors.rmse, errors.compare_rmse),
        "places": wording.places_of(max(errors.mae, errors.compare_mae)),
    }


def comparison(content: Content) -> dict[str, object] | None:
    if not content.run.compare or not (overall := compared(content.backtest)):
        return None
    ratios = [own["mae_ratio"] for site in content.sites if not site.is_total and (own := compared(site.backtest))]
    won, lost = sum(ratio < 1 for ratio in ratios), sum(ratio > 1 for ratio in ratios)
    return {"overall": overall, "won": won, "lost": lost, "tied": len(ratios) - won - lost}


def _ratio(ours: float, theirs: float) -> float:
    """Finite, since JSON has no infinity."""
    return 1.0 if math.isclose(ours, theirs, abs_tol=1e-100) else min(ours / max(theirs, 1e-100), 1e6)
