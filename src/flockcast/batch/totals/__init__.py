"""The totals of `--total`: sums of the sites' forecasts, with bands of their own."""
