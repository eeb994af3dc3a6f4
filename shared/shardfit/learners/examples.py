"""Labels and weights as learners take them."""

from dataclasses import dataclass, replace

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import derive_seed, hash_to_unit, unit_weights
from shardfit.errors import RowError, listing, quoted
from shardfit.formats.cells.casting import spell_value
from shardfit.learners.features import read_offsets, refuse_rows, row_number
from shardfit.learners.parameters import LabelLimits
from shardfit.learners.plan import Plan
from shardfit.learners.validation.keys import read_group_keys
from shardfit.messages.datasets import TEXT_KINDS
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows, SampleBatch, as_numbers, as_text, positions_of

# Beyond these, weighted squares overflow float64.
MAX_LABEL = 1e100
MAX_WEIGHT = 1e30

MAX_QUERY_ROWS = 10_000


@dataclass(frozen=True)
class Examples:
    """The rows of a batch that have a label and a weight above 0."""

    kept: Array | slice  # selects them from the batch
    targets: Array  # float64: the label, or the position of its class
    weights: Array  # float64
    unlabelled: int
    offsets: Array | None = None  # float64, if the task has an offset or an exposure
    queries: Array | None = None  # in ranking, int64: equal for the rows of one query

    def take(self, chosen: Array) -> "Examples":
        """Return the examples at these positions."""
        kept = chosen if isinstance(self.kept, slice) else self.kept[chosen]
        offsets, queries = (None if values is None else values[chosen] for values in (self.offsets, self.queries))
        return Examples(kept, self.targets[chosen], self.weights[chosen], 0, offsets, queries)


def read_examples(
    batch: SampleBatch, task: Task, weight: str | None, among: Array | None = None, largest: float = MAX_LABEL
) -> Examples:
    """Return the batch's usable rows, among those that the mask `among` selects.

    `weight` names the column of weights. A label whose magnitude is over `largest` is refused.
    """
    targets = read_targets(batch, task, largest)
    among = np.ones(batch.count, np.bool_) if among is None else among
    usable = among & ~np.isnan(targets)
    unlabelled = int(np.count_nonzero(among) - np.count_nonzero(usable))
    weights = None if weight is None else read_weights(batch, weight, usable)
    if weights is not None:
        usable &= weights > 0
    kept = slice(None) if usable.all() else np.flatnonzero(usable)
    targets = targets[kept]
    weights = unit_weights(len(targets)) if weights is None else weights[kept]
    offsets = read_offsets(batch.take(kept), task) if task.offset_columns else None
    queries = read_group_keys(batch.take(kept), task.ranking.group.name) if task.ranking else None
    return Examples(kept, targets, weights, unlabelled, offsets, queries)


def select_examples(batch: SampleBatch, plan: Plan, role: str, largest: float = MAX_LABEL) -> Examples:
    """Return the batch's examples for one role, following the plan's holdout and class weights."""
    among = None
    if plan.split and plan.holdout:
        among = plan.split.select(batch, read_targets(batch, plan.task, largest), plan.fold, role == "validation")
    elif plan.holdout:
        hashes = hash_to_unit(derive_seed(plan.params["seed"], "holdout"), batch.row_ids)
        held_out = (plan.holdout[0] <= hashes) & (hashes < plan.holdout[1])
        among = held_out if role == "validation" else ~held_out
    examples = read_examples(batch, plan.task, plan.weight, among, largest)
    if role == "validation" or not plan.class_weights:
        return examples
    return replace(examples, weights=examples.weights * np.take(plan.class_weights, examples.targets.astype(np.intp)))


def check_labels(batch: SampleBatch, name: str, limits: LabelLimits, loss: str) -> None:
    """Raise a RowError for the first value in the named column that is outside a loss's limits."""
    labels = as_numbers(batch.columns[name]).astype(np.float64)
    refuse_rows(batch, name, labels, limits.exclude(labels), f"loss={loss!r} needs labels {limits.words}")


def read_targets(rows: Rows, task: Task, largest: float) -> Array:
    """Return float64[rows]: the label, or the position of its class, or NaN where it is missing."""
    if task.classes:
        return _read_classes(rows, task)
    labels = as_numbers(rows.column(task.label.name)).astype(np.float64)
    refuse_rows(rows, task.label.name, labels, np.abs(labels) > largest, f"a label must be within ±{largest:g}")
    return labels


def _read_classes(rows: Rows, task: Task) -> Array:
    labels = rows.column(task.label.name)
    if task.label.kind in TEXT_KINDS:
        text = as_text(labels)
        positions = text.recode(positions_of(task.classes))
        present = text.codes >= 0
        unknown = text.take(positions < 0).present_levels()
    else:
        numbers = as_numbers(labels).astype(np.float64)
        positions = np.full(len(numbers), -1)
        for position, number in enumerate(task.class_numbers()):
            positions[numbers == number] = position
        present = ~np.isnan(numbers)
        others = np.unique(numbers[(positions < 0) & present])
        unknown = [spell_value(number, task.label.kind) for number in others.tolist()]
    if unknown:
        raise RowError(
            row_number(rows, int((present & (positions < 0)).argmax())),
            f"label {quoted(task.label.name)} holds {listing(unknown, 5)}, which the model does not know: "
            f"its classes are {listing(task.classes)}",
        )
    return np.where(positions < 0, np.nan, positions)


def read_weights(batch: Rows, name: str, labelled: Array) -> Array:
    """Return float64[rows] of checked weights. Only a row that is not `labelled` may lack one."""
    weights = as_numbers(batch.columns[name]).astype(np.float64)
    refuse_rows(batch, name, weights, weights < 0, "a weight cannot be negative")
    refuse_rows(batch, name, weights, weights > MAX_WEIGHT, f"a weight can be at most {MAX_WEIGHT:g}")
    refuse_rows(batch, name, weights, np.isnan(weights) & labelled, "a row with a label needs a weight")
    return weights
