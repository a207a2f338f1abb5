"""An exponential that is several times as quick as the library's, and that loops can vectorise."""

from numpy import float32

from flockcast.kernels.compiler import inline

LARGEST_EXPONENT = 12.0


@inline
def quick_exp(exponent: float | float32) -> float32:
    """Good to 2e-4 within the limits: a Taylor series for the 64th root."""
    x = min(max(float32(exponent), float32(-LARGEST_EXPONENT)), float32(LARGEST_EXPONENT)) * float32(1 / 64)
    x = float32(1) + x * (float32(1) + x * (float32(1 / 2) + x * (float32(1 / 6) + x * float32(1 / 24))))
    for _ in range(6):
        x *= x
    return x
