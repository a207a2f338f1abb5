"""Cells as text and as numbers. Each distinct spelling is read once, however many rows have it."""

import re
from collections.abc import Callable
from unicodedata import normalize

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.tables.columns import spell
from flockcast.tables.layout import Layout

_MISSING = {"", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none", "nil", "missing", "\\n", "#n/a"}
_MISSING |= {"-", "--", "–", "—", "?", ".", "..", "#div/0!", "#value!", "#num!", "#ref!"}
_WORDS = {"true": 1.0, "false": 0.0} | {sign + word: np.nan for sign in ("", "+", "-") for word in ("inf", "infinity")}
_GROUPED = r"[-+]?((\d+|[1-9]\d?\d?([{0}]\d\d)*([{0}]\d\d\d)+)([{1}]\d*)?|[{1}]\d+)(e[-+]?\d+)?"
_CURRENCY = re.compile(r"^([-+])[$€£¥] ?")  # after a sign
_NUMBERS = {".": re.compile(_GROUPED.format(", '", ".")), ",": re.compile(_GROUPED.format(". '", ","))}


def factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's place among the column's distinct texts. An empty cell is ""."""
    codes, distinct = pd.factorize(column)
    again, texts = pd.factorize(np.array([*map(spell, distinct), ""], object))
    return again[codes], pd.Index(texts, dtype=object)


def read_values(
    columns: dict[str, pd.Series], layout: Layout, separator: str | None, where: Callable[[int], str], notes: list[str]
) -> tuple[dict[str, np.ndarray], str | None]:
    """Each column as floats, or as text and None if it is a covariate of words; and the decimal mark, if known."""
    absent = {word.strip().casefold() for word in layout.missing}
    values, spelt = {}, {}
    for name, column in columns.items():
        if column.dtype.kind in "biuf" and name not in layout.categories:
            values[name] = column.to_numpy(float, na_value=np.nan)
            continue
        codes, texts = factorize(column)
        readings = _readings(texts, _MISSING | absent)
        best = np.minimum(*map(np.abs, readings.values()))[codes]
        words, numbers = np.isinf(best).sum(), np.isfinite(best).sum()
        covariate = name in (*layout.past, *layout.known)
        if name in layout.categories or (covariate and words > numbers):
            # Fewer words mean missing here: "None" is a kind of rain.
            blank = texts.str.casefold().isin({"", "na", "n/a", "nan", "null", "#n/a", *absent})
            values[name] = np.where(blank, None, texts)[codes]
        elif layout.wide and not numbers:
            values[name] = np.full(len(codes), np.nan)
        else:
            spelt[name] = codes, texts, readings
    proofs = {name: _proofs(readings) for name, (_, _, readings) in spelt.items()}
    all_proofs = set().union(*proofs.values())
    for name, (codes, texts, readings) in spelt.items():
        marks = {layout.decimal} if layout.decimal else proofs[name] or all_proofs
        doubts = (np.isfinite(readings["."]) & np.isfinite(readings[","]) & (readings["."] != readings[","]))[codes]
        if not marks and layout.usual_decimal and doubts.any():
            marks = {layout.usual_decimal}
        if len(marks) != 1 and doubts.any():
            row = int(doubts.argmax())
            mark = _likely_mark(texts[codes[row]], name, separator, notes)
            if mark is None:
                raise InputError(
                    f"{where(row)}: {texts[codes[row]]!r} in {name!r} may have decimals or thousands; "
                    "give --decimal '.' or --decimal ','"
                )
            marks = {mark}
        candidates = (readings[mark][codes] for mark in ".," if mark in marks or not marks)
        values[name] = min(candidates, key=lambda numbers: np.isinf(numbers).sum())
        if np.isinf(values[name]).any():
            row = int(np.isinf(values[name]).argmax())
            text = texts[codes[row]]
            cure = f"correct it, or give --missing {text!r:.40} if it means no value"
            if any(np.isfinite(reading[codes[row]]) for reading in readings.values()):
                cure = "write one decimal mark throughout, and name it with --decimal"
            elif name in (*layout.past, *layout.known):
                cure += f", or --categories {name!r}"
            raise InputError(f"{where(row)}: {text!r:.40} in {name!r} is not a number; {cure}")
    sentinels = [np.inf, -np.inf, *(_number(word, layout.decimal or ".") for word in absent)]
    read = {
        name: values[name]
        if values[name].dtype == object
        else np.where(np.isin(values[name], sentinels), np.nan, values[name])
        for name in columns
    }
    return read, layout.decimal or (all_proofs.pop() if len(all_proofs) == 1 else layout.usual_decimal)


def _readings(texts: pd.Index, missing: set[str]) -> dict[str, np.ndarray]:
    """The texts as numbers under each decimal mark: NaN where missing, infinite where unreadable."""
    tidy = [normalize("NFKC", text).casefold().replace("−", "-").replace("’", "'") for text in texts.tolist()]
    known = _WORDS | dict.fromkeys(missing, np.nan)
    return {mark: np.array([known[text] if text in known else _number(text, mark) for text in tidy]) for mark in ".,"}


def _number(text: str, mark: str) -> float:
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
