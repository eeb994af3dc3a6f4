"""How to predict, and how sure to be, judged on a sample of the training rows as if each had been left out.

The solver fits the factor's kernel, whose decision function needs only the pivots. The exact kernel adds a term from
all support vectors, which is signal where the rank is low and the rows few, and noise otherwise. So a share of that
term is chosen, and none unless it is clearly worth its slower predictions.
"""

import math

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import exponentials
from shardfit.learners.svm.solver.linalg import solve_lower

_SHARES = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0)
_CLEAR_GAIN = 3.0  # in the log-likelihood of the sample
_GAIN_PER_DOUBLING = 0.01  # the share of the loss that twice as many vectors must save


def leave_one_out_values(factor: Array, point: Array, coefficients: Array, curvatures: Array, lower: Array) -> Array:
    """Estimate each row's decision value had it not been learned.

    The estimate is one Newton step of the problem without that row (Rad and Maleki, 2020).
    """
    leverages = np.square(solve_lower(lower, factor.T)).sum(axis=0)
    reach = np.minimum(
        leverages / np.maximum(1 - curvatures * leverages, 1e-9), leverages + np.square(factor[:, 1:]).sum(axis=1)
    )
    return np.asarray(factor @ point - coefficients * reach)


def fit_platt(values: Array, signs: Array, weights: Array) -> tuple[float, float, float]:
    """Fit log-odds to decision values by Newton's method. Return Platt's slope and offset, and the mean log loss."""
    weights = weights / weights.sum()
    positives = np.count_nonzero(signs > 0)
    targets = np.where(signs > 0, (positives + 1) / (positives + 2), 1 / (len(signs) - positives + 2))
    centre = weights @ values
    spread = math.sqrt(weights @ np.square(values - centre)) or 1.0
    inputs = np.column_stack([(values - centre) / spread, np.ones(len(values))])
    line = np.zeros(2)

    def loss(line: Array) -> float:
        odds = inputs @ line
        return float(weights @ (np.logaddexp(0, odds) - targets * odds))

    for _ in range(50):
        probabilities = 1 / (1 + exponentials(-(inputs @ line)))
        curvature = inputs.T @ (inputs * (weights * probabilities * (1 - probabilities))[:, None]) + 1e-12 * np.eye(2)
        step = np.linalg.solve(curvature, inputs.T @ (weights * (targets - probabilities)))
        while loss(line + step) > loss(line) and np.abs(step).max() > 1e-10:
            step /= 2
        line = line + step
        if np.abs(step).max() < 1e-8:
            break
    return float(line[0] / spread), float(line[1] - line[0] * centre / spread), loss(line)


def calibrate(values: Array, signs: Array, weights: Array) -> tuple[float, float]:
    """Return Platt's slope and offset. A negative slope would reverse the ranking, so 0 is used in its place."""
    slope, offset, _ = fit_platt(values, signs, weights)
    return (slope, offset) if slope > 0 else (0.0, fit_platt(0 * values, signs, weights)[1])


def choose_share(
    left_out: Array, exact_terms: Array, signs: Array, weights: Array, growth: float
) -> tuple[float, list[float]]:
    """Return the share of the exact term to use, and how far it shifts each intercept.

    The first three arrays are float64[margins, rows]. `growth` is how many times as many vectors the model would have.
    """
    fits = {
        share: [fit_platt(*one, weights) for one in zip(left_out + share * exact_terms, signs, strict=True)]
        for share in _SHARES
    }
    losses = {share: sum(loss for _, _, loss in own) for share, own in fits.items()}
    usable = [share for share in _SHARES if all(slope > 0 for slope, _, _ in fits[share])]
    best = min(usable, key=losses.__getitem__, default=0.0)
    rows = weights.sum() ** 2 / (weights @ weights)
    if losses[0.0] - losses[best] < max(_CLEAR_GAIN / rows, _GAIN_PER_DOUBLING * math.log2(growth) * losses[0.0]):
        return 0.0, [0.0] * len(signs)
    return best, [offset / slope for slope, offset, _ in fits[best]]
