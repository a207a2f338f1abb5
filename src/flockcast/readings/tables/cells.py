"""Cells as text and as numbers. Each distinct spelling is read once, however many rows have it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from unicodedata import normalize

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.layout import Layout, plain_spaces
from flockcast.readings.tables.columns import spell

MISSING = {"", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "nil", "missing", "\\n", "#n/a"}
MISSING |= {"-", "--", "–", "—", "?", ".", "..", ":", "#div/0!", "#value!", "#num!", "#ref!"}
_WORDS = {"true": 1.0, "false": 0.0} | {sign + word: np.nan for sign in ("", "+", "-") for word in ("inf", "infinity")}
_GROUPED = r"[-+]?((\d+|[1-9]\d?\d?([{0}]\d\d)*([{0}]\d\d\d)+)([{1}]\d*)?|[{1}]\d+)(e[-+]?\d+)?"
_CURRENCY = re.compile(r"^([-+])[$€£¥] ?")  # after a sign
_NUMBERS = {".": re.compile(_GROUPED.format(", '", ".")), ",": re.compile(_GROUPED.format(". '", ","))}
_MEASURE = re.compile(r"([-+−]?[\d.,' ]*\d(?:[eE][-+]?\d+)?)\s*((?:[^\W\d_]|[°℃℉‰]).{0,11})?")  # and its unit
_BOUND = re.compile(r"(<=?|≤) ?(?=[\d.,])")  # before a number, as in <1 or a laboratory's <0.05
_FOOTNOTE = re.compile(r"(?:[-+−]?[\d.,' ]*\d|:)(?: ([a-z]{1,3}|\([a-z]\)|\[[a-z]\])| ?(\*+))")  # as in 9269 p
_NO_FOOTNOTES = {"k", "m", "mn", "bn"}  # they multiply
_SAMPLE = 1000  # cells that show a column's unit
_CODES = 0.05  # more words than this for each number, and the likes of 2WD and 4WD are codes, not measures
_FEW_WORDS = 3  # more than these, among numbers, are not ways to say "no value"


@dataclass(frozen=True, eq=False)
class Flaw:
    """Cells of one column that cannot be used. They are read as missing."""

    name: str
    rows: np.ndarray  # a mask
    reason: str
    problem: str  # with the first of them, and its cure
    habit: bool = False  # whether the column is just written that way


@dataclass(frozen=True, eq=False)
class ParsedCells:
    columns: dict[str, np.ndarray]  # floats; or text and None, for a covariate of words
    decimal: str | None  # the mark, if it is known
    units: dict[str, str]  # of the columns that have numbers
    flaws: list[Flaw]


@dataclass(frozen=True, eq=False)
class _Spelt:
    """A column of numbers that came as text."""

    codes: np.ndarray
    texts: pd.Index
    readings: dict[str, np.ndarray]  # of the texts, under each decimal mark


def factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's place among the column's distinct texts. An empty cell is ""."""
    codes, distinct = pd.factorize(column)
    return recoded(codes, [*map(spell, distinct), ""])


def factorize_names(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """`factorize`, with names that differ only in the kind of their spaces taken as one."""
    codes, texts = factorize(column)
    return recoded(codes, [*map(plain_spaces, texts)])


def recoded(codes: np.ndarray, texts: list[str]) -> tuple[np.ndarray, pd.Index]:
    """Places among `texts` as places among the distinct ones, and those."""
    again, distinct = pd.factorize(np.array(texts, object))
    return again[codes], pd.Index(distinct, dtype=object)


def unit_of(column: pd.Series) -> str:
    """What follows most of a column's numbers, such as °C, or else ""."""
    if column.dtype.kind in "biuf":
        return ""
    matches = (_MEASURE.fullmatch(spell(cell)) for cell in column.iloc[:: len(column) // _SAMPLE + 1].dropna())
    units = Counter(match[2] or "" for match in matches if match)
    return next((unit for unit, count in units.items() if count > units.total() / 2), "")


def is_number(column: pd.Series, unit: str) -> np.ndarray:
    codes, texts = factorize(column)
    readings = [*_readings(texts, set(), unit).values(), *_readings(texts, set(), "").values()]
    return np.logical_or.reduce(np.isfinite(readings))[codes]


def read_values(
    columns: dict[str, pd.Series],
    units: dict[str, str],
    layout: Layout,
    separator: str | None,
    where: Callable[[int], str],
    notes: list[str],
) -> ParsedCells:
    """Read all the columns together, since one may show the decimal mark of another."""
    absent = {word.strip().casefold() for word in layout.missing}
    units = {name: "" if unit in layout.footnotes else unit for name, unit in units.items()}
    parsed = {name: _parse(name, column, units[name], layout, absent, notes) for name, column in columns.items()}
    spelt = {name: column for name, column in parsed.items() if isinstance(column, _Spelt)}
    values = {name: column for name, column in parsed.items() if not isinstance(column, _Spelt)}

    proofs = {name: _proofs(column.readings) for name, column in spelt.items()}
    all_proofs = set().union(*proofs.values())
    flaws: list[Flaw] = []
    for name, column in spelt.items():
        marks = {layout.decimal} if layout.decimal else proofs[name] or all_proofs
        point, comma = column.readings["."], column.readings[","]
        doubts = (np.isfinite(point) & np.isfinite(comma) & (point != comma))[column.codes]
        if not marks and layout.usual_decimal and doubts.any():
            marks = {layout.usual_decimal}
        if len(marks) != 1 and doubts.any():
            row = int(doubts.argmax())
            text = column.texts[column.codes[row]]
            if (mark := _likely_mark(text, name, separator, notes)) is None:
                raise InputError(
                    f"{where(row)}: {text!r} in {name!r} may have decimals or thousands; "
                    "give --decimal '.' or --decimal ','"
                )
            marks = {mark}
        candidates = (column.readings[mark][column.codes] for mark in ".," if mark in marks or not marks)
        values[name] = min(candidates, key=lambda numbers: np.isinf(numbers).sum())
        if (unread := np.isinf(values[name])).any():
            flaws.append(_unreadable(name, column, unread, units[name], layout))

    sentinels = [np.inf, -np.inf, *(_number(word, layout.decimal or ".") for word in absent if not _BOUND.match(word))]
    for name in columns:
        if values[name].dtype != object:
            values[name] = np.where(np.isin(values[name], sentinels), np.nan, values[name])
            flaws += _too_large(name, values[name], layout)
            values[name][np.abs(values[name]) > limits.VALUE] = np.nan
    seen = {name: units[name] for name in columns if values[name].dtype != object and np.isfinite(values[name]).any()}
    if dropped := {name: unit for name, unit in seen.items() if unit and name in spelt}:
        notes.append(f"Dropped the unit of {', '.join(f'{name!r} ({dropped[name]})' for name in [*dropped][:5])}.")
    decimal = layout.decimal or (all_proofs.pop() if len(all_proofs) == 1 else layout.usual_decimal)
    return ParsedCells({name: values[name] for name in columns}, decimal, seen, flaws)


def _parse(
    name: str, column: pd.Series, unit: str, layout: Layout, absent: set[str], notes: list[str]
) -> np.ndarray | _Spelt:
    """One column's values; or, if they are numbers written as text, their readings under each decimal mark."""
    is_category = name in layout.categories
    if column.dtype.kind in "biuf" and not is_category:
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype == object and layout.decimal == "," and not is_category:
        column = column.map(lambda cell: spell(cell).replace(".", ",") if _is_fraction(cell) else cell)
    codes, texts = factorize(column)
    written_unit = unit if unit and unit_of(column) else ""  # a later file may have bare numbers
    readings = _readings(_without_footnotes(texts, layout), MISSING | absent, written_unit)
    best = np.minimum(*map(np.abs, readings.values()))[codes]
    bounds = np.isfinite(best) & np.array([bool(_BOUND.match(text)) for text in texts.tolist()])[codes]
    words, numbers = np.isinf(best).sum(), np.isfinite(best).sum() - bounds.sum()  # <5 may be a class, as 5-9 is
    if is_category or (_may_be_category(name, layout) and words > numbers * (_CODES if written_unit else 1)):
        # Fewer words mean missing here: "None" is a kind of rain.
        blank = texts.str.casefold().isin({"", "na", "n/a", "nan", "null", "#n/a", *absent})
        return np.where(blank, None, texts)[codes]
    if layout.wide and not np.isfinite(best).any() and not unit:
        return np.full(len(codes), np.nan)
    if bounds.any():
        example = texts[codes[bounds.argmax()]]
        notes.append(f"In {name!r}, read cells such as {example!r:.20} as half their bound: {bounds.sum():,}.")
    return _Spelt(codes, texts, readings)


def _footnote(text: str) -> str | None:
    match = _FOOTNOTE.fullmatch(text)
    return match[1] or match[2] if match else None


def _without_footnotes(texts: pd.Index, layout: Layout) -> pd.Index:
    if not layout.footnotes:
        return texts
    marks = (mark if mark and mark in layout.footnotes else "" for mark in map(_footnote, texts))
    return pd.Index([text.removesuffix(mark).strip() for text, mark in zip(texts, marks, strict=True)], dtype=object)


def _may_be_category(name: str, layout: Layout) -> bool:
    """A saved model's covariates keep their kinds, whatever a short file holds."""
    return name in (*layout.past, *layout.known) and layout.memory is None


def _unreadable(name: str, column: _Spelt, rows: np.ndarray, unit: str, layout: Layout) -> Flaw:
    first = column.codes[rows.argmax()]
    text, words = column.texts[first], column.texts[pd.unique(column.codes[rows])]
    cause, cure, habit = "is not a number", "correct it", False
    marks = {mark for mark in map(_footnote, column.texts) if mark}
    if any(np.isfinite(reading[first]) for reading in column.readings.values()):
        cure, habit = "write one decimal mark throughout, and name it with --decimal", True
    elif (measure := _MEASURE.fullmatch(text)) and unit and measure[2] and measure[2] != unit:
        cause, cure, habit = f"is not a number in {unit}", "export the column in one unit", True
    elif (_footnote(text) or (_footnote(f"0 {unit}") and measure)) and not marks & _NO_FOOTNOTES:
        cause, habit = "differs from other cells by a mark after its number", True
        listed = ",".join(sorted({*layout.footnotes, *marks}))
        cure = f"give --footnotes {listed!r:.80} if that is a footnote, as p is for provisional, or else use one unit"
    else:
        if len(words) <= _FEW_WORDS and not any("," in word for word in words):
            cure += f", or give --missing {','.join([*layout.missing, *words])!r:.80} if that means no value"
        if _may_be_category(name, layout):
            cure += f", or --categories {name!r}"
    return Flaw(name, rows, f"the cell in {name!r} {cause}", f": {text!r:.40} in {name!r} {cause}; {cure}", habit)


def _too_large(name: str, values: np.ndarray, layout: Layout) -> Iterator[Flaw]:
    if (rows := np.abs(values) > limits.VALUE).any():
        value, cause = float(values[rows.argmax()]), f"in {name!r} is beyond the limit of ±{limits.VALUE:g}"
        missing = ",".join([*layout.missing, repr(value)])
        problem = f": {value!r} {cause}; use a larger unit, or give --missing {missing!r} if that means no value"
        yield Flaw(name, rows, f"the cell {cause}", problem)


def _readings(texts: pd.Index, missing: set[str], unit: str) -> dict[str, np.ndarray]:
    """The texts as numbers under each decimal mark: NaN where missing, infinite where unreadable."""
    known = _WORDS | dict.fromkeys(missing, np.nan)

    def tidy(text: str) -> str:
        return normalize("NFKC", text).casefold().replace("−", "-").replace("’", "'")

    def bare(text: str) -> str:
        """Without the unit, which it must have. Its case counts, as in mW and MW."""
        if tidy(text) in known:
            return text
        return text.removesuffix(unit).strip() if text.endswith(unit) else "no unit"

    cells = [tidy(bare(text) if unit else text) for text in texts.tolist()]
    return {mark: np.array([known[cell] if cell in known else _number(cell, mark) for cell in cells]) for mark in ".,"}


def _is_fraction(cell: object) -> bool:
    """A true number among text, which --decimal does not apply to."""
    return isinstance(cell, float | Decimal) and cell == cell


def _number(text: str, mark: str) -> float:
    if bound := _BOUND.match(text):
        return _number(text[bound.end() :], mark) / 2
    text = _CURRENCY.sub(r"\1", text).strip("$€£¥% ")
    if not _NUMBERS[mark].fullmatch(text):
        return np.inf
    number = float(text.replace("," if mark == "." else ".", "").replace(" ", "").replace("'", "").replace(",", "."))
    return np.nan if abs(number) == np.inf else number


def _proofs(readings: dict[str, np.ndarray]) -> set[str]:
    """The marks that alone make sense of some cell, such as the comma of 1,5."""
    return {
        mark
        for mark, other in zip(".,", ",.", strict=True)
        if (np.isfinite(readings[mark]) & np.isinf(readings[other])).any()
    }


def _likely_mark(text: str, name: str, separator: str | None, notes: list[str]) -> str | None:
    """The decimal mark of a column of cells such as 1,234 or 1.234, where the file's separator tells it."""
    if "." in text:
        return None if separator == ";" else "."
    if separator not in (",", ";"):
        return None
    mark, other = (".", ",") if separator == "," else (",", ".")
    notes.append(f"In {name!r}, read {text} as {_number(text, mark):g}; --decimal {other!r} says otherwise.")
    return mark
