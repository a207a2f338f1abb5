"""A run that works a block at a time. This process holds only the names, the totals and what the report lists."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from flockcast import storage
from flockcast.batch.blocks import dealing, resuming, task
from flockcast.batch.blocks.dealing import Block
from flockcast.batch.blocks.fleetwide import Fleetwide
from flockcast.batch.blocks.local import LocalRun
from flockcast.batch.blocks.manifest import Blocks, Progress, new_name, write_records, write_snapshot
from flockcast.batch.blocks.task import Done, Order, Settings, work_file
from flockcast.batch.engines import Engine
from flockcast.batch.replay import snapshots
from flockcast.batch.replay.feeding import Fed
from flockcast.batch.replay.flock import Flock
from flockcast.batch.totals import shares, summed
from flockcast.batch.totals.total import Top
from flockcast.batch.writing import sheets
from flockcast.options import memory
from flockcast.readings import series
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.notes import together
from flockcast.readings.recent import NO_READINGS, Recent, Window
from flockcast.readings.tables import table
from flockcast.readings.tables.issues import EVERY_SITE
from flockcast.storage import spool
from flockcast.transport import cluster

Taker = Callable[[Path], None]  # of the file that has one block's rows of results


def bounds(state: Blocks) -> Recent:
    """What the reader needs of the recent rows. Only where the clocks change does it look at their readings."""
    windows: dict[str, Window] = {}
    for block in state.blocks:
        for name, own in state.recent(block).windows.items():
            readings = own.readings._replace(others={}).measured() if state.calendar.zone else NO_READINGS
            windows[name] = own._replace(readings=readings)
    return Recent(windows, state.progress.clock)


def adopt(state: Blocks, flock: Flock) -> None:
    """Make a job's only flock, as it was saved, the first of its blocks. Its totals move to a flock of their own."""
    state.saves, state.blocks = flock.saves, [_saved(state, flock), *state.blocks[1:]]
    state.progress = Progress(
        flock.recent.clock, flock.told.clock, flock.clock, NEVER, flock.scored_from, flock.caught_up
    )
    if flock.totals:
        totals = Flock(flock.layout, flock.options, flock.calendar, flock.compare, clock=flock.clock)
        totals.totals = summed.totals_from_tree(
            flock.totals.to_tree() | {"summed": [*flock.members], "held": {}}, flock.sites.spec.design
        )
        totals.take_figures(flock, flock.members)
        state.totals = _saved(state, totals)


def _saved(state: Blocks, flock: Flock) -> Block:
    name, snapshot = new_name(), write_snapshot(flock, state.folder, durably=False)
    with spool.writing(state.folder / name) as file:
        write_records(flock, file)
    return msgspec.structs.replace(state.blocks[0], file=name, snapshots=[snapshot])


class Blockwise:
    """`lay_out` the rows, `run` the blocks, and take the results before the state is saved. It changes `state`."""

    def __init__(self, state: Blocks, settings: Settings, engine: Engine, forget: Collection[str] = ()) -> None:
        self._state, self._settings, self._engine, self._forget = state, settings, engine, set(forget)
        self._work = Path(tempfile.mkdtemp(prefix="work-", dir=state.folder)).resolve()
        self._done: list[Done] = []
        self._first_change: dict[str, int] = {}
        self.tops: dict[str, Top] = {}

    def close(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)

    def lay_out(self, scan: table.Scan, is_revised: bool) -> None:
        """Give each block a file of its rows, and find what all must know of the fleet.

        The job `is_revised` if its options, or the rules of its steps, are not those that it was saved with.
        """
        state, layout, calendar, saved = self._state, scan.own_layout, scan.calendar, self._state.progress
        clock = bounds(state).without(self._forget).clock if self._forget else saved.clock
        resumes = not is_revised and self._may_resume(scan)
        for number, block in enumerate(state.blocks):
            recent = Recent(state.recent(block).without(self._forget).windows, clock)
            incoming = {name: scan.incoming[name] for name in block.names if name in scan.incoming}
            groups = {name: scan.groups[name] for name in incoming if name in scan.groups}
            issues = {name: scan.issues[name] for name in (EVERY_SITE, *block.names) if name in scan.issues}
            merging = series.merge(recent, incoming, layout)
            task.write_rows(self._work / str(number), merging, groups, issues)
            resumes = resumes and resuming.only_adds(recent, merging, saved.later, state.options.horizon, layout.known)
            if resumes and state.options.sum_over and not layout.fill:
                resumes = not resuming.finds_closures(recent, merging, calendar)
            if merging.changed:
                self._first_change[str(number)] = min(merging.changed.values())

        def parts() -> Iterator[series.Merging]:
            return (task.read_merging(self._work / str(number)) for number in range(len(state.blocks)))

        standing, windows = series.standing(parts, clock, layout, calendar), []
        for part in parts():
            moved = series.moved(part, standing, layout, calendar)
            resumes = resumes and resuming.are_in_step(part, moved, saved.later)
            windows += [own._replace(readings=NO_READINGS) for own in moved.values() if own.cutoff != NEVER]
        now, earlier = snapshots.now_and_earlier(windows, standing.clock, layout)
        last = max((own.cutoff for own in windows), default=NEVER)
        resumes = resumes and now >= saved.now and earlier <= saved.earlier + layout.lateness
        earlier = max(NEVER if resumes or self._forget else earlier, min(saved.earlier, last))
        later = saved.later if resumes and now - saved.later <= resuming.REPLAYED else max(now - 1, earlier)
        fleet = Fleetwide(standing, last, max(now, earlier), earlier, later)
        state.issued = scan.issued
        head = replace(state, blocks=[], totals=None).to_tree()
        folder = str(state.folder.resolve())
        self._order = Order(head, folder, str(self._work), scan.layout, scan.issued, fleet, self._settings, resumes)
        self._order = storage.unpack(storage.pack(self._order), Order)

    def run(self, take: Taker, progress: Callable[[float], None]) -> list[str]:
        """Returns the notes."""
        state, fleet, totals = self._state, self._order.fleet, self._totals()
        blocks = list(state.blocks)
        with closing(self._each(self._orders(), progress)) as results:
            for done in results:
                blocks[int(done.rows)] = done.block
                self._take(done, take, totals)
        if totals:
            assert isinstance(totals.totals, summed.Summed)
            totals.totals.take_tops(self.tops)
            totals.count_members()
            tick = fleet.later if totals.has_earlier else fleet.earlier
            plan = snapshots.Plan(fleet.now, tick, {}, {}, Recent({}, fleet.standing.clock), fleet.later)
            fed = Fed({}, {}, [], plan, self._first_change)
            order = msgspec.structs.replace(self._order, block=state.totals or Block())
            self._take(task.replay(totals, fed, order, new_name(), {}, task.Supervisor()), take, None)

        state.blocks, state.totals = [own for own in blocks if own.names], self._done[-1].block if totals else None
        scored_from = min((done.scored_from for done in self._done if done.scored_from != NEVER), default=NEVER)
        scored_from = scored_from if state.scored_from == NEVER else state.scored_from
        state.progress = Progress(
            fleet.standing.clock, fleet.now, fleet.earlier, fleet.later, scored_from, caught_up=True
        )
        extents = [extent for done in self._done for extent in done.extents]
        notes = together(note for done in self._done for note in done.notes)
        return table.summary(extents, state.calendar, table.without(self._order.issued, self._order.layout)) + notes

    def sheets(self, name: str) -> Iterator[sheets.Sheet]:
        """One of the tables that are written whole."""
        for done in self._done:
            yield from sheets.read(work_file(self._work, done.block.file, "ends"), name)

    def ends(self) -> list[Path]:
        """The files in which the blocks have left their parts of the report."""
        return [work_file(self._work, done.block.file, "ends") for done in self._done]

    def _may_resume(self, scan: table.Scan) -> bool:
        """Whether all but tonight's rows allow it to go on from the later snapshots."""
        state, settings = self._state, self._settings
        is_whole = all(block.file for block in state.every) and settings.total == bool(state.totals)
        fills_sums = settings.forms.actuals and state.options.sum_over  # a database's, from the steps that are replayed
        needs_replay = self._forget or scan.issued or fills_sums
        return state.progress.later > state.progress.earlier and is_whole and not needs_replay

    def _orders(self) -> list[Order]:
        """To forget sites, only their own blocks are run, unless other blocks, totals or the clock depend on them."""
        state, orders = self._state, []
        leaders = list(dealing.leaders(state.blocks)) if state.options.has_groups else [{} for _ in state.blocks]
        followed = {group for own in leaders for group in own}
        teaching = {leader for own in leaders for leader in own.values()}
        teachers = {name for leader in teaching for name in state.blocks[leader].names}
        moves_clock = self._order.fleet.now != state.progress.now
        needs_all = not self._forget or self._forget & teachers or self._settings.total or moves_clock
        for number, (block, follows) in enumerate(zip(state.blocks, leaders, strict=True)):
            if needs_all or self._forget & {*block.names}:
                own = {
                    "block": block,
                    "rows": str(number),
                    "forget": sorted(self._forget),
                    "teaches": sorted(followed & block.groups.keys() - follows.keys()),
                    "follows": {group: str(leader) for group, leader in follows.items()},
                }
                orders.append(msgspec.structs.replace(self._order, **own))
        return orders

    def _each(self, orders: list[Order], progress: Callable[[float], None]) -> Generator[Done, None, None]:
        sizes = np.array([len(order.block.names) for order in orders])

        def of_blocks(parts: np.ndarray) -> None:
            progress(float(parts @ sizes / max(sizes.sum(), 1)))

        if self._engine.is_local:
            yield from LocalRun(self._state, orders, self._engine.workers, of_blocks).results()
            return
        places = {order.rows: place for place, order in enumerate(orders)}
        after = [sorted({places[rows] for rows in order.follows.values() if rows in places}) for order in orders]
        tasks = zip(map(storage.pack, orders), after, strict=True)
        for place, reply in enumerate(cluster.tasks(task.as_task, tasks, self._engine.workers, self._engine.address)):
            yield storage.unpack(reply, Done)
            of_blocks(np.arange(len(orders)) <= place)

    def _totals(self) -> Flock | None:
        """Their flock, ready to gather the blocks' shares."""
        if not self._settings.total:
            return None
        order = msgspec.structs.replace(self._order, block=self._state.totals or Block(), forget=sorted(self._forget))
        flock, fleet = task.opened(order), order.fleet
        if not isinstance(flock.totals, summed.Summed):
            flock.totals, flock.told.clock = summed.Summed(flock.sites.spec.design), self._state.clock
        if flock.clock == NEVER:
            flock.clock = int(fleet.standing.heard.firsts.min(initial=fleet.now + 1)) - 1
        flock.totals.tick = flock.clock
        flock.totals.expect(fleet.now)
        count = 1 + len({group for block in self._state.blocks for group in block.groups})
        each = shares.blank(1, flock.options.horizon).nbytes * (fleet.now - flock.clock)
        memory.check(
            count * each, f"{count:,} totals", "give the rows a part at a time with --state, or use --no-total"
        )
        return flock

    def _take(self, done: Done, take: Taker, totals: Flock | None) -> None:
        self._done.append(done)
        take(rows := work_file(self._work, done.block.file, "rows"))
        if totals and isinstance(totals.totals, summed.Summed):
            for through, own in spool.each(rows, "shares", tuple[int, dict[str, np.ndarray]]):
                totals.totals.gather(through, own)
            tops = spool.first(work_file(self._work, done.block.file, "ends"), "tops", dict[str, Top])
            self.tops = summed.joined(self.tops, tops)
        rows.unlink()
