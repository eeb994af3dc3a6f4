"""The shard half of the SVM. A shard keeps its vectors, its rows of the factor, and their variables."""

from collections.abc import Callable, Sequence
from threading import Lock

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import derive_seed, hash_to_unit, logarithms
from shardfit.compute.threads import in_parallel
from shardfit.errors import RowError
from shardfit.learners.examples import select_examples
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.label_stats import count_examples, draw_sample, in_role
from shardfit.learners.metrics.evaluator import MetricEvaluator
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.svm.features import code_rows
from shardfit.learners.svm.kernels import Vectors, blocks_of, diagonal, kernel_matrix, weighted_kernel_sums
from shardfit.learners.svm.model.parameters import Kernel, SvmCoding
from shardfit.learners.svm.model.predictor import SvmPredictor, signs_for
from shardfit.learners.svm.solver.cholesky import ROUNDING, first_drawn
from shardfit.learners.svm.solver.ipm_rows import InteriorPointRows
from shardfit.learners.svm.solver.linalg import one_blas_thread, solve_lower, weighted_gram
from shardfit.learners.svm.steps import (
    KEY,
    TARGET,
    WEIGHT,
    ClassCounts,
    CorrectorSide,
    ExactValues,
    Gram,
    Pivots,
    ResidualTrace,
    SolverTerms,
    Steepness,
    SupportSize,
    SvmStep,
    ValueMoments,
)
from shardfit.messages.rows import Column, NumberColumn, SampleBatch
from shardfit.messages.sparse import FEATURES, SparseColumn
from shardfit.stats.results import WorkerResult, combine

_LARGEST_KERNEL = 1e60


class SvmShard:
    """One shard's state. From `survey` to `finish`, each method answers the step of its name."""

    _kernel: Kernel
    _vectors: Vectors
    _factor: Array  # float64[rows, 1 + rank]: a column of ones for the intercept, then the factor's columns so far
    _residuals: Array  # float64[rows]: how much of each row's kernel with itself the factor lacks
    _solver: InteriorPointRows
    _sampled: Array  # positions of the rows that are in the sample on which the model is judged

    def __init__(self, plan: Plan, number: int, shard: ShardRange, read: ShardReader, keep: StoreArrays) -> None:
        self.role = shard.role
        self._plan = plan
        self._number = number
        self._read = read
        self._keep = keep
        self._examples = select_examples(read(plan.example_columns), plan, shard.role)
        self._row_ids = np.arange(shard.start, shard.stop)[self._examples.kept]
        self._strata = (self._examples.targets * bool(plan.task.classes)).astype(np.intp)
        self._rows: SparseColumn | None = None
        self.rewind()

    def rewind(self) -> None:
        """Forget the factor and the solutions. The job chooses the same coding again, so the coded rows stay."""
        self._rank = self._blocks = 0
        self._coefficients: list[Array] = []

    def apply(self, step: SvmStep) -> None:
        if step.coding:
            self._code(step.coding, step.rates)
        if self.role == "validation":
            return
        with one_blas_thread():
            if step.kernel:
                self._begin_factor(step.kernel)
            if step.pivots:
                self._extend_factor(step.pivots)
            if step.begins is not None:
                self._begin_margin(step.begins)
            elif step.asks == "system":
                self._solver.advance(step.length)
            elif step.asks == "predict" and step.direction is not None:
                self._solver.predict(step.direction)
            elif step.asks == "correct" and step.direction is not None:
                self._solver.correct(step.direction, step.target)
            elif step.asks == "curvature":
                self._coefficients.append(self._solver.coefficients)

    def survey(self, step: SvmStep) -> WorkerResult:
        plan = self._plan
        result = in_role(self.role, count_examples(self._examples, self._plan))
        if self.role == "train":
            classes = np.bincount(self._strata, minlength=len(plan.task.classes) or 1)
            result.add(ClassCounts.of_shard(self._number, classes))
            if step.rates:
                drawn = draw_sample(plan, self._row_ids, step.rates[0])
                if len(drawn):
                    result.sample = self._read([one.name for one in plan.task.features if one.kind != "text"], drawn)
        return result

    def sizes(self, step: SvmStep) -> WorkerResult:
        assert self._rows is not None
        values = self._rows.values
        result = WorkerResult.of(ValueMoments.of_shard(self._number, [values.sum(), np.square(values).sum()]))
        result.sample = self._rows_to_send(
            self._sampled, {TARGET: self._examples.targets, WEIGHT: self._examples.weights}
        )
        return result

    def pivots(self, step: SvmStep) -> WorkerResult:
        """Return the residual trace, and the rows with the smallest random keys.

        The smallest keys of all shards are a draw without replacement, in proportion to each row's residual.
        """
        draws = 1 - hash_to_unit(derive_seed(self._plan.params["seed"], "pivots", self._blocks), self._row_ids)
        open_rows = np.flatnonzero(self._residuals)
        keys = np.zeros(len(draws))
        keys[open_rows] = -logarithms(draws[open_rows]) / self._residuals[open_rows]
        result = WorkerResult.of(ResidualTrace.of_shard(self._number, [self._residuals.sum()]))
        result.sample = self._rows_to_send(
            open_rows[np.argsort(keys[open_rows], kind="stable")[: step.candidates]], {KEY: keys}
        )
        return result

    def normal(self, step: SvmStep) -> WorkerResult:
        """Return the Gram matrix with a right-hand side for each margin, and the sum of the squared targets."""
        task, weights = self._plan.task, self._examples.weights
        labels = self._examples.targets
        targets = signs_for(labels, task.margins) if task.classes else labels[None] - step.centre
        gram = weighted_gram(self._factor[:, : 1 + self._rank], weights, [*(weights * targets)])
        squares = (weights * targets * targets).sum()
        return WorkerResult.of(Gram.of_shard(self._number, gram), SolverTerms.of_shard(self._number, [squares]))

    def system(self, step: SvmStep) -> WorkerResult:
        gram, terms = self._solver.system()
        return WorkerResult.of(Gram.of_shard(self._number, gram), SolverTerms.of_shard(self._number, terms))

    def predict(self, step: SvmStep) -> WorkerResult:
        side, terms = self._solver.correction()
        result = self.correct(step)
        result.add(CorrectorSide.of_shard(self._number, side), SolverTerms.of_shard(self._number, terms))
        return result

    def correct(self, step: SvmStep) -> WorkerResult:
        return WorkerResult.of(Steepness(values=np.array([self._solver.steepness()])))

    def curvature(self, step: SvmStep) -> WorkerResult:
        result = WorkerResult.of(Gram.of_shard(self._number, self._solver.curvature()), self._measure_support())
        result.sample = self._rows_to_send(self._sampled, {KEY: self._coefficients[-1]}, with_vectors=False)
        return result

    def exact(self, step: SvmStep) -> WorkerResult:
        assert step.sample is not None
        support = self._support()
        blocks = blocks_of(self._vectors.rows().take(support), self._kernel)
        coefficients = np.column_stack(self._coefficients)[support]
        exact = weighted_kernel_sums(Vectors.of(step.sample, self._kernel), blocks, coefficients, self._kernel)
        return WorkerResult.of(ExactValues.of_shard(self._number, exact), self._measure_support())

    def vectors(self, step: SvmStep) -> WorkerResult:
        by_margin = {str(margin): own for margin, own in enumerate(self._coefficients)}
        return WorkerResult(sample=self._rows_to_send(self._support(), by_margin))

    def finish(self, predictor: SvmPredictor, centre: float, total_weight: float) -> WorkerResult:
        assert self._rows is not None
        margins = predictor.margins_of(self._rows)
        targets = self._examples.targets
        weights = self._examples.weights
        losses = {name: weights * own for name, own in predictor.losses(margins, targets).items()}
        evaluator = MetricEvaluator.of(self._plan, self.role, predictor.link, centre, total_weight, predictor.calibrate)
        return in_role(self.role, evaluator.measure(margins, targets, weights, losses))

    def _code(self, coding: SvmCoding, rates: list[float]) -> None:
        """Turn the rows into vectors, and draw the sample at each class's rate."""
        if self._rows is None:
            columns = [column.name for column in coding.columns] or [FEATURES]
            rows = code_rows(self._read(columns).take(self._examples.kept), coding)
            offsets, indices, values = self._keep([rows.offsets, rows.indices, rows.values])
            self._rows = rows.model_copy(update={"offsets": offsets, "indices": indices, "values": values})
        draws = hash_to_unit(derive_seed(self._plan.params["seed"], "judges"), self._row_ids)
        self._sampled = np.flatnonzero(draws < np.take(rates, self._strata))

    def _begin_factor(self, kernel_spec: Kernel) -> None:
        assert self._rows is not None
        self._kernel = kernel_spec
        self._vectors = Vectors.of(self._rows, kernel_spec)
        self._diagonal = diagonal(self._vectors, kernel_spec)
        if (too_large := self._diagonal > _LARGEST_KERNEL).any():
            cause = f"its kernel with itself is over {_LARGEST_KERNEL:g}: lower gamma or degree, or set normalize=true"
            raise RowError(int(self._row_ids[too_large.argmax()]), cause)
        self._residuals = self._diagonal.copy()
        self._factor = np.empty((len(self._row_ids), 1 + self._plan.params["rank"]))
        self._factor[:, 0] = 1

    def _extend_factor(self, pivots: Pivots) -> None:
        """Compute this shard's part of the block's columns, and lower each row's residual by them."""
        rank = self._rank
        count = len(pivots.vectors)
        kernels = kernel_matrix(self._vectors, [*blocks_of(pivots.vectors, self._kernel)], self._kernel)
        kernels -= self._factor[:, 1 : 1 + rank] @ pivots.factor[:, :rank].T
        columns = solve_lower(pivots.factor[:, rank:], kernels.T)
        self._factor[:, 1 + rank : 1 + rank + count] = columns.T
        residuals = self._residuals - np.square(columns).sum(axis=0)
        self._residuals = np.where(residuals > ROUNDING * self._diagonal, residuals, 0)
        self._rank = rank + count
        self._blocks = self._blocks + 1

    def _begin_margin(self, margin: int) -> None:
        if not margin:
            (self._factor,) = self._keep([self._factor[:, : 1 + self._rank]])
        signs = signs_for(self._examples.targets, self._plan.task.margins)[margin]
        self._solver = InteriorPointRows(self._factor, signs, self._plan.params["C"] * self._examples.weights)

    def _support(self) -> Array:
        """Return the positions of the rows that are support vectors of any margin so far."""
        return np.flatnonzero(np.any(self._coefficients, axis=0))

    def _measure_support(self) -> SupportSize:
        support = self._support()
        return SupportSize.of_shard(self._number, [len(support), np.diff(self._vectors.offsets)[support].sum()])

    def _rows_to_send(self, rows: Array, numbers: dict[str, Array], with_vectors: bool = True) -> SampleBatch | None:
        """Return the rows at these positions with these columns of numbers, or None if there are no rows."""
        assert self._rows is not None
        columns: dict[str, Column] = {name: NumberColumn(values=values[rows]) for name, values in numbers.items()}
        if with_vectors:
            columns[FEATURES] = self._rows.take(rows)
        return SampleBatch(count=len(rows), columns=columns, row_ids=self._row_ids[rows]) if len(rows) else None


class SvmShardHalf:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # In nanoseconds, about what a shard's kernels with the pivots take. It keeps tiny jobs on one thread.
        self._shard_cost = plan.held_rows / len(plan.shards) * plan.row_cells * plan.params["rank"]

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> SvmShard:
        return SvmShard(self._plan, shard.start // self._plan.params["shard_rows"], shard, read, keep)

    def statistics(self, step: SvmStep, loaders: Sequence[Callable[[], SvmShard]]) -> WorkerResult:
        """Return what the step asks of the shards. Each thread loads and answers one shard at a time."""
        predictor = SvmPredictor(step.machine, self._plan.task) if step.machine else None
        sums = WorkerResult()
        lock = Lock()

        def load_and_answer(load: Callable[[], SvmShard]) -> WorkerResult:
            nonlocal sums
            with one_blas_thread():
                own = _answer(step, predictor, load())
            # Add the matrices as they come, so that few are held. Samples are joined once, at the end.
            with lock:
                sums = combine([sums, WorkerResult.of(*own.statistics.values())])
            own.statistics = {}
            return own

        with one_blas_thread():  # here too, so that the pool's threads do not set and lift the limit for each shard
            results = in_parallel(load_and_answer, loaders, self._shard_cost * len(loaders))
        result = combine([sums, *results])
        if step.asks == "pivots" and result.sample:
            result.sample = first_drawn(result.sample, step.candidates)
        return result


def _answer(step: SvmStep, predictor: SvmPredictor | None, shard: SvmShard) -> WorkerResult:
    """Return what the step asks of one shard. `predictor` is that of the finished model, in the last step."""
    if predictor:
        return shard.finish(predictor, step.centre, step.total_weights[shard.role])
    if shard.role == "validation" and step.asks != "survey":
        return WorkerResult()
    result: WorkerResult = getattr(shard, step.asks)(step)
    return result
