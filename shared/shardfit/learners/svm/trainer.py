"""The update half of the SVM. From `_survey` to `_vectors`, a method named after a step takes that step's result."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.learners.label_stats import LabelStats, sample_rate
from shardfit.learners.metrics.summary import summarize
from shardfit.learners.plan import Plan
from shardfit.learners.report import Iteration, Report
from shardfit.learners.svm.features import choose_columns
from shardfit.learners.svm.model.builder import SvmBuilder
from shardfit.learners.svm.model.parameters import Kernel, SvmCoding, SvmParameters
from shardfit.learners.svm.settings import SvmSettings
from shardfit.learners.svm.solver import ipm_newton, least_squares
from shardfit.learners.svm.solver.cholesky import all_pivots, choose_block, first_drawn
from shardfit.learners.svm.solver.linalg import one_blas_thread, solve_upper
from shardfit.learners.svm.steps import (
    KEY,
    ClassCounts,
    CorrectorSide,
    ExactValues,
    Gram,
    NewtonState,
    ResidualTrace,
    SavedSvm,
    SolverTerms,
    Steepness,
    StepKind,
    SupportSize,
    SvmStep,
    ValueMoments,
)
from shardfit.messages.jobs import Metrics
from shardfit.messages.rows import as_numbers
from shardfit.stats.results import WorkerResult

_SAMPLE_ROWS = 3000  # on which the model is judged and calibrated
_BLOCKS = 4
_MIN_CANDIDATES = 16
_MAX_CANDIDATES = 256
_MOST_SUPPORT = 20_000, 5_000_000  # vectors, and their entries
_LOW_RANK = 0.25  # a residual trace above it is worth a note
_FULL_RANK = 1e-6  # with a residual trace below it, the factor is as good as the kernel matrix
_ROUNDED_AWAY = 1e9  # terms so much larger than what matters leave it few digits
_FACTOR_PROGRESS = 0.1  # the share of a job's progress that building the factor stands for


class SvmTrainer:
    def __init__(self, plan: Plan) -> None:
        self.report = Report()
        self._plan = plan
        self._settings = SvmSettings(**plan.params)
        self._c = self._settings.C or least_squares.LARGEST_C
        self._max_rank: int = plan.params["rank"]
        rates = [sample_rate(plan)] if plan.task.is_table else []
        self._saved = SavedSvm(step=SvmStep(asks="survey", rates=rates))

    def first_step(self) -> SvmStep:
        return self._saved.step

    def update(self, result: WorkerResult) -> SvmStep | SvmParameters:
        step = self._saved.step
        if step.machine:
            self.report.metrics = Metrics(train=summarize(result.train), validation=summarize(result.validation))
            return step.machine
        with one_blas_thread():
            getattr(self, f"_{step.asks}")(result)
        return self._saved.step

    def save(self) -> SavedSvm:
        return self._saved

    def count_saved_bytes(self) -> int:
        return self._saved.count_array_bytes()

    def restore(self, saved: SavedSvm) -> None:
        self._saved = saved

    def _update_saved(self, **fields: Any) -> None:
        self._saved = self._saved.model_copy(update=fields)

    def _set_step(self, asks: StepKind, **fields: Any) -> None:
        self._update_saved(step=SvmStep(asks=asks, **fields))

    @property
    def _rank(self) -> int:
        return sum(len(block.vectors) for block in self._saved.blocks)

    @cached_property
    def _builder(self) -> SvmBuilder:
        """The model's builder, which may be used only once the factor is complete."""
        return SvmBuilder(self._plan, self._settings, self._saved)

    def _survey(self, result: WorkerResult) -> None:
        """Choose the coding, and each class's sampling rate."""
        classes = result.get(ClassCounts).total().values
        plan = self._plan
        label_stats = LabelStats(self._plan, result, self.report.notes)
        absent = np.flatnonzero(classes[0] == 0)
        if len(absent):
            name = plan.task.classes[absent[0]]
            raise InvalidInputError(f"every row of class {name!r} has weight 0, or was held out for validation or cv")
        coding = SvmCoding(ignored_indices=plan.ignored_indices)
        if plan.task.is_table:
            if result.sample is None:
                raise InvalidInputError("too few rows have a label and a weight to draw a sample from: drop the others")
            where = " in the sampled rows" if sample_rate(plan) < 1 else ""
            coding.columns = choose_columns(
                result.sample, plan.task, self._settings.standardize, where, self.report.notes
            )
        # A rare class gets its share of the sample, and others what it leaves.
        quota = _SAMPLE_ROWS if label_stats.rows <= _SAMPLE_ROWS else max(_SAMPLE_ROWS // classes.size, 20)
        rates = np.maximum(quota / classes[0], _SAMPLE_ROWS / 2 / label_stats.rows).clip(max=1).tolist()
        if self._settings.loss == "squared":  # which judges nothing on a sample
            rates = [0.0] * len(rates)
        self._update_saved(centre=0.0 if plan.task.classes else label_stats.mean_label)
        self._update_saved(rows=label_stats.rows, total_weights=label_stats.total_weights, coding=coding, rates=rates)
        self._set_step("sizes", coding=coding, rates=rates)

    def _sizes(self, result: WorkerResult) -> None:
        """Choose gamma as scikit-learn does, and start the factor."""
        sizes = result.get(ValueMoments).total().values
        settings = self._settings
        saved = self._saved
        indices = self._plan.task.indices
        assert saved.coding
        width = (
            indices.width - len(saved.coding.ignored_indices)
            if indices
            else sum(one.width for one in saved.coding.columns)
        )
        if not sizes[0, 1]:
            raise InvalidInputError("nothing to learn from: every feature is 0")
        width = max(width, 1)
        mean, square = sizes[0] / (saved.rows * width)
        variance = square - mean * mean
        gammas = {"auto": 1 / width, "scale": 1 / (width * variance) if variance > 1e-12 * square else 1.0}
        gamma = settings.gamma_factor * (gammas[settings.gamma] if isinstance(settings.gamma, str) else settings.gamma)
        is_plain_product = settings.kernel == "linear" and not settings.normalize
        if (settings.kernel == "rbf" or is_plain_product) and (
            square * width * (self._c if is_plain_product else gamma) > _ROUNDED_AWAY
        ):
            self.report.notes.append("Some features are so large that rounding may hide others: centre and scale them.")
        shape = settings.model_dump(include={"degree", "coef0", "normalize"})
        self._update_saved(kernel=Kernel(name=settings.kernel, gamma=gamma, **shape), sample=result.sample)
        self._set_step("pivots", kernel=self._saved.kernel, candidates=_MIN_CANDIDATES)

    def _pivots(self, result: WorkerResult) -> None:
        """Add a block of pivots, or start the solver if the factor is complete."""
        residual_trace = float(result.get(ResidualTrace).total().values[0, 0])
        self.report.prepared = True
        self.report.rows = self._saved.rows
        trace = self._saved.trace or residual_trace
        self._update_saved(trace=trace, residual=residual_trace / (trace or 1.0))
        saved = self._saved
        columns_left = self._max_rank - self._rank
        block = None
        assert saved.kernel
        if saved.blocks:
            self._report_progress(_FACTOR_PROGRESS * self._rank / self._max_rank)
        # One large row or column can be nearly all of the trace. What is left matters through α, which C bounds.
        bound = self._c * saved.total_weights["train"] / saved.rows
        is_negligible = saved.residual < 1e-8 and saved.residual * trace * bound < 1e-4
        if result.sample and columns_left and saved.residual > self._settings.factor_tol and not is_negligible:
            candidates = first_drawn(result.sample, saved.step.candidates)
            block = choose_block(candidates, saved.blocks, saved.kernel, columns_left, self._settings.seed)
        if block:
            self._update_saved(blocks=[*saved.blocks, block])
            next_candidates = min(max(self._max_rank // _BLOCKS, _MIN_CANDIDATES), _MAX_CANDIDATES)
            self._set_step(
                "pivots", pivots=block, candidates=next_candidates if len(block.vectors) < columns_left else 0
            )
            return
        if not saved.blocks:
            raise InvalidInputError("nothing to learn from: the kernel is 0 in every row")
        if saved.residual > max(_LOW_RANK, self._settings.factor_tol):
            self.report.notes.append(
                f"At rank {self._rank:,} the factor lacks {saved.residual:.0%} of the kernel matrix's trace, which may "
                "cost accuracy: raise rank, or lower gamma."
            )
        if self._settings.loss == "squared":
            self._set_step("normal", centre=saved.centre)
        else:
            self._begin_margin()

    def _normal(self, result: WorkerResult) -> None:
        """Solve for every margin of a least-squares SVM, and ask for the model's metrics."""
        saved = self._saved
        squares = float(result.get(SolverTerms).total().values[0, 0])
        points, c = least_squares.solve(result.get(Gram).total().values, squares, saved.rows, self._settings.C)
        pivots, lower = all_pivots(saved.blocks)
        assert saved.kernel
        assert saved.coding
        machine = SvmParameters(
            kernel=saved.kernel,
            coding=saved.coding,
            vectors=pivots,
            coefficients=solve_upper(lower, points[1:]).ravel(),
            intercepts=points[0] + saved.centre,
            rank=len(pivots),
            exact_share=0.0,
            chosen_c=None if self._settings.C else c,
        )
        self._set_step("finish", machine=machine, total_weights=saved.total_weights, centre=saved.centre)

    def _begin_margin(self) -> None:
        self._update_saved(newton=NewtonState(point=np.zeros(1 + self._rank)))
        self._set_step("system", begins=len(self._saved.solved))

    def _system(self, result: WorkerResult) -> None:
        """Send the affine direction, or end this margin if it has converged or can get no further."""
        gram = result.get(Gram).total().values
        terms = result.get(SolverTerms).total().values
        newton = self._saved.newton
        settings = self._settings
        assert newton
        gap = ipm_newton.duality_gap(newton.point, gram, terms[0])
        if not math.isfinite(gap):
            raise InvalidInputError("the solver's numbers overflowed: scale the features, or lower C")
        closeness = min(max(math.log(max(gap, 1e-300)) / math.log(settings.tol), 0), 1)
        done = (len(self._saved.solved) + closeness) / self._plan.task.margins
        self._report_progress(_FACTOR_PROGRESS + (0.95 - _FACTOR_PROGRESS) * done, duality_gap=gap)
        # Once complementarity is far below the gap, what is left of that is rounding, which no step removes.
        has_stalled = terms[0, 2] < 1e-4 * settings.tol * terms[0, 0] and gap > newton.gap / 2
        continues = gap > settings.tol and newton.iteration < settings.max_iter and not has_stalled
        lower = ipm_newton.factorise(gram) if continues else None
        if lower is not None:
            newton, direction = ipm_newton.predict(newton.model_copy(update={"gap": gap}), lower, gram, terms[0])
            self._update_saved(newton=newton)
            self._set_step("predict", direction=direction)
            return
        self._note_if_not_converged(newton, gap)
        self._set_step("curvature")

    def _note_if_not_converged(self, newton: NewtonState, gap: float) -> None:
        settings = self._settings
        if gap > (settings.tol if newton.iteration == settings.max_iter else max(settings.tol, 1e-3)):
            classes = self._plan.task.classes
            margin = len(self._saved.solved)
            which = f" for class {classes[margin]!r}" if len(classes) > 2 else ""
            advice = "raise max_iter" if newton.iteration == settings.max_iter else "scale the features, or lower C"
            self.report.notes.append(
                f"The solver had not converged{which} after {newton.iteration:,} iteration(s), with a duality gap of "
                f"{gap:.2g}: {advice}."
            )

    def _predict(self, result: WorkerResult) -> None:
        """Send the corrected direction."""
        side = result.get(CorrectorSide).total().values
        terms = result.get(SolverTerms).total().values
        assert self._saved.newton
        direction, target = ipm_newton.correct(self._saved.newton, side[0], terms[0], result.get(Steepness).values[0])
        self._set_step("correct", direction=direction, target=target)

    def _correct(self, result: WorkerResult) -> None:
        """Choose the step's length, and move the point."""
        newton = self._saved.newton
        direction = self._saved.step.direction
        assert newton
        assert direction is not None
        length = ipm_newton.step_length(float(result.get(Steepness).values[0]))
        self._update_saved(
            newton=NewtonState(point=newton.point + length * direction, iteration=newton.iteration + 1, gap=newton.gap)
        )
        self._set_step("system", length=length)

    def _curvature(self, result: WorkerResult) -> None:
        """Record the solved margin. Then start the next, or decide which vectors the model may hold."""
        gram = result.get(Gram).total().values
        support = result.get(SupportSize).total().values
        saved = self._saved
        assert saved.newton
        assert result.sample
        coefficients = as_numbers(result.sample.columns[KEY])
        solved = self._builder.solved_margin(
            len(saved.solved), saved.newton.point, coefficients, ipm_newton.factorise(gram)
        )
        self._update_saved(solved=[*saved.solved, solved], newton=None)
        if len(self._saved.solved) < self._plan.task.margins:
            self._begin_margin()
        elif self._may_use_support_vectors(support[0]):
            self._set_step("exact", sample=self._builder.sample_vectors)
        else:
            self._vectors(WorkerResult())

    def _may_use_support_vectors(self, size: Array) -> bool:
        """Return whether there are few enough for the model to hold. `size` counts them, and their entries."""
        if self._saved.residual <= _FULL_RANK:
            return bool(size[0] < self._rank)
        return bool((size <= _MOST_SUPPORT).all())

    def _exact(self, result: WorkerResult) -> None:
        """Choose the exact kernel's share of the model."""
        exact = result.get(ExactValues).total().values
        support = result.get(SupportSize).total().values
        if self._saved.residual <= _FULL_RANK:  # the support vectors are fewer, and serve if they give the same values
            self._update_saved(exact_share=float(self._builder.agrees_with_exact(self._saved.solved, exact)))
        else:
            share, shifts = self._builder.choose_share(self._saved.solved, exact, 1 + support[0, 0] / self._rank)
            self._update_saved(exact_share=share, shifts=shifts, exact=exact)
        if self._saved.exact_share:
            self._set_step("vectors")
        else:
            self._vectors(WorkerResult())

    def _vectors(self, result: WorkerResult) -> None:
        """Build the model, and ask for its metrics."""
        machine = self._builder.build(self._saved, result.sample)
        if any(slope == 0 for slope, _ in machine.calibration):
            self.report.notes.append(
                "The decision values say nothing of rows that were left out, so a probability is only its class's "
                "share: add rows, or change gamma or C."
            )
        if self._builder.is_constant(self._saved):
            self.report.warnings.append(
                "The decision values are all but equal, so every row gets the same prediction: no feature helps with "
                f"kernel={self._settings.kernel} and C={self._c:g}."
            )
        self._set_step("finish", machine=machine, total_weights=self._saved.total_weights)

    def _report_progress(self, progress: float, **metrics: float) -> None:
        saved = self._saved
        self._update_saved(iterations=saved.iterations + 1, progress=max(progress, saved.progress + 1e-9))
        train = metrics | {"residual_trace": saved.residual}
        self.report.iterations.append(Iteration(self._saved.iterations, self._saved.progress, Metrics(train=train)))
