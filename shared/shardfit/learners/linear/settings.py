"""Settings of the linear learner, under scikit-learn's and Vowpal Wabbit's names."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from shardfit.compute.arrays import require
from shardfit.errors import InvalidInputError, quoted
from shardfit.learners.linear.features.interactions import read_interactions
from shardfit.learners.linear.model.weights import LOG_LOSSES, LinearParameters, LossName, Solver
from shardfit.learners.parameters import Parameters
from shardfit.learners.settings import AskedTask, Settings, advise
from shardfit.messages.codec import omitted
from shardfit.messages.datasets import Kind, ShardRows
from shardfit.messages.models import Task

DEFAULT_BITS = 18
MAX_ONLINE_BITS = 28

Penalty = Annotated[float, Field(ge=0, le=1e30)]

_SYNONYMS = {"squared_error": "squared", "log_loss": "logistic"}
_DEFAULTS: dict[Solver, dict[str, Any]] = {  # of the settings that only some solvers have
    "sgd": {"learning_rate": 0.5, "passes": 1, "replicas": 1},
    "ftrl": {"learning_rate": 0.5, "beta": 1.0, "passes": 1, "replicas": 1},
    "lbfgs": {"standardize": None, "C": None, "l1_ratio": None, "max_iter": 1000, "tol": 1e-6},
}
_FIXED_BY_START_MODEL = ("solver", "loss", "bits", "interactions", "fit_intercept")


class LinearSettings(Settings):
    advice_by_name = advise(
        {
            "use seed": "random_state random_seed",
            "use bits": "b bit_precision",
            "use interactions, such as interactions=ab,abc": "q quadratic cubic",
            "use loss": "loss_function",
            "use tweedie_variance_power": "power var_power",
            "use quantile_alpha": "quantile_tau quantile",
            "use learning_rate": "l ftrl_alpha eta0",
            "use beta": "ftrl_beta",
            "use solver=ftrl": "ftrl",
            "use solver=lbfgs": "bfgs",
            "use fit_intercept=false": "noconstant",
            "use l1, l2 or C": "alpha penalty reg_lambda reg_alpha",
            "use passes, or with solver=lbfgs max_iter": "epochs n_estimators",
            "use task=classification, or for a stream --classes": "oaa classes",
        }
    )

    solver: Solver | None = None
    """lbfgs, which is the default for tables, or Vowpal Wabbit's online sgd or ftrl."""
    loss: LossName | None = None
    """By default logistic for classes, and otherwise squared."""
    link: Literal["identity", "logistic"] = "identity"
    """logistic makes predictions probabilities."""
    quantile_alpha: float = Field(0.5, gt=0, lt=1)
    """The quantile that loss=quantile predicts."""
    tweedie_variance_power: float = omitted(1.5, gt=1, lt=2)
    """Of loss=tweedie."""
    bits: int | None = Field(None, ge=1, le=32)
    """Features are hashed into 2^bits weights."""
    interactions: list[Annotated[str, Field(max_length=1000)]] = Field([], max_length=1000)
    """Namespaces or columns whose features are multiplied."""
    fit_intercept: bool = True
    """Whether the model has a constant term."""
    l1: Penalty | None = None
    """The L1 penalty."""
    l2: Penalty | None = None
    """The L2 penalty."""
    C: float | None = Field(None, ge=1e-30, le=1e30)
    """For lbfgs, the inverse of the penalty's strength, as in scikit-learn."""
    l1_ratio: float | None = Field(None, ge=0, le=1)
    """With C, the penalty's share that is L1."""
    standardize: bool | None = omitted(None)
    """Whether each weight is penalised as if its feature had a variance of 1. Those of 0 and 1 stay as they are."""
    max_iter: int | None = Field(None, ge=1, le=100_000)
    """The most iterations of lbfgs."""
    tol: float | None = Field(None, gt=0, lt=1)
    """The size of the gradient at which lbfgs stops."""
    learning_rate: float | None = Field(None, ge=1e-12, le=1e6)
    """Of sgd and ftrl."""
    beta: Penalty | None = None
    """Of ftrl. It damps the first steps."""
    passes: int | None = Field(None, ge=1, le=10_000)
    """How often an online solver learns each row."""
    replicas: int | None = Field(None, ge=1, le=1024)
    """Online learners that each take a part of the rows, and are averaged."""
    shard_rows: ShardRows | None = None
    """It decides the order in which floats are added, and so their last digits."""

    @field_validator("loss", mode="before")
    @classmethod
    def _read_synonym(cls, loss: object) -> object:
        return _SYNONYMS.get(loss, loss) if isinstance(loss, str) else loss

    @field_validator("interactions", mode="before")
    @classmethod
    def _split_interactions(cls, given: object) -> object:
        if isinstance(given, str | int):
            return [one.strip() for one in str(given).split(",") if one.strip()]
        return given

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        require(self.quantile_alpha == 0.5 or self.loss == "quantile", "quantile_alpha needs loss=quantile")
        require(
            self.tweedie_variance_power == 1.5 or self.loss == "tweedie", "tweedie_variance_power needs loss=tweedie"
        )
        require(self.link == "identity" or self.loss not in LOG_LOSSES, f"loss={self.loss} has a link of its own")
        by_ratio = self.C is not None or self.l1_ratio is not None
        require(not by_ratio or (self.l1, self.l2) == (None, None), "give C and l1_ratio, or l1 and l2, but not both")
        if self.solver:
            self._check_solver(self.solver, "")
        return self

    def _check_solver(self, solver: Solver, why: str) -> None:
        """Refuse settings that the solver does not have. `why` ends the message."""
        of_other_solvers = [name for own in _DEFAULTS.values() for name in own if name not in _DEFAULTS[solver]]
        for name in of_other_solvers:
            if getattr(self, name) is not None:
                others = " or ".join(other for other, own in _DEFAULTS.items() if name in own)
                raise InvalidInputError(f"{name} needs solver={others}, not {solver}{why}")
        if solver == "lbfgs" and self.loss in ("hinge", "quantile"):
            raise InvalidInputError(f"solver=lbfgs needs a smooth loss: for loss={self.loss} use solver=sgd or ftrl")
        if solver != "lbfgs" and self.loss in LOG_LOSSES:
            raise InvalidInputError(f"loss={self.loss} needs solver=lbfgs, not {solver}")
        if solver != "lbfgs" and (self.bits or 0) > MAX_ONLINE_BITS:
            raise InvalidInputError(f"bits={self.bits}: with solver={solver} use at most {MAX_ONLINE_BITS}")

    def for_exposure(self) -> Self:
        return self.model_copy(update={"loss": self.loss or "poisson"})

    def check_offsets(self, task: Task) -> None:
        if task.exposure and self.loss not in LOG_LOSSES:
            raise InvalidInputError(f"an exposure needs loss=poisson, gamma or tweedie, and not {self.loss}")

    def for_input(self, kind: Kind) -> Self:
        online = (kind == "hashed" and self.loss not in LOG_LOSSES) or self.loss in ("hinge", "quantile")
        solver = self.solver or ("sgd" if online else "lbfgs")
        self._check_solver(solver, ", which is the default here")
        return self.model_copy(
            update={"solver": solver, "loss": self.loss or ("squared" if kind == "hashed" else None)}
        )

    def asked_task(self) -> AskedTask | None:
        if self.loss is None or (self.loss == "squared" and self.task):  # classes are then learned as -1 and 1
            return super().asked_task()
        return AskedTask(
            "classification" if self.loss in ("logistic", "hinge") else "regression", f"loss={self.loss!r}"
        )

    def named_features(self) -> list[str]:
        return [name.strip() for interaction in self.interactions for name in interaction.split("*")]

    def gives_probabilities(self) -> bool:
        return self.loss == "logistic"

    def settled(self, task: Task, rows: int, shard_rows: int | None) -> Self:
        assert self.solver
        read_interactions(self.interactions, task)
        defaults = _DEFAULTS[self.solver] | {
            "loss": "logistic" if task.classes else "squared",
            "bits": self._default_bits(task),
            "shard_rows": shard_rows,
        }
        if self.solver == "lbfgs" and (self.l1, self.l2) == (None, None):
            defaults |= {"C": 1.0, "l1_ratio": 0.0}
        else:
            defaults |= {"l1": 0.0, "l2": 0.0}
        settled = self.model_copy(
            update={name: value for name, value in defaults.items() if getattr(self, name) is None}
        )
        if settled.slot_bits(task) < 1:
            raise InvalidInputError(
                f"bits={self.bits} leaves no room for {len(task.classes)} classes, which share them"
            )
        if (self.replicas or 1) > rows:
            raise InvalidInputError(f"replicas={self.replicas}: there are only {rows} rows")
        return settled

    def _default_bits(self, task: Task) -> int:
        if task.features[0].kind == "hashed":
            return DEFAULT_BITS
        if self.solver == "lbfgs":  # whose memory follows the features that occur
            return 32
        highest = task.indices.base + task.indices.width - 1 if task.indices else 0
        return min(max(DEFAULT_BITS, highest.bit_length()) + _class_bits(task), MAX_ONLINE_BITS)

    def slot_bits(self, task: Task) -> int:
        """Return the bits of a slot. With an online solver, classes share the 2^bits weights, as in Vowpal Wabbit."""
        assert self.bits
        return self.bits - (0 if self.solver == "lbfgs" else _class_bits(task))

    def penalties(self) -> tuple[float, float]:
        """Return the L1 and the L2 penalty, whether given directly or by C and l1_ratio."""
        if self.C is None:
            return self.l1 or 0.0, self.l2 or 0.0
        return (self.l1_ratio or 0.0) / self.C, (1 - (self.l1_ratio or 0.0)) / self.C

    def cut_training_rows(self, rows: int, shard_rows: int) -> Sequence[int]:
        if self.replicas is None:
            return super().cut_training_rows(rows, shard_rows)
        return [replica * rows // self.replicas for replica in range(self.replicas)]

    def continuing(self, start: Parameters, params: dict[str, Any], task: Task) -> dict[str, Any]:
        assert isinstance(start, LinearParameters)
        if start.online is None:
            raise InvalidInputError(
                "a model of solver=lbfgs is the optimum of its rows, and cannot go on: train on all the rows, or begin "
                "with solver=sgd or ftrl"
            )
        for name in _FIXED_BY_START_MODEL:
            if getattr(self, name) != params.get(name):
                raise InvalidInputError(
                    f"{name}={quoted(getattr(self, name))}: the model to go on from has {quoted(params.get(name))}"
                )
        return {"passes": self.passes}


def _class_bits(task: Task) -> int:
    return (task.margins - 1).bit_length()


def table_bytes(bits: int) -> int:
    """Return the size of an online solver's table of weights."""
    return 32 << bits


def unnamed_bytes(bits: int) -> int:
    """Return how much of its latest batches a stream holds, to find features' names in. Doing so scans the table."""
    return max(16 << 20, table_bytes(bits) // 4)
