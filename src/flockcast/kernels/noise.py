"""Random numbers as a pure function of a key and a counter, so that no order of execution can change them."""

from functools import cache
from statistics import NormalDist

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.vectors import SINGLES, load, store

TABLE = 4096  # values: a power of two, and few enough for the first cache
STRETCH = 128  # successive values of it that are used at once


@inline
def branch(key: uint64, index: int) -> uint64:
    """An independent key for each index: the SplitMix64 mixer."""
    z = uint64(key) + uint64(index + 1) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@inline
def uniform(key: uint64, index: int) -> float:
    return float(branch(key, index) >> uint64(11)) / 2.0**53


@inline
def _bits(key: uint64, counter: uint32) -> uint32:
    """A 32-bit mixer, which vectorises well, with one half of the key let in before each multiplication."""
    x = np.multiply(_fold(np.add(counter, uint32(key)), 16), uint32(0x21F0AAAD))
    x = np.multiply(np.bitwise_xor(_fold(x, 15), uint32(key >> uint64(32))), uint32(0x735A2D97))
    return _fold(x, 15)


@inline
def _fold(x: uint32, shift: int) -> uint32:
    """Numba's operators would widen to 64 bits, and halve the lanes of a vector. NumPy's functions do not."""
    return np.bitwise_xor(x, np.right_shift(x, uint32(shift)))


@inline
def _log(x: float32) -> float32:
    """The exponent from the bits, and the rest from the series of 2 artanh((m - 1) / (m + 1))."""
    exponent = int32((float32(x).view(int32) - int32(0x3F3504F3)) >> int32(23))  # leaves m between √½ and √2
    m = int32(float32(x).view(int32) - int32(exponent << int32(23))).view(float32)
    r = (m - float32(1)) / (m + float32(1))
    s = r * r
    return float32(exponent) * float32(0.69314718) + r * (float32(2) + s * (float32(2 / 3) + s * float32(0.412)))


@helper
def fill_normal(key: uint64, out: np.ndarray) -> None:
    """Standard normal draws by Box and Muller's method. They come in pairs, so an odd last place is left."""
    half = len(out) // 2
    first, second, counter = out[:half], out[half:], uint32(0)
    for n in range(half):
        level = (float32(int32(np.right_shift(_bits(key, counter), uint32(1)))) + float32(0.5)) * float32(2.0**-31)
        radius = np.sqrt(float32(-2) * _log(level))
        bits = int32(_bits(key, np.add(counter, uint32(half))))
        angle = float32(bits) * float32(np.pi / 2**32)  # half the angle, within ±π/2
        s = angle * angle
        sine = float32(0.99999660) + s * (float32(-0.16664824) + s * (float32(0.00830629) + s * float32(-0.00018363)))
        sine *= angle
        cosine = float32(0.9999933) + s * (float32(-0.4999125) + s * (float32(0.0414877) + s * float32(-0.0012712)))
        first[n] = radius * (float32(1) - float32(2) * sine * sine)
        second[n] = radius * float32(2) * sine * cosine
        counter = np.add(counter, uint32(1))


@kernel
def normals(key: int, count: int) -> np.ndarray:
    out = np.empty(count + count % 2, float32)
    fill_normal(branch(key, -1), out)
    return out[:count]


@cache
def normal_table() -> np.ndarray:
    """The quantiles of a normal variable of variance ½, on a circle. They are so ordered that, within a stretch,
    neither the values nor their squares are correlated."""
    quantiles = np.array([NormalDist().inv_cdf((rank + 0.5) / TABLE) for rank in range(TABLE)])
    values = normals(0, TABLE).astype(float)
    for _ in range(12):  # a Newton step against both autocorrelations, and then back to the quantiles
        values -= _echo(values) / 2 + values * _echo(values**2 - 1) / 4
        values[values.argsort()] = quantiles
    return np.resize(values / np.sqrt(2 * values.var()), TABLE + STRETCH).astype(float32)


def _echo(values: np.ndarray) -> np.ndarray:
    """For each value on a circle, the sum of the others within a stretch, each times the correlation at its lag."""
    spectrum = np.fft.rfft(values)
    correlations = np.fft.irfft(abs(spectrum) ** 2) / (values @ values)
    correlations[0] = correlations[STRETCH : 1 - STRETCH] = 0
    return np.fft.irfft(np.fft.rfft(correlations) * spectrum)


@inline
def jitter(values: np.ndarray, start: int, end: int, spread: float32, table: np.ndarray, key: uint64) -> None:
    """Add normal noise between two flat indices, as the difference of two random stretches of `normal_table`.

    Stretches are independent, and the draws within one are uncorrelated. Box and Muller's method would cost more
    than all the rest of a small particle filter.
    """
    while start < end:
        bits, stop = branch(key, start), min(start + STRETCH, end)
        plus, minus = int64(bits & uint64(TABLE - 1)), int64(bits >> uint64(32) & uint64(TABLE - 1))
        while start < stop:
            width = stop - start
            draws = load(table, plus, SINGLES) - load(table, minus, SINGLES)
            if width >= SINGLES:  # a constant width needs no mask
                store(values, start, SINGLES, load(values, start, SINGLES) + spread * draws)
            else:
                store(values, start, width, load(values, start, width) + spread * draws)
            start, plus, minus = start + SINGLES, plus + SINGLES, minus + SINGLES
