"""Running a command where it can reach nothing but its own loopback."""

import shutil
import subprocess

import pytest

ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

needs_namespaces = pytest.mark.skipif(
    not all(map(shutil.which, ("unshare", "ip", "nft", "strace")))
    or subprocess.run([*ISOLATED, "true"]).returncode != 0,
    reason="needs unshare, ip, nft and strace, and the right to make a network namespace",
)
