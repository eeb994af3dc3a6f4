"""The first round of every learner: counting the rows and their classes, and sampling some of them."""

import math

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import derive_seed, exponentials, hash_to_unit
from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.examples import Examples
from shardfit.learners.metrics.evaluator import sum_metric_terms
from shardfit.learners.parameters import Link
from shardfit.learners.plan import Plan
from shardfit.stats.results import MetricSums, WorkerResult

_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 16_000_000
# LIBSVM data with up to this many features is sampled as a table is, so that the same rows as CSV give the same trees.
_SAMPLED_AS_A_TABLE = 1000


def sample_rate(plan: Plan) -> float:
    """Return the share of the training rows from which bins or scales are chosen."""
    indices = plan.task.indices
    cells = indices.width if indices and indices.width <= _SAMPLED_AS_A_TABLE else plan.row_cells
    return min(1.0, min(_SAMPLE_ROWS, _SAMPLE_CELLS / max(cells + plan.document_cells, 1)) / plan.train_rows)


def draw_sample(plan: Plan, row_ids: Array, rate: float) -> Array:
    """Return the ids of the rows that are in the sample. Each row's draw depends only on the seed and its id."""
    drawn: Array = row_ids[hash_to_unit(derive_seed(plan.params["seed"], "bins"), row_ids) < rate]
    return drawn


def count_examples(examples: Examples, plan: Plan) -> MetricSums:
    """Return the sums that `LabelStats` reads: the rows, the weighted label and offset, and each class's weight."""
    targets = examples.targets
    weights = examples.weights
    classes = np.unique(targets).astype(int) if plan.task.classes else ()
    by_class = {str(k): weights[targets == k] for k in classes}
    terms = {"label": weights * targets} | by_class
    if examples.offsets is not None:
        terms |= {"offset": weights * examples.offsets, "exp_offset": weights * exponentials(examples.offsets)}
    metric_sums = sum_metric_terms(weights, terms)
    metric_sums.unlabelled = examples.unlabelled
    return metric_sums


def in_role(role: str, metric_sums: MetricSums) -> WorkerResult:
    """Return a result with the sums in the field for this role, "train" or "validation"."""
    return WorkerResult(train=metric_sums) if role == "train" else WorkerResult(validation=metric_sums)


class LabelStats:
    """The number of rows, mean label, class shares and total weights, from the first round's result.

    It refuses data that cannot be learned from, and appends to `notes` what was left out.
    """

    def __init__(self, plan: Plan, result: WorkerResult, notes: list[str]) -> None:
        assert result.train is not None
        self.rows = result.train.rows
        weight = float(result.train.weight)
        sums = result.train.errors
        if not self.rows:
            raise InvalidInputError("no training row has both a label and a weight above 0")
        classes = range(len(plan.task.classes))
        self.class_shares = np.array([float(sums[str(k)]) / weight if str(k) in sums else 0.0 for k in classes])
        self.mean_label = float(sums["label"]) / weight
        self._offsets = {name: float(sums[name]) / weight for name in ("offset", "exp_offset") if name in sums}
        by_role = {"train": result.train, "validation": result.validation}
        self.total_weights = {role: float(metric_sums.weight) for role, metric_sums in by_role.items() if metric_sums}
        for role, metric_sums in (("training", result.train), ("validation", result.validation)):
            if metric_sums and metric_sums.unlabelled:
                notes.append(f"Left out for lack of a label: {metric_sums.unlabelled:,} {role} rows.")
        if plan.holdout and plan.holdout[0] < 1 and self.total_weights.get("validation") == 0:
            raise InvalidInputError("no row was drawn for validation: raise validation_fraction, or lower cv")
        if np.count_nonzero(self.class_shares) == 1 and not plan.start:
            name = quoted(plan.task.classes[self.class_shares.argmin()])
            fate = "was held out, or has weight 0" if plan.holdout else "has weight 0"
            raise InvalidInputError(f"every row of class {name} {fate}, which leaves one class")

    def typical_offset(self, link: Link) -> float:
        """Return how far the rows' offsets move a model that has no features, for its first margin to undo."""
        if not self._offsets:
            return 0.0
        return math.log(self._offsets["exp_offset"]) if link == "exp" else self._offsets["offset"]
