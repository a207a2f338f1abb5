"""`flockcast restore`. The oracle is a gateway that lost nothing."""

from contextlib import closing

import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal
from test_devices import row
from test_service import FLAGS, WINDOW, bands, finish

from flockcast.serve.engine.backup import back_up
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.files import GROUPS, Files
from flockcast.serve.gateway.config import plan


def opened(folder, **flags):
    folder.mkdir(exist_ok=True)
    (planned := plan(folder, FLAGS | flags, None)).commit()
    config = planned.config
    core = Core(config.columns, config.model, config.calendar)
    return closing(Service(Files(folder), core, WINDOW, duplicates=config.serving.duplicates))


def feed(service, ticks, sites="ab"):
    rows = [row(site, tick) for tick in ticks for site in sites]
    if service.duplicates:
        rows = [replace(one, moment=0, request=1, source=source) for one in rows for source in (1, 2)]
    service.submit(rows)
    finish(service.core)


@pytest.mark.parametrize(
    ("damage", "runs_on", "flags"),
    [("lose", False, {}), ("lose", True, {}), ("flip", True, {}), ("cut", True, {"duplicates": "sum"})],
)
def test_every_row_of_the_backup_comes_back_with_the_later_ones(tmp_path, flockcast, caplog, damage, runs_on, flags):
    folder, copy, end = tmp_path / "live", tmp_path / "copy", 110 if damage == "flip" else 100
    with opened(folder, **flags) as service:
        feed(service, range(60))
        service.save_all()
        feed(service, range(60, 100))
        back_up(folder, copy)
        feed(service, range(100, end))
    data = (path := Files(folder).of("b")).read_bytes()
    flipped = data[:9999] + bytes([data[9999] ^ 1]) + data[10_000:]
    path.unlink() if damage == "lose" else path.write_bytes(flipped if damage == "flip" else data[:999])
    if runs_on:
        with opened(folder) as service:
            feed(service, range(end, end := end + 5))
            assert service.restorer.damaged == 1
            assert "'b'" in caplog.text
            assert "flockcast restore" in caplog.text

    other = Files(folder).of("a").read_bytes()
    assert flockcast("restore", folder, copy).strip() == "Restored the site 'b'."
    assert "No site" in flockcast("restore", folder, copy)
    assert Files(folder).of("a").read_bytes() == other
    with opened(folder) as service, opened(tmp_path / "whole", **flags) as whole:
        feed(whole, range(end))
        assert service.restorer.damaged == 0
        assert_array_equal(bands(service.core, "b"), bands(whole.core, "b"))


def test_a_site_with_no_file_in_the_backup_and_the_shared_model_come_back_and_a_deleted_site_does_not(
    tmp_path, flockcast
):
    folder, copy = tmp_path / "live", tmp_path / "copy"
    with opened(folder, graph="complete") as service:
        feed(service, range(20), "abc")
        service.save_some()
        back_up(folder, copy)
        service.forget("c")
    for path in (Files(folder).of("b"), folder / GROUPS):
        path.unlink()
    assert flockcast("restore", folder, copy).splitlines() == ["Restored the shared model.", "Restored the site 'b'."]
    with opened(folder, graph="complete") as service:
        assert {name: site.timeline.accepted for name, site in service.core.sites.items()} == {"a": 20, "b": 20}


def test_mistakes(tmp_path, flockcast):
    with opened(tmp_path / "one"), opened(tmp_path / "other"):
        assert "not a backup of" in flockcast("restore", tmp_path / "one", tmp_path / "other", status=2)
        assert "not the folder" in flockcast("restore", tmp_path / "one", tmp_path / "none", status=2)
