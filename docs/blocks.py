"""Runs a page's `python` and `sh` blocks, for the tests and for the pictures."""

import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from flockcast.cli import main

BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
PLAIN_COMMAND = re.compile(r"^flockcast ([^|<>;\n]*)(>/dev/null)?$", re.MULTILINE)
NEEDS_A_SHELL = re.compile(r"[$&]|^cd |--engine ray", re.MULTILINE)  # lines that depend on each other, and Ray


class Example(NamedTuple):
    language: str
    code: str
    shown: str  # the `text` block after it, if there is one


def examples(page: Path) -> list[Example]:
    return [Example(*block) for block in BLOCK.findall(page.read_text())]


def run(page: Path) -> Iterator[Example]:
    """Yields each example once it has run. They share their names, and no process that they start outlives them."""
    names: dict[str, object] = {}
    try:
        for example in examples(page):
            if example.language == "python":
                exec(compile(example.code, page.name, "exec"), names)
            else:
                _shell(example.code.replace("\\\n", ""))
            yield example
    finally:
        for process in (value for value in names.values() if isinstance(value, subprocess.Popen)):
            process.kill()
            process.wait()


def _shell(script: str) -> None:
    """A plain flockcast command runs in this process, which saves it seconds of imports."""
    start = 0
    for command in () if NEEDS_A_SHELL.search(script) else PLAIN_COMMAND.finditer(script):
        _bash(script[start : command.start()])
        arguments, silenced = command.groups()
        with redirect_stdout(StringIO()) if silenced else nullcontext():
            assert main(shlex.split(arguments, comments=True)) == 0, command[0]
        start = command.end()
    _bash(script[start:])


def _bash(script: str) -> None:
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], check=True, timeout=300)
