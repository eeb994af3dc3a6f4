"""Adding floats with no rounding, so that the order of rows and shards changes no bit.

`ExactSum` itself is in `results`, which must import without numba.

Terms are added a block at a time. A pass over the block rounds each term to a multiple of one unit, which is about
2^-51 of the largest term, and adds those multiples as integers. What rounding left of each term is itself a float, so
the next pass does the same to those remainders with a unit that is 2^51 times smaller, until all are 0. In decimal,
with three digits in place of 51 bits:

    terms       31.416    0.27182      unit 0.1         314 + 3
    remainders   0.016   -0.02818      unit 0.0001      160 - 282
    remainders   0        0.00002      unit 0.0000001   0 + 200

Every pass vectorises, and two are enough unless the block's terms differ by a factor of more than 2^48.
"""

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import bits_of, float_of, lean_kernel, unsigned
from shardfit.stats.results import SUM_LIMBS, ExactSum

_BLOCK_TERMS = 1024  # their multiples of the unit fit int64 when added, and they fit the first-level cache
_LOW_32 = (1 << 32) - 1
_MAGNITUDE = (1 << 63) - 1  # a float's bits without its sign, which are in the same order as magnitudes
_HUGE = 2044 << 52  # the bits of 2^1021, from which on the number that rounds a term would overflow


def exact_sum(terms: Array) -> ExactSum:
    """Return the sum of finite float64 terms."""
    return ExactSum.of_limbs(exact_limbs(np.asarray(terms, np.float64)[None])[0])


def exact_limbs(terms: Array) -> Array:
    """Return int64[sums, SUM_LIMBS]: the limbs of the sum of each row of `terms`, which is float64[sums, terms].

    A block adds less than 2^34 to a limb, so the limbs of 2^39 terms can be added with no carry.
    """
    limbs = np.zeros((len(terms), SUM_LIMBS), np.int64)
    if _add_to_limbs(frozen(terms), limbs, np.empty(_BLOCK_TERMS)):
        return limbs
    # Add the huge terms apart, divided by 2^32, and move their sum up by one limb.
    bits = terms.view(np.int64)
    is_huge = bits & _MAGNITUDE >= _HUGE
    limbs = exact_limbs(np.where(is_huge, 0.0, terms))
    limbs[:, 1:] += exact_limbs(np.where(is_huge, bits - (32 << 52), 0).view(np.float64))[:, :-1]
    return limbs


@lean_kernel
def _add_to_limbs(terms: Array, limbs: Array, remainders: Array) -> bool:
    """Add each row of `terms` to that of the output `limbs`. Return False, with the work unfinished, at a huge term.

    `remainders` is float64[_BLOCK_TERMS] of scratch space.
    """
    for which in range(terms.shape[0]):
        start = 0
        while start < terms.shape[1]:
            size = min(_BLOCK_TERMS, terms.shape[1] - start)
            largest = 0
            for at in range(size):
                term = terms[which, unsigned(start + at)]
                remainders[at] = term
                largest = max(largest, bits_of(term) & _MAGNITUDE)
            if largest >= _HUGE:
                return False
            exponent = (largest >> 52) + 2
            bits_left = largest
            while bits_left & _MAGNITUDE:
                # The unit is 2^(exponent - 1075). Adding `rounder` leaves a term's multiple of it in the low bits.
                rounder_bits = (exponent << 52) | (1 << 51)
                rounder = float_of(rounder_bits)
                units = 0
                bits_left = 0
                for at in range(size):
                    shifted = remainders[at] + rounder
                    units += bits_of(shifted) - rounder_bits
                    remainder = remainders[at] - (shifted - rounder)
                    remainders[at] = remainder
                    bits_left |= bits_of(remainder)
                limb = (exponent - 1) >> 5
                shift = (exponent - 1) & 31
                above = units >> (32 - shift)
                limbs[which, limb] += ((units & _LOW_32) << shift) & _LOW_32
                limbs[which, limb + 1] += above & _LOW_32
                limbs[which, limb + 2] += above >> 32
                exponent = max(exponent - 51, 1)  # at 1 the unit is the smallest float, which leaves no remainder
            start += size
    return True
