"""Cells as text and as numbers. Each distinct spelling is read once, however many rows have it."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.tables.layout import Layout
from flockcast.tables.sources import spell

_MISSING = {"", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "nil", "missing", "\\n", "#n/a"}
_MISSING |= {"-", "--", "–", "—", "?", ".", "..", "#div/0!", "#value!", "#num!", "#ref!"}
_WORDS = {"true": 1.0, "false": 0.0} | {sign + word: np.nan for sign in ("", "+", "-") for word in ("inf", "infinity")}
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}]\d\d)*(?:[{group}]\d{{3}})+))(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    )
    for mark, group in ((".", ", '"), (",", ". '"))
}


def factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's place among the column's distinct texts. An empty cell is ""."""
    codes, distinct = pd.factorize(column)
    again, texts = pd.factorize(np.array([*map(spell, distinct), ""], object))
    return again[codes], pd.Index(texts, dtype=object)


def read_values(
    columns: dict[str, pd.Series], layout: Layout, separator: str | None, where: Callable[[int], str], notes: list[str]
) -> dict[str, np.ndarray]:
    """Each column as floats, or as an object array of text and None if it is a covariate of words."""
    absent = {word.strip().casefold() for word in layout.missing}
    spelt = {
        name: factorize(column)
        for name, column in columns.items()
        if column.dtype.kind not in "biuf" or name in layout.categories
    }
    readings = {name: _readings(texts, _MISSING | absent) for name, (_, texts) in spelt.items()}
    # The marks that alone make sense of some cell, such as the comma of 1,5.
    proofs = {name: _proofs(reading) for name, reading in readings.items() if name not in layout.categories}
    sentinels = [_number(word, layout.decimal or ".") for word in absent]
    values = {}
    for name, column in columns.items():
        if name in spelt:
            (codes, texts), reading = spelt[name], readings[name]
            words = np.isinf(reading["."]) & np.isinf(reading[","])
            numeric = np.isfinite(reading["."]) | np.isfinite(reading[","])
            covariate = name in layout.past or name in layout.known
            if name in layout.categories or (covariate and words[codes].sum() > numeric[codes].sum()):
                # "None" is a kind of rain, and "-" may be one of wind.
                blank = texts.str.casefold().isin({"", "na", "n/a", "nan", "null", "#n/a", *absent})
                values[name] = np.where(blank, None, texts)[codes]
                continue
            marks = {layout.decimal} if layout.decimal else proofs[name] or set().union(*proofs.values())
            doubts = np.isfinite(reading["."]) & np.isfinite(reading[","]) & (reading["."] != reading[","])
            if len(marks) != 1 and doubts.any():
                row = int(doubts[codes].argmax())
                marks = {_likely_mark(texts[codes[row]], separator, f"{where(row)}: {name!r}", notes)}
            numbers = reading[
                max(sorted(marks, reverse=True) or ".", key=lambda mark: np.isfinite(reading[mark]).sum())
            ][codes]
            if np.isinf(numbers).any():
                row = int(np.isinf(numbers).argmax())
                text = texts[codes[row]]
                cure = f"correct it, or give --missing {text!r:.40} if it means no value"
                if not words[codes[row]]:
                    cure = "write one decimal mark throughout, and name it with --decimal"
                elif covariate:
                    cure += f", or --categories {name!r}"
                raise InputError(f"{where(row)}: {text!r:.40} in {name!r} is not a number; {cure}")
        else:
            numbers = column.to_numpy(float, na_value=np.nan)
        values[name] = np.where(np.isinf(numbers) | np.isin(numbers, sentinels), np.nan, numbers)
    return values


def _readings(texts: pd.Index, missing: set[str]) -> dict[str, np.ndarray]:
    """The texts as numbers under each decimal mark: NaN where missing, infinite where unreadable."""
    tidy = texts.str.normalize("NFKC").str.casefold().str.translate({ord("−"): "-", ord("’"): "'"})
    known = _WORDS | dict.fromkeys(missing, np.nan)
    return {mark: np.array([known[text] if text in known else _number(text, mark) for text in tidy]) for mark in ".,"}


def _number(text: str, mark: str) -> float:
    text = text.strip("$€£¥% ")
    if not _NUMBERS[mark].fullmatch(text):
        return np.inf
    number = float(text.replace("," if mark == "." else ".", "").replace(" ", "").replace("'", "").replace(",", "."))
    return np.nan if abs(number) == np.inf else number


def _proofs(reading: dict[str, np.ndarray]) -> set[str]:
    return {mark for mark, other in (".,", ",.") if (np.isfinite(reading[mark]) & np.isinf(reading[other])).any()}


def _likely_mark(text: str, separator: str | None, place: str, notes: list[str]) -> str:
    """The decimal mark of a column such as 1,234 or 1.234, if the file's separator tells it."""
    if "." in text and separator != ";":
        return "."
    if "," in text and separator in (",", ";"):
        mark, other = ".," if separator == "," else ",."
        notes.append(
            f"{place.capitalize()}: read {text} as {_number(text, mark):g}; --decimal {other!r} says otherwise."
        )
        return mark
    raise InputError(f"{place} has {text!r}, with either decimals or thousands; give --decimal '.' or --decimal ','")
