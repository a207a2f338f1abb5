"""One run from start to end: read the table, replay it, write the results, save the state."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from flockcast.batch.actors import actors
from flockcast.batch.engines import Engine
from flockcast.batch.feeding import feed
from flockcast.batch.flock import Flock
from flockcast.batch.folders import Folders, check_not_overwritten
from flockcast.batch.loop import Launcher, Loop, locally
from flockcast.batch.results import FILES, Results, Watcher, format_in
from flockcast.batch.selection import Choice, Cutoffs, Steps, Time
from flockcast.batch.store import replay_store
from flockcast.batch.total import TOTAL
from flockcast.errors import InputError, RunError, first_few
from flockcast.model import foundation, paths
from flockcast.options.model import Options
from flockcast.readings import tables
from flockcast.readings.calendar.dates import labels_weeks_by_end
from flockcast.readings.calendar.holidays import regions_note
from flockcast.readings.calendar.values import WEEK
from flockcast.readings.configure import configure
from flockcast.readings.recent import Recent
from flockcast.readings.tables import databases
from flockcast.readings.tables.sources import Input
from flockcast.transport.webhook import Receiver, Webhook

CHECKPOINT = 60.0  # seconds of work that a crash may cost a run with saved state
WEBHOOK_WAIT = 15.0  # seconds that a run which is over waits for each of its messages to be taken

# What a later night may change in the saved layout. Any other flag about its file holds for that night alone.
SPELLING = "dates", "usual_decimal", "memory"  # which a short file tomorrow may not show
OF_STEPS = "duplicates", "fill", "lateness", "limits", "compare"  # by which the recent rows are replayed


@dataclass
class Job:
    """What `run` and `regress` are both given."""

    source: Input = field(repr=False)  # a URL may hold a password
    flags: dict[str, object]  # of the table and the model, None where not given
    out: Path | None = None
    state: Path | None = None
    report: bool = True
    engine: str = "local"
    threads: int | None = None
    address: str | None = None  # of a Ray cluster
    query: str | None = None  # where the source is a database's URL

    def _engine(self) -> Engine:
        return Engine(self.engine, self.threads, self.address)

    def _check_source(self, files: Iterable[str]) -> None:
        """`files` are those that the job writes."""
        if databases.is_url(self.source) and not self.query:
            raise InputError("a database's URL needs --query, as in --query 'select * from sales'")
        if self.query and not databases.is_url(self.source):
            raise InputError("--query needs a database's URL in place of the file, such as sqlite:///sales.db")
        if not self.query:
            check_not_overwritten(self.source, self.out, files)

    def _input(self) -> Input:
        return databases.query(str(self.source), self.query) if self.query else self.source


@dataclass
class ForecastJob(Job):
    cutoffs: Cutoffs = "all"
    total: bool | None = None  # None leaves it as the saved state has it
    steps: Steps | None = None
    score_from: Time | None = None
    known_file: "Input | None" = None
    write_to: str | None = field(default=None, repr=False)
    webhook: str | None = field(default=None, repr=False)
    webhook_format: str | None = None
    format: str | None = None  # of the tables
    paths: int | None = None

    def run(self, watcher: Watcher) -> Flock:
        launch, choice = self._launcher(), Choice.parse(self.cutoffs, self.steps, self.score_from)
        self._check()
        format = format_in(self.out, self.format)
        with Folders(self.out, replay_store(self.state) if self.state else None, watcher.note) as folders:
            saved = folders.load()
            before = saved.options if saved else None
            flock, table = self._read(saved)
            if self.paths is not None:
                paths.checked(self.paths, flock.options.horizon)
            if self.total is not None:
                flock.keep_total(self.total)
            fed = feed(flock, table, saved=self.state is not None)
            loop = Loop(flock, fed, choice, saved=self.state is not None)
            for text in (*table.notes, *_describe(flock, before), *fed.notes, *loop.selection.notes()):
                watcher.note(text)
            set_aside = table.set_aside
            del table  # the sites have their rows
            with Results(flock, folders, self.out, format, watcher) as results:
                grew = before is not None and before.horizon != flock.options.horizon
                results.open(self.write_to, any_aside=len(set_aside) > 0, horizon_grew=grew, paths=self.paths)
                with self._webhook(watcher) as webhook:
                    self._replay(flock, loop, launch, results, folders, webhook)
                    if len(set_aside):
                        results.add_aside(set_aside, resumed=self.state is not None)
                    results.finish(self.report)
        flock.unsettle()
        for text in _left_out(flock):
            watcher.note(text)
        return flock

    def _replay(
        self, flock: Flock, loop: Loop, launch: Launcher, results: Results, folders: Folders, webhook: Webhook | None
    ) -> None:
        is_first, saved = not flock.caught_up, time.monotonic()
        # A database's one transaction would be lost with rows that a checkpoint counts as written.
        checkpoints = self.state and flock.layout.time and not self.write_to
        for chunk in loop.chunks(launch):
            results.add(chunk)
            if webhook and not is_first:
                webhook.post(chunk.episodes, flock.calendar)
            if checkpoints and chunk.done < 1 and time.monotonic() > saved + CHECKPOINT:
                loop.gather()
                folders.checkpoint(flock)
                saved = time.monotonic()
        if webhook and is_first:
            webhook.post([episode for episode in flock.episodes.values() if episode.ended is None], flock.calendar)

    @contextmanager
    def _webhook(self, watcher: Watcher) -> Iterator[Webhook | None]:
        webhook, patience = Webhook.open(Receiver(self.webhook, self.webhook_format), self.state), 0.0
        try:
            yield webhook
            patience = WEBHOOK_WAIT
        finally:
            unsent = webhook.close(patience) if webhook else 0
        if webhook and (missed := unsent + webhook.dropped):
            cause = webhook.failure or ("it is slow to answer" if unsent else "it refused them, or there were too many")
            text = f"Messages that the webhook has not taken: {missed:,}, as {cause}."
            if not self.state:
                raise RunError(f"{text} The results are written; with --state, the messages would be kept")
            watcher.note(text + f" The next run tries {unsent:,} again." * bool(unsent))

    def _launcher(self) -> Launcher:
        engine = self._engine()
        if engine.is_local:
            return partial(locally, threads=engine.workers)
        return partial(actors, count=engine.workers, address=engine.address)

    def _check(self) -> None:
        """What can be refused before the table is read."""
        self._check_source(FILES)
        if databases.is_url(self.known_file) and not (isinstance(self.source, str) and self.known_file == self.source):
            raise InputError("--known-file must be a file; to use a database's forecasts, join them in --query")
        if self.write_to:
            databases.writable(self.write_to)
        Receiver(self.webhook, self.webhook_format)
        if not databases.is_url(self.known_file):
            check_not_overwritten(self.known_file, self.out, FILES)

    def _read(self, flock: Flock | None) -> tuple[Flock, tables.Table]:
        """The table, and the flock for it: the saved one, or else a new one."""
        layout, options = configure(self.flags, (flock.layout, flock.options, flock.calendar) if flock else None)
        layout = replace(layout, limits=tuple(name for name in options.limit_columns if name))
        if options.foundation:
            foundation.load(options.foundation)
        source = self._input()
        known_file = source if databases.is_url(self.known_file) else self.known_file
        if flock is None:
            table = tables.read(source, layout, None, Recent() if self.state else None, known_file)
            options = options.with_usual_seasons(table.calendar.seasons())
            options = options.with_usual_graph() if self.flags.get("graph") is None else options
            return Flock(table.layout, options, table.calendar, compare=self.report and self.out is not None), table
        flock.revise(options)
        table = tables.read(source, replace(layout, compare=self._compare), flock.calendar, flock.recent, known_file)
        flock.layout = replace(flock.layout, **{name: getattr(table.layout, name) for name in (*SPELLING, *OF_STEPS)})
        return flock, table

    @property
    def _compare(self) -> str | None:
        """The backtest is one run's, so a saved --compare does not carry over."""
        return None if (column := self.flags.get("compare")) is None else str(column)


def saved_flock(state: Path) -> Flock:
    """It takes no lock, since a run replaces the file in one step."""
    return caught_up(Flock.load(_state_file(state)))


def caught_up(flock: Flock) -> Flock:
    """Replay the recent rows of a flock that has just been loaded, so that it stands as its last run left it."""
    table = tables.as_left(flock.layout, flock.calendar, flock.recent, flock.issued)
    loop = Loop(flock, feed(flock, table, saved=True), Choice(score_from="last"), saved=False)
    for _ in loop.chunks(partial(locally, threads=1)):
        pass
    return flock


def forget(state: Path, names: Iterable[str]) -> Flock:
    """Drop these sites from a saved state."""
    path = _state_file(state)
    with Folders(None, replay_store(state), Watcher().note) as folders:
        flock = Flock.load(path)
        folders.open(flock, headers={}, outdated={})
        flock.forget(names)
        folders.finish(flock, {})
    return caught_up(flock)


def _state_file(state: Path) -> Path:
    if not (path := replay_store(state).path).is_file():
        raise InputError(f"there is no saved state in {state}; give the folder that flockcast run --state wrote")
    return path


def _describe(flock: Flock, before: Options | None) -> Iterator[str]:
    """`before` has the saved state's options, if there is one."""
    options = flock.options
    seasons = ", ".join(map(str, options.seasons or ["none"]))
    if isinstance(options.graph, str):
        graph = options.graph + " within each group" * (bool(flock.layout.group) and options.graph != "none")
    else:
        graph = f"{len(options.graph):,} edges"
    yield f"Seasons: {seasons}. Horizon: {options.horizon}. Trainer: {options.trainer}. Graph: {graph}."
    if options.foundation and before and not before.foundation:
        yield (
            "The saved state kept no long history, so --foundation sees only the rows from now on. "
            "To give it all of them, replay them into a new --state."
        )
    if options.holidays and not before:
        if note := regions_note(options.holidays):
            yield note
        if flock.calendar.unit in ("wall", "elapsed") and flock.calendar.step >= WEEK:
            end = "end" if labels_weeks_by_end(flock.calendar, options.holidays) else "start"
            yield f"For --holidays, each week is taken to {end} on its date. If not, label it by its other end."


def _left_out(flock: Flock) -> Iterator[str]:
    if flock.totals and (silent := sorted(flock.totals.left_out(TOTAL))):
        some = first_few(silent, 5)
        yield f"Sites that the total leaves out, as they have gone silent: {len(silent):,} ({some})."
