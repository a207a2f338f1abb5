"""The paper's two data sets, as sequences and labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer, negated

from flockcast.errors import InputError

EXCHANGE = "HKExchange.csv"
SENTENCES = ("amazon_cells_labelled.txt", "imdb_labelled.txt", "yelp_labelled.txt")

Stream = tuple[list[np.ndarray], np.ndarray]


def check(folder: Path) -> None:
    if missing := [name for name in (EXCHANGE, *SENTENCES) if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} lacks {', '.join(missing)}. Get {EXCHANGE} from the data of E. W. Frees's book Regression "
            "Modeling with Actuarial and Financial Applications, and the *_labelled.txt files from the UCI "
            "repository's Sentiment Labelled Sentences, https://archive.ics.uci.edu/dataset/331"
        )


def exchange(folder: Path) -> Stream:
    """The last two days as one vector. The paper's scaling to [0, 1] uses the whole series, for every trainer alike."""
    try:
        rate = pd.read_csv(folder / EXCHANGE, usecols=["EXHKUS"], dtype=float)["EXHKUS"].to_numpy()
    except ValueError as error:
        raise InputError(f"cannot read the column EXHKUS of {folder / EXCHANGE}: {error}") from None
    rate = (rate - rate.min()) / np.ptp(rate)
    return [rate[None, day - 2 : day] for day in range(2, len(rate))], rate[2:]


def sentences(folder: Path) -> Stream:
    """A word's vector is half its valence in the VADER lexicon, and whether it negates."""
    lexicon = SentimentIntensityAnalyzer().lexicon
    sequences, labels = [], []
    for name in SENTENCES:
        for number, line in enumerate((folder / name).read_bytes().splitlines(), 1):
            sentence, _, label = line.decode(errors="replace").rpartition("\t")
            if label.strip() not in ("0", "1"):
                raise InputError(f"line {number} of {folder / name} must be a sentence, a tab, and 0 or 1")
            words = re.findall(r"[a-z']+", sentence.lower()) or [""]
            sequences.append(np.array([(lexicon.get(word, 0) / 2, negated([word])) for word in words], float))
            labels.append(float(label))
    return sequences, np.array(labels)
