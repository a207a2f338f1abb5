"""The options that only regression has. `--help` reads this file, so it imports no numerics."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Self

import msgspec

from flockcast.errors import InputError, whole
from flockcast.options import limits
from flockcast.options.flags import Flag, declared, spelt

LONGEST = 10_000  # rows in one example
NETWORKS = 32  # the most
# The fields of `Options` and of `Layout` that apply too.
OF_MODEL = ("trainer", "hidden", "seed", "level", "graph", "interval")
_OF_SPELLING = ("encoding", "sheet", "dates", "time_format", "decimal", "footnotes")
OF_TABLE = ("target", "time", "site", "categories", "duplicates", "missing", "skip_bad_rows", *_OF_SPELLING)


class Regression(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sequence: Annotated[str | None, Flag("COL", "The column that tells one sequence from another.")] = None
    window: Annotated[
        int | None, Flag("N", "Make an example of each row: the last N rows up to it.", default="whole sequences")
    ] = None
    inputs: Annotated[tuple[str, ...], Flag("A,B", "What each row holds.", default="every other numeric column")] = ()
    pooling: Annotated[str, Flag("last|mean|max", "How an LSTM's outputs become one.")] = "last"
    networks: Annotated[int, Flag("N", "How many LSTMs are averaged.")] = 5

    def __post_init__(self) -> None:
        if self.window is not None:
            whole("--window", self.window, 1, LONGEST)
        whole("--networks", self.networks, 1, NETWORKS)
        limits.check("the number of inputs", len(self.inputs), limits.COVARIATES)
        if len(set(self.inputs)) < len(self.inputs):
            raise InputError("--inputs names a column twice; give each once")
        if self.pooling not in ("last", "mean", "max"):
            raise InputError(f"--pooling must be last, mean or max, not {self.pooling!r:.40}")

    @classmethod
    def of(cls, flags: Mapping[str, object], saved: Self | None = None) -> Self:
        """From those of `flags` that are its own. On top of `saved` ones, they must agree with them."""
        given = {name: value for name, value in flags.items() if name in declared(cls) and value is not None}
        if "inputs" in given:
            names = given["inputs"].split(",") if isinstance(given["inputs"], str) else given["inputs"]
            names = names if isinstance(names, Iterable) else [names]
            given["inputs"] = tuple(word for name in names if (word := str(name).strip()))
        if "sequence" in given:
            given["sequence"] = str(given["sequence"])
        for name, value in given.items() if saved else ():
            if value != (before := getattr(saved, name)):
                raise InputError(
                    f"{spelt(name)} differs from the saved state ({before!r:.80}); leave it out, or start a new --state"
                )
        return saved or cls(**given)  # type: ignore[arg-type]  # `__post_init__` checks them
