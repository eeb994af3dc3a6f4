"""Settings of the SVM, under scikit-learn's names."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from shardfit.compute.arrays import require
from shardfit.errors import InvalidInputError
from shardfit.learners.settings import AskedTask, Settings, advise
from shardfit.learners.svm.model.parameters import KernelName
from shardfit.messages.codec import omitted
from shardfit.messages.datasets import ShardRows
from shardfit.messages.models import Task

MAX_RANK = 8192

_SYNONYMS = {"gaussian": "rbf", "polynomial": "poly", "laplace": "laplacian"}
_LEAST_RANK, _USUAL_RANK = 16, 512
_CHEAP_PRODUCTS = 4e9  # multiplications that are cheap for one iteration, which takes rows × rank²
_SHARDS = 24
_LEAST_SHARD_ROWS = 2048


class SvmSettings(Settings):
    advice_by_name = advise(
        {
            "use seed": "random_state",
            "the SVM is C-SVC or least squares, one against the rest": "nu epsilon svm_type decision_function_shape",
            "use C": "c cost hyper_parm",
            "use kernel": "kernel_type t",
            "use gamma": "g poly_coef",
            "use degree": "poly_degree",
            "use coef0": "poly_const",
            "use rank": "rank_ratio n_components",
            "use class_weight": "positive_weight negative_weight",
            "use tol": "surrogate_gap_threshold feasible_threshold",
            "use factor_tol": "fact_threshold",
            "use max_iter": "max_iteration",
            "use factor_bytes": "cache_size",
            "use normalize": "normalise normalized",
            "use standardize": "standardise scale",
        }
    )

    kernel: KernelName = "rbf"
    """How alike two rows are taken to be."""
    loss: Literal["hinge", "squared"] = omitted("hinge")
    """`squared` gives a least-squares SVM, or kernel ridge regression."""
    C: float | None = Field(None, ge=1e-12, le=1e12)
    """By default 1, or with `loss=squared` whichever is best by generalised cross-validation."""
    gamma: Annotated[float, Field(gt=0, le=1e30)] | Literal["scale", "auto"] = "scale"
    """The kernel's scale, or a rule for choosing it."""
    gamma_factor: float = omitted(1.0, ge=1e-12, le=1e12)
    """Multiplies `gamma`, so that one can be given in proportion to `scale`."""
    degree: int = Field(3, ge=1, le=20)
    """Of the polynomial kernel."""
    coef0: float = Field(0.0, ge=0, le=1e12)
    """A negative one would make no kernel."""
    normalize: bool = False
    """Whether the kernel is scaled so that each row's with itself is 1."""
    rank: int | None = Field(None, ge=1, le=MAX_RANK)
    """The columns of the kernel matrix's factor. More are slower, and closer to the exact SVM."""
    factor_bytes: int = Field(4 << 30, ge=1, le=2**53)
    """The memory of all workers that the default rank may take. Their own budgets would change the model."""
    factor_tol: float = Field(0.0, ge=0, lt=1)
    """The share of the kernel matrix's trace that the factor may leave out."""
    tol: float = Field(1e-6, ge=1e-12, lt=1)
    """The duality gap at which the solver stops."""
    max_iter: int = Field(200, ge=1, le=10_000)
    """The most iterations of the solver."""
    probability: bool = False
    """Whether the model also gives probabilities."""
    standardize: bool = True
    """Whether numeric columns are centred and scaled."""
    shard_rows: ShardRows | None = None
    """The rows in a shard, which decide the order of its sums."""

    @field_validator("kernel", mode="before")
    @classmethod
    def _read_synonym(cls, name: object) -> object:
        return _SYNONYMS.get(name, name) if isinstance(name, str) else name

    @field_validator("gamma", mode="before")
    @classmethod
    def _check_gamma(cls, given: object) -> object:
        is_number = isinstance(given, int | float) and given is not True and 0 < given <= 1e30
        require(is_number or given in ("scale", "auto"), "use scale, auto or a number above 0")
        return given

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        require(not self.normalize or self.kernel in ("poly", "linear"), "normalize needs kernel=poly or linear")
        require((self.degree, self.coef0) == (3, 0) or self.kernel == "poly", "degree and coef0 need kernel=poly")
        require(self.loss == "hinge" or not self.probability, "probability needs loss=hinge: use calibrate")
        if self.loss == "hinge" and self.C is None:
            self.C = 1.0
        return self

    def asked_task(self) -> AskedTask | None:
        return AskedTask("classification", "learner 'svm'") if self.loss == "hinge" else super().asked_task()

    def gives_probabilities(self) -> bool:
        return self.probability

    def check_task(self, task: Task, validates: bool) -> None:
        if task.features[0].kind == "hashed":
            raise InvalidInputError("the SVM takes tables and LIBSVM: for Vowpal Wabbit's text use --learner linear")
        if all(feature.kind == "text" for feature in task.features):
            raise InvalidInputError("the SVM cannot use free text, and no other column is left: try --learner linear")

    def default_shard_rows(self, rows: int, of_data: int) -> int:
        """Make shards small, since a row costs so much that even small data is worth spreading."""
        is_low_rank = self.rank is not None and 2 * self.rank <= _USUAL_RANK  # a small shard is then mostly Python
        return min(of_data, max(_LEAST_SHARD_ROWS * (2 if is_low_rank else 1), math.ceil(rows / _SHARDS)))

    def settled(self, task: Task, rows: int, shard_rows: int | None) -> Self:
        useful = max(_USUAL_RANK, math.isqrt(rows), math.isqrt(int(_CHEAP_PRODUCTS / rows)))
        rank = self.rank or max(_LEAST_RANK, min(useful, self.factor_bytes // (8 * rows), MAX_RANK))
        return self.model_copy(update={"rank": min(rank, rows), "shard_rows": self.shard_rows or shard_rows})
