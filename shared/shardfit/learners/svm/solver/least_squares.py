"""Ridge regression on the factor's columns, which is a least-squares SVM (Suykens and Vandewalle, 1999)."""

import numpy as np

from shardfit.compute.arrays import Array

LARGEST_C = 1000.0
_TRIED_CS = [step * decade for decade in (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0) for step in (1.0, 1.8, 3.2, 5.6)]
_DEGREE_COST = 1.2  # plain generalised cross-validation, with 1, now and then smooths far too little


def solve(gram: Array, squares: float, rows: int, c: float | None) -> tuple[Array, float]:
    """Return float64[1 + rank, margins] of intercepts and then weights, and the C that was used.

    They minimise the squared weights plus C times the rows' weighted squared errors. `gram` is from `weighted_gram`, of
    a column of ones and the factor, with a side for each margin. `squares` is the weighted sum of squared targets.
    Without `c`, the one that is best by generalised cross-validation is used.
    """
    width = gram.shape[1]
    weight, means, sides = gram[0, 0], gram[0, 1:] / gram[0, 0], gram[width:].T
    sizes, axes = np.linalg.eigh(gram[1:width, 1:] - weight * np.outer(means, means))
    sizes = sizes.clip(0)
    along = axes.T @ (sides[1:] - np.outer(means, sides[0]))
    unexplained = squares - np.square(sides[0]).sum() / weight

    def estimate_error(c: float) -> float:
        residual = unexplained - (np.square(along).sum(axis=1) * (sizes + 2 / c) / np.square(sizes + 1 / c)).sum()
        spare_rows = rows - 1 - _DEGREE_COST * (sizes / (sizes + 1 / c)).sum()
        return float(max(residual, 0) / spare_rows**2) if spare_rows > 0 else np.inf

    c = c or min((tried * rows / float(weight) for tried in [*_TRIED_CS, LARGEST_C]), key=estimate_error)
    weights = axes @ (along / (sizes + 1 / c)[:, None])
    return np.vstack([sides[0] / weight - means @ weights, weights]), c
