"""What the update half tells the shards, round by round, what they answer, and what it saves.

survey      count the labels, and for a table send a sample of rows
sizes       with the coding: the sums behind gamma, and the sample on which the model is judged
pivots      with the kernel, and then with each block of the factor: rows that may be pivots next
system      for each margin in turn, these three make an iteration: the Newton system,
predict     how far the affine direction gets, and what corrects it,
correct     and how far the corrected one may go
normal      with `loss=squared`, in place of those three and the next three: the normal equations
curvature   once a margin is solved: what estimates its leave-one-out values
exact       the sample's decision values by the exact kernel
vectors     the support vectors, if the model needs them
finish      every metric
"""

from typing import Literal

from shardfit.compute.arrays import Float64Matrix, Float64s
from shardfit.learners.svm.model.parameters import Kernel, SvmCoding, SvmParameters
from shardfit.messages.codec import Message
from shardfit.messages.rows import SampleBatch
from shardfit.messages.sparse import SparseColumn
from shardfit.stats.float_sums import FloatSum
from shardfit.stats.statistic import Maximum

StepKind = Literal[
    "survey", "sizes", "pivots", "normal", "system", "predict", "correct", "curvature", "exact", "vectors", "finish"
]

# Columns of the rows that shards send, beside their features.
KEY, TARGET, WEIGHT = "key", "target", "weight"


class Pivots(Message):
    """One block of pivots, each of which adds a column to the factor."""

    vectors: SparseColumn
    factor: Float64Matrix
    """float64[pivots, rank so far]: their rows of the factor. The last columns are new, and lower triangular."""


class SvmStep(Message):
    """One round's request. `asks` says which of the other fields are set."""

    type: Literal["svm"] = "svm"
    asks: StepKind
    rates: list[float] = []
    """The share of the rows to sample: one, or one for each class."""
    coding: SvmCoding | None = None
    kernel: Kernel | None = None
    pivots: Pivots | None = None
    candidates: int = 0
    """How many rows to draw as the next block's candidate pivots."""
    begins: int | None = None
    """The margin to solve next."""
    direction: Float64s | None = None
    """The Newton direction of the intercept, and then of the weights of the factor's columns."""
    target: float = 0.0
    """The complementarity that the direction aims at."""
    length: float = 0.0
    """How far to move along the last direction, before building the next system."""
    sample: SparseColumn | None = None
    machine: SvmParameters | None = None
    """The finished parameters, for the final round's metrics."""
    total_weights: dict[str, float] = {}
    centre: float = 0.0
    """In regression, the mean label."""


class ClassCounts(FloatSum):
    """float64[1, classes]: the training rows of each class."""


class ValueMoments(FloatSum):
    """float64[1, 2]: the sum of all the features' values, and of their squares."""


class ResidualTrace(FloatSum):
    """float64[1, 1]: the part of the kernel matrix's trace that the factor lacks."""


class Gram(FloatSum):
    """A weighted Gram matrix of the factor: the Newton system, or the curvature at the solution."""


class CorrectorSide(FloatSum):
    """The corrector's change to the right-hand side of the Newton system."""


class SolverTerms(FloatSum):
    """float64[1, n]: the scalar sums that go with a `Gram` or a `CorrectorSide`."""


class Steepness(Maximum):
    """float64[1]: the inverse of the longest step that keeps every variable within its bounds."""


class SupportSize(FloatSum):
    """float64[1, 2]: how many support vectors there are, and how many entries they have."""


class ExactValues(FloatSum):
    """The sample's decision values by the exact kernel, without the intercepts."""


class NewtonState(Message):
    """One margin's solver between two rounds."""

    point: Float64s
    """The intercept, and then the weights."""
    iteration: int = 0
    gap: float = 1.0
    complementarity: float = 0.0
    bounds: float = 0.0
    """Twice the sum of every row's C."""
    lower: Float64Matrix | None = None
    """The Cholesky factor of this iteration's Newton system."""
    sides: Float64Matrix | None = None
    """The right-hand side with a target of 0, and its change for a target of 1."""


class SolvedMargin(Message):
    """The solution for one margin. `point` is the intercept, and then the weights."""

    point: Float64s
    left_out: Float64s
    """The sample's decision values, each as if its row had not been learned."""
    coefficients: Float64s
    """The dual coefficients, yα, of the sample's rows."""


class SavedSvm(Message):
    """The update half's state. Its fields are replaced, and never changed in place."""

    type: Literal["svm"] = "svm"
    step: SvmStep
    rows: int = 0
    centre: float = 0.0
    total_weights: dict[str, float] = {}
    coding: SvmCoding | None = None
    kernel: Kernel | None = None
    rates: list[float] = []
    sample: SampleBatch | None = None
    """The rows on which the model is judged and calibrated, drawn at `rates` by class."""
    blocks: list[Pivots] = []
    trace: float = 0.0
    residual: float = 1.0
    """The share of the kernel matrix's trace that the factor lacks."""
    newton: NewtonState | None = None
    solved: list[SolvedMargin] = []
    exact_share: float = 0.0
    shifts: list[float] = []
    """What each intercept gains when the model has a share of the exact kernel."""
    exact: Float64Matrix | None = None
    iterations: int = 0
    progress: float = 0.0
