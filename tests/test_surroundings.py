"""A damaged kernel cache, a full disk, and systems where a private Ray needs care. None of these starts Ray."""

import errno
import os
import site
import subprocess
import sys

import pytest
from numba.core.caching import IndexDataCacheFile

from flockcast import InputError
from flockcast.kernels import compiler
from flockcast.runtimes import cluster


def double(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_cache_folder", lambda package: str(tmp_path))
    return tmp_path


def loaded():
    """Whether the kernel, as a new process would make it, came from the cache."""
    kernel = compiler.kernel(double)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("length", [0, 40])
def test_a_damaged_cache_is_compiled_again(cache, files, length):
    assert [loaded(), loaded()] == [False, True]
    for path in cache.rglob(files):
        os.truncate(path, length)
    assert [loaded(), loaded()] == [False, True]


def test_a_full_cache_disk_compiles_in_memory(cache, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert [loaded(), loaded()] == [False, False]
    assert not list(cache.rglob("*.nb?"))


def test_a_private_ray_still_finds_the_users_packages(tmp_path):
    command = [sys.executable, "-c", "import site; print(site.getusersitepackages())"]
    found = subprocess.check_output(command, env=os.environ | cluster._private(tmp_path), text=True)
    assert found.strip() == site.getusersitepackages()


def test_a_private_ray_is_refused_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="give --address"):
        cluster._private_folder()
