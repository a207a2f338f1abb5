"""A gateway on loopback: late rows, kills, cost, latency, memory and disk, and a flock of gateways.

python benchmarks/serve.py [late] [kills] [gap] [idle] [crowd] [cost] [full] [flat] [flock]

The environment may give smaller sizes: KILLS (100), SITES (10000) and ROWS (248); and `crowd` its MEMORY in GB (4).
"""

import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import scoring
from common import FLOCKCAST, data_folder, run_sections, show, synthetic
from gateways import Broker, Gateway, kill_over_http, kill_over_mqtt, until
from msgspec.structs import replace
from nodes import Nodes

from flockcast import Forecaster
from flockcast.serve.engine.checkpoint import Checkpoint
from flockcast.serve.engine.files import Files

KILLS = int(os.environ.get("KILLS", 100))
SITES = int(os.environ.get("SITES", 10_000))
ROWS = int(os.environ.get("ROWS", 248))  # of each site
MEMORY = float(os.environ.get("MEMORY", 4))
HOURLY = "--target", "y", "--every", "1h", "--horizon", "24"


def hourly(sites, rows):
    table = synthetic(sites, rows)
    times = pd.date_range("2020-01-01", periods=rows, freq="h", tz="UTC").strftime("%Y-%m-%dT%H:%MZ")
    return table.assign(time=times[table["time"]])


def real(name, sites, rows):
    """The first sites of a task, with the columns site, time and y."""
    task = scoring.tasks()[name]
    table = scoring.read(task, data_folder()).rename(columns={task["target"]: "y"})
    wide = table.pivot(index="time", columns="site", values="y").iloc[:rows, :sites]
    return wide.reset_index(drop=True), (
        "--target",
        "y",
        "--every",
        "1",
        "--seasons",
        ",".join(map(str, task["seasons"])),
    )


def rows_at(wide, tick):
    return [{"site": str(site), "time": tick, "y": y} for site, y in wide.iloc[tick].dropna().items()]


def bands(gateway, site, connection=None):
    made = gateway.forecast(str(site), connection=connection)
    return made["cutoff"], np.array(
        [[step[key] for key in ("forecast", "lower", "upper")] for step in made["forecasts"]]
    )


def late():
    """A tenth of the rows are up to 40 steps late, repeated, or off by a usual step's change until corrected."""
    results = []
    for name in ("load", "air"):
        wide, flags = real(name, 4, 1500)
        rng, batches, errors = np.random.default_rng(0), [[] for _ in range(len(wide) + 41)], []
        sizes = {str(site): size for site, size in wide.diff().std().items()}
        for tick in range(len(wide)):
            for row in rows_at(wide, tick):
                fault = rng.choice(["late", "repeated", "corrected", None], p=[1 / 30] * 3 + [0.9])
                wrong = row | {"y": row["y"] + rng.normal(0, sizes[row["site"]])}
                batches[tick] += {"late": [], "corrected": [wrong]}.get(fault, [row])
                batches[tick + rng.integers(1, 41)] += [row] * bool(fault)
        flags += "--horizon", "24", "--graph", "none"
        with (
            tempfile.TemporaryDirectory() as folder,
            Gateway(f"{folder}/a", *flags) as ours,
            Gateway(f"{folder}/b", *flags) as clean,
        ):
            for tick, batch in enumerate(batches):
                assert not ours.post(batch)["rejected"]
                clean.post(rows_at(wide, tick) if tick < len(wide) else [])
                sound = (
                    {row["site"] for row in batch if row in rows_at(wide, tick)} if 50 < tick < len(wide) - 24 else ()
                )
                for site in wide:
                    if str(site) in sound:  # a forecast from a row that is still wrong, or absent, cannot be as good
                        actual = wide[site][[tick + 1, tick + 24]].to_numpy()
                        errors.append(
                            [(bands(one, site)[1][[0, 23], 0] - actual) / sizes[str(site)] for one in (ours, clean)]
                        )
            ends = np.array([[bands(one, site)[1] for one in (ours, clean)] for site in wide])
        rmse = np.sqrt(np.nanmean(np.square(errors), axis=0))
        apart = abs(ends[:, 0, :, 0] - ends[:, 1, :, 0]) / (ends[:, 1, :, 2] - ends[:, 1, :, 1])
        results.append([name, *(rmse[0] / rmse[1]), float(apart.max())])
    headings = [
        "task",
        "RMSE over that of rows in order, step 1",
        "step 24",
        "largest final difference, in band widths",
    ]
    show("A tenth of the rows late, repeated or corrected", headings, results)


def kills():
    y, results = synthetic(1, 2400)["y"].tolist(), []

    def batch(tick):
        return [{"site": site, "time": tick, "y": y[(tick + shift) % len(y)]} for shift, site in enumerate("abc")]

    for way in ("HTTP", "MQTT"):
        with tempfile.TemporaryDirectory() as folder, Broker(f"{folder}/broker") as broker:
            flags = "--target", "y", "--every", "1", "--seasons", "24", "--graph", "none"
            with Gateway(f"{folder}/state", *flags, *["--mqtt", broker.address] * (way == "MQTT")) as gateway:
                ticks = (
                    kill_over_http(gateway, batch, KILLS)
                    if way == "HTTP"
                    else kill_over_mqtt(gateway, broker, batch, KILLS, 5)
                )
                made = bands(gateway, "a")[1][0, 0]
        model = Forecaster(1, (24,))
        for tick in range(ticks):
            model.learn_one(batch(tick)[0]["y"])
        results.append([way, KILLS, 3 * ticks, made == model.forecast().mean[0]])
    show("Kills at random moments", ["over", "kills", "rows", "the forecast equals an unbroken model's"], results)


def processor_seconds(gateway):
    return gateway.metrics()["process_cpu_seconds_total"]


def post_all(gateway, table):
    """In batches of 1,000, and wait until they are learnt."""
    connection = gateway.connect()
    for first in range(0, len(table), 1000):
        body = table[first : first + 1000].to_json(orient="records").encode()
        assert gateway.request("POST", "/rows", body, connection=connection)[1]["accepted"] == min(
            1000, len(table) - first
        )
    connection.close()
    asked = time.monotonic()
    while gateway.metrics()["lag_rows"]:  # which visits every site, and must not count for much of a row's cost
        time.sleep(max(0.5, 20 * (time.monotonic() - asked)))
        asked = time.monotonic()


def waits(gateway, names, done):
    rng, found, connection = np.random.default_rng(0), [], gateway.connect()
    while not done(found):
        asked = time.perf_counter()
        gateway.forecast(names[rng.integers(len(names))], connection=connection)
        found.append(1000 * (time.perf_counter() - asked))
        time.sleep(0.05)
    connection.close()
    return [len(found), *np.quantile(found, [0.5, 0.99, 1]).round(1).tolist()]


def peak_gigabytes(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def replay_seconds(table, folder):
    table.to_csv(f"{folder}/in.csv", index=False)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = "run", f"{folder}/in.csv", *HOURLY, "--out", f"{folder}/out", "--cutoffs", "last", "--no-report"
    subprocess.run([*FLOCKCAST, *command, "--threads", "1"], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def timed(call, *arguments):
    began = time.monotonic()
    call(*arguments)
    return time.monotonic() - began


def gap():
    """One site returns with a row, then a second, then one from within the gap, and its forecast is asked for."""
    y, forecasts, rows, own = synthetic(1, 400)["y"].tolist(), [], [], []
    flags = "--target", "y", "--every", "1", "--seasons", "96", "--horizon", "96"
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(1) as pool,
        Gateway(f"{folder}/state", *flags) as gateway,
    ):
        gateway.post([{"site": site, "time": tick, "y": y[tick]} for site in "ab" for tick in range(300)])
        gateway.forecast("b")
        for tick in (19_300, 19_301, 19_290):
            gateway.post([{"site": "a", "time": tick, "y": y[0]}])
            asked = pool.submit(timed, gateway.forecast, "a")
            while time.sleep(0.05) or not forecasts or not asked.done():
                forecasts.append(timed(gateway.forecast, "b"))
                rows.append(timed(gateway.post, [{"site": "b", "time": 300 + len(rows), "y": y[0]}]))
            own.append(asked.result())
    headings = ["another site's forecast", "its row", "the site's own forecast"]
    title = "The longest wait while a site returns from 19,000 steps at horizon 96, seconds"
    show(title, headings, [[max(forecasts), max(rows), max(own)]])


def idle():
    """With 1,024 files allowed, 1,100 connections that each send this much and no more."""
    upload, results = b"POST /rows HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n[", []
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name, sent in {"nothing": b"", "part of a body": upload}.items():
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            gateway = stack.enter_context(Gateway(f"{folder}/state", *HOURLY))
            resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
            for _ in range(1_100):
                last = stack.enter_context(socket.create_connection(gateway.address.split(":")))
                last.sendall(sent)
            results.append([name, timed(gateway.post, hourly(1, 1).to_dict("records")), timed(last.recv, 1)])
    show("Stalled connections, seconds", ["they send", "a sound client's row", "until they are closed"], results)


def crowd():
    """More sites than fit in memory. Each has ROWS rows behind it, and then sends a row an hour.

    To save time, they start as copies of a hundred sites that a gateway has learnt. With ROWS=0 they are new."""
    hours, originals = 3, 100
    table, names = hourly(originals, ROWS + hours), [f"meter-{number:06}" for number in range(SITES)]
    past, coming = table[: originals * ROWS], table[originals * ROWS :]
    limit = "prlimit", f"--data={MEMORY * 1e9:.0f}"
    with tempfile.TemporaryDirectory() as folder, Gateway(f"{folder}/state", *HOURLY, prefix=limit) as gateway:
        post_all(gateway, past)
        gateway.stop()
        files = Files(gateway.folder)
        for first, original in enumerate(past["site"][:originals]):
            saved = Checkpoint.load(files.of(original))
            for saved.name in names[first::originals]:
                saved.episodes = [
                    replace(one, id=f"{saved.name}/{one.raised}", site=saved.name) for one in saved.episodes
                ]
                saved.alerts = [one._replace(site=saved.name) for one in saved.alerts]
                files.of(saved.name).write_bytes(saved.to_bytes())
        starting = timed(gateway.start)
        for _, hour in coming.groupby("time"):  # the last one is measured, since the first reads every checkpoint
            began, written = processor_seconds(gateway), bytes_written(gateway)
            post_all(gateway, hour.iloc[np.arange(SITES) % originals].assign(site=names))
        each = 1000 * (processor_seconds(gateway) - began) / SITES, (bytes_written(gateway) - written) / SITES / 1000
        median = waits(gateway, names, lambda found: len(found) == 200)[1]
        views = [timed(gateway.get, path) for path in ("/", "/sites", "/episodes", "/metrics")]
        figures = [peak_gigabytes(gateway), on_disk(gateway) / SITES / 1e6, *each, median, *views, starting]
        room = re.findall(r"room for .*", gateway.log())[-1]
        figures.append(timed(gateway.stop))
    headings = ["peak memory, GB", "disk, MB a site", "processor ms a row", "kB written a row", "median forecast, ms"]
    headings += ["seconds for the page", "/sites", "/episodes", "/metrics", "to start", "to stop"]
    show(f"{SITES:,} sites of {ROWS} rows at horizon 24, in {MEMORY} GB: {room}", headings, [figures])


def bytes_written(gateway):
    return int(Path(f"/proc/{gateway.process.pid}/io").read_text().partition("wchar:")[2].split()[0])


def full():
    """New sites until they are refused, then a late row and every view, with 3 GB of address space."""
    flags = "--target", "y", "--every", "1", "--seasons", "96,672", "--horizon", "672", "--graph", "ring"
    with (
        tempfile.TemporaryDirectory() as folder,
        Gateway(f"{folder}/state", *flags, prefix=("prlimit", "--as=3000000000")) as gateway,
    ):
        rows, count = synthetic(1, 300).to_dict("records"), 0
        while not gateway.post([row | {"site": f"s{count}"} for row in rows])["rejected"]:
            count += 1
        gateway.post([rows[-5] | {"site": f"s{number}", "y": 0} for number in range(count)])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(gateway.get, ["/", "/forecasts?limit=1000", "/metrics/sites", "/sites"]))
        peak = Path(f"/proc/{gateway.process.pid}/status").read_text().partition("VmPeak:")[2].split()[0]
        figures = [count, int(peak) * 1024 / 1e9, gateway.stop()]
    show("Horizon 672 in 3 GB", ["sites", "peak address space, GB", "exit status"], [figures])


def cost():
    """Long enough for each site to have a checkpoint, and most a snapshot. Both timings leave out the first rows.

    A row's cost in `run` does not depend on how many came before, so that is timed on fewer."""
    table, early, fewer = hourly(SITES, ROWS), 8 * SITES, 56 * SITES
    names = list(table["site"][:SITES])
    with tempfile.TemporaryDirectory() as folder:
        with Gateway(f"{folder}/state", *HOURLY, prefix=()) as gateway:
            post_all(gateway, table[:early])
            quiet, began = waits(gateway, names, lambda found: len(found) == 300), processor_seconds(gateway)
            with ThreadPoolExecutor(1) as pool:
                posted = pool.submit(post_all, gateway, table[early:])
                loaded = waits(gateway, names, lambda _: posted.done())
            posted.result()
            served = (processor_seconds(gateway) - began) / (len(table) - early)
            sizes = [peak_gigabytes(gateway), on_disk(gateway) / 1e9]
        replayed = (replay_seconds(table[:fewer], folder) - replay_seconds(table[:early], folder)) / (fewer - early)
    headings = ["sites", "peak memory, GB", "disk, GB", "processor µs a row", "in run --cutoffs last", "ratio"]
    figures = [SITES, *sizes, round(1e6 * served), round(1e6 * replayed), served / replayed]
    show("At horizon 24", headings, [figures])
    show(
        "A forecast request, ms",
        ["", "requests", "median", "99th percentile", "longest"],
        [["idle", *quiet], ["under that load", *loaded]],
    )


def on_disk(gateway):
    """Its folder, and the file with no name that it keeps open there."""
    opened, size = Path(f"/proc/{gateway.process.pid}/fd").iterdir(), 0
    for path in [*gateway.folder.rglob("*.*"), *opened]:
        with suppress(FileNotFoundError):  # a checkpoint's draft, or a connection
            if not path.is_symlink() or str(path.readlink()).endswith("(deleted)"):
                size += path.stat().st_blocks * 512
    return size


def flat():
    sites, rows, results = 40, 600, []
    table = hourly(sites, 10 * rows)
    with tempfile.TemporaryDirectory() as folder, Gateway(f"{folder}/state", *HOURLY, prefix=()) as gateway:
        for part in (table[: sites * rows], table[sites * rows :]):
            post_all(gateway, part)
            memory = gateway.metrics()["process_resident_memory_bytes"]
            results.append([part.index[-1] + 1, round(memory / 1e6), round(on_disk(gateway) / 1e6)])
    show(f"{sites} sites at horizon 24", ["rows", "memory, MB", "disk, MB"], results)


def flock():
    """Two gateways have run for 1,000 rows when a third starts, with other sites."""
    results, start = [], 1000
    for name in ("load", "air", "traffic"):
        wide, flags = real(name, 12, start + 101)
        parts = dict(zip(("east", "west", "new"), (wide.iloc[:, first::3] for first in range(3)), strict=True))
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            with redirect_stdout(sys.stderr):
                Nodes(folder, parts, "--site", "site", *flags)
            gateways = {own: stack.enter_context(Gateway(f"{folder}/{own}")) for own in ("east", "west")}
            errors = {"new": [], "alone": []}
            for tick in range(start + 100):
                if tick == start:
                    gateways["new"] = stack.enter_context(Gateway(f"{folder}/new"))
                    gateways["alone"] = stack.enter_context(Gateway(f"{folder}/alone", *flags))
                    until(lambda new=gateways["new"]: new.metrics()["neighbours"] == 2)
                for own, gateway in gateways.items():
                    part = parts.get(own, parts["new"])
                    gateway.post(rows := rows_at(part, tick))
                    if own in errors:
                        made = {row["site"]: bands(gateway, row["site"])[1][0, 0] for row in rows}
                        errors[own].append([made.get(str(site), np.nan) - part[site][tick + 1] for site in part])
                time.sleep(0.005)
        joined, alone = (np.sqrt(np.nanmean(np.square(errors[own]), axis=0)) for own in errors)
        results.append([name, len(joined), float(np.exp(np.log(joined / alone).mean()))])
    show("A new gateway's first 100 rows", ["task", "its sites", "RMSE in the flock, over that alone"], results)


if __name__ == "__main__":
    run_sections([late, kills, gap, idle, crowd, cost, full, flat, flock])
