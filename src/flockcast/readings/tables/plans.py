"""A plain table of the known covariates, such as a plan of promotions. It supplies what the main table lacks."""

from collections.abc import Collection, Hashable, Iterator, Mapping

import numpy as np

from flockcast.readings.recent import NO_READINGS, Recent, Window, joined, with_columns
from flockcast.readings.steps import Readings, is_given
from flockcast.readings.tables.issues import EVERY_SITE, Issues


def with_plans(
    incoming: Mapping[str, Readings], plans: Mapping[str, Issues], recent: Recent, only_planned: Collection[str]
) -> Iterator[tuple[str, Readings]]:
    """The sites that gain anything.

    `only_planned` are the columns that the main table does not have. Of the others, what came is never revised.
    """
    for name in {*incoming, *recent.windows}:
        if (plan := plans.get(name, plans.get(EVERY_SITE))) is None:
            continue
        rows, window = incoming.get(name, NO_READINGS), recent.windows.get(name) or Window()
        is_usable = plan.ticks > (window.closed if name in recent.windows else rows.ticks[0] - 1)
        values, is_kept = dict[Hashable, np.ndarray](), np.zeros(len(plan.ticks), bool)
        for column, planned in plan.values.items():
            given = rows.ticks[is_given(rows.others[column])] if column in rows.others else ()
            is_open = (plan.ticks > window.cutoff) | (column in only_planned)
            is_wanted = is_usable & is_open & is_given(planned) & ~np.isin(plan.ticks, given)
            values[column] = np.where(is_wanted, planned, np.array(None, planned.dtype))  # None, or NaN
            is_kept |= is_wanted
        if is_kept.any():
            added = Readings(plan.ticks, np.zeros_like(plan.ticks), np.full(len(plan.ticks), np.nan), values)
            kinds = {
                str(key): object if own.dtype == object else float for key, own in (rows.others | added.others).items()
            }
            yield name, joined(with_columns(rows, kinds), with_columns(added.take(is_kept), kinds)).ordered()
