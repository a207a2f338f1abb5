"""The rows of a table's earlier portions, kept on the disk until their blocks want them."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack

from flockcast import storage
from flockcast.readings.recent import from_stored, stored
from flockcast.readings.steps import Readings


class SpilledReadings(Mapping[str, Readings]):
    """By site, in a temporary file that lasts as long as this does."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._file = self._files.enter_context(tempfile.TemporaryFile(prefix="flockcast-"))  # noqa: SIM115
        self._spans: dict[str, tuple[int, int]] = {}
        self._size = 0

    def __del__(self) -> None:
        self._files.close()

    def update(self, sites: Mapping[str, Readings] | Iterable[tuple[str, Readings]]) -> None:
        for name, readings in sites.items() if isinstance(sites, Mapping) else sites:
            self._file.seek(self._size)
            length = self._file.write(storage.compressed(stored(readings)))
            self._spans[name], self._size = (self._size, length), self._size + length
        self._file.flush()

    def __getitem__(self, name: str) -> Readings:
        start, length = self._spans[name]
        self._file.seek(start)
        return from_stored(storage.decompressed(self._file.read(length)))

    def __contains__(self, name: object) -> bool:
        return name in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)
