import json

import numpy as np


def test_without_the_data_it_says_where_to_get_it(tmp_path, flockcast):
    message = flockcast("paper", "--data", tmp_path, "--out", tmp_path, status=2)
    assert all(word in message for word in ("HKExchange.csv", "yelp_labelled.txt", "Frees", "UCI"))


def test_it_runs_on_files_of_the_papers_form(tmp_path, flockcast):
    rate = 7.8 + np.sin(np.arange(60) / 9)
    (tmp_path / "HKExchange.csv").write_text("DATE,EXHKUS\n" + "".join(f"x,{value}\n" for value in rate))
    for name in ("amazon_cells", "imdb", "yelp"):
        (tmp_path / f"{name}_labelled.txt").write_text('A "great one.\t1\nNot good.\t0\n' * 20)
    flockcast("paper", "--data", tmp_path, "--seeds", 2, "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert np.isclose(results["exchange"]["naive"], np.mean((np.diff(rate)[1:] / np.ptp(rate)) ** 2))
    assert results["sentences"]["ekf"] < results["sentences"]["naive"]
    assert all((tmp_path / f"figure{number}.png").read_bytes().startswith(b"\x89PNG") for number in (2, 3))


def test_the_papers_order(tmp_path, flockcast, data):
    flockcast("paper", "--data", data / "paper", "--seeds", 3, "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["exchange"]["dpf"] < results["exchange"]["pf"] < results["exchange"]["sgd"]
    assert results["sentences"]["dpf"] < results["sentences"]["naive"]
