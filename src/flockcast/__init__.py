"""Forecasts that learn as the data arrives, on a network of sites with no server."""
