"""An SVM as its file holds it."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Float64s, require
from shardfit.learners.parameters import Parameters
from shardfit.messages.codec import Message, omitted
from shardfit.messages.datasets import MAX_COLUMNS, CellKind
from shardfit.messages.models import NamedColumn, Task
from shardfit.messages.sparse import SparseColumn, name_of_index

KernelName = Literal["rbf", "laplacian", "poly", "linear"]


class Kernel(Message):
    name: KernelName
    gamma: float = Field(gt=0)
    degree: int = Field(ge=1, le=20)
    coef0: float = Field(ge=0)
    normalize: bool


class CodedColumn(Message):
    """A number becomes (number - mean) / scale, and a missing one `fill`. A category is 1 at its own index."""

    name: str
    kind: CellKind
    mean: float = 0.0
    scale: float = Field(1.0, gt=0)
    fill: float = 0.0
    levels: list[str] = []

    @property
    def width(self) -> int:
        return len(self.levels) if self.kind == "categorical" else 1


class SvmCoding(Message):
    """How a row becomes a vector. A table's columns take the indices from 1 in turn. LIBSVM's rows keep their own."""

    columns: list[CodedColumn] = []
    ignored_indices: list[Annotated[int, Field(ge=0, lt=2**63)]] = []


class SvmParameters(Parameters):
    """A decision value is its intercept, plus each vector's coefficient times its kernel with the row."""

    kernel: Kernel
    coding: SvmCoding
    vectors: SparseColumn
    coefficients: Float64s
    """Flat float64[vectors, margins]."""
    intercepts: Float64s
    calibration: list[tuple[float, float]] = []
    """By margin: the slope and the offset that make a decision value log-odds."""
    rank: int
    exact_share: float
    """0 where the vectors are the pivots, and 1 where they are the support vectors. Between, they are both."""
    chosen_c: float | None = omitted(None)
    """If training chose C."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        margins = len(self.intercepts)
        vectors = self.vectors
        require(margins and len(self.coefficients) == len(vectors) * margins, "a vector lacks a coefficient")
        require(len(self.calibration) in (0, margins), "a margin lacks a calibration")
        numbers = (self.coefficients, self.intercepts, vectors.values)
        require(all(np.isfinite(array).all() for array in numbers), "a number is not finite")
        return self

    def matrix(self) -> Array:
        """Return the coefficients as float64[vectors, margins]."""
        return self.coefficients.reshape(-1, len(self.intercepts))

    def facts(self) -> dict[str, float]:
        return {
            "gamma": self.kernel.gamma,
            "rank": self.rank,
            "vectors": len(self.vectors),
            "exact_share": self.exact_share,
        } | ({"C": self.chosen_c} if self.chosen_c else {})

    def check_task(self, task: Task) -> None:
        require(len(self.intercepts) == task.margins, "the margins do not fit the classes")
        known = {(feature.name, feature.kind) for feature in task.features if feature.kind != "text"}
        require(all((one.name, one.kind) in known for one in self.coding.columns), "a column is not one of the task's")
        require(self.coding.columns or task.indices, "it has no features")

    def categories_by_column(self) -> dict[str, list[str]]:
        return {column.name: column.levels for column in self.coding.columns if column.kind == "categorical"}

    def inputs(self, task: Task) -> list[NamedColumn]:
        if not task.indices:
            return [NamedColumn(name=column.name, kind=column.kind) for column in self.coding.columns]
        if task.indices.width > MAX_COLUMNS:
            return task.features
        indices = np.setdiff1d(task.indices.base + np.arange(task.indices.width), self.coding.ignored_indices)
        return [NamedColumn(name=name_of_index(index), kind="numeric") for index in indices.tolist()]
