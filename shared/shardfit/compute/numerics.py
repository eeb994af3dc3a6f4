"""Arithmetic whose result depends neither on the order of rows nor on the platform's maths library."""

import hashlib
import math
from functools import lru_cache

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import bits_of, float_of, inlined, kernel, lean_kernel, signed, unsigned

_LOW_53 = (1 << 53) - 1
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the mantissa's low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SOFTMAX_ROWS = 256
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(12))
_ATANH_TERMS = tuple(1 / power for power in range(1, 24, 2))


def fixed_point_exponent(bound: float) -> int:
    """Return the e for which terms whose magnitudes add up to `bound` fit int64 after scaling by 2^e.

    A quarter of the range is used. The rest absorbs rounding, in the terms and in the bound.
    """
    return min(61 - math.frexp(bound)[1], 900)


@lru_cache(maxsize=8)
def unit_weights(count: int) -> Array:
    """Return float64[count] of ones, which must not be changed.

    Shards share the array, so that unweighted rows cost no memory.
    """
    return np.ones(count)


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a seed for one purpose, whose draws are independent of those for other purposes."""
    return int.from_bytes(hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest(), signed=True)


def mix(keys: Array | int, ids: Array | int) -> Array:
    """Return an int64 hash of each key and id, broadcast together. Hashes stand in for a random generator."""
    keys, ids = (np.array(one, np.int64, order="C", ndmin=1) for one in np.broadcast_arrays(keys, ids))
    with np.errstate(over="ignore"):
        _mix_all(keys.reshape(-1), ids.reshape(-1))
    return keys


@inlined
def mix_one(key: int, number: int) -> int:
    """Hash a key and a number with SplitMix64's finaliser."""
    mixed = unsigned(signed(key)) + (unsigned(signed(number)) + unsigned(1)) * unsigned(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return signed(mixed ^ (mixed >> unsigned(31)))


@kernel
def _mix_all(keys: Array, ids: Array) -> None:
    for at in range(keys.size):
        keys[at] = mix_one(keys[at], ids[at])


def hash_to_unit(keys: Array | int, ids: Array) -> Array:
    """Return a uniform float64 in [0, 1) for each id, which depends only on the id and its key."""
    units: Array = (mix(keys, ids) & _LOW_53) * 2.0**-53
    return units


@inlined
def unit_of(hashed: int) -> float:
    """Turn a hash into a uniform number in [0, 1)."""
    return (hashed & _LOW_53) * 2.0**-53


@inlined
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Evaluate a polynomial of degree 11 by Estrin's scheme, whose short dependency chains suit vector units."""
    x2 = x * x
    x4 = x2 * x2
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * x2
    return low + (middle + high * x4) * x4


@inlined
def exp_neg(distance: float) -> float:
    """Return exp(-distance) for a distance of 0 or more, to 1e-14. Unlike a call of libm, it vectorises."""
    power = -min(distance, 700.0)
    shifted = power * 1.4426950408889634 + _ROUNDER
    twos = shifted - _ROUNDER
    rest = power - twos * _LN2_HIGH - twos * _LN2_LOW
    series = _polynomial(_EXP_TERMS, rest)
    return series * float_of(((bits_of(shifted) + 1023) & 0x7FF) << 52)


@inlined
def exp(power: float) -> float:
    """Return exp(power), with the power clipped to ±240 so that weighted sums of its squares stay finite."""
    decayed = exp_neg(min(abs(power), 240.0))
    return decayed if power < 0 else 1.0 / decayed


@inlined
def log(number: float) -> float:
    """Return the natural logarithm of a positive, normal number, to 1e-15."""
    twos = (bits_of(number * 1.4142135623730951) >> 52) - 1023
    rest = float_of(bits_of(number) - (twos << 52))
    ratio = (rest - 1.0) / (rest + 1.0)
    return 2.0 * ratio * _polynomial(_ATANH_TERMS, ratio * ratio) + twos * _LN2_LOW + twos * _LN2_HIGH


@inlined
def log_loss(margin: float, target: float, decayed: float) -> float:
    """Return the logistic loss of a 0 or 1 target, to 1e-12, given `decayed = exp_neg(abs(margin))`."""
    ratio = decayed / (2.0 + decayed)
    series = _polynomial(_ATANH_TERMS, ratio * ratio)
    return 2.0 * ratio * series + max(margin * (1.0 - 2.0 * target), 0.0)


@kernel
def exponentials(powers: Array) -> Array:
    """Apply `exp` to each element of a float64 vector."""
    results = np.empty(powers.size)
    for row in range(powers.size):
        results[row] = exp(powers[row])
    return results


@kernel
def logarithms(numbers: Array) -> Array:
    """Apply `log` to each element of a float64 vector."""
    results = np.empty(numbers.size)
    for row in range(numbers.size):
        results[row] = log(numbers[row])
    return results


def softmax(margins: Array) -> Array:
    """Turn float64[classes, rows] of margins into probabilities of the same shape."""
    probabilities = np.empty(margins.shape)
    _softmax(frozen(margins), probabilities, np.empty(_SOFTMAX_ROWS), np.empty(_SOFTMAX_ROWS))
    return probabilities


@lean_kernel
def _softmax(margins: Array, probabilities: Array, tops: Array, totals: Array) -> None:
    """Fill the output `probabilities`. `tops` and `totals` are scratch space for a block of rows.

    The innermost loops run along the rows, so that they vectorise.
    """
    classes, rows = margins.shape
    for start in range(0, rows, _SOFTMAX_ROWS):
        size = min(_SOFTMAX_ROWS, rows - start)
        for at in range(size):
            tops[at] = margins[0, unsigned(start + at)]
            totals[at] = 0.0
        for k in range(classes):
            for at in range(size):
                tops[at] = max(tops[at], margins[k, unsigned(start + at)])
        for k in range(classes):
            for at in range(size):
                odds = exp_neg(tops[at] - margins[k, unsigned(start + at)])
                probabilities[k, unsigned(start + at)] = odds
                totals[at] += odds
        for k in range(classes):
            for at in range(size):
                probabilities[k, unsigned(start + at)] /= totals[at]
