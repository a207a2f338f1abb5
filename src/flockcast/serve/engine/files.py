"""Where a service's checkpoints lie: a node's one file, or else a file for each site, named by a hash of any name."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from flockcast import storage

NODE, SERVICE = "node.toml", "service.toml"  # the settings of a node, and of a gateway
NODE_STATE = "node.state"
GROUPS = "groups.state"
DAMAGED = ".damaged"  # the suffix of a checkpoint that could not be used. It is empty for one that was missing
CURE = "To get its history back from a backup, use flockcast restore"


class Files(NamedTuple):
    folder: Path
    node: str | None = None

    def of(self, site: str) -> Path:
        if self.node is not None:
            return self.folder / NODE_STATE
        return self.folder / "sites" / f"{hashlib.sha256(site.encode()).hexdigest()[:32]}.state"

    def existing(self) -> list[Path]:
        return sorted(self.folder.glob("sites/*.state" if self.node is None else NODE_STATE))

    def write(self, site: str, data: bytes | None) -> None:
        """None removes the file."""
        path = self.of(site)
        make_folder(path.parent)
        if data is None:
            path.unlink(missing_ok=True)
            path.with_suffix(DAMAGED).unlink(missing_ok=True)
            storage.flush_folder(path.parent)
        else:
            storage.write(path, data)


def make_folder(folder: Path) -> None:
    """With its parents, so that each survives a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        storage.flush_folder(folder.parent)
