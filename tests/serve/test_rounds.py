"""The shared model's rounds at a gateway, whose sites are not all in step."""

import pytest
from common import synthetic
from numpy.testing import assert_allclose, assert_array_equal
from test_devices import row
from test_service import FLAGS, WINDOW, bands, finish, latest, new_core, rows_of

from flockcast import run
from flockcast.serve.engine import rounds

NAMES = "abcde"


def send(core, rows):
    core.admit(rows, WINDOW)
    return finish(core)


@pytest.mark.parametrize("size", [1, 5, 10_000])
def test_sites_in_step_share_as_in_run_however_their_rows_are_batched(size):
    table, core = synthetic(5, 60), new_core(graph="complete")
    rows, expected = rows_of(table), run(table, **FLAGS | {"graph": "complete"})
    send(core, rows[:10])  # a round waits only for the sites that are known
    for first in range(10, len(rows), size):
        send(core, rows[first : first + size])
    for site in core.sites:
        assert_allclose(bands(core, site), latest(expected, site), rtol=1e-6)


@pytest.mark.parametrize(("ahead", "lead"), [("y", 3), ("y", 9), ("yz", 500)])
def test_sites_whose_clocks_are_ahead_change_no_other_forecast(ahead, lead):
    plain, core = new_core(graph="complete"), new_core(graph="complete")
    for tick in range(60):
        rows = [row(name, tick) for name in NAMES]
        send(plain, rows)
        send(core, rows + [row(name, tick + lead) for name in ahead])
    assert core.neighbours.last_round("a") == 56
    assert_array_equal([bands(core, name) for name in NAMES], [bands(plain, name) for name in NAMES])


def test_a_forecast_stands_while_the_other_sites_send_their_next_rows():
    core = send(new_core(graph="complete"), [row(name, tick) for name in NAMES for tick in range(40)])
    before = bands(core, "e")
    assert_array_equal(bands(send(core, [row(name, 40) for name in "abcd"]), "e"), before)
    assert send(core, [row("a", 41)]).neighbours.last_round("a") == 40


def test_sites_that_upload_in_batches_share():
    core = new_core(graph="complete")
    for first in range(0, 90, 30):
        for name in NAMES:
            send(core, [row(name, tick) for tick in range(first, first + 30)])
    assert core.neighbours.last_round("a") == 89


def test_rounds_go_on_when_most_sites_have_stopped(monkeypatch):
    monkeypatch.setattr(rounds, "PATIENCE", 4)
    core = new_core(graph="complete")
    for tick in range(50):
        send(core, [row(name, tick) for name in (NAMES if tick < 20 else "ab")])
    assert core.neighbours.last_round("a") == 48


def test_one_site_alone_teaches_nothing():
    assert send(new_core(graph="complete"), [row("a", tick) for tick in range(30)]).neighbours.last_round("a") is None
