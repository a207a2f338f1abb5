"""One block's part of a run. It reads its own rows and state and writes its own results, here or as a task of Ray."""

import gc
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from flockcast import storage
from flockcast.batch.blocks import lessons
from flockcast.batch.blocks.dealing import Block
from flockcast.batch.blocks.fleetwide import Fleetwide
from flockcast.batch.blocks.manifest import Blocks, new_name, write_records, write_snapshot
from flockcast.batch.replay.feeding import Fed, feed
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.loop import Loop, locally
from flockcast.batch.replay.selection import Choice
from flockcast.batch.totals import shares
from flockcast.batch.totals.tops import tops_of
from flockcast.batch.writing import sheets
from flockcast.batch.writing.metrics import BlockFigures
from flockcast.batch.writing.paths import PathRows
from flockcast.batch.writing.reporting import write_content
from flockcast.batch.writing.sheets import Forms
from flockcast.errors import RunError
from flockcast.options.layout import Layout
from flockcast.readings import series
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.recent import Recent, from_stored, stored
from flockcast.readings.steps import Readings
from flockcast.readings.tables import table
from flockcast.readings.tables.groups import Groups
from flockcast.readings.tables.issues import Issues
from flockcast.storage import Tree, arrays, spool


class Settings(NamedTuple):
    """What a run wants of every block."""

    choice: list[Any]  # as a tree
    forms: Forms
    is_saved: bool  # whether a later night goes on from it
    keeps_models: bool
    total: bool
    paths: int | None
    charts: int  # the most sites to draw. With none, there is no report


class Order(msgspec.Struct, frozen=True):
    head: Tree  # of the manifest, with no blocks
    folder: str  # of the blocks' files
    work: str  # a folder for what only this run needs
    layout: Layout  # of tonight's table
    issued: tuple[str, ...]
    fleet: Fleetwide
    settings: Settings
    resumes: bool  # whether from the later snapshot
    block: Block = Block()
    rows: str = ""  # the file that `write_rows` made
    forget: list[str] = []
    teaches: list[str] = []  # groups
    follows: dict[str, str] = {}  # groups, each with the `rows` of the block that teaches it


class Supervisor(NamedTuple):
    """What a block tells, and asks, after each chunk of its rows."""

    progress: Callable[[float], None] = lambda share: None
    threads: Callable[[], int] = lambda: 1  # that it may use


class Done(msgspec.Struct, frozen=True):
    """Its other files are in the work folder, and are named after its block's."""

    block: Block
    rows: str
    notes: list[str]
    scored_from: int
    extents: list[table.Extent] = []


def write_rows(path: Path, merging: series.Merging, groups: Groups, issues: Mapping[str, Issues]) -> None:
    with spool.writing(path) as file:
        file.add("merging", merging._replace(recent=merging.recent.to_tree()))  # type: ignore[arg-type]
        file.add("groups", groups)
        file.add("issues", {name: stored(_as_readings(own)) for name, own in issues.items()})


def _as_readings(issues: Issues) -> Readings:
    return Readings(issues.ticks, issues.seen, issues.ticks, dict(issues.values.items()))


def read_merging(path: Path) -> series.Merging:
    recent, *others = spool.first(path, "merging", list)
    return series.Merging(Recent.from_tree(recent), *others)


def work_file(work: Path | str, file: str, kind: str) -> Path:
    """Of the block that has that file."""
    return Path(work, f"{file}.{kind}")


def as_task(order: bytes, *leaders: bytes) -> bytes:
    """Each attempt writes files of its own, so one that is lost can be made again."""
    given = storage.unpack(order, Order)
    if not Path(given.work).is_dir():
        raise RunError(f"a Ray worker cannot see {given.work}; give a --state or an --out that every machine shares")
    ended = [storage.unpack(done, Done) for done in leaders]
    logs = {done.rows: lessons.Source(work_file(given.work, done.block.file, "lessons")) for done in ended}
    return storage.pack(run(given, new_name(), logs, Supervisor()))


def run(order: Order, file: str, logs: Mapping[str, lessons.Source], supervisor: Supervisor) -> Done:
    """`file` is to be the block's. `logs` go by the `rows` of the blocks that write them."""
    gc.collect()  # the last block's flock is in cycles, and is large
    flock, path = opened(order), Path(order.work, order.rows)
    flock.fleet = order.fleet
    flock.forget(name for name in order.forget if name in flock.names or name in flock.newcomers)
    merging, issues = read_merging(path), {}
    for name, own in spool.first(path, "issues", dict).items():
        ticks, seen, _, values = from_stored(own)
        issues[name] = Issues(ticks, seen, {str(column): cells for column, cells in values.items()})
    incoming, groups = (
        {name: own.readings for name, own in merging.recent.windows.items()},
        spool.first(path, "groups", dict),
    )
    scan = table.Scan(flock.calendar, order.layout, incoming, groups=groups, issued=order.issued, issues=issues)
    taken = series.stepped(merging, order.fleet.standing, scan.own_layout, scan.calendar)
    tonight, extents = table.joined(scan, taken, merging.recent)
    fed, notes = feed(flock, tonight, order.settings.is_saved), tonight.notes
    del merging, incoming, scan, taken, tonight  # the sites have their rows

    as_it_was = lessons.Source(Path(order.folder, order.block.file))  # where the teacher is not being run
    followed = {group: logs.get(rows, as_it_was) for group, rows in order.follows.items()}
    done = replay(flock, fed, order, file, followed, supervisor)
    return msgspec.structs.replace(done, notes=notes + done.notes, extents=extents)


def opened(order: Order) -> Flock:
    """The block as it was saved, or a new one that stands where the others do. It has tonight's options."""
    state = Blocks.from_tree(order.head)
    state.folder = Path(order.folder)
    with arrays.dense():
        flock = state.restored(order.block, order.resumes) if order.block.file else state.new_flock()
    flock.revise(state.options)
    flock.layout, flock.caught_up = state.layout, state.caught_up
    if flock.clock == NEVER and state.progress.earlier != NEVER:
        flock.clock = state.progress.earlier
        if flock.totals:
            flock.totals.tick = flock.clock
    flock.keep_total(order.settings.total)
    flock.stop_at(order.fleet.last if order.forget else flock.clock)
    return flock


def replay(
    flock: Flock, fed: Fed, order: Order, file: str, logs: Mapping[str, lessons.Source], supervisor: Supervisor
) -> Done:
    settings = order.settings
    snapshots = order.block.snapshots[:1] if flock.has_earlier else []
    keeps_later = flock.has_earlier and flock.clock >= order.fleet.later  # the one that it was read from will do

    def take_snapshot() -> None:
        folder = Path(order.folder)
        snapshots.append(order.block.snapshots[-1] if keeps_later else write_snapshot(flock, folder, settings.is_saved))

    loop = Loop(flock, fed, Choice.from_tree(settings.choice), take_snapshot if settings.is_saved else None)
    with ExitStack() as stack:
        rows, log, ends = (
            stack.enter_context(spool.writing(work_file(order.work, file, kind)))
            for kind in ("rows", "lessons", "ends")
        )
        kept = stack.enter_context(spool.writing(Path(order.folder, file), durably=settings.is_saved))
        flock.replay.lessons = lessons.Lessons(flock.replay.shard, logs, order.teaches, log)
        flock.replay.lessons.remember(order.fleet.later, kept)
        _write_rows(flock, loop, settings, rows, supervisor)
        _write_ends(flock, settings, ends, kept)
        kept.add("tally", loop.backtest.overall())
        kept.add("backtest", loop.backtest.figures([*flock.names, *flock.members])["sites"])
        _write_state(flock, order, logs, kept)
    if settings.keeps_models and not settings.is_saved:
        take_snapshot()
    sites = Block.of(flock) if flock.fleet else Block(sites=list(flock.members))
    return Done(
        msgspec.structs.replace(sites, file=file, snapshots=snapshots),
        order.rows,
        fed.notes + loop.selection.notes(),
        flock.scored_from,
    )


def _write_rows(flock: Flock, loop: Loop, settings: Settings, rows: spool.Writer, supervisor: Supervisor) -> None:
    """Run the loop. A first run's only news is the episodes that it leaves open."""
    is_first = not flock.caught_up
    for chunk in loop.chunks(partial(locally, threads=supervisor.threads())):
        for name, sheet in sheets.sheets_of(chunk, flock, settings.forms):
            sheets.write(rows, name, sheet, Forms(frames=True) if name in sheets.ACTUALS else settings.forms)
        if chunk.shares:
            through, by_total = chunk.shares
            rows.add("shares", (through, {name: shares.as_floats(own) for name, own in by_total.items()}))
        rows.add("news", [] if is_first else chunk.episodes)
        supervisor.progress(chunk.done)
        flock.sites.threads = supervisor.threads()
    rows.add("news", [episode for episode in flock.episodes.values() if is_first and episode.ended is None])


def _write_ends(flock: Flock, settings: Settings, ends: spool.Writer, kept: spool.Writer) -> None:
    """What the run writes last goes to `ends`, and what may be asked of the state later to `kept`."""
    for name, make in sheets.SHOWN.items():
        sheet = make(flock)
        sheets.write(kept, name, sheet, Forms(frames=True))
        if name in sheets.wanted_at_end(None):
            sheets.write(ends, name, sheet, settings.forms)
    paths = PathRows(flock, settings.paths) if settings.paths else None
    if paths is not None:
        sheets.write(ends, "paths", paths, settings.forms)
    ends.add("tops", tops_of(flock, None, bool(settings.charts), None if paths is None else paths.totals))
    kept.add("figures", BlockFigures.of(flock.metrics()["sites"]))
    if settings.charts:
        write_content(flock, settings.charts, ends)


def _write_state(flock: Flock, order: Order, logs: Mapping[str, lessons.Source], kept: spool.Writer) -> None:
    if order.settings.is_saved:
        before = Path(order.folder, order.block.file) if order.resumes else None
        lessons.keep(logs, order.fleet.earlier, kept, before)
    if order.settings.keeps_models:
        write_records(flock, kept)
    if order.settings.keeps_models and not flock.fleet and flock.totals:
        kept.add("present", flock.named_tree())
        kept.add("tops", {total: top._replace(paths=None) for total, top in flock.totals.tops.items()})
