"""A linear model as its file holds it."""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Float64s, Int64s, require, within
from shardfit.learners.linear.features.coding import LinearCoding
from shardfit.learners.linear.features.interactions import read_interactions
from shardfit.learners.parameters import NOT_NEGATIVE, POSITIVE, Link, Parameters
from shardfit.messages.codec import Message, omitted
from shardfit.messages.datasets import MAX_COLUMNS
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.sparse import name_of_index

Solver = Literal["sgd", "ftrl", "lbfgs"]
LossName = Literal["squared", "logistic", "hinge", "quantile", "poisson", "gamma", "tweedie"]

# The generalised linear models, whose margin is the logarithm of the prediction, with the labels that each can take.
LOG_LOSSES = {"poisson": NOT_NEGATIVE, "gamma": POSITIVE, "tweedie": NOT_NEGATIVE}

STATE_SIZE = 3  # numbers that an online solver keeps for each weight
NAMED_WEIGHTS = 1000  # a model keeps the feature names of this many of its largest weights


class OnlineState(Message):
    """What an online solver needs, beside the weights, in order to continue learning."""

    lanes: Float64s
    """Flat float64[slots, margins, 3].

    Each triple is the weight, its sum of squared gradients, and the largest value seen (sgd) or z (ftrl).
    """
    totals: Float64s
    """Flat float64[margins, 2]: the importance that sgd has learned from, and its sum of normalised squared values."""
    label_range: tuple[float, float]
    """The range to which predictions are clipped, which widens with the labels."""
    gravity: float = Field(0.0, ge=0)
    """sgd's pending L1 penalty, which is yet to move each weight this far towards 0."""
    contraction: float = Field(1.0, gt=0, le=1)
    """sgd's pending L2 penalty, which is yet to multiply each weight after `gravity` has moved it."""
    awaits_negative: bool = False
    """Whether a stream of two classes has yet to see if its first class is written 0 or -1."""


class LinearParameters(Parameters):
    """A margin is its intercept, plus any base, plus each term's value times the weight of its slot."""

    solver: Solver
    loss: LossName
    quantile_alpha: float = Field(0.5, gt=0, lt=1)
    tweedie_variance_power: float = omitted(1.5, gt=1, lt=2)
    link: Link
    coding: LinearCoding
    slots: Int64s
    values: Float64s
    """Flat float64[slots, margins]: the weights."""
    intercepts: Float64s
    named_slots: list[int] = []
    names: list[str] = []
    online: OnlineState | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        require(self.margins and len(self.values) == len(self.slots) * self.margins, "a slot lacks a weight")
        ascend = (self.slots[1:] > self.slots[:-1]).all()
        require(ascend and within(self.slots, 0, 1 << self.coding.bits), "slots must ascend, and fit the bits")
        require(np.isfinite(self.values).all() and np.isfinite(self.intercepts).all(), "a weight is not finite")
        are_named = len(self.names) == len(self.named_slots) and np.isin(self.named_slots, self.slots).all()
        require(are_named, "a name has no slot")
        require((self.online is None) == (self.solver == "lbfgs"), "the state does not fit the solver")
        if online := self.online:
            fits = len(online.lanes) == STATE_SIZE * len(self.values) and len(online.totals) == 2 * self.margins
            require(fits and np.isfinite(online.lanes).all(), "the state does not fit the weights")
        return self

    @property
    def margins(self) -> int:
        return len(self.intercepts)

    @property
    def loss_parameter(self) -> float:
        """What the loss's kernels take beside the prediction: the quantile, or the variance's power."""
        return {"poisson": 1.0, "gamma": 2.0, "tweedie": self.tweedie_variance_power}.get(
            self.loss, self.quantile_alpha
        )

    def matrix(self) -> Array:
        """Return the weights as float64[slots, margins]."""
        return self.values.reshape(-1, self.margins)

    def check_task(self, task: Task) -> None:
        require(task.features and self.margins == task.margins, "the margins do not fit the classes")
        links = link_for(task, self.loss, True), link_for(task, self.loss, False)
        require(self.link in links, "the link does not fit the classes")
        known = {(feature.name, feature.kind) for feature in task.features}
        require(all((one.name, one.kind) in known for one in self.coding.columns), "a column is not one of the task's")
        read_interactions(self.coding.interactions, task)

    def inputs(self, task: Task) -> list[NamedColumn]:
        if task.indices and task.indices.width <= MAX_COLUMNS:  # so that a table can stand in
            indices = np.setdiff1d(task.indices.base + np.arange(task.indices.width), self.coding.ignored_indices)
            weighs = np.isin(indices % (1 << self.coding.bits), self.slots[self.matrix().any(axis=1)])
            used = indices if self.coding.interactions else indices[weighs]
            return [NamedColumn(name=name_of_index(index), kind="numeric") for index in used.tolist()]
        if not task.is_table:
            return task.features
        return [NamedColumn(name=column.name, kind=column.kind) for column in self.coding.columns]

    def category_test(self, column: str) -> Callable[[list[str]], list[bool]]:
        """Count a category as known if the model has its slot, since the model keeps no list of them."""
        from shardfit.formats.readers.vw_hash import hash_names  # loads numba
        from shardfit.learners.linear.features.category_hash import hash_levels

        seed = int(hash_names([column])[0])
        mask = (1 << self.coding.bits) - 1
        slots = np.append(self.slots, mask + 1)  # a sentinel, so that every search lands on an element

        def test(levels: list[str]) -> list[bool]:
            asked = hash_levels(levels, seed).astype(np.int64) & mask
            return list(slots[np.searchsorted(slots, asked)] == asked)

        return test

    def largest_slots(self) -> Array:
        """Return the slots of the largest non-zero weights, largest first, and at most NAMED_WEIGHTS of them."""
        sizes = np.abs(self.matrix()).max(axis=1)
        least = np.partition(sizes, -NAMED_WEIGHTS)[-NAMED_WEIGHTS] if len(sizes) > NAMED_WEIGHTS else 0
        chosen = np.flatnonzero((sizes >= least) & (sizes > 0))
        slots: Array = self.slots[chosen[np.argsort(-sizes[chosen], kind="stable")[:NAMED_WEIGHTS]]]
        return slots

    def known_names(self) -> dict[int, str]:
        return dict(zip(self.named_slots, self.names, strict=True))

    def with_names(self, found: dict[int, str]) -> "LinearParameters":
        """Return a copy that names its largest slots. A name that it already has wins over one in `found`."""
        names = found | self.known_names()
        slots = [slot for slot in self.largest_slots().tolist() if slot in names]
        return self.model_copy(update={"named_slots": slots, "names": [names[slot] for slot in slots]})

    def top_weights(self) -> dict[str, list[float]]:
        names = self.known_names()
        slots = self.largest_slots()
        listed = {"Constant": self.intercepts.tolist()} if self.intercepts.any() else {}
        by_slot = self.matrix()[np.searchsorted(self.slots, slots)].tolist()
        for slot, weights in zip(slots.tolist(), by_slot, strict=True):
            name = names.get(slot, "")
            listed[name if name and name not in listed else f"{name}#{slot}"] = weights
        return dict(sorted(listed.items(), key=lambda entry: -max(map(abs, entry[1]))))


def link_for(task: Task, loss: LossName, is_logistic: bool) -> Link:
    if not task.classes:
        return "exp" if loss in LOG_LOSSES else "sigmoid" if is_logistic else "identity"
    if not is_logistic:
        return "decision"
    return "logistic" if len(task.classes) == 2 else "one_against_all"
