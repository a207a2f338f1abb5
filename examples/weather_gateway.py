"""Start a gateway on loopback, replay two months of weather at New York's airports into it, and ask for forecasts.

python examples/weather_gateway.py
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pandas as pd

with socket.create_server(("127.0.0.1", 0)) as spare:
    ADDRESS = f"127.0.0.1:{spare.getsockname()[1]}"
FLAGS = "--target", "temp", "--past", "dewp,humid,wind_speed", "--every", "1h", "--horizon", "24", "--listen", ADDRESS


def call(path, body=None):
    with build_opener(ProxyHandler({})).open(f"http://{ADDRESS}{path}", body) as response:
        return json.load(response)


def is_ready():
    try:
        return call("/health")
    except URLError:  # it does not listen yet, or answers 503
        time.sleep(0.2)


weather = pd.read_csv(files("flockcast") / "data/weather.csv.gz").query("'2013-04' < time < '2013-06'")
with (
    tempfile.TemporaryDirectory() as folder,
    subprocess.Popen([sys.executable, "-m", "flockcast", "serve", folder, *FLAGS]) as gateway,
):
    try:
        while gateway.poll() is None and not is_ready():
            pass
        for _, day in weather.groupby(weather["time"].str[:10]):
            answer = call("/rows", day.to_json(orient="records").encode())
            assert not answer["rejected"], answer["rejected"]
        for site in call("/sites")["sites"]:
            tomorrow = call(f"/sites/{site['site']}/forecast")["forecasts"][-1]
            print(
                f"{site['site']} at {tomorrow['time']}: {tomorrow['forecast']:.0f} °F",
                f"({tomorrow['lower']:.0f} to {tomorrow['upper']:.0f});",
                f"recent RMSE an hour ahead {site['recent_rmse']:.2f}",
            )
    finally:
        gateway.terminate()
