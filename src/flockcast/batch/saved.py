"""A saved state, outside a run: to open it, or to drop sites from it."""

from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

from flockcast.batch.blocks import manifest
from flockcast.batch.blocks.blockwise import Blockwise
from flockcast.batch.blocks.manifest import Blocks
from flockcast.batch.blocks.task import Settings
from flockcast.batch.engines import Engine
from flockcast.batch.replay.catching_up import caught_up
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.selection import Choice
from flockcast.batch.store import State, replay_store
from flockcast.batch.writing.folders import Folders
from flockcast.batch.writing.results import Watcher
from flockcast.batch.writing.sheets import Forms
from flockcast.errors import InputError
from flockcast.readings.tables.table import Scan


def opened(folder: Path) -> State:
    """As its last run left it. It takes no lock, since a run commits in one step."""
    state = _loaded(folder)
    return caught_up(state) if isinstance(state, Flock) else state


def each_flock(folder: Path, names: Collection[str] | None = None) -> Iterator[tuple[Flock, Flock]]:
    """Those that have any of these sites: as the last run left each, and before the steps that may be corrected."""
    state = _loaded(folder)
    if isinstance(state, Flock):
        yield caught_up(Flock.load(replay_store(folder).path)), state
        return
    for block in state.blocks:
        if names is None or not set(names).isdisjoint(block.sites):
            yield state.present(block), state.restored(block)


def forget(folder: Path, names: Collection[str]) -> State:
    with Folders(None, replay_store(folder), Watcher().note) as folders:
        state = _loaded(folder)
        folders.open(state, headers={}, outdated={})
        if isinstance(state, Blocks):
            folders.callback(manifest.tidy, replay_store(folder).path)
            _forget_in_blocks(state, names)
        else:
            state.forget(names)
        folders.finish(state, {})
    return caught_up(state) if isinstance(state, Flock) else state


def _loaded(folder: Path) -> State:
    if not folder.is_dir() or (state := replay_store(folder).load()) is None:
        raise InputError(f"there is no saved state in {folder}; give the folder that flockcast run --state wrote")
    return state


def _forget_in_blocks(state: Blocks, names: Collection[str]) -> None:
    """It is a night with no rows, which writes no results."""
    if not names:
        return
    state.drop_deleted()
    known = state.all_names
    gone = {Flock.checked(name, known) for name in names}
    settings = Settings(
        choice=Choice(score_from="last").to_tree(state.calendar),
        forms=Forms(),
        is_saved=True,
        keeps_models=True,
        total=bool(state.totals),
        paths=None,
        charts=0,
    )
    with closing(Blockwise(state, settings, Engine(), gone)) as work:
        work.lay_out(Scan(state.calendar, state.layout, issued=state.issued), is_revised=False)
        work.run(lambda rows: None, lambda share: None)
