"""The model that a gateway's sites share, in a file of its own.

After a crash it may be older or newer than a site's checkpoint. If older, it has missed a few rounds. If newer, it
takes no part in the rows that the site learns again, so that none is forecast from its own future.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from flockcast import storage
from flockcast.errors import InputError
from flockcast.model.spec import Spec
from flockcast.serve.engine.checkpoint import Damaged, check_bytes
from flockcast.serve.engine.files import CURE, DAMAGED, GROUPS
from flockcast.serve.engine.neighbours import Neighbours
from flockcast.storage import Storable, Tree

PAUSE = 5.0  # seconds between looks for a change
log = logging.getLogger(__name__)


@dataclass
class Groups(Storable):
    """Its arrays may be views, so pack it before the next round."""

    kind = "groups"

    spec: Spec
    trees: Tree  # as `Shard.groups_tree` gives them. There are several only after a run with --group
    usual: str  # the one that new sites join

    def to_tree(self) -> Tree:
        return vars(self)

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return msgspec.convert(tree | {"spec": Spec.saved(tree["spec"])}, cls)


class GroupsFile:
    def __init__(self, folder: Path, neighbours: Neighbours) -> None:
        self._path, self._neighbours = folder / GROUPS, neighbours
        self._written, self._due = b"", 0.0
        self._has_failed = False

    def restore(self) -> None:
        """Before any site is read."""
        if not self._neighbours.is_grouped or not self._path.exists():
            return
        try:
            check_bytes(self._path.read_bytes())
        except Damaged as error:
            self._path.replace(self._path.with_suffix(DAMAGED))
            log.error("%s is damaged: %s. The shared model starts again. %s", self._path, error, CURE)
            return
        saved = Groups.load(self._path)
        try:
            self._neighbours.restore_groups(saved.trees, saved.usual, saved.spec)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"cannot load {self._path}: {error}. The file was left as it is") from None

    def expect(self) -> None:
        """There are sites that were saved with it."""
        if self._neighbours.is_grouped and not (self._path.exists() or self._path.with_suffix(DAMAGED).exists()):
            log.error("%s is missing. The shared model starts again. %s", self._path, CURE)
            with suppress(OSError):
                self._path.with_suffix(DAMAGED).touch()

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """If it has changed. A full disk only puts that off."""
        shard = self._neighbours.shard
        if not (trees := shard.groups_tree()):
            return
        self._due = time.monotonic() + PAUSE
        if (data := Groups(shard.sites.spec, trees, self._neighbours.group).to_bytes()) != self._written:
            try:
                storage.write(self._path, data)
                self._written, self._has_failed = data, False
            except OSError as error:
                if not self._has_failed:
                    log.error("the shared model was not saved: %s", error)
                self._has_failed = True
