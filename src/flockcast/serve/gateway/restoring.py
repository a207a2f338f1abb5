"""Sites whose checkpoints are damaged or missing, made again from a backup. No other site is touched.

A backup has a site's latest rows only in its journal, so its file alone would not do. The rows are put in the new
checkpoint, and the gateway learns them when it starts.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.serve.engine.checkpoint import Checkpoint, Damaged, Summary, check_bytes
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.entries import Forget, RowsEntry, entries
from flockcast.serve.engine.files import DAMAGED, GROUPS, SERVICE, Files
from flockcast.serve.engine.groups import GroupsFile
from flockcast.serve.engine.journal import Journal
from flockcast.serve.flock import config as toml
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.storage import locked, write

Numbered = list[tuple[int, RowsEntry | Forget]]


def restore(folder: Path, copy: Path) -> list[str]:
    """Returns a line about each site."""
    config = _config(folder)
    if _config(copy).identity != config.identity or copy.samefile(folder):
        raise InputError(f"{copy} is not a backup of {folder}")
    with locked(folder):
        files, journal, backed_up = Files(folder), Journal(folder), Journal(copy)
        listed = journal.saved()
        lost = {path.with_suffix(".state").name for path in folder.glob(f"sites/*{DAMAGED}")}
        lost |= {path.name for path in {*files.existing(), *map(files.of, listed)} if not _is_whole(path)}
        earlier, later = _by_site(backed_up, files, lost), _by_site(journal, files, lost)
        kept = [path for path in Files(copy).existing() if path.name in lost]
        lines = _restore_groups(folder / GROUPS, copy / GROUPS)
        for name in sorted({*earlier, *(Checkpoint.load(path).name for path in kept)}):
            core, path = Core(config.columns, config.model, config.calendar), files.of(name)
            if _is_whole(folder / GROUPS):  # so that the site keeps its group
                GroupsFile(folder, core.neighbours).restore()
            held = _begin(core, Files(copy).of(name))
            _apply(core, earlier[name], after=held)
            survivors = list(_summaries(path.with_suffix(DAMAGED), path))
            for saved in survivors:
                _apply(core, [(1, _recent_rows(saved, config))], after=0)
            _apply(core, later[name], after=backed_up.last)
            if name in core.sites:
                number = max(journal.last, listed.get(name, 0), *(saved.number for saved in survivors))
                files.write(name, core.checkpoint(name, number).to_bytes())
                path.with_suffix(DAMAGED).unlink(missing_ok=True)
                lines.append(f"Restored the site {name!r}.")
        return lines


def _config(folder: Path) -> ServiceConfig:
    if not (folder / SERVICE).is_file():
        raise InputError(f"{folder} is not the folder of a gateway")
    return toml.read(folder / SERVICE, ServiceConfig)


def _is_whole(path: Path) -> bool:
    try:
        check_bytes(path.read_bytes())
    except (Damaged, FileNotFoundError):
        return False
    return True


def _restore_groups(path: Path, kept: Path) -> list[str]:
    if not _is_whole(kept) or (_is_whole(path) and not path.with_suffix(DAMAGED).exists()):
        return []
    write(path, kept.read_bytes())
    path.with_suffix(DAMAGED).unlink(missing_ok=True)
    return ["Restored the shared model."]


def _by_site(journal: Journal, files: Files, lost: set[str]) -> dict[str, Numbered]:
    """Each lost site's part of the entries."""
    found: dict[str, Numbered] = defaultdict(list)
    for number, entry in entries(journal):
        names = {entry.site} if isinstance(entry, Forget) else {row.site for row in entry.rows}
        for name in (name for name in names if files.of(name).name in lost):
            own = entry if isinstance(entry, Forget) else replace(entry, rows=[r for r in entry.rows if r.site == name])
            found[name].append((number, own))
    return found


def _begin(core: Core, path: Path) -> int:
    """From the checkpoint, if there is one. Returns the number of the last entry that it holds."""
    if not path.exists():
        return 0
    saved: Checkpoint = Checkpoint.load(path)
    core.restore(saved.summary(), lambda: saved)
    core.load(saved.name)
    return saved.number


def _apply(core: Core, own: Numbered, after: int) -> None:
    for entry in (entry for number, entry in own if number > after):
        if isinstance(entry, RowsEntry):
            entry.admit_to(core)
        elif entry.site in core.sites:
            core.forget(entry.site)


def _summaries(*paths: Path) -> Iterator[Summary]:
    """A damaged file's end may be whole."""
    for path in paths:
        with suppress(Damaged, FileNotFoundError):
            yield Summary.read_end(path)


def _recent_rows(saved: Summary, config: ServiceConfig) -> RowsEntry:
    serving = config.serving
    rows = saved.timeline.as_sent(saved.name) if saved.timeline else []
    return RowsEntry(rows, serving.lateness + 1, duplicates=serving.duplicates, fill=serving.fill)
