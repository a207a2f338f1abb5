"""A password in the wrong place. Each command is refused before it would connect."""

import pytest

from flockcast import InputError, run
from flockcast.cli import secrets

SECRET = "hunter2"
URL = f"postgresql://planner:{SECRET}@127.0.0.1:1/sales"
SERVE = "serve", "gateway", "--target", "y", "--every", "1h"


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "rows.csv", "--out", URL),
        ("run", "rows.csv", f"--out={URL}"),
        ("run", "rows.csv", "--out", f"https://127.0.0.1:1/hooks/{SECRET}"),
        ("run", "rows.csv", "--out", "out", URL),
        ("run", "rows.csv", "--out", "out", f"https://127.0.0.1:1/hooks/{SECRET}"),
        ("run", "rows.csv", "--out", "out", "--horizon", URL),
        ("run", "rows.csv", "--out", "out", "--target", URL),
        ("run", "rows.csv", "--out", "out", f"--writeto={URL}"),
        ("run", "rows.csv", "--write-to", f"jdbc:{URL}"),
        ("run", f"jdbc:postgresql://127.0.0.1:1/sales?password={SECRET}", "--query", "select 1", "--out", "out"),
        ("run", f"host=127.0.0.1 password={SECRET}", "--out", "out"),
        ("run", "--wide", URL, "--out", "out"),
        ("regress", "rows.csv", "--out", "out", "--state", URL),
        (*SERVE, "--mqtt", f"mqtt://meter:{SECRET}@127.0.0.1:1"),
        (*SERVE, "--mqtt", f"meter:{SECRET}@127.0.0.1"),
        ("serve", URL),
        ("backup", "gateway", URL),
        (URL,),
    ],
)
def test_it_is_never_shown_or_saved(flockcast, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("y\n1\n2\n3\n")
    assert SECRET not in flockcast(*arguments, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


@pytest.mark.parametrize("switch", ["--counter", "--in-order", "--pretrained", "--no-total"])
def test_a_url_after_a_switch_is_the_file(switch):
    assert secrets.check(["run", switch, URL, "--query", "select 1"]) is None


@pytest.mark.parametrize("keyword", ["out", "state"])
def test_nor_from_python(tmp_path, monkeypatch, keyword):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("y\n1\n2\n3\n")
    with pytest.raises(InputError, match="password") as error:
        run("rows.csv", **{keyword: URL})
    assert SECRET not in str(error.value) and len(list(tmp_path.iterdir())) == 1
