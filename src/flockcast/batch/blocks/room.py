"""A job of several blocks is refused at once if it would plainly fill the disk, or its report the memory."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from flockcast.batch.blocks.manifest import Blocks
from flockcast.batch.replay.selection import Choice
from flockcast.errors import InputError
from flockcast.options import memory
from flockcast.readings.tables.table import Scan

COMPRESSED = 0.15  # of a site's arrays: about the least that is left on the disk
ROW_BYTES = {"csv": 60, "parquet": 15}  # of one forecast, about
FIGURES_BYTES = 350  # of one site at one step, in metrics.json
LISTED_BYTES = 4_000, 150  # in memory, of a site in the report: at any horizon, and for each step


def check(
    state: Blocks,
    scan: Scan,
    choice: Choice,
    folder: Path | None,
    out: Path | None,
    format: str,
    keeps_models: bool,
    report: bool,
) -> None:
    """`folder` is the state's. The old blocks stay there until all the new ones have been written."""
    sites, horizon = sum(len(block.names) for block in state.blocks), state.options.horizon
    if report:
        each = LISTED_BYTES[0] + horizon * LISTED_BYTES[1]
        memory.check(sites * each, f"a report of {sites:,} sites", "give --no-report")
    needs = Counter[Path]()
    if keeps_models:
        models = COMPRESSED * state.new_flock().sites.bytes_each(None)
        needs[_disk(folder or Path(tempfile.gettempdir()))] += int(sites * models)
    if out:
        forecasts = (0 if state.saves else _cutoffs(scan, choice)) * len(
            choice.steps or range(horizon)
        ) + sites * horizon
        needs[_disk(out)] += forecasts * ROW_BYTES[format] + sites * horizon * FIGURES_BYTES
    for disk, needed in needs.items():
        if needed > (free := shutil.disk_usage(disk).free):
            raise InputError(
                f"{sites:,} sites would need about {needed / 1e9:,.1f} GB on the disk of {disk}, which has "
                f"{free / 1e9:,.1f} GB free; make room, or write less with --cutoffs last or --format parquet"
            )


def _cutoffs(scan: Scan, choice: Choice) -> int:
    """That a first run writes, at the least. It goes by a sample of the sites."""
    if choice.score_from or choice.daily or choice.back or not (names := list(scan.incoming)):
        return 0
    sample = names[:: len(names) // 100 + 1]
    steps = sum(len(set(scan.incoming[name].measured().ticks.tolist())) for name in sample)
    return steps * len(names) // len(sample) // choice.stride


def _disk(path: Path) -> Path:
    """Where its file system is mounted."""
    return next(own for own in (path.resolve(), *path.resolve().parents) if own.is_mount() or own == own.parent)
