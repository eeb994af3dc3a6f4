"""Gradients and hessians as integers, which add exactly in any order.

A scale follows from the size of the gradients that it is for, and from nothing earlier. So a model that goes on
from a saved one rounds as an unbroken one would.
"""

import math
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import bits_of, float_of, inlined, lean_kernel, unsigned
from shardfit.compute.numerics import fixed_point_exponent
from shardfit.learners.trees.statistics import GradientSizes
from shardfit.learners.trees.steps import Scales

# A code is a tree, then a bit that is 1 for hessians, then a float's exponent and the first two bits of its mantissa.
_MANTISSA_BITS = 2
_SIZE_BITS = 11 + _MANTISSA_BITS
_SIZES = 1 << _SIZE_BITS
_DROPPED_BITS = 52 - _MANTISSA_BITS

_LANES = 4  # of counters, since rows in a run often have one size, and would each wait for the one before

# Adding these rounds to a multiple of 2^31 or of 1, which lands in the mantissa's low bits.
_HIGH_ROUNDER, _LOW_ROUNDER = 1.5 * 2.0**83, 1.5 * 2.0**52

_SLACK_BITS = 3  # scales move in steps of this many bits, so that the previous trees' nearly always serves


class SizeBounds(NamedTuple):
    """Upper bounds on sums over all rows and trees, each at most twice the truth, or four times for squares."""

    gradient: float
    hessian: float
    squared_gradient: float

    @classmethod
    def of(cls, sizes: GradientSizes) -> "SizeBounds":
        above = (sizes.codes % _SIZES >> _MANTISSA_BITS) - 1022  # the power of two just above a float of each exponent
        is_hessian = sizes.codes & _SIZES > 0
        terms = np.ldexp(sizes.counts, above)
        squares = np.ldexp(sizes.counts, np.minimum(2 * above, 960))
        parts = terms[~is_hessian], terms[is_hessian], squares[~is_hessian]
        return cls(*(math.fsum(part.tolist()) for part in parts))

    def choose_scales(self, headroom: float) -> Scales:
        """Return scales at which no sum can overflow, even if each row counts `headroom` times."""
        exponents = (fixed_point_exponent(headroom * bound) for bound in (self.gradient, self.hessian))
        gradient, hessian = (exponent - exponent % _SLACK_BITS for exponent in exponents)
        return Scales(gradient=gradient, hessian=hessian)

    def estimate_noise(self) -> float:
        """Return what a split gains on average by chance: roughly, the sum of squared gradients over the hessians'."""
        # A float lies below its next power of two by 0.72 on average, and its square by 0.54.
        return 0.75 * self.squared_gradient / self.hessian


def count_sizes(grad_hess: Array) -> GradientSizes:
    """Count float64[trees, rows, 2] of gradients and hessians by their size."""
    trees, n_rows, _ = grad_hess.shape
    found = np.empty((2, 2 * trees * min(n_rows, _SIZES)), np.int64)
    n_found = _count_sizes(grad_hess.reshape(trees, -1), np.zeros(2 * _SIZES * _LANES, np.int32), found)
    return GradientSizes.of_arrays(*found[:, :n_found].copy())


def sizes_of_tree(sizes: GradientSizes, tree: int, of_hessians: bool) -> tuple[Array, Array]:
    """Return the sizes that one tree's gradients or hessians have, ascending and to within 12%, and their counts."""
    first = (2 * tree + of_hessians) * _SIZES
    own = slice(*sizes.codes.searchsorted([first, first + _SIZES]))
    middles = (2 * (sizes.codes[own] - first) + 1) << (_DROPPED_BITS - 1)
    return middles.view(np.float64), sizes.counts[own]


def round_in_place(grad_hess: Array, scales: Scales) -> Array:
    """Scale and round gradients and hessians, float64[trees, rows, 2]. Return them as int64[trees, 2 * rows]."""
    fixed = grad_hess.view(np.int64).reshape(len(grad_hess), -1)
    _round_to_integers(fixed.reshape(-1), *scales.factors)
    add_counts(fixed, scales.count_bits)
    return fixed


def add_counts(fixed: Array, count_bits: int) -> None:
    """Round away the low bits of the hessians in int64[trees, 2 * rows], and set them to the number 1.

    Those bits of any sum then count its rows, so that histograms need no third number.
    """
    if count_bits:
        fixed[:, 1::2] = (fixed[:, 1::2] + (1 << count_bits - 1) >> count_bits << count_bits) + 1


@inlined
def round_gradient(scaled: float) -> int:
    return _nearest_integer(min(max(scaled, -(2.0**62)), 2.0**62))


@inlined
def round_hessian(scaled: float) -> int:
    """Round to at least 1, so that a bin is empty exactly when its hessian is 0, and no leaf divides by 0."""
    return _nearest_integer(min(max(scaled, 1.0), 2.0**62))


@inlined
def _nearest_integer(number: float) -> int:
    """Round a number within ±2^62 in two halves, since most CPUs have no vector instruction that converts to int64."""
    high = number + _HIGH_ROUNDER
    low = (number - (high - _HIGH_ROUNDER)) + _LOW_ROUNDER
    return ((bits_of(high) - bits_of(_HIGH_ROUNDER)) << 31) + (bits_of(low) - bits_of(_LOW_ROUNDER))


@lean_kernel
def _count_sizes(grad_hess: Array, counts: Array, found: Array) -> int:
    """Write the codes that occur, and their counts, to the two rows of `found`. Return how many there are."""
    n_found = 0
    for tree in range(len(grad_hess)):
        pairs = grad_hess[tree]
        for row in range(pairs.size // 2):
            gradient = (bits_of(pairs[unsigned(2 * row)]) >> _DROPPED_BITS) & (_SIZES - 1)
            hessian = (bits_of(pairs[unsigned(2 * row + 1)]) >> _DROPPED_BITS) & (_SIZES - 1)
            lane = row & (_LANES - 1)
            counts[unsigned(gradient * _LANES + lane)] += 1
            counts[unsigned((_SIZES + hessian) * _LANES + lane)] += 1
        for code in range(2 * _SIZES):
            count = 0
            for lane in range(_LANES):
                count += counts[unsigned(code * _LANES + lane)]
                counts[unsigned(code * _LANES + lane)] = 0
            if count:
                found[0, n_found], found[1, n_found] = tree * 2 * _SIZES + code, count
                n_found += 1
    return n_found


@lean_kernel
def _round_to_integers(grad_hess: Array, gradient_scale: float, hessian_scale: float) -> None:
    """Replace each float with its scaled integer. `grad_hess` is an int64 view of the floats."""
    for row in range(grad_hess.size // 2):
        gradient = float_of(grad_hess[unsigned(2 * row)]) * gradient_scale
        hessian = float_of(grad_hess[unsigned(2 * row + 1)]) * hessian_scale
        grad_hess[unsigned(2 * row)], grad_hess[unsigned(2 * row + 1)] = (
            round_gradient(gradient),
            round_hessian(hessian),
        )
