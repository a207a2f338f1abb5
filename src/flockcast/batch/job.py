"""One run from start to end: read the table, replay it, write the results, save the state."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from flockcast import storage
from flockcast.batch.blocks import blockwise, dealing, manifest, room
from flockcast.batch.blocks.blockwise import Blockwise
from flockcast.batch.blocks.dealing import Block
from flockcast.batch.blocks.manifest import Blocks
from flockcast.batch.blocks.task import Settings
from flockcast.batch.engines import Engine
from flockcast.batch.replay.actors import actors
from flockcast.batch.replay.feeding import feed
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.loop import Launcher, Loop, locally
from flockcast.batch.replay.selection import Choice, Cutoffs, Steps, Time
from flockcast.batch.store import State, replay_store
from flockcast.batch.totals.total import TOTAL
from flockcast.batch.writing import sheets
from flockcast.batch.writing.folders import Folders, check_not_overwritten
from flockcast.batch.writing.paths import PathRows
from flockcast.batch.writing.reporting import joined_content, report_content
from flockcast.batch.writing.results import FILES, Results, Watcher, format_in
from flockcast.errors import InputError, RunError, first_few
from flockcast.model import foundation, paths
from flockcast.model.monitors.episodes import Episode
from flockcast.options import limits
from flockcast.options.model import Options
from flockcast.readings import tables
from flockcast.readings.calendar.dates import labels_weeks_by_end
from flockcast.readings.calendar.holidays import regions_note
from flockcast.readings.calendar.values import WEEK
from flockcast.readings.configure import configure
from flockcast.readings.recent import Recent
from flockcast.readings.tables import aside, databases
from flockcast.readings.tables.sources import Input
from flockcast.storage import spool
from flockcast.transport.webhook import Receiver, Webhook

CHECKPOINT = 60.0  # seconds of work that a crash may cost a run with saved state
CHARTS, FEWEST_CHARTS = 2_000, 100  # sites that the blocks draw for the report: all together, and each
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

    def run(self, watcher: Watcher) -> State:
        choice = Choice.parse(self.cutoffs, self.steps, self.score_from)
        self._engine()
        self._check()
        format = format_in(self.out, self.format)
        with Folders(self.out, replay_store(self.state) if self.state else None, watcher.note) as folders:
            saved = folders.load()
            for text in saved.drop_deleted() if isinstance(saved, Blocks) else ():
                watcher.note(text)
            options, scan = self._scan(saved)
            if self.paths is not None:
                paths.checked(self.paths, options.horizon)
            dealt = dealing.dealt(_blocks_of(saved), scan) if dealing.can_be_cut(options) else []
            _check_sites(saved, dealt, scan)
            run = _Run(saved, options, scan, choice, format, folders, watcher)
            del scan  # so that its rows are freed once the sites have them
            return self._in_blocks(run, dealt) if isinstance(saved, Blocks) or len(dealt) > 1 else self._as_one(run)

    def _as_one(self, run: "_Run") -> Flock:
        flock, watcher = run.saved or Flock(run.layout, run.options, run.calendar, self._has_report), run.watcher
        assert isinstance(flock, Flock)
        flock.revise(run.options)
        flock.layout, table = run.layout, tables.table_of(run.take_scan(), flock.recent)
        if self.total is not None:
            flock.keep_total(self.total)
        fed = feed(flock, table, saved=self.state is not None)
        loop = Loop(flock, fed, run.choice, flock.hold_snapshot if self.state else None)
        for text in (*table.notes, *_describe(flock, run.before), *fed.notes, *loop.selection.notes()):
            watcher.note(text)
        del table
        with self._results(run, flock) as results, self._webhook(watcher) as webhook:
            self._replay(flock, loop, results, run, webhook)
            ends = {name: sheets.SHOWN[name](flock) for name in sheets.wanted_at_end(None)}
            ends |= {"paths": PathRows(flock, self.paths)} if self.paths else {}
            content = report_content(flock, flock.metrics()) if self._has_report else None
            self._add_aside(run, results)
            results.finish(lambda name: [ends[name]], flock.metrics, content)
        flock.drop_snapshot()
        for text in _left_out(flock.totals.left_out(TOTAL) if flock.totals else {}):
            watcher.note(text)
        return flock

    def _replay(self, flock: Flock, loop: Loop, results: Results, run: "_Run", webhook: Webhook | None) -> None:
        is_first, saved = not flock.caught_up, time.monotonic()
        # A database's one transaction would be lost with rows that a checkpoint counts as written.
        checkpoints = self.state and flock.layout.time and not self.write_to
        for chunk in loop.chunks(self._launcher()):
            for name, sheet in sheets.sheets_of(chunk, flock, results.forms):
                results.add(name, sheet)
            run.watcher.progress(chunk.done)
            if webhook and not is_first:
                webhook.post(chunk.episodes, flock.calendar)
            if checkpoints and chunk.done < 1 and time.monotonic() > saved + CHECKPOINT:
                loop.gather()
                run.folders.checkpoint(flock)
                saved = time.monotonic()
        if webhook and is_first:
            webhook.post([episode for episode in flock.episodes.values() if episode.ended is None], flock.calendar)

    def _in_blocks(self, run: "_Run", dealt: list[Block]) -> Blocks:
        saved, watcher, scan, engine = run.saved, run.watcher, run.take_scan(), self._engine()
        state = saved if isinstance(saved, Blocks) else Blocks(run.layout, run.options, run.calendar, self._has_report)
        state.layout, state.options, state.blocks = run.layout, run.options, dealt
        state.saves, choice = saved.saves if saved else 0, run.choice.to_tree(run.calendar)
        keeps_models = bool(self.state) or watcher.keeps_results
        room.check(state, scan, run.choice, self.state, self.out, run.format, keeps_models, self._has_report)
        notes = [*scan.notes, *aside.describe(scan.set_aside), *_describe(state, run.before), *_of_blocks(state)]
        for text in notes:
            watcher.note(text)
        with self._results(run, state) as results, self._webhook(watcher) as webhook:
            self._make_folder(state, run.folders)
            if isinstance(saved, Flock):
                blockwise.adopt(state, saved)
            run.saved = saved = None
            settings = Settings(
                choice=choice,
                forms=results.forms,
                is_saved=bool(self.state),
                keeps_models=keeps_models,
                total=bool(state.totals) if self.total is None else self.total,
                paths=self.paths,
                charts=max(CHARTS // len(dealt), FEWEST_CHARTS) if self._has_report and dealt else 0,
            )
            work = Blockwise(state, settings, engine)
            results.callback(work.close)
            work.lay_out(scan, run.is_revised)
            del scan
            for text in work.run(partial(_take, results, webhook, state), watcher.progress):
                watcher.note(text)
            self._add_aside(run, results)
            content = joined_content(work.ends(), state.backtest["overall"]) if settings.charts else None
            results.finish(work.sheets, state.metrics, content)
        for text in _left_out(work.tops[TOTAL].left_out if TOTAL in work.tops else {}):
            watcher.note(text)
        return state

    def _make_folder(self, state: Blocks, folders: Folders) -> None:
        """With no state it is temporary. Ray's workers must see it, so for them it is among the results."""
        if self.state:
            state.folder = self.state / manifest.FOLDER
            state.folder.mkdir(exist_ok=True)
            folders.callback(manifest.tidy, replay_store(self.state).path)
            manifest.tidy(replay_store(self.state).path)
        else:
            within = self.out / ".flockcast" if self.out and not self._engine().is_local else None
            state.folder = storage.temporary_folder(state, within)

    @contextmanager
    def _results(self, run: "_Run", state: State) -> Iterator[Results]:
        with Results(state, run.folders, self.out, run.format, run.watcher) as results:
            grew = run.before is not None and run.before.horizon != run.options.horizon
            results.open(self.write_to, any_aside=len(run.set_aside) > 0, horizon_grew=grew, paths=self.paths)
            yield results

    def _add_aside(self, run: "_Run", results: Results) -> None:
        if len(run.set_aside):
            results.add_aside(run.set_aside, resumed=self.state is not None)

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

    def _scan(self, saved: State | None) -> tuple[Options, tables.Scan]:
        layout, options = configure(self.flags, (saved.layout, saved.options, saved.calendar) if saved else None)
        layout = replace(layout, limits=tuple(name for name in options.limit_columns if name))
        if isinstance(saved, Blocks) and not dealing.can_be_cut(options):
            raise InputError("this state is in blocks, which --share signals and --foundation cannot span")
        if options.foundation:
            foundation.load(options.foundation)
        source, engine = self._input(), self._engine()
        known_file = source if databases.is_url(self.known_file) else self.known_file
        read = partial(tables.scan, source, known_file=known_file, threads=engine.workers if engine.is_local else 1)
        if saved is None:
            scan = read(layout, None, Recent() if self.state else None)
            options = options.with_usual_seasons(scan.calendar.seasons())
            return options.with_usual_graph() if self.flags.get("graph") is None else options, scan
        recent = blockwise.bounds(saved) if isinstance(saved, Blocks) else saved.recent
        return options, read(replace(layout, compare=self._compare), saved.calendar, recent)

    @property
    def _has_report(self) -> bool:
        return self.report and self.out is not None

    @property
    def _compare(self) -> str | None:
        """The backtest is one run's, so a saved --compare does not carry over."""
        return None if (column := self.flags.get("compare")) is None else str(column)


class _Run:
    """What a run has at hand once its table has been scanned."""

    def __init__(
        self,
        saved: State | None,
        options: Options,
        scan: tables.Scan,
        choice: Choice,
        format: str,
        folders: Folders,
        watcher: Watcher,
    ) -> None:
        self.saved, self.options, self.choice, self.format = saved, options, choice, format
        self.folders, self.watcher = folders, watcher
        self.before = saved.options if saved else None
        self.calendar, self.set_aside, self._scan = scan.calendar, scan.set_aside, [scan]
        revised = {name: getattr(scan.layout, name) for name in (*SPELLING, *OF_STEPS)}
        self.layout = replace(saved.layout, **revised) if saved else scan.layout
        self.is_revised = not saved or (saved.options, saved.layout) != (options, self.layout)

    def take_scan(self) -> tables.Scan:
        """Only once."""
        return self._scan.pop()


def _take(results: Results, webhook: Webhook | None, state: Blocks, path: Path) -> None:
    for name in ("forecasts", "sums", "alerts", *sheets.ACTUALS):
        for sheet in sheets.read(path, name):
            results.add(name, sheet)
    for episodes in spool.each(path, "news", list[Episode]) if webhook else ():
        webhook.post(episodes, state.calendar)  # type: ignore[union-attr]


def _blocks_of(saved: State | None) -> list[Block]:
    return saved.blocks if isinstance(saved, Blocks) else [Block.of(saved)] if saved else []


def _check_sites(saved: State | None, dealt: list[Block], scan: tables.Scan) -> None:
    limits.check("the number of sites", sum(len(block.names) for block in dealt), limits.RUN_SITES)
    if not dealt and (count := len({*scan.incoming, *(saved.names if saved else ())})) > limits.SITES:
        raise InputError(
            f"the number of sites is {count:,}, and the limit is {limits.SITES:,} for a ring, edges, signals or "
            f"--foundation; with the usual graph, or --graph none, it is {limits.RUN_SITES:,}"
        )


def _of_blocks(state: Blocks) -> Iterator[str]:
    sites = sum(len(block.names) for block in state.blocks)
    yield f"Working on {sites:,} sites in {len(state.blocks):,} blocks."
    if state.layout.group:
        yield f"Groups by {state.layout.group[0]!r}: {len({group for own in state.blocks for group in own.groups}):,}."


def _describe(flock: State, before: Options | None) -> Iterator[str]:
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


def _left_out(silent: Collection[str]) -> Iterator[str]:
    if silent:
        some = first_few(sorted(silent), 5)
        yield f"Sites that the total leaves out, as they have gone silent: {len(silent):,} ({some})."
