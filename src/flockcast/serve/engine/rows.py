"""A row as a live site takes it."""

import math

import msgspec

Values = tuple[float | None, ...]  # None is missing, so that equal rows compare equal


class Row(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    site: str
    tick: int
    reading: float | None
    covariates: Values  # as columns of numbers, the known ones first
    happened: bool  # otherwise it only gives covariates, and does not move the site's cutoff
    moment: int | None = None  # tells apart the times of one step
    censored: bool = False
    limits: Values = ()  # for warnings above and below, where either is a column
    request: int = 0  # the same for rows that came together; 0 for one that came alone
    source: int = 0  # from its other keys, which tell it from other readings of its time
    later: tuple[int, int] | None = None  # its tick and moment if it is from the second pass of a repeated hour
    part: int = 0  # its number among the `parts` rows that its request has for this time and source
    parts: int = 1

    def over(self, older: "Row | None") -> "Row":
        """This row, with any covariate that it lacks taken from an older one of the same time."""
        if older is None or None not in self.covariates:
            return self
        pairs = zip(self.covariates, older.covariates, strict=True)
        return msgspec.structs.replace(self, covariates=tuple(old if new is None else new for new, old in pairs))

    def repeats(self, older: "Row | None") -> bool:
        return older is not None and self._content() == older._content()

    def _content(self) -> tuple:
        return self.tick, self.reading, self.covariates, self.happened, self.censored, self.limits


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
