"""`flockcast node`: one live site, joined to its neighbours."""
