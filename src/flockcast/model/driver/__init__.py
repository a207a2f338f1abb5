"""The one driver under `Forecaster`, `run`, `node` and `serve`: it joins stages, members and monitors."""
