"""A gateway over HTTP."""
