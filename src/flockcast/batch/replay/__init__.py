"""One flock of sites in memory, taken through its rows in time order."""
