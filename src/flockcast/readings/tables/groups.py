"""Each site's groups, from the columns of --group."""

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.readings.tables.aside import Sieve
from flockcast.readings.tables.cells import factorize_names
from flockcast.readings.tables.rows import TableRows

Groups = dict[str, dict[str, str]]  # by site and column


def read_groups(sieve: Sieve, rows: TableRows) -> Groups:
    """One row is enough to give a site its group. A site whose cells are all empty has none here."""
    groups: Groups = {name: {} for name in rows.names}
    for column, at in sieve.roles.groups.items():
        codes, texts = factorize_names(sieve.cells[at].iloc[rows.origin])
        pairs = pd.DataFrame({"site": rows.site, "code": codes})[(texts != "")[codes]].drop_duplicates()
        if (again := pairs["site"].duplicated()).any():
            site = pairs["site"][again].iloc[0]
            one, other = pairs.index[np.asarray(pairs["site"] == site)][:2]
            raise InputError(
                f"{rows.where(one)} and {rows.where(other)} put the site {rows.names[site]!r:.40} in two groups of "
                f"{column!r}, {texts[codes[one]]!r:.40} and {texts[codes[other]]!r:.40}; "
                "correct one, or add the column to --site"
            )
        for site, code in pairs.to_numpy().tolist():
            groups[rows.names[site]][column] = texts[code]
    return groups
