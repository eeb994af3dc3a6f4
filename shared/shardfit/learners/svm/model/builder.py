"""From the solved margins to a model, whose form and calibration are chosen on a sample of the training rows."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.plan import Plan
from shardfit.learners.svm.kernels import Vectors, diagonal
from shardfit.learners.svm.model import calibration
from shardfit.learners.svm.model.parameters import SvmParameters
from shardfit.learners.svm.model.predictor import signs_for
from shardfit.learners.svm.settings import SvmSettings
from shardfit.learners.svm.solver.cholesky import all_pivots, factor_rows, vectors_in
from shardfit.learners.svm.solver.ipm_rows import smoothed_curvatures
from shardfit.learners.svm.solver.linalg import solve_upper
from shardfit.learners.svm.steps import TARGET, WEIGHT, SavedSvm, SolvedMargin
from shardfit.messages.rows import SampleBatch, as_numbers
from shardfit.messages.sparse import join_sparse

_LEAST_SPREAD = 1e-6  # of decision values, where the margin is 2 wide


class SvmBuilder:
    """Holds the sample and its rows of the factor."""

    def __init__(self, plan: Plan, settings: SvmSettings, saved: SavedSvm) -> None:
        assert saved.sample
        assert saved.kernel
        self.sample_vectors = vectors_in(saved.sample)
        self._settings = settings
        vectors = Vectors.of(self.sample_vectors, saved.kernel)
        targets = as_numbers(saved.sample.columns[TARGET])
        factor = factor_rows(vectors, saved.blocks, saved.kernel)
        classes = targets.astype(np.intp)
        self._factor = np.column_stack([np.ones(len(factor)), factor])
        self._residuals = diagonal(vectors, saved.kernel) - np.square(factor).sum(axis=1)
        self._signs = signs_for(targets, plan.task.margins)
        weights = as_numbers(saved.sample.columns[WEIGHT])
        self._bounds = plan.params["C"] * weights
        self._weights = weights / np.take(saved.rates, classes)
        self._class_weights = np.take(plan.class_weights, classes) if plan.class_weights else 1.0

    def solved_margin(self, margin: int, point: Array, coefficients: Array, lower: Array | None) -> SolvedMargin:
        """Return a margin's solution with the sample's leave-one-out values.

        `lower` is the Cholesky factor of the curvature at the solution. Without it, the plain decision values stand in.
        """
        values = self._factor @ point
        if lower is not None:
            curvatures = smoothed_curvatures(1 - self._signs[margin] * values, self._bounds)
            values = calibration.leave_one_out_values(self._factor, point, coefficients, curvatures, lower)
        return SolvedMargin(point=point, left_out=values, coefficients=coefficients)

    def choose_share(self, solved: list[SolvedMargin], exact: Array, growth: float) -> tuple[float, list[float]]:
        """Return the exact kernel's share, and each intercept's shift. See `calibration.choose_share`."""
        left_out = np.array([one.left_out for one in solved])
        return calibration.choose_share(left_out, self._exact_terms(solved, exact), self._signs, self._weights, growth)

    def agrees_with_exact(self, solved: list[SolvedMargin], exact: Array) -> bool:
        """Return whether the factor gives the sample the same decision values as the exact kernel."""
        return bool(np.abs(exact - [self._factor[:, 1:] @ one.point[1:] for one in solved]).max() < 1e-3)

    def is_constant(self, saved: SavedSvm) -> bool:
        """Return whether each margin gives all of the sample's rows the same decision value."""
        values = np.array([self._factor @ one.point for one in saved.solved])
        if saved.exact is not None:
            values = (1 - saved.exact_share) * values + saved.exact_share * saved.exact
        return bool(np.ptp(values, axis=1).max() < _LEAST_SPREAD)

    def build(self, saved: SavedSvm, support: SampleBatch | None) -> SvmParameters:
        """Return the parameters, whose vectors are the pivots, the support vectors, or both."""
        assert saved.kernel
        assert saved.coding
        share = saved.exact_share if support else 0.0
        points = np.array([one.point for one in saved.solved])
        pivots, lower = all_pivots(saved.blocks)
        parts = [(pivots, (1 - share) * solve_upper(lower, points[:, 1:].T))] if share < 1 else []
        if support:
            by_margin = [as_numbers(support.columns[str(margin)]) for margin in range(len(points))]
            parts.append((vectors_in(support), share * np.column_stack(by_margin)))
        shifts = np.array(saved.shifts or [0.0] * len(points))
        return SvmParameters(
            kernel=saved.kernel,
            coding=saved.coding,
            vectors=join_sparse([vectors for vectors, _ in parts]),
            coefficients=np.vstack([coefficients for _, coefficients in parts]).ravel(),
            intercepts=points[:, 0] + shifts,
            calibration=self._calibrate(saved, shifts) if self._settings.probability else [],
            rank=len(pivots),
            exact_share=share,
        )

    def _exact_terms(self, solved: list[SolvedMargin], exact: Array) -> Array:
        """Return float64[margins, rows]: what the exact kernel adds to each row's value, less the row's own term."""
        own = [self._factor[:, 1:] @ one.point[1:] + one.coefficients * self._residuals for one in solved]
        return np.asarray(exact - np.array(own))

    def _calibrate(self, saved: SavedSvm, shifts: Array) -> list[tuple[float, float]]:
        """Return each margin's slope and offset, fitted to the classes as they occur, without their class weights."""
        values = np.array([one.left_out for one in saved.solved]) + shifts[:, None]
        if saved.exact is not None:
            values += saved.exact_share * self._exact_terms(saved.solved, saved.exact)
        weights = self._weights / self._class_weights
        return [calibration.calibrate(own, signs, weights) for own, signs in zip(values, self._signs, strict=True)]
