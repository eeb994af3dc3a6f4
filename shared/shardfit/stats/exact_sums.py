"""Adding floats with no rounding, so that the order of rows and shards changes no bit.

`ExactSum` itself is in `results`, which must import without numba.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import bits_of, kernel
from shardfit.stats.results import SUM_LIMBS, ExactSum

_LOW_32 = (1 << 32) - 1


def exact_sum(terms: Array) -> ExactSum:
    """Return the sum of fewer than 2^30 finite float64 terms."""
    limbs = np.zeros(SUM_LIMBS, np.int64)
    _add_to_limbs(np.require(terms, np.float64, ["C", "W"]), limbs)
    return ExactSum(limbs=limbs)


@kernel
def _add_to_limbs(terms: Array, limbs: Array) -> None:
    """Add each term to the output `limbs`. A term's 53-bit mantissa spans at most three limbs of 32 bits."""
    for index in range(terms.size):
        bits = bits_of(terms[index])
        exponent = (bits >> 52) & 0x7FF
        mantissa = (bits & ((1 << 52) - 1)) | (min(exponent, 1) << 52)
        position = max(exponent, 1) - 1
        limb, shift = position >> 5, position & 31
        sign = 1 | (bits >> 63)
        above = mantissa >> (32 - shift)
        limbs[limb] += sign * (((mantissa & _LOW_32) << shift) & _LOW_32)
        limbs[limb + 1] += sign * (above & _LOW_32)
        limbs[limb + 2] += sign * (above >> 32)
    for limb in range(limbs.size - 1):  # carry, which leaves room to add other shards' limbs
        limbs[limb + 1] += limbs[limb] >> 32
        limbs[limb] &= _LOW_32
