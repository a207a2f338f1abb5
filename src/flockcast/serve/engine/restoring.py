"""Sites' checkpoints, read back into a core: a few at the start, and the others when they are needed."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from flockcast.errors import InputError
from flockcast.serve.engine.checkpoint import Checkpoint, Damaged, Summary, check_bytes
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.files import CURE, DAMAGED, NODE, SERVICE, Files
from flockcast.serve.engine.groups import GroupsFile

LOADED = 64  # sites, up to which a gateway reads its models before it takes a row
log = logging.getLogger(__name__)


class Restorer:
    """`touch` is told of a site that needs a new checkpoint, since its own turns out to be damaged."""

    def __init__(self, files: Files, core: Core, groups: GroupsFile, touch: Callable[[str], None]) -> None:
        self._files, self._core, self._groups, self._touch = files, core, groups, touch
        self.damaged = 0  # sites whose checkpoints could not be used

    def restore(self, forgotten: dict[str, int]) -> tuple[dict[str, int], dict[Path, str]]:
        """Returns the number that each site's checkpoint holds, and what is wrong with each damaged file."""
        core, held, damaged = self._core, {}, {}
        paths, needed = self._files.existing(), []
        is_eager = len(paths) <= LOADED or not core.spec.design.compiled  # particles visit any site
        for path in paths:
            try:
                saved = Summary.read(path) if is_eager else Summary.read_end(path)
            except Damaged as error:
                if self._files.node is not None:
                    raise InputError(f"cannot load {path}: {error}. The file was left as it is") from None
                damaged[path] = str(error)
                continue
            if not saved.fits(core.spec) or self._files.node not in (None, saved.name):
                settings = SERVICE if self._files.node is None else NODE
                raise InputError(f"{path} does not hold the model of {settings}; undo the edit, or move it away")
            if saved.number >= forgotten.get(saved.name, 0):
                core.restore(saved, partial(self._read, saved.name, path))
                held[saved.name] = saved.number
                if is_eager or not saved.timeline:  # a saved run's model says which rows can follow
                    needed.append(saved.name)
        if any(site.standing for site in core.sites.values()):  # earlier formats have neither
            self._groups.expect()
        for site in needed:
            self._load(site)
            core.paging.fold()
        return held, damaged

    def load_some(self, seconds: float) -> None:
        """Read models that nobody has needed yet, for about that long."""
        deadline = time.monotonic() + seconds
        while (site := self._core.paging.next_to_read) is not None and time.monotonic() < deadline:
            if self._core.paging.place_some():
                self._load(site)

    def set_aside(self, damaged: dict[Path, str], short: list[str]) -> None:
        """Such a site goes on from the rows that the journal still has, and no other site is touched."""
        names = {self._files.of(site): site for site in (*short, *self._core.sites)} if damaged or short else {}
        for path, cause in damaged.items():
            _keep_damaged(path, cause, names.get(path))
        for path in {self._files.of(site) for site in short} - damaged.keys():
            log.error("%s is missing or old, so the site %r lacks some of its rows. %s", path, names[path], CURE)
            with suppress(OSError):
                path.with_suffix(DAMAGED).touch()
        self.damaged += len({*damaged, *map(self._files.of, short)})

    def _read(self, site: str, path: Path) -> Checkpoint | None:
        """None if it is damaged."""
        try:
            saved: Checkpoint = Checkpoint.load(path)
            return saved
        except InputError:
            try:
                check_bytes(path.read_bytes())
            except Damaged as error:
                _keep_damaged(path, str(error), site)
                self.damaged += 1
                self._touch(site)
                return None
            raise

    def _load(self, site: str) -> None:
        try:
            self._core.load(site)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"cannot load {self._files.of(site)}: {error}. The file was left as it is") from None


def _keep_damaged(path: Path, cause: str, site: str | None) -> None:
    kept, whose = path.replace(path.with_suffix(DAMAGED)), f"the site {site!r}" if site else "its site"
    log.error("%s is damaged: %s. It is kept as %s, and %s starts again. %s", path, cause, kept.name, whose, CURE)
