"""The one owner of a run's two folders, `--out` and `--state`. Either may be absent.

Rows are appended before the state that made them is saved. So before it appends, a run marks where each file ends,
and signs both those marks, in the state, and the ledger, in the output folder. If the next run finds rows past its
marks, and the same signature on both sides, they were never committed and it cuts them. Any other rows that it
cannot claim are someone's history, and it keeps them under another name.
"""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Generic, Self

import msgspec

from flockcast import storage
from flockcast.batch.store import Claim, Saved, Store
from flockcast.batch.writing.history import FileEnd, HistoryFile, draft_of, naming, sync
from flockcast.batch.writing.parts import Parts
from flockcast.errors import InputError

FORMATS = {"csv": HistoryFile, "parquet": Parts}  # of tables, each with its kind of history
TABLES = ("latest", "episodes", "paths")  # written whole by each run, as the other summaries are
SUMMARIES = (*(f"{name}.{format}" for name in TABLES for format in FORMATS), "metrics.json", "report.html")
MARKS = 100  # kept in a state, which may be given a new output folder every night


def check_not_overwritten(source: object, out: Path | None, names: Iterable[str]) -> None:
    """Refuse an input that is one of these files of the output folder, or a folder that has the output folder in it."""
    if out and isinstance(source, str | os.PathLike):
        if Path(source).is_dir() and out.resolve().is_relative_to(Path(source).resolve()):
            raise InputError(f"the results would become part of the input, {source}; give an --out elsewhere")
        for path in (out / name for name in names):
            if path.exists() and Path(source).exists() and path.samefile(source):
                raise InputError(f"the run would overwrite its own input, {path}; give another --out")


class Ledger(msgspec.Struct, frozen=True):
    """What an output folder knows of the last run into it."""

    writer: str | None = None  # a run with state that has rows here which it has not committed
    disposable: tuple[FileEnd, ...] = ()  # the files of a run without state, which another such run replaces


class Folders(ExitStack, Generic[Saved]):
    """In a `with` block: `load`, `open`, then `append` and `checkpoint` at will, and `finish`."""

    def __init__(self, out: Path | None, store: Store[Saved] | None, note: Callable[[str], object]) -> None:
        super().__init__()
        self._out = out
        self._store = store
        self._is_locked = False
        self._note = note
        self._histories: dict[str, HistoryFile] = {}
        self._claim = Claim()
        self._elsewhere: tuple[FileEnd, ...] = ()  # the claim's marks of other output folders
        self._whole: dict[str, int] = {}  # the sizes to go back to, if the run fails

    def __enter__(self) -> Self:
        """A folder of state is made only by `open`, so that a refusal leaves none behind."""
        if self._store and self._store.path.parent.exists():
            self.enter_context(storage.locked(self._store.path.parent))
            self._is_locked = True
        return self

    def load(self) -> Saved | None:
        return self._store.load() if self._store else None

    def open(self, saved: Saved, headers: Mapping[str, bytes], outdated: Mapping[str, str]) -> None:
        """`headers` has each file that may be appended to. One that is never given rows is not made.

        `outdated` has those that must start afresh though their header is the same, each with the reason.
        """
        if self._store and not self._is_locked:
            self.enter_context(storage.locked(self._store.path.parent))
            if self._store.path.exists():
                raise InputError(f"another flockcast has just saved in {self._store.path.parent}; run this again")
        if self._store:
            self._claim = self._store.claim(saved)
        if not self._out:
            return
        self.enter_context(storage.locked(self._ledger.parent))
        for name, header in headers.items():
            self._histories[name] = FORMATS[name.rpartition(".")[2]](self._out / name, header)
        self._tidy()
        self.callback(self._tidy)
        if self._store:
            ledger = self._read_ledger()
            own = [self._resume(history, ledger) for history in self._histories.values()]
            for name, reason in outdated.items():
                self._retire(self._histories[name], reason)
            self._elsewhere = tuple(mark for mark in self._claim.marks if mark not in own)[:MARKS]
            self._begin(saved, self._store)

    def append(self, name: str, blocks: Iterable[Any]) -> None:
        """Lines, or for Parquet frames. Without state, the last run's file stays until this one's is whole."""
        history = self._histories[name]
        (history if self._store else history.draft).append(blocks)

    def checkpoint(self, saved: Saved) -> None:
        if self._store:
            self._commit(saved, self._store)
            if self._out:
                self._begin(saved, self._store)

    def finish(self, saved: Saved, summaries: Mapping[str, Iterable[bytes]]) -> None:
        """The summaries take their names only after the commit, so they never tell of rows that the state lacks."""
        files = {self._out / name: pieces for name, pieces in summaries.items()} if self._out else {}
        for path, pieces in files.items():
            self.callback(draft_of(path).unlink, missing_ok=True)
            with naming(path), draft_of(path).open("wb") as draft:
                draft.writelines(pieces)
            sync(draft_of(path))
        if self._store:
            self._commit(saved, self._store)
        elif self._out:
            self._replace_histories()
        goes_on = {path.stem for path in files if path.exists()}  # so a file of another format is the user's own copy
        for path in files:
            draft_of(path).replace(path)
        for path in (self._out / name for name in SUMMARIES if name not in summaries) if self._out else ():
            if path.is_file() and path.stem not in goes_on:
                kept = path.replace(path.with_suffix(f".old{path.suffix}"))
                self._note(f"An earlier run's {path.name} is out of date, and is kept as {kept.name}.")

    def _resume(self, history: HistoryFile, ledger: Ledger | None) -> FileEnd | None:
        """Leave in the file only what the state has committed. Returns the mark that showed how much that is."""
        history.end_line()
        writer = ledger.writer if ledger else None
        held = [mark for mark in self._claim.marks if history.holds(mark)]
        own = max(held, key=lambda mark: (mark.size, mark.writer == writer), default=None)
        if own and writer and own.writer == writer:
            history.cut(own.size)
        elif own and own.size:
            if history.size > own.size:
                self._retire(history, "went further than this saved state", own.size)
        elif own or ledger or not self._claim.unmarked:
            self._retire(history, "is not this saved state's history")
        if not history.has_header():
            self._retire(history, "has other columns")
        return own

    def _begin(self, saved: Saved, store: Store[Saved]) -> None:
        writer = secrets.token_hex(8)
        self._claim = self._mark(writer)
        store.write_claims({saved.saves: self._claim})
        self._write_ledger(Ledger(writer=writer))

    def _commit(self, saved: Saved, store: Store[Saved]) -> None:
        before = self._claim
        if self._out:
            self._claim = self._mark(writer=None)
        store.commit(saved, before, self._claim)
        if self._out:
            self._write_ledger(Ledger())

    def _mark(self, writer: str | None) -> Claim:
        for history in self._histories.values():
            history.sync()
        marks = [history.mark(writer) for history in self._histories.values()]
        self._whole = {mark.name: mark.size for mark in marks}
        return Claim((*marks, *self._elsewhere))

    def _replace_histories(self) -> None:
        disposable = (self._read_ledger() or Ledger()).disposable
        for history in self._histories.values():
            history.draft.sync()
            if history.mark() not in disposable:
                self._retire(history, "may be a history that this run would replace")
            if history.path.is_dir() or not history.draft.path.exists():  # no folder can be renamed over another
                history.cut(0)
            if history.draft.path.exists():
                history.draft.path.replace(history.path)
        self._write_ledger(Ledger(disposable=tuple(history.mark() for history in self._histories.values())))

    def _retire(self, history: HistoryFile, reason: str, size: int = 0) -> None:
        if kept := history.retire(size):
            self._note(f"The {history.path.name} in {self._out} {reason}, so it is kept as {kept.name}.")

    def _tidy(self) -> None:
        """Drop what a failed run has half written. Where even that fails, the next run does it."""
        assert self._out
        with suppress(OSError):
            for history in self._histories.values():
                history.draft.cut(0)
            for name in SUMMARIES:
                draft_of(self._out / name).unlink(missing_ok=True)
            for name, size in self._whole.items():
                self._histories[name].cut(size)

    @property
    def _ledger(self) -> Path:
        assert self._out
        return self._out / ".flockcast" / "ledger"

    def _read_ledger(self) -> Ledger | None:
        """A damaged ledger allows nothing to be cut or replaced."""
        try:
            return storage.unpack(self._ledger.read_bytes(), Ledger) if self._ledger.exists() else None
        except ValueError:
            return Ledger()

    def _write_ledger(self, ledger: Ledger) -> None:
        with naming(self._ledger):
            storage.write(self._ledger, storage.pack(ledger))
