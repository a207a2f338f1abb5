"""Speed and memory. Each figure is a ratio within one run, on one core unless it says otherwise.

python benchmarks/speed.py [particles] [row] [growth] [release] [fleets] [sites] [roads] [start] [limits]
                           [endurance] [assembly]
"""

import os
import re
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import common
import numba
import numpy as np
import scoring
from common import FLOCKCAST, data_folder, run_sections, show, synthetic

from flockcast import Forecaster, ParticleFilter, Regressor
from flockcast.kernels import compiler, descent, kalman, swarm
from flockcast.model.design import Covariate, Design
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.panels import FORECAST
from flockcast.model.rows import Rows
from flockcast.options.model import Outputs
from flockcast.paper import experiments

RELEASE = "84d2b8c"
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def seconds(*works, repeats=5):
    """The best time of each. They take turns, so that a slow spell of the machine falls on all."""
    times = np.empty((repeats, len(works)))
    for row in times:
        for column, work in enumerate(works):
            began = time.perf_counter()
            work()
            row[column] = time.perf_counter() - began
    return times.min(axis=0).tolist()


def measure(*command, status=0, **options):
    """Seconds, and megabytes at the peak. Linux gives no less than this process has, so run such a section alone."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    _, result, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(result)
    assert process.returncode == status, command
    return time.perf_counter() - began, usage.ru_maxrss * 1024 // 10**6


def command(*flags, seasons=24, out="out"):
    flags = "--seasons", seasons, "--graph", "ring", "--no-report", "--out", FOLDER / out, *flags
    return *FLOCKCAST, "run", FOLDER / "in.csv", *flags


def replay(sites, rows, *flags, **options):
    synthetic(sites, rows).to_csv(FOLDER / "in.csv", index=False)
    return min(measure(*command(*flags), **options) for _ in range(2))


@one_core()
def particles():
    import jax_peer

    rng, rows = np.random.default_rng(0), []
    for inputs, units, length, count, samples in ((2, 2, 1, 80, 5000), (4, 8, 8, 256, 600), (8, 16, 24, 1024, 40)):
        xs = rng.normal(size=(samples, length, inputs)).astype(np.float32)
        ys, made = np.tanh(xs[:, :, 0].mean(axis=1)) / 2, {}
        trainer = ParticleFilter(count, state_noise=4e-4, observation_noise=0.01)

        def ours(xs=xs, ys=ys, made=made, trainer=trainer, units=units):
            made["ours"] = Regressor(trainer, units, scale=False, linear=False).learn_many(xs, ys)

        def theirs(xs=xs, ys=ys, made=made, shape=(units, count)):
            made["JAX"] = np.asarray(jax_peer.run(xs, ys, *shape))

        times = seconds(ours, theirs, repeats=4)
        errors = [float(np.sqrt(np.mean((made[name] - ys) ** 2))) for name in made]
        micros = [f"{1e6 * elapsed / samples:,.1f}" for elapsed in times]
        rows.append([(inputs, units, length, count), *micros, *errors, times[1] / times[0]])
    rows.append(["geometric mean", "", "", "", "", scoring.geomean(row[-1] for row in rows)])
    show(
        "The particle filter against JAX",
        ["inputs, units, length, particles", "µs", "JAX, µs", "RMSE", "JAX, RMSE", "speed-up"],
        rows,
    )


@one_core()
def row():
    from river.time_series import SNARIMAX

    ys = synthetic(1, 2400)["y"].tolist()
    ours, theirs = Forecaster(horizon=1, seasons=(24,)), SNARIMAX(p=6, d=1, q=1, m=24, sp=1)
    for y in ys[:48]:
        theirs.learn_one(y)
    times = seconds(
        lambda: [ours.learn_one(y) or ours.forecast() for y in ys],
        lambda: [theirs.learn_one(y) or theirs.forecast(1) for y in ys],
        repeats=15,
    )
    show(
        "One row from Python",
        ["flockcast, µs", "SNARIMAX, µs", "ratio"],
        [[*(f"{1e6 * t / len(ys):.1f}" for t in times), times[0] / times[1]]],
    )


@one_core()
def growth():
    powers = experiments.growth()
    show("The power of the number of weights that a sample's cost grows with", powers, [powers.values()])


@cache
def last_release():
    return common.release(RELEASE, FOLDER)


@one_core()
def release():
    synthetic(1000, 400).to_csv(FOLDER / "in.csv", index=False)
    synthetic(10, 5000).to_csv(FOLDER / "ten.csv", index=False)
    zones = [*FLOCKCAST, "run", data_folder() / "zones.csv.gz", "--target", "load_mw", "--no-report"]
    zones += ["--known", "temp_f,dewp_f,holiday", "--seasons", "24,168", "--out", FOLDER / "out", "--threads", 1]
    ten = [*FLOCKCAST, "run", FOLDER / "ten.csv", "--seasons", 24, "--horizon", 24, "--out", FOLDER / "out"]
    cases = {
        "1,000 sites of 400 rows, on a ring": command("--threads", 1),
        "10 sites of 5,000 rows, horizon 24, with the report": ten,
        "`zones`, horizon 24": [*zones, "--horizon", 24],
        "`zones`, horizon 24, the last cutoff": [*zones, "--horizon", 24, "--score-from", "last"],
        "`zones`, horizon 168, the last cutoff": [*zones, "--horizon", 168, "--score-from", "last"],
    }
    rows = []
    for name, words in cases.items():  # each twice, since the first may compile
        ours, theirs = (min(measure(*words, env=own)[0] for _ in range(2)) for own in (os.environ, last_release()))
        rows.append([name, ours, theirs, theirs / ours])
    show("Whole processes on one core", ["", "seconds", RELEASE, "speed-up"], rows)


def fleets():
    replay(3, 20)
    start, _ = replay(3, 20)
    written, rows = {}, []
    for sites, count, threads in ((100, 400, 1), (100, 4000, 1), (1000, 400, 1), (1000, 400, 2)):
        elapsed, memory = replay(sites, count, "--threads", threads)
        written[threads] = hash((FOLDER / "out/forecasts.csv").read_bytes())
        rows.append([sites, count, threads, elapsed - start, f"{1e6 * (elapsed - start) / sites / count:.0f}", memory])
    assert written[1] == written[2], "threads changed the forecasts"
    headings = ["sites", "rows each", "threads", "seconds", "µs a row", "peak MB"]
    show("`run` on a ring, less its start-up", headings, rows)

    synthetic(500, 400).to_csv(FOLDER / "in.csv", index=False)
    halves = [command("--threads", 1, out=half) for half in "ab"]
    with ThreadPoolExecutor(2) as pool:
        (apart,) = seconds(lambda: list(pool.map(lambda half: measure(*half), halves)), repeats=2)
    small, long, large, threaded = (row[3] for row in rows)
    ratios = {
        "ten times the sites": large / small,
        "ten times the rows": long / small,
        "two threads, speed-up": large / threaded,
        "two processes of 500 sites, speed-up": large / (apart - start),
    }
    show("Ratios", ratios, [ratios.values()])


def sites():
    rows = []
    for name, environment in {"flockcast": os.environ, RELEASE: last_release()}.items():
        peaks = []
        for count in (3, 200, 1200):  # the first is only to compile, which has a peak of its own
            synthetic(count, 72).to_csv(FOLDER / "in.csv", index=False)
            words = command("--horizon", 24, "--cutoffs", "last", seasons="24,168")
            peaks.append(measure(*words, env=environment)[1])
        rows.append([name, (peaks[2] - peaks[1]) / 1000])
    show("Horizon 24, seasons 24 and 168, on a ring", ["", "MB for each further site"], rows)


def roads():
    data, out = data_folder(), FOLDER / "out"
    flags = "--seasons", 288, "--horizon", 12, "--graph", data / "traffic_207_edges.csv", "--out", out
    result = measure(*FLOCKCAST, "run", data / "traffic_207.csv.gz", *flags)
    show(
        "traffic_207 at horizon 12",
        ["seconds", "peak MB", "report, MB"],
        [[*result, (out / "report.html").stat().st_size / 1e6]],
    )


def start():
    synthetic(3, 200).to_csv(FOLDER / "in.csv", index=False)
    fresh, words = {"NUMBA_CACHE_DIR": str(FOLDER / "cache")}, command("--horizon", 24, seasons="24,168")
    first, released = (measure(*words, env=environment | fresh)[0] for environment in (os.environ, last_release()))
    commands = [*FLOCKCAST, "--help"], words
    helped, second = seconds(*(partial(measure, *words, env=os.environ | fresh) for words in commands), repeats=3)
    rows = ["`--help`", helped], ["a first run", first], [f"a first run of {RELEASE}", released], ["a second", second]
    show("Start-up, on all cores", ["", "seconds"], rows)


def limits():
    def capped():
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))

    usual = "time,y\n" + "".join(f"2024-01-01 {hour:02}:00,{hour}\n" for hour in range(24))
    many = ",".join(f"c{number}" for number in range(65))
    cases = {
        "sites": (synthetic(10_001, 3).to_csv(index=False), "--graph", "ring"),
        "horizon": (usual, "--horizon", 10**9),
        "season": (usual, "--seasons", 10**9),
        "covariates": (usual, "--past", many),
        "line length": (usual + "x" * 300_000_000,),
    }
    rows = []
    for name, (text, *flags) in cases.items():
        (FOLDER / "in.csv").write_text(text)
        words = *FLOCKCAST, "run", FOLDER / "in.csv", "--out", FOLDER / "out", *flags
        rows.append([f"refusing {name}", measure(*words, status=2, preexec_fn=capped, stderr=subprocess.DEVNULL)[0]])
    rows += [[f"10 sites of {count:,} rows", replay(10, count, preexec_fn=capped)[0]] for count in (5_000, 50_000)]
    show("Under a 2 GB cap on memory, start-up included", ["", "seconds"], rows)


def endurance():
    design = Design(horizon=1, seasons=(24,), covariates=(Covariate("stuck", known=False),))
    rng, model, block, rows = np.random.default_rng(0), Sites(resolve(design), Outputs()), 2000, []
    model.add(["a"])
    for start in range(0, 10_000_000, block):
        y = np.sin(np.arange(start, start + block) * np.pi / 12) + 0.1 * rng.normal(size=block)
        made = model.observe({"a": Rows(start, y, np.ones((block, 1)))})["a"].bands[FORECAST, :-1, 0]
        model.take_alerts()
        if (done := start + block) in (100_000, 1_000_000, 10_000_000):
            memory = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 10**6
            head = model.state.learnt["autoregression"].first
            smallest = np.linalg.eigvalsh(kalman.unpacked(head.covariance[0, 0], head.weights.shape[-1]))[0]
            rows.append([f"{done:,}", memory, f"{smallest:.1e}", float(np.std(made - y[1:]) / 0.1)])
    show("A long life", ["rows", "MB", "smallest eigenvalue", "RMSE over the noise"], rows)


def assembly():
    """Cached kernels keep no assembly, so compile the hot ones again."""
    for trainer in ("ekf", "pf"):
        Regressor(trainer).learn_many(np.ones((3, 1, 1)), [1, 2, 3])
    rows = []
    for kernel in (descent.kalman_filter, swarm.particle_filter):
        fresh = numba.njit(kernel.signatures[0], **compiler._OPTIONS)(kernel.py_func)
        code = fresh.inspect_asm(fresh.signatures[0])
        rows.append([kernel.__name__, *(len(re.findall(rf"vfn?m\w+{kind}[sd]\s", code)) for kind in "ps")])
    show("Fused multiply-adds in the x86 assembly", ["kernel", "vector", "scalar"], rows)


if __name__ == "__main__":
    run_sections([particles, row, growth, release, fleets, sites, start, limits, endurance, assembly, roads])
