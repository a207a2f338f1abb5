"""A live site's rows in one step, kept as they came, so that `readings.steps` can make the step again after each."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import msgspec
import numpy as np

from flockcast.readings.steps import Readings
from flockcast.serve.engine.rows import Row, Values

MOMENT, SLOT, READING, COVARIATES = range(4)  # the cells of a record
PARTS = 2**17  # slots for each source: more than a batch has rows
UNKNOWN = 2**32  # the source of readings from a saved run or from format 3, whose other keys were not kept
NO_READING = -1  # the slot of a row that has only covariates
_CELL = 8  # bytes


class Step(msgspec.Struct, array_like=True):
    """Records in the order of their moments and slots. They are packed, since a step may have thousands."""

    width: int
    table: bytearray = msgspec.field(default_factory=bytearray)  # float64
    censored: set[tuple[int, int]] = set()  # by moment and slot
    limits: Values = ()  # the latest that were given
    has_reading: bool = False

    @classmethod
    def of(cls, row: Row) -> Self:
        step = cls(COVARIATES + len(row.covariates))
        step.add(row)
        return step

    @classmethod
    def of_format_3(cls, moments: bytes, values: bytes, censored: bool) -> Self:
        times = np.frombuffer(moments, np.int64)
        records = np.column_stack(
            [times, np.full(len(times), UNKNOWN * PARTS), np.frombuffer(values).reshape(len(times), -1)]
        )
        flags = {(int(times[0]), UNKNOWN * PARTS)} if censored else set()
        return cls(records.shape[1], bytearray(records.tobytes()), flags, has_reading=True)

    @property
    def count(self) -> int:
        return len(self.table) // (_CELL * self.width)

    def records(self) -> np.ndarray:
        return np.frombuffer(bytes(self.table)).reshape(-1, self.width)

    def moments(self) -> Iterator[int]:
        """Those that have a reading, the latest first."""
        end = self.count
        while end:
            last = self._record(end - 1)
            if last[SLOT] != NO_READING:
                yield int(last[MOMENT])
            end = self._find(last[MOMENT], NO_READING, NO_READING)[0]

    def rows(self, site: str, tick: int) -> Iterator[Row]:
        """One request's, that would make it again."""
        for moment, slot, *values in self.records().tolist():
            reading, *covariates = (None if math.isnan(value) else value for value in values)
            given = tuple(covariates), slot != NO_READING, int(moment), (moment, slot) in self.censored, self.limits
            yield Row(site, tick, reading, *given, request=1, source=max(int(slot), 0) // PARTS)

    def holds(self, row: Row) -> bool:
        """Whether adding the row would change nothing."""
        return not self._edits(row) and row.censored == (_key(row) in self.censored)

    def add(self, row: Row) -> None:
        """Its fields take the place of those that its slot had. A request's rows for one time replace an earlier's."""
        size = _CELL * self.width
        for first, end, record in self._edits(row):
            self.censored -= {(int(old[MOMENT]), int(old[SLOT])) for old in map(self._record, range(first, end))}
            self.table[first * size : end * size] = record.tobytes()
        (self.censored.add if row.censored else self.censored.discard)(_key(row))
        if row.limits and (not self.limits or (row.moment or 0) >= next(self.moments(), 0)):
            self.limits = row.limits
        self.has_reading |= row.happened

    def _edits(self, row: Row) -> list[tuple[int, int, array]]:
        """Each is a range of records, the last first, and what takes its place."""
        moment, slot = _key(row)
        given = [math.nan if value is None else value for value in (row.reading, *row.covariates)]
        first, end = self._find(moment, slot, slot)
        is_known = row.happened and row.source != UNKNOWN
        unknown, edits = self._find(moment, UNKNOWN * PARTS, math.inf) if is_known else (0, 0), []
        if not row.happened:  # its covariates are those of each reading of that time
            first, end = self._find(moment, NO_READING, math.inf)
            for at in range(first, end):
                edits.append((at, at + 1, _over(self._record(at), given)))
        elif first < end:
            edits.append((first, end, _over(self._record(first), given)))
        if first == end:
            plan = self._find(moment, NO_READING, NO_READING)
            given_before = [at for at, stop in (plan, unknown) if at < stop]
            older = self._record(given_before[0]) if given_before else array("d", [math.nan] * self.width)
            older[MOMENT], older[SLOT] = moment, slot
            edits += [(first, end, _over(older, given)), (*plan, array("d"))]
        if row.happened:
            source = slot - row.part
            edits.insert(0, (*self._find(moment, source + row.parts, source + PARTS - 1), array("d")))
            edits.insert(0, (*unknown, array("d")))  # the row may be one of those, sent again
        size = _CELL * self.width
        return [edit for edit in edits if self.table[edit[0] * size : edit[1] * size] != edit[2].tobytes()]

    def _find(self, moment: float, low: float, high: float) -> tuple[int, int]:
        """The range of records at this moment whose slots are from `low` to `high`."""
        cells = memoryview(self.table).cast("d")
        moments, slots = cells[MOMENT :: self.width], cells[SLOT :: self.width]
        first, end = bisect_left(moments, moment), bisect_right(moments, moment)
        return bisect_left(slots, low, first, end), bisect_right(slots, high, first, end)

    def _record(self, at: int) -> array:
        return array("d", self.table[at * _CELL * self.width : (at + 1) * _CELL * self.width])


def readings_of(steps: Mapping[int, Step], ticks: Sequence[int]) -> Readings:
    """Of these steps, which are in order. The covariates go by the numbers of their columns."""
    chosen = [steps[tick] for tick in ticks]
    records, counts = np.concatenate([step.records() for step in chosen]), [step.count for step in chosen]
    others: dict = dict(enumerate(records[:, COVARIATES:].T))
    moments = records[:, MOMENT].astype(np.int64)
    return Readings(np.repeat(ticks, counts), moments, records[:, READING], others).ordered()


def _key(row: Row) -> tuple[int, int]:
    return row.moment or 0, row.source * PARTS + row.part if row.happened else NO_READING


def _over(record: array, given: Sequence[float]) -> array:
    fields = (old if math.isnan(new) else new for old, new in zip(record[READING:], given, strict=True))
    return array("d", [*record[:READING], *fields])
