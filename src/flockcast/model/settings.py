"""This goes once its last caller uses `options.checks`."""

from flockcast.options.checks import quantiles as checked_quantiles

__all__ = ["checked_quantiles"]
