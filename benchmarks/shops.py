"""Large fleets, of shops whose daily sales are drawn at random around those of the 118 kinds of pasta.

python benchmarks/shops.py [learning] [state] [night] [peers] [corrected] [sites] [years] [ray] [threads]

Many shops follow one item, so judge no accuracy on them. Times are processor seconds, except in `threads`.
`sites`, `years` and `ray` each take 20 to 40 minutes, and 10 to 20 GB of disk.
"""

import filecmp
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
from common import FLOCKCAST, data_folder, release, run_sections, show

from flockcast.batch.blocks import resuming
from flockcast.batch.replay.flock import Flock
from flockcast.storage import arrays

RELEASE = "84d2b8c"
HORIZON = 28
PAGE = 4096  # bytes
PART = 2_000  # shops in one file
TURNS = 4  # of each timing by the clock, which a busy host disturbs
LEAST = "--score-from", "last", "--no-report"
FIRST = "--known", "promo", "--horizon", HORIZON
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


class Cost(NamedTuple):
    seconds: float  # of the processor
    gigabytes: float  # at the peak, in the command's own process


def write(sites, days, folder=FOLDER, nights=("today",)):
    """The folder `history`, up to yesterday, and one for each night. Each ends with the coming promotions."""
    pasta = duckdb.read_parquet(str(data_folder() / "board/pasta_promotions.parquet")).df()
    sold, promo = (
        pasta.pivot(index="time", columns="site", values=name).asfreq("D").fillna(0) for name in ("y", "promo")
    )
    times, rng = pd.date_range(end=sold.index[-1], periods=days - 1 + len(nights) + HORIZON), np.random.default_rng(0)
    sold, promo = (frame.to_numpy()[-1 - np.arange(len(times))[::-1] % (4 * 364)] for frame in (sold, promo))
    spans = {"history": times[[0, days - 2]]} | {name: times[[day, day]] for day, name in enumerate(nights, days - 1)}
    for name in spans:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir(parents=True)
    for part, shops in enumerate(np.split(np.arange(sites), range(PART, sites, PART))):
        items = shops % sold.shape[1]
        columns = {
            "site": np.repeat([f"s{number:06}" for number in shops], len(times)),
            "time": np.tile(times, len(shops)),
            "y": rng.poisson(sold[:, items] * rng.uniform(0.5, 2, len(shops))).T.ravel(),
            "promo": promo[:, items].T.ravel(),
        }
        for name, (first, last) in spans.items():
            rows = pd.DataFrame(columns)
            rows = rows[rows["time"].between(first, last + pd.Timedelta(days=HORIZON))]
            rows = rows.assign(y=rows["y"].where(rows["time"] <= last))
            duckdb.from_df(rows).write_parquet(str(folder / name / f"{part}.parquet"))


def measure(*command, env=os.environ):
    peak = 0
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env={**env, **ONE_THREAD})
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(TypeError):  # it has just ended
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
        time.sleep(0.02)
    process.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    assert not process.returncode, command
    return Cost(usage.ru_utime + usage.ru_stime, peak / 1e9)


def job(table, *flags, env=os.environ):
    """`history` starts a job afresh."""
    state, out, files = FOLDER / "state", FOLDER / "out", list((FOLDER / table).iterdir())
    for folder in (state, out) if table == "history" else ():
        shutil.rmtree(folder, ignore_errors=True)
    source = files[0] if len(files) == 1 else FOLDER / table  # the release takes no folder
    return measure(*FLOCKCAST, "run", source, *FIRST, *flags, "--state", state, "--out", out, env=env)


def start_up(env=os.environ):
    """The seconds of a night of three shops, once all is compiled."""
    write(3, 60)
    job("history", *LEAST, env=env)
    return job("today", *LEAST, env=env).seconds


def kilobytes_each(sites):
    return round(sum(path.stat().st_size for path in (FOLDER / "state").rglob("*") if path.is_file()) / sites / 1e3)


def learning():
    def cost(sites, days, env):
        write(sites, days)
        return measure(*FLOCKCAST, "run", FOLDER / "history/0.parquet", *FIRST, *LEAST, "--out", FOLDER / "o", env=env)

    rows = []
    for name, env in {"flockcast": os.environ, RELEASE: release(RELEASE, FOLDER)}.items():
        _, start = (cost(3, 60, env) for _ in range(2))
        rows.append([name, cost(1_000, 730, env).seconds - start.seconds])
    rows.append(["ratio", rows[1][1] / rows[0][1]])
    show("1,000 shops of 730 days, less start-up", ["", "seconds"], rows)


def state():
    """A page of an array that is never written takes no memory."""
    write(500, 730)
    job("history", *LEAST)
    flock = Flock.load(FOLDER / "state/replay.state")
    held = [*arrays.leaves(flock.sites.state), *arrays.leaves(flock.scores.store.arrays)]
    held += [array for kind in flock.sites.monitors for array in arrays.leaves(flock.sites.monitored(kind))]
    flat = (np.frombuffer(array[:500].tobytes(), np.uint8) for array in held if array.size)
    pages = sum(np.count_nonzero(np.maximum.reduceat(own, range(0, len(own), PAGE))) for own in flat)
    show("Shops of 730 days", ["a site's pages of memory that are in use, kB"], [[round(pages * PAGE / 500e3)]])


def night():
    """Most nights leave the snapshots as they are, so the mean is over as many as it takes to write one."""
    rows, nights = [], [f"night-{number}" for number in range(resuming.REPLAYED)]
    for name, env in {"flockcast": os.environ, RELEASE: release(RELEASE, FOLDER)}.items():
        start = start_up(env)
        write(2_000, 400, nights=nights)
        job("history", *LEAST, env=env)
        costs = [job(table, *LEAST, env=env) for table in nights]
        seconds, peak = [cost.seconds - start for cost in costs], max(cost.gigabytes for cost in costs)
        rows.append([name, seconds[0], np.mean(seconds), max(seconds), peak, kilobytes_each(2_000)])
    rows.append(["ratio", *(theirs / ours for ours, theirs in zip(rows[0][1:], rows[1][1:], strict=True))])
    headings = ["", "the first night, s", "the mean", "the slowest", "peak GB", "a site on the disk, kB"]
    show("2,000 shops of 400 days, less start-up", headings, rows)


def peers():
    start_up()
    write(1_000, 400)
    costs = {}
    for peer in ("mlforecast", "statsforecast"):
        script = sys.executable, Path(__file__).with_name("shop_peers.py"), peer, FOLDER, HORIZON
        costs[peer] = [measure(*script, table) for table in ("history", "today")]
    costs["flockcast"] = [job(table, *LEAST) for table in ("history", "today")]
    rows = [[name, *(cell for cost in own for cell in (cost.seconds, cost.gigabytes))] for name, own in costs.items()]
    show("1,000 shops of 400 days, whole processes", ["", "first run, s", "GB", "a night, s", "GB"], rows)


def corrected():
    """A night that corrects one reading of a week before, and so replays the window for late rows."""
    write(1_000, 400)
    job("history", *LEAST)
    today = pd.read_parquet(FOLDER / "today/0.parquet")
    late = today[:1].assign(time=today["time"][0] - pd.Timedelta(days=7), y=99.0)
    duckdb.from_df(pd.concat([late, today])).write_parquet(str(FOLDER / "today/0.parquet"))
    cost = job("today", *LEAST)
    show("1,000 shops of 400 days", ["a night with a correction, s", "GB"], [[cost.seconds, cost.gigabytes]])


def large(title, sizes, *flags):
    start, rows = start_up(), []
    for count, days in sizes:
        write(count, days)
        cost = job("history", "--score-from", "last", *flags)
        report = (FOLDER / "out/report.html").stat().st_size / 1e6
        rows.append([f"{count:,} of {days} days", cost.seconds - start, cost.gigabytes, kilobytes_each(count), report])
    show(title, ["shops", "seconds", "peak GB", "a site on the disk, kB", "report, MB"], rows)


def sites():
    large("Ten times the sites, less start-up", [(10_000, 60), (100_000, 60)])


def years():
    large("Two years of days, less start-up", [(30_000, 730)])


def ray():
    large("On Ray. The memory is the driver's", [(100_000, 60)], "--engine", "ray", "--threads", 2)


def threads():
    """Each of the 1,000 sites is a stretch of one of the road sensors."""
    speeds = pd.read_csv(data_folder() / "traffic_207.csv.gz").pivot(index="time", columns="site", values="speed")
    stretches = [speeds[first : first + 500] for first in np.linspace(0, len(speeds) - 500, 5).astype(int)]
    table = pd.DataFrame(np.hstack(stretches)[:, :1_000]).add_prefix("s").assign(time=np.arange(500))
    table = table.melt("time", var_name="site", value_name="y")
    table.to_csv(FOLDER / "roads.csv", index=False)
    table[:60].to_csv(FOLDER / "start.csv", index=False)

    def elapsed(name, count, *flags, out="out"):
        flags = "--seasons", 288, *flags, "--threads", count
        shutil.rmtree(out := FOLDER / f"{out}-{count}", ignore_errors=True)
        os.sync()
        command, began = [*FLOCKCAST, "run", FOLDER / name, *flags, "--out", out], time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | ONE_THREAD, check=True)
        return time.perf_counter() - began

    def side_by_side(*flags):
        """Two whole runs share nothing, so they show the most that the machine's two cores give."""
        with ThreadPoolExecutor() as pool:
            return max(pool.map(lambda out: elapsed("roads.csv", 1, *flags, out=out), "ab"))

    rows = []
    for flags in ((), ("--no-report",), ("--horizon", "12"), ("--horizon", "12", *LEAST)):
        turns = []
        for _ in range(TURNS):
            start, (one, two) = elapsed("start.csv", 1, *flags), (elapsed("roads.csv", n, *flags) for n in (1, 2))
            turns.append([one - start, two - start, side_by_side(*flags) - start])
            assert filecmp.cmp(FOLDER / "out-1/forecasts.csv", FOLDER / "out-2/forecasts.csv", shallow=False)
            print(*flags, np.round(turns[-1], 1), file=sys.stderr)
        one, two, both = np.mean(turns, axis=0)
        rows.append([" ".join(flags) or "the defaults", one, two, one / two, 2 * one / both])
    headings = ["", "one thread, s", "two, s", "speed-up", "that of two processes"]
    show(f"1,000 road sensors of 500 rows, less start-up: means of {TURNS} turns", headings, rows)


if __name__ == "__main__":
    run_sections([learning, state, night, peers, corrected, sites, years, ray, threads])
