"""A spread of horizons, seasons, covariates, trainers and features, as each release stores them.

    PYTHONPATH=RELEASE/src python tests/formats/spread.py [CASE...]    # once for each release

That writes spread-N.tar.xz for the release's format N. It holds each case's files, and in expected.json what the
release itself gave when it went on from them. The archives that are kept have the smaller cases of each kind.
Only public names are used, so that any later release can go on too.
"""

import json
import pickle
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import flockcast
from flockcast import Fleet, Forecaster, ParticleFilter, RaoBlackwellisedFilter, Regressor

SAVED, FURTHER, LONGEST = 300, 200, 200
SITES = "abc"


def series(step, site="a"):
    """A drifting level, a cycle, a promotion, a covariate that acts a step later, a category, and one incident."""
    rng, rows = np.random.default_rng(ord(site)), SAVED + FURTHER + LONGEST
    times = pd.date_range("1950-01-01" if step == "MS" else "2022-03-07", periods=rows, freq=step)
    period = {"h": 24, "D": 7, "MS": 12}[step]
    angle = 2 * np.pi * np.arange(rows) / period
    promotion, wind, crew = (rng.random(rows) < 0.1) * 1.0, rng.normal(size=rows).round(2), rng.choice(["x", "z"], rows)
    y = 100 + rng.normal(0, 0.7, rows).cumsum() + 10 * np.sin(angle) + 4 * np.cos(2 * angle) + rng.normal(0, 3, rows)
    y += 15 * promotion + 2 * np.roll(wind, 1) + 3 * (crew == "x")
    y[SAVED - 60 : SAVED - 52] += 50 * (site == "b")
    columns = {"time": times, "y": y.round(1), "promotion": promotion, "wind": wind, "crew": crew}
    return pd.DataFrame(columns | {"site": site, "region": "north" if site < "c" else "south"})


def rms(errors):
    return float(np.sqrt(np.mean(np.square(np.concatenate([np.ravel(part) for part in errors])))))


class Case:
    """`go_on` gives the `error` over the next rows, and under other names what must be just as it was."""

    def __init__(self, since=1, until=None, step="h", past=(), rows=SAVED, **options):
        self.since, self.until = since, until  # the first format that has it, and the last
        self.step, self.past, self.rows = step, past, rows
        self.options = {"hidden": 1} | options
        self.horizon, self.known = options.get("horizon", 1), options.get("known", ())


class Model(Case):
    def store(self, path):
        model, rows = Forecaster(**self.options), series(self.step or "h").to_dict("records")
        for row in rows[: self.rows]:
            model.learn_one(*self.arguments(row))
        model.save(path)

    def go_on(self, path):
        model, rows, errors = Forecaster.load(path), series(self.step or "h").to_dict("records"), []
        kept = {"tick": model.tick} | ({"episodes": list(model.episodes["kind"])} if self.since > 2 else {})
        for at in range(self.rows, self.rows + FURTHER):
            errors.append(self.error(model, rows[at : at + self.horizon]))
            model.learn_one(*self.arguments(rows[at]))
        return kept | {"error": rms(errors)}

    def arguments(self, row):
        return row["y"], {name: row[name] for name in (*self.known, *self.past)}, self.step and row["time"]

    def error(self, model, coming):
        known = [{name: row[name] for name in self.known} for row in coming]
        return model.forecast(known).mean - [row["y"] for row in coming]


class Models(Model):
    def __init__(self, sharing=(), **options):
        super().__init__(**options)
        self.sharing = dict(sharing)

    def store(self, path):
        fleet = Fleet(Forecaster(**self.options), nx.path_graph("ab"), log=8, **self.sharing)
        rows = {site: series(self.step, site).to_dict("records") for site in fleet}
        for at in range(self.rows):
            fleet.learn_one({site: self.arguments(rows[site][at]) for site in fleet})
        fleet.save(path)

    def go_on(self, path):
        fleet, errors = Fleet.load(path), []
        rows = {site: series(self.step, site).to_dict("records") for site in fleet}
        for at in range(self.rows, self.rows + FURTHER):
            errors += [self.error(fleet[site], rows[site][at : at + self.horizon]) for site in fleet]
            fleet.learn_one({site: self.arguments(rows[site][at]) for site in fleet})
        return {"error": rms(errors)}


class Run(Case):
    def table(self, rows):
        names = ["site", "time", "y", *self.known, *self.past, *self.options.get("group", ())]
        tables = [series(self.step, site)[names] for site in SITES]
        return pd.concat(own[: rows + self.horizon * bool(self.known)].assign(y=own["y"][:rows]) for own in tables)

    def store(self, path):
        flockcast.run(self.table(self.rows), state=path, target="y", past=self.past, **self.options)

    def go_on(self, path):
        result = flockcast.run(self.table(self.rows + FURTHER), state=path)
        made = result.forecasts.dropna(subset=["forecast", "actual"])
        found = {"sites": sorted(set(result.latest["site"])), "error": rms([made["forecast"] - made["actual"]])}
        if "sum_over" in self.options:
            sums = result.sums.dropna(subset=["forecast", "actual"])
            found["error of sums"] = rms([sums["forecast"] - sums["actual"]])
        return found


def sequences(numbers):
    """Machines that wear, each with ten rows."""
    rng, parts = np.random.default_rng(0), []
    for number in range(max(numbers) + 1):
        a, b = rng.normal(size=(2, 10)).round(2)
        y = (10 + 2 * a - b + 0.5 * np.roll(a, 1) + rng.normal(0, 0.5, 10)).round(2)
        parts.append(pd.DataFrame({"site": "ab"[number % 2], "unit": number, "a": a, "b": b, "y": y}))
    return pd.concat(parts[number] for number in numbers)


class Regression(Case):
    def store(self, path):
        flockcast.regress(sequences(range(30)), state=path, target="y", sequence="unit", networks=2, **self.options)

    def go_on(self, path):
        made = flockcast.regress(sequences(range(30, 50)), state=path, in_order=True).predictions
        return {"count": len(made), "error": rms([made["prediction"] - made["actual"]])}


def examples(numbers):
    return [(own[["a", "b"]].to_numpy(), own["y"].iloc[-1]) for _, own in sequences(numbers).groupby("unit")]


class Regressors(Case):
    def store(self, path):
        fleet = Fleet(Regressor(**self.options), nx.path_graph("ab"), log=8)
        for number, example in enumerate(examples(range(100))):
            fleet.learn_one({"ab"[number % 2]: example})
        fleet.save(path)

    def go_on(self, path):
        fleet, errors = Fleet.load(path), []
        for x, y in examples(range(100, 100 + FURTHER)):
            errors.append(fleet["a"].predict_one(x) - y)
            fleet.learn_one({"a": (x, y)})
        return {"error": rms(errors)}


def flags(options):
    return [f"--{name.replace('_', '-')}={','.join(map(str, np.ravel(value)))}" for name, value in options.items()]


class RegressingNode(Case):
    """With no link: it is fed in this process, since no public name does that."""

    def store(self, path):
        from flockcast.cli import main

        with tempfile.TemporaryDirectory() as work:
            main(["init", work, "--nodes=a=127.0.0.1:7447,b=127.0.0.1:7448", "--target=y", *flags(self.options)])
            for part in range(97), range(97, 100):  # the last three are only in the journal
                with self.opened(Path(work, "a")) as node:
                    for x, y in examples(part):
                        node.answer(json.dumps({"x": x.tolist(), "y": y}).encode())
                    shutil.copytree(Path(work, "a"), path, ignore=PRIVATE, dirs_exist_ok=True)

    def go_on(self, path):
        errors = []
        with self.opened(path) as node:
            for x, y in examples(range(100, 100 + FURTHER)):
                answer = node.answer(json.dumps({"x": x.tolist(), "y": y}).encode())
                errors.append(answer["prediction"] - y)
        return {"rows": answer["rows"], "error": rms(errors)}

    def opened(self, path):
        from flockcast.serve.flock import config

        try:
            from flockcast.regression.node import RegressingNode
        except ImportError:  # the release of format 3
            from flockcast.serve.node.regressing import RegressingNode

        return closing(RegressingNode(path, config.read(path / "node.toml", config.NodeConfig)))


PRIVATE = shutil.ignore_patterns("*.key", "*.pem", "*.partial", "lock")


class Gateway(Case):
    """A real one on loopback, as a crash leaves it: checkpoints, later rows in the journal, and one row yet to come."""

    LATE = SAVED - 8

    def store(self, path):
        with self.serving(path, "--target=y", "--every=1h", *flags(self.options)) as (call, _):
            for at in range(SAVED - 3):
                call("/rows", self.at(at, "b" if at == self.LATE else "ab"))
                if at:  # a first step may still be open
                    self.catch_up(call)
        with self.serving(path) as (call, process):
            call("/rows", [row for at in range(SAVED - 3, SAVED) for row in self.at(at)])
            process.kill()

    def go_on(self, path):
        with self.serving(path) as (call, _):
            self.catch_up(call)
            found = {
                "rows": [site["rows"] for site in call("/sites")["sites"]],
                "late": call("/rows", self.at(self.LATE)),
            }
            if self.since > 2:
                found["episodes"] = [(one["site"], one["kind"]) for one in call("/episodes")["episodes"]]
            errors, sums = [], []
            for at in range(SAVED, SAVED + FURTHER):
                answer = call("/sites/a/forecast")
                coming = self.tables["a"]["y"][at : at + self.horizon].to_numpy()
                errors.append([one["forecast"] for one in answer["forecasts"]] - coming)
                sums.append([one["forecast"] - coming[: one["steps"]].sum() for one in answer.get("sums", ())])
                call("/rows", self.at(at))
        return found | {"error": rms(errors)} | ({"error of sums": rms(sums)} if "sum_over" in self.options else {})

    def catch_up(self, call):
        for site in "ab":
            call(f"/sites/{site}/forecast")

    def at(self, number, sites="ab"):
        rows = [self.tables[site].iloc[number] for site in sites]
        return [{"site": row["site"], "time": row["time"].isoformat(), "y": row["y"]} for row in rows]

    @contextmanager
    def serving(self, path, *words):
        self.tables = {site: series("h", site) for site in "ab"}
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]

        def call(route, rows=None):
            with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
                connection.request("GET" if rows is None else "POST", route, rows and json.dumps(rows))
                reply = connection.getresponse()
                if reply.status != 200:
                    raise ConnectionError(reply.read())
                return json.load(reply)

        command = [sys.executable, "-m", "flockcast", "serve", path, f"--listen=127.0.0.1:{port}", *words]
        with subprocess.Popen(command) as process:
            try:
                for _ in range(6000):
                    assert process.poll() is None, "the gateway stopped"
                    with suppress(ConnectionError):
                        call("/health")
                        break
                    time.sleep(0.1)
                yield call, process
            finally:
                process.terminate()


class Pickles(Case):
    """Every public object that can be pickled. Format 1's pickles of models hold its internals, and are not kept."""

    def store(self, path):
        from flockcast.compat import river, sklearn

        y = series("D")["y"][:40].to_numpy()
        model, fitted = Forecaster(2, hidden=0), sklearn.Regressor(hidden=1).fit(y[:, None], y)
        streaming, regressing = river.Forecaster(2, hidden=0), river.Regressor(hidden=1)
        regressor, fleet = Regressor(ParticleFilter(4), hidden=1), Fleet(Regressor(hidden=1), nx.path_graph("ab"))
        for value in y:
            model.learn_one(value)
            streaming.learn_one(value)
            regressing.learn_one({"x": value}, value)
            regressor.learn_one([[value]], value)
            fleet.learn_one(dict.fromkeys("ab", ([[value]], value)))
        model.learn_one(1e9)
        objects = {"forecaster": model, "regressor": regressor, "fleet": fleet, "sklearn": fitted}
        objects |= {"river forecaster": streaming, "river regressor": regressing, "forecast": model.forecast()}
        objects |= {"alerts": getattr(model, "alerts", []), "error": flockcast.InputError("cause")}
        objects["trainers"] = flockcast.SGD(), flockcast.ExtendedKalmanFilter(), RaoBlackwellisedFilter(2)
        objects["result"] = flockcast.run(series("D")[["time", "y"]][:10], hidden=0)
        if hasattr(flockcast, "regress"):
            objects["predictions"] = flockcast.regress(sequences(range(4)), target="y", sequence="unit", networks=1)
        path.mkdir()
        for name, value in objects.items():
            with suppress(TypeError, AttributeError, pickle.PicklingError):
                data = pickle.dumps(value)
                pickle.loads(data)
                (path / name).write_bytes(data)

    def go_on(self, path):
        objects = {file.name: pickle.loads(file.read_bytes()) for file in path.iterdir()}
        uses = {
            "forecaster": lambda model: model.forecast().mean[0],
            "regressor": lambda model: model.predict_one([[100.0]]),
            "fleet": lambda fleet: fleet["a"].predict_one([[100.0]]),
            "sklearn": lambda model: model.predict([[100.0]])[0],
            "river forecaster": lambda model: model.forecast(1)[0],
            "river regressor": lambda model: model.predict_one({"x": 100.0}),
            "forecast": lambda forecast: forecast.upper[0],
            "alerts": lambda alerts: [alert.kind for alert in alerts],
            "error": str,
            "trainers": lambda trainers: trainers[-1].particles,
            "result": lambda result: len(result.forecasts),
            "predictions": lambda made: len(made.predictions),
        }
        return {name: uses[name](value) for name, value in objects.items()}


KNOWN, WATCHED = ("promotion",), {"sum_over": (3, 6), "alert_above": 125}
CASES = {
    "no rows": Model(rows=0, horizon=2),
    "two rows": Model(rows=2, horizon=3, known=KNOWN, past=("crew",)),
    "no times": Model(step=None, horizon=4, seasons=(24,), minimum=0, maximum=200),
    "no seasons": Model(horizon=5, seasons=(), hidden=0),
    "hourly": Model(horizon=24, timezone="UTC"),
    "daily": Model(step="D", horizon=13, known=KNOWN, past=("wind", "crew")),
    "monthly": Model(step="MS", horizon=6, hidden=4),
    "sgd": Model(horizon=6, seasons=(24,), trainer="sgd"),
    "pf": Model(step="D", horizon=2, trainer=ParticleFilter(8), past=("wind",)),
    "rbpf": Model(step="D", horizon=9, trainer=RaoBlackwellisedFilter(2)),
    "holidays": Model(since=2, step="D", horizon=6, holidays="DE", known=KNOWN),
    "no network": Model(since=2, step="D", horizon=10, pretrained=False, known=KNOWN),
    "episodes": Model(since=3, step="D", horizon=6, known=KNOWN, **WATCHED),
    "fleet": Models(step="D", horizon=6),
    "fleet of pf": Models(step="D", horizon=3, trainer=ParticleFilter(8)),
    "signals": Models(since=2, step="D", horizon=6, sharing={"share": "signals"}),
    "run": Run(horizon=6, seasons=(24,), min=0),
    "run of sgd": Run(step="D", horizon=4, trainer="sgd", past=("wind",)),
    "total": Run(since=2, step="D", horizon=6, total=True, quantiles=(0.1,)),
    "groups": Run(since=3, step="D", horizon=6, known=KNOWN, group=("region",), total=True, **WATCHED),
    "regressors": Regressors(),
    "regress": Regression(since=3, window=3),
    "regress with pf": Regression(since=3, window=1, trainer="pf"),
    "regressing node": RegressingNode(since=3, inputs=("a", "b"), networks=2),
    "gateway": Gateway(since=2, until=2, horizon=6, seasons=(24,)),
    "gateway with episodes": Gateway(since=3, horizon=6, seasons=(24,), duplicates="mean", **WATCHED),
    "pickles": Pickles(),
}


def cases_of(version):
    return {name: case for name, case in CASES.items() if case.since <= version <= (case.until or version)}


def write(cases, archive):
    with tempfile.TemporaryDirectory() as work, tarfile.open(archive, "x:xz") as tar:
        expected = {}
        for name, case in cases.items():
            case.store(path := Path(work, name))
            tar.add(path, name, filter=lambda entry: None if entry.name.endswith("/lock") else _anonymous(entry))
            expected[name] = case.go_on(path)
        (path := Path(work, "expected.json")).write_text(json.dumps(expected, indent=1))
        tar.add(path, path.name, filter=_anonymous)


def _anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Regressor().save(Path(scratch, "model"))
        version = Path(scratch, "model").read_bytes()[8]
    cases = {name: case for name, case in cases_of(version).items() if name in (sys.argv[1:] or CASES)}
    write(cases, Path(__file__).with_name(f"spread-{version}.tar.xz"))
