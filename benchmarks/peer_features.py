"""The lags, seasonal features and covariates that the regression peers of peers.py are given, scaled causally."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

WINDOW = 12
CLIP, CLIP_STANDARD = 20.0, 5.0


@dataclass
class Samples:
    """One site's samples for one step. Row t uses only what is known at cutoff t."""

    x: np.ndarray  # features; NaN where the history is still too short
    label: np.ndarray  # (y[t + step] - last[t]) / scale[t]; NaN where it cannot be learnt
    last: np.ndarray
    scale: np.ndarray

    @property
    def filled(self):
        return np.nan_to_num(self.x)

    @property
    def standard(self):
        return standardise(pd.DataFrame(self.x)).fillna(0).to_numpy()

    def unscale(self, change):
        return self.last + self.scale * change


def standardise(values):
    past = values.expanding()
    return ((values - past.mean()) / past.std().replace(0, np.nan)).clip(-CLIP_STANDARD, CLIP_STANDARD)


def fourier(rows, seasons, harmonics):
    periods = sorted({m / k for m in seasons for k in range(1, harmonics + 1) if 2 * k < m})
    return [wave(2 * np.pi * rows / period) for period in periods for wave in (np.sin, np.cos)]


def lag_pairs(seasons, step):
    """Pairs (a, b) for the features y[t-a] - y[t-b], none a combination of the others."""
    wanted = [(k, k + 1) for k in range(6)] + [(0, WINDOW)]
    for m in seasons:
        back = -(-step // m) * m
        same = back - step
        wanted += [(same, back), (same, 0), (same + m, back + m), (same + m, 0)]
        wanted += [(same + 1, same), (same - 1, same), (back, back + 1)]
    pairs, group = [], {}
    for a, b in wanted:
        ga, gb = group.setdefault(a, a), group.setdefault(b, b)
        if min(a, b) >= 0 and ga != gb:
            pairs.append((a, b))
            group = {lag: ga if g == gb else g for lag, g in group.items()}
    return pairs


def samples(task, site, step):
    y = site[task["target"]]
    last, rows = y.ffill(), np.arange(len(y))
    change = (last - last.shift(step)).fillna(last - last.bfill().iloc[0])
    scale = np.sqrt((change**2).expanding().mean()).replace(0, np.nan)

    gaps = [last.shift(a) - last.shift(b) for a, b in lag_pairs(task["seasons"], step)]
    gaps += [last.ewm(span=span).mean() - last for span in (24, 168)]
    for m in task["seasons"]:
        back = -(-step // m) * m
        profile = last.groupby(rows % m).ewm(alpha=0.1).mean().droplevel(0).sort_index()
        gaps.append(profile.shift(back - step) - last)
        if step % m:
            gaps.append(profile.shift(back - step) - profile.shift(back))
    columns = [gap / scale for gap in gaps] + [standardise(last)]
    columns += fourier(rows + step, task["seasons"], 3)
    for name in task["past"]:
        value = site[name].ffill()
        columns += [standardise(value), standardise(value.diff())]
    for name in task["known"]:
        value = site[name].ffill()
        ahead = standardise(value.shift(-step))
        columns += [ahead, ahead**2 - 1, standardise(value.shift(-step) - value), standardise(value.diff())]

    label = ((y.shift(-step) - last) / scale).clip(-CLIP, CLIP).where(rows >= WINDOW)
    x = np.column_stack(columns).clip(-CLIP, CLIP)
    return Samples(x, label.to_numpy(copy=True), last.to_numpy(), scale.to_numpy())
