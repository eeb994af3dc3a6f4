"""Gradients and hessians as integers, which add exactly in any order.

A scale follows from the size of the gradients that it is for, and from nothing earlier. So a model that goes on
from a saved one rounds as an unbroken one would.
"""

import math

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import bits_of, float_of, kernel, unsigned
from shardfit.compute.numerics import fixed_point_exponent
from shardfit.learners.trees.steps import Scales
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import ExactSum, MetricSums

_EXPONENTS = 2048
_SLACK_BITS = 3  # scales move in steps of this many bits, so that the previous trees' nearly always serves


def quantize_gradients(grad_hess: Array, scales: Scales) -> dict[str, ExactSum]:
    """Scale and round float64[..., 2] of gradients and hessians to int64, in place.

    Return upper bounds on the sums of the floats' magnitudes and of the squared gradients. They hold whether or not the
    scales fit.
    """
    counts = np.zeros((2, _EXPONENTS), np.int64)
    flat = grad_hess.reshape(-1)
    _count_exponents(flat, counts)
    _round_to_integers(flat.view(np.int64), math.ldexp(1.0, scales.gradient), math.ldexp(1.0, scales.hessian))
    present = (counts[0] + counts[1]).nonzero()[0]
    counts = counts[:, present]
    above = present - 1022  # the power of two just above a float of each exponent
    return {
        "gradient": exact_sum(np.ldexp(counts[0], above)),
        "hessian": exact_sum(np.ldexp(counts[1], above)),
        "squared_gradient": exact_sum(np.ldexp(counts[0], np.clip(2 * above, -1100, 960))),
    }


def choose_scales(metric_sums: MetricSums, headroom: float) -> Scales:
    """Return scales at which no sum can overflow, even if each row counts `headroom` times."""
    exponents = (fixed_point_exponent(headroom * float(metric_sums.errors[name])) for name in ("gradient", "hessian"))
    gradient, hessian = (exponent - exponent % _SLACK_BITS for exponent in exponents)
    return Scales(gradient=gradient, hessian=hessian)


def estimate_noise(metric_sums: MetricSums) -> float:
    """Return what a split gains on average by chance: roughly, the sum of squared gradients over that of hessians."""
    # A float lies below its next power of two by 0.72 on average, and its square by 0.54.
    return 0.75 * float(metric_sums.errors["squared_gradient"]) / float(metric_sums.errors["hessian"])


@kernel
def _count_exponents(grad_hess: Array, counts: Array) -> None:
    """Count the gradients and the hessians by their float64 exponent, into int64[2, _EXPONENTS]."""
    for row in range(grad_hess.size // 2):
        counts[0, unsigned((bits_of(grad_hess[unsigned(2 * row)]) >> 52) & 0x7FF)] += 1
        counts[1, unsigned((bits_of(grad_hess[unsigned(2 * row + 1)]) >> 52) & 0x7FF)] += 1


@kernel
def _round_to_integers(grad_hess: Array, gradient_scale: float, hessian_scale: float) -> None:
    """Replace each float with its scaled integer. `grad_hess` is an int64 view of the floats."""
    for row in range(grad_hess.size // 2):
        gradient = float_of(grad_hess[unsigned(2 * row)]) * gradient_scale
        hessian = float_of(grad_hess[unsigned(2 * row + 1)]) * hessian_scale
        grad_hess[unsigned(2 * row)] = np.int64(np.rint(min(max(gradient, -(2.0**62)), 2.0**62)))
        # At least 1, so a bin is empty exactly when its hessian is 0, and no leaf divides by 0.
        grad_hess[unsigned(2 * row + 1)] = np.int64(np.rint(min(max(hessian, 1.0), 2.0**62)))
