"""The output folder and the state: nothing is lost or doubled, whatever befalls a run."""

import errno
import itertools
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from common import synthetic
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run, storage
from flockcast.batch import job
from flockcast.batch.store import Store, replay_store
from flockcast.batch.writing.folders import Folders
from flockcast.batch.writing.history import HistoryFile

START = pd.Timestamp("2024-01-01")
TABLE = synthetic(2, 700).assign(time=lambda table: START + pd.to_timedelta(table["time"], "h"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "CHECKPOINT", 0)


def hours(first, end):
    return TABLE[2 * first : 2 * end]


def night(table, state="s", out="o", **flags):
    return run(table, state=state, out=out, **{"horizon": 2, "hidden": 0, "seasons": [], "report": False} | flags)


def history(path="o/forecasts.csv"):
    """Less `actual`, which is empty past the end of each night."""
    return pd.read_csv(path, dtype=str).drop(columns="actual")


def clean(end):
    night(hours(0, end), state=None, out="clean")
    return history("clean/forecasts.csv")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def kept(folder="o"):
    return sorted(path.name for path in Path(folder).glob("forecasts.*.csv"))


class Killed(BaseException):
    pass


@contextmanager
def fault(kind, number):
    """Strikes at the `number`th append, sync, cut or renaming, and tears an append.

    A kill lets nothing be tidied up. A full disk refuses each write from then on. Yields whether it struck."""
    calls, struck, append = itertools.count(), [], HistoryFile.append

    def due():
        if next(calls) == number:
            struck.append(True)
        return bool(struck)

    def fail():
        raise Killed if kind == "kill" else OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def guarded(function):
        return lambda *arguments: fail() if due() else function(*arguments)

    def torn(self, blocks):
        data = b"".join(blocks)
        if due():
            append(self, [data[: len(data) // 3]])
            fail()
        append(self, [data])

    with pytest.MonkeyPatch.context() as patch, suppress(Killed if kind == "kill" else OSError):
        patch.setattr(HistoryFile, "append", torn)
        patch.setattr(os, "fsync", guarded(lambda file: None))
        if kind == "kill":
            patch.setattr(Folders, "_tidy", lambda self, tidy=Folders._tidy: struck or tidy(self))
            for name in ("replace", "rename", "truncate"):
                patch.setattr(os, name, guarded(getattr(os, name)))
        yield struck


def killed_while_appending(table, **flags):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Store, "commit", die)
        patch.setattr(HistoryFile, "cut", lambda self, size: None)
        night(table, **flags)


def die(*arguments):
    raise Killed


@pytest.mark.parametrize("kind", ["kill", "full"])
def test_a_fault_at_any_step_loses_and_doubles_nothing(kind):
    whole = clean(150)
    night(hours(0, 20), "first/s", "first/o")
    for number in itertools.count():
        shutil.copytree("first", f"{number}")
        folders = f"{number}/s", f"{number}/o"
        with fault(kind, number) as struck:
            night(hours(10, 150), *folders)
        if not struck:
            break
        if kind == "full":
            assert Path(f"{number}/o/forecasts.csv").read_bytes().endswith(b"\n")
        latest = pd.Timestamp(history(f"{number}/o/latest.csv")["cutoff"].max())
        assert latest <= load(folders[0]).latest["cutoff"].max()
        night(hours(10, 150), *folders)
        assert_frame_equal(history(f"{number}/o/forecasts.csv"), whole)
        assert contents(folders[1]).keys() - {"lock"} == {
            "forecasts.csv",
            "alerts.csv",
            "latest.csv",
            "episodes.csv",
            "metrics.json",
            "ledger",
        }
    assert number > 20


@pytest.mark.parametrize("seed", range(3))
def test_random_nights_equal_one_clean_run(seed):
    rng = np.random.default_rng(seed)
    state, out, names = "s", "o", map(str, itertools.count())
    night(hours(0, 30))
    done, backup, left_behind, mistyped = 30, None, {}, set()
    for event in rng.permutation(["kill", "kill", "full", "repeat", "mistype", "restore", "move", "copy"] * 2):
        if event == "restore" and backup:
            state, done = backup
        backup = shutil.copytree(state, next(names)), done
        end = done + int(rng.choice([1, 24, 40]))
        table = hours(done - int(rng.integers(20)), end)
        if event == "mistype":
            stray = table[-1:].assign(time=table["time"].iloc[-1] + pd.DateOffset(years=1), y=1000.0 + len(mistyped))
            table = pd.concat([table, stray])
            mistyped.add(stray["y"].item())
        if event not in ("repeat", "restore"):
            with fault("full" if event == "full" else "kill", rng.integers(22)):
                night(table, state, out)
        if event == "move":
            state, out = (shutil.move(folder, next(names)) for folder in (state, out))
        if event == "copy":
            left_behind |= {folder: contents(folder) for folder in (state, out)}
            state, out = (shutil.copytree(folder, next(names)) for folder in (state, out))
        for _ in range(1 + (event == "repeat")):
            night(table, state, out)
        done = end
    assert_frame_equal(history(f"{out}/forecasts.csv"), clean(done))
    assert_frame_equal(history(f"{out}/latest.csv"), history("clean/latest.csv"))
    assert left_behind == {folder: contents(folder) for folder in left_behind}
    assert mistyped == {value for path in Path(out).glob("set-aside*") for value in pd.read_csv(path)["value"]}


@pytest.mark.parametrize("state", [None, "other"])
def test_a_history_is_kept_under_another_name(state):
    night(hours(0, 20))
    before = Path("o/forecasts.csv").read_bytes()
    assert "kept as forecasts.1.csv" in night(hours(30, 40), state).notes[-1]
    assert Path("o/forecasts.1.csv").read_bytes() == before
    assert len(history()) == 40


def test_plain_reruns_pile_up_no_copies_but_keep_a_file_that_was_edited():
    for end in (10, 20, 15):
        night(hours(0, end), state=None)
    assert (kept(), len(history())) == ([], 60)
    with Path("o/forecasts.csv").open("a") as file:
        file.write("a remark\n")
    night(hours(0, 10), state=None)
    assert kept() == ["forecasts.1.csv"]


def test_a_plain_run_that_fails_leaves_the_last_ones_files():
    night(hours(0, 10), state=None)
    before = contents("o")
    with fault("full", 1) as struck:
        night(hours(0, 20), state=None)
    assert struck and contents("o") == before


def test_a_copy_of_a_killed_runs_state_harms_no_history():
    night(hours(0, 20))
    killed_while_appending(hours(20, 40))
    for name in ("copy", "second"):
        shutil.copytree("s", name)
    night(hours(20, 60))
    finished = contents("o")
    night(hours(20, 30), "copy", "elsewhere")
    assert contents("o") == finished
    assert_frame_equal(history("elsewhere/forecasts.csv"), clean(30)[80:].reset_index(drop=True))

    assert "went further than this saved state" in night(hours(20, 30), "second").notes[-1]
    assert Path("o/forecasts.1.csv").read_bytes() == finished["forecasts.csv"]
    assert_frame_equal(history(), clean(30))


def test_a_state_goes_back_to_an_output_folder_that_it_used_before():
    for number, out in enumerate(["o", None, "p", "o"]):
        night(hours(10 * number, 10 * number + 10), out=out)
    assert (kept(), len(history()), len(history("p/forecasts.csv"))) == ([], 80, 40)


def test_a_second_run_into_one_folder_is_refused(monkeypatch):
    finish, refused = Folders.finish, []

    def interrupted(self, flock, summaries):
        for state in (None, "other"):
            with pytest.raises(InputError, match="another flockcast is using o") as error:
                night(hours(0, 9), state)
            refused.append(error)
        finish(self, flock, summaries)

    whole = clean(20)
    monkeypatch.setattr(Folders, "finish", interrupted)
    night(hours(0, 20), state=None)
    assert len(refused) == 2
    assert_frame_equal(history(), whole)


def test_one_folder_for_both_and_a_file_without_its_last_newline():
    night(hours(0, 20), "o", "o")
    os.truncate("o/forecasts.csv", Path("o/forecasts.csv").stat().st_size - 1)
    night(hours(20, 30), "o", "o")
    assert_frame_equal(history(), clean(30))


def test_other_columns_start_a_new_file():
    night(hours(0, 20))
    assert "has other columns" in night(hours(20, 30), quantiles=[0.5]).notes[-1]
    assert (list(history())[-1], len(history()), len(history("o/forecasts.1.csv"))) == ("q0.5", 40, 80)


@pytest.mark.parametrize("name", ["s/replay.claims", "o/.flockcast/ledger"])
def test_damaged_bookkeeping_loses_nothing(name):
    night(hours(0, 20))
    killed_while_appending(hours(20, 40))
    before = Path("o/forecasts.csv").read_bytes()
    Path(name).write_bytes(b"")
    night(hours(20, 30))
    assert Path("o/forecasts.1.csv").read_bytes() == before


def test_an_old_report_is_not_left_as_if_current():
    night(hours(0, 20), report=True)
    assert "report.old.html" in night(hours(20, 30)).notes[-1]
    assert [path.name for path in Path("o").glob("*.html")] == ["report.old.html"]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("moved", [False, True])
def test_folders_of_format_1_go_on(killed, moved):
    night(hours(0, 20))
    forecasts = Path("o/forecasts.csv").resolve()
    size = forecasts.stat().st_size
    if killed:
        killed_while_appending(hours(20, 40))
        os.truncate(forecasts, forecasts.stat().st_size - 9)
        Path("s/appending").write_bytes(storage.pack((replay_store(Path("s")).load().saves, str(forecasts), size)))
    Path("s/replay.claims").unlink()
    shutil.rmtree("o/.flockcast")
    out, before = shutil.copytree("o", "p") if moved else "o", forecasts.read_bytes()
    night(hours(0, 20), out=None)
    night(hours(20, 50), out=out)
    assert_frame_equal(history(f"{out}/forecasts.csv"), clean(50))
    assert (forecasts.read_bytes() == before) == moved


def test_rows_set_aside_are_listed_as_inert_text():
    night(hours(0, 20))
    assert not Path("o/set-aside.csv").exists()
    night(hours(20, 21)[:1].assign(time=START + pd.DateOffset(years=1)))
    table = hours(20, 30).astype({"y": object})
    table.iloc[-1, 2] = '=SUM(1,"2")'
    assert "set-aside.csv" in night(table, skip_bad_rows=True).notes[-1]
    listed = pd.read_csv("o/set-aside.csv", dtype=str)
    assert list(listed) == ["where", "site", "time", "value", "reason"]
    assert listed["value"].tolist() == [str(hours(20, 21)["y"].iloc[0]), '\'=SUM(1,"2")']


def test_a_bad_row_that_is_sent_again_is_listed_once():
    table = hours(0, 30).astype({"y": object})
    table.loc[[21, 51], "y"] = "ERR"
    for part in (table[:40], table[:40], table[10:]):
        night(part, skip_bad_rows=True)
    assert pd.read_csv("o/set-aside.csv")["time"].tolist() == ["2024-01-01 10:00:00", "2024-01-02 01:00:00"]


@pytest.mark.parametrize("cutoffs", ["all", "last"])
def test_a_night_with_nothing_new_changes_no_forecast(cutoffs):
    night(hours(0, 20))
    before = history(), history("o/latest.csv")
    assert night(hours(5, 10), cutoffs=cutoffs).forecasts.empty
    assert history().equals(before[0]) and history("o/latest.csv").equals(before[1])
