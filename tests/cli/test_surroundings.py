"""A damaged kernel cache, a full disk, and systems where a private Ray needs care. None of these starts Ray."""

import errno
import os
import shutil
import site
import subprocess
import sys
from types import FunctionType

import numba
import pytest
from common import FLOCKCAST, synthetic
from numba.core.caching import IndexDataCacheFile
from numba.core.registry import cpu_target

from flockcast import InputError
from flockcast.kernels import compiler
from flockcast.kernels.preparing import Call
from flockcast.transport import cluster


def double(x):
    return 2 * x


def outer(x):
    return inner(x) + CONSTANT  # noqa: F821


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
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


def test_a_kernel_is_compiled_again_when_a_callee_or_a_constant_changes(cache):
    def made(callee, constant):
        names = {"inner": compiler.inline(callee), "CONSTANT": constant, "__name__": __name__}
        return compiler.kernel(FunctionType(outer.__code__, names))(1)

    assert [made(double, 1), made(double, 2), made(lambda x: 5 * x, 2)] == [3, 4, 7]


def test_a_cache_from_another_processor_is_compiled_again(cache, monkeypatch):
    """A first run must know it too, so as to say so and to compile on several cores."""
    assert [loaded(), loaded()] == [False, True]
    codegen = cpu_target.target_context.codegen()
    system, _, features = codegen.magic_tuple()
    monkeypatch.setattr(codegen, "magic_tuple", lambda: (system, "another", features))
    assert not Call("double", compiler.kernel(double), (21,)).is_ready
    assert [loaded(), loaded()] == [False, True]


def test_a_full_cache_disk_compiles_in_memory(cache, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert [loaded(), loaded()] == [False, False]
    assert not list(cache.rglob("*.nb?"))


def test_a_full_temporary_folder_is_one_line(tmp_path):
    synthetic(3, 2000).to_csv(tmp_path / "in.csv", index=False)
    (tmp_path / "small").mkdir()
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=16k none small && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs the right to make a mount namespace")
    command = [*mounted, *FLOCKCAST, "run", "in.csv", "--out", "out"]
    settings = os.environ | {"TMPDIR": str(tmp_path / "small")}
    result = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "TMPDIR" in result.stderr


def test_a_private_ray_still_finds_the_users_packages(tmp_path):
    command = [sys.executable, "-c", "import site; print(site.getusersitepackages())"]
    found = subprocess.check_output(command, env=os.environ | cluster._private(tmp_path), text=True)
    assert found.strip() == site.getusersitepackages()


def test_a_private_ray_is_refused_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="give --address"):
        cluster._private_folder()
