"""Settings of the tree learners, under XGBoost's and scikit-learn's names."""

import math
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ValidatorFunctionWrapHandler, create_model, field_validator, model_validator

from shardfit.compute.arrays import require
from shardfit.errors import InvalidInputError, listing, quoted, suggestion
from shardfit.learners.parameters import Parameters
from shardfit.learners.settings import AskedTask, ClassWeight, MonotoneConstraints, Settings
from shardfit.learners.trees import foreign_settings
from shardfit.learners.trees.custom_losses import CUSTOM_NAME, make_custom_loss
from shardfit.learners.trees.losses import LOSSES, MAX_QUANTILES, BoostingLoss
from shardfit.learners.trees.model.ensemble import Ensemble
from shardfit.learners.trees.model.features import choose_parts, table_features
from shardfit.messages.codec import omitted
from shardfit.messages.datasets import Names
from shardfit.messages.models import NamedColumn, Ranking, Task
from shardfit.messages.sparse import index_of_name

MAX_TREES = 100_000

# The size of a gradient-based sample. docs/benchmarks.md has the measurements behind these.
_AUTO_ROWS_A_LEAF = 32_000  # keeps the loss at equal trees within 0.3% of that from every row
_AUTO_LEAST_LEAVES = 64  # smaller trees get as many rows as these do
_AUTO_LARGEST_SHARE = 0.25  # a larger sample saves too little
_ASKED_SHARE = 0.1  # reaches a given loss about soonest
_ASKED_LEAST_ROWS = 5_000

# A ranking's hessians are small and say little of a leaf's size, so its limits on leaves are LightGBM's.
# Its gradients are noisy, and random cuts follow that noise less.
_RANKING_DEFAULTS = {"min_child_weight": 0.001, "reg_lambda": 0.0, "extra_trees": True}
_RANKING_SHAPE = {"max_leaves": 31, "max_depth": 0}
_LEAF_ROWS = 20  # the default of a ranking, and of a list of quantiles, which a leaf needs rows to take from

_CHEAPLY_RANKED_ROWS = 5_000
_LEAST_CALIBRATED_ROWS = 100  # with fewer, a list of quantiles is calibrated only on request
_MOST_COUNTED_ROWS = 1 << 28  # for `min_samples_leaf`, whose counts take bits from the hessians

Share = Annotated[float, Field(gt=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e30)]
EvalMetric = Literal["logloss", "accuracy", "auc", "average_precision", "f1", "rmse", "mae", "r2", "ndcg", "map"]

# The values of the setting `loss`. Several losses may share one, and the number of classes then picks among them.
_LOSSES_BY_SETTING: dict[str, list[type[BoostingLoss]]] = {}
for _loss in LOSSES.values():
    _LOSSES_BY_SETTING.setdefault(_loss.setting_name or _loss.name, []).append(_loss)

_LOSS_SYNONYMS = {
    synonym: name for name, losses in _LOSSES_BY_SETTING.items() for loss in losses for synonym in loss.synonyms
}
_LOSS_PARAMETERS = {
    name: loss.parameter_setting
    for name, losses in _LOSSES_BY_SETTING.items()
    for loss in losses
    if loss.parameter_setting
}

_METRIC_SYNONYMS = {
    "aucpr": "average_precision",
    "roc_auc": "auc",
    "error": "accuracy",
    "merror": "accuracy",
    "mlogloss": "logloss",
    "log_loss": "logloss",
}
_METRICS_BY_CLASSES = {
    0: ("rmse", "mae", "r2"),
    2: ("logloss", "accuracy", "auc", "average_precision", "f1"),
    3: ("logloss", "accuracy", "auc", "f1"),
}


def read_metric_synonym(metric: object) -> object:
    return _METRIC_SYNONYMS.get(metric, metric) if isinstance(metric, str) else metric


def check_eval_metric(metric: EvalMetric | None, task: Task) -> None:
    metrics = ("ndcg", "map") if task.ranking else _METRICS_BY_CLASSES[min(len(task.classes), 3)]
    if metric not in (None, *metrics):
        raise InvalidInputError(f"eval_metric={metric!r} does not fit the task: use {listing(metrics)}")


def trees_at_once(rows: int) -> int:
    """Return how many of a forest's trees grow side by side.

    More take fewer rounds, and more of the workers' memory.
    """
    return min(max(8_000_000 // rows, 2), 25)


def most_leaves(max_depth: int, max_leaves: int) -> int:
    """Return how many leaves a tree may have under these settings, in which 0 sets no limit."""
    by_depth: int = 2 ** min(max_depth or 32, 32)
    return min(by_depth, max_leaves or by_depth)


class TreeSettings(Settings):
    n_estimators: int = Field(100, ge=1, le=MAX_TREES)
    """The number of iterations of boosting, or of trees in a forest."""
    max_depth: int = Field(ge=0, le=64)
    """0 sets no limit."""
    max_bin: int = Field(256, ge=3, le=256)
    """Bins of a feature of numbers, one of which is for missing values."""
    extra_trees: bool = omitted(False)
    """Whether a node tries only one cut of each feature, drawn at random, as in extremely randomised trees."""

    @field_validator("max_depth", mode="before")
    @classmethod
    def _read_no_limit(cls, depth: object) -> object:
        """Accept None and -1, as scikit-learn and LightGBM write it."""
        return 0 if depth in (None, "None", -1) else depth

    def check_task(self, task: Task, validates: bool) -> None:
        if any(feature.kind == "hashed" for feature in task.features):
            raise InvalidInputError(
                "trees cannot split on Vowpal Wabbit's hashed features: use --learner linear, or if the file is a "
                "table, give --format csv"
            )

    def complete_task(self, task: Task, group: NamedColumn | None, time_spans: dict[str, float]) -> Task:
        return task.model_copy(update={"parts": choose_parts(task, time_spans)})


class _LeadingSettings(TreeSettings):
    """The settings of boosting that come before the losses' parameters. A model file keeps settings in order."""

    max_depth: int = Field(6, ge=0, le=64)
    """0 sets no limit, and is the default with `max_leaves`."""
    max_leaves: int = Field(0, ge=0, le=1 << 16)
    """0 sets no limit."""
    grow_policy: Literal["lossguide", "depthwise"] = "lossguide"
    """Which splits come first under `max_leaves`: those that gain most, or those nearest the root."""
    learning_rate: Share = 0.1
    """The factor on each tree's values."""


if TYPE_CHECKING:  # a type checker cannot follow fields that are made from `LOSSES`

    class _LossSettings(_LeadingSettings):
        loss: str | None = None
        quantile_alpha: float | list[float] = 0.5
        eval_at: int = 10

else:
    _LossSettings = create_model(
        "_LossSettings",
        __base__=_LeadingSettings,
        loss=(
            Literal[*_LOSSES_BY_SETTING] | None,
            Field(None, description="By default log_loss for classes, and otherwise squared."),
        ),
        **{parameter.setting: (parameter.annotation, parameter.field) for parameter in _LOSS_PARAMETERS.values()},
    )


class BoostingSettings(_LossSettings):
    advice_by_name = foreign_settings.FOR_BOOSTING

    reg_alpha: Amount = 0.0
    """L1 penalty on leaf values."""
    reg_lambda: Amount = 1.0
    """L2 penalty on leaf values."""
    gamma: Amount = 0.0
    """The least gain of a split."""
    min_child_weight: Amount = 1.0
    """The least sum of hessians in a leaf."""
    min_samples_leaf: int | None = omitted(None, ge=1, le=2**40)
    """The fewest rows in a leaf, of those that its tree samples."""
    max_delta_step: Amount | None = None
    """The largest leaf value, before the learning rate. 0 sets no limit. By default 0.7 for Poisson loss."""
    subsample: Share | None = None
    """The share of the rows that each tree samples. By default `sampling_method` decides."""
    sampling_method: Literal["auto", "uniform", "gradient_based"] = "auto"
    """auto is uniform if `subsample` is given. Otherwise it is gradient_based, on very large data only."""
    colsample_bytree: Share = 1.0
    """The share of the features that each tree may split on."""
    colsample_bylevel: Share = 1.0
    """The share of those for each level."""
    colsample_bynode: Share = 1.0
    """The share of those for each node."""
    monotone_constraints: MonotoneConstraints = {}
    """By feature: 1 if the margin may only rise with it, -1 if it may only fall."""
    interaction_constraints: list[Names] = omitted([], max_length=10_000)
    """Sets of columns. All splits on a path from the root must be within one set, or on one column."""
    link: Literal["identity", "log"] = omitted("identity")
    """For a custom loss in regression: with `log`, a prediction is the exponential of its margin."""
    scale_pos_weight: ClassWeight = 1.0
    """A factor on the positive class's weight."""
    early_stopping_rounds: int | None = Field(None, ge=1, le=MAX_TREES)
    """Stop after this many iterations without a better validation metric."""
    eval_metric: EvalMetric | None = None
    """The validation metric that early stopping goes by. By default, the loss."""

    @field_validator("loss", mode="wrap")
    @classmethod
    def _read_loss(cls, loss: object, validate: ValidatorFunctionWrapHandler) -> object:
        if isinstance(loss, str) and CUSTOM_NAME.fullmatch(loss):
            return loss
        return validate(_LOSS_SYNONYMS.get(loss, loss) if isinstance(loss, str) else loss)

    @field_validator("quantile_alpha", mode="before")
    @classmethod
    def _read_levels(cls, given: object) -> object:
        levels: Any = given if isinstance(given, list | tuple) else [given]
        try:
            numbers = sorted({float(level) for level in levels})
        except (TypeError, ValueError, OverflowError):
            raise ValueError("use a number, or JSON such as [0.1,0.5,0.9]") from None
        require(all(0 < number < 1 for number in numbers), "a quantile must be above 0 and below 1")
        require(0 < len(numbers) == len(levels) <= MAX_QUANTILES, f"list from 1 to {MAX_QUANTILES} different levels")
        return numbers if levels is given else numbers[0]

    _read_metric = field_validator("eval_metric", mode="before")(read_metric_synonym)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.max_leaves and "max_depth" not in self.model_fields_set:
            self.max_depth = 0
        require(self.max_depth or self.max_leaves, "max_depth=0 sets no limit, so give max_leaves too")
        require(self.max_leaves != 1, "max_leaves=1: use at least 2, or 0 for no limit")
        for loss, (name, *_) in _LOSS_PARAMETERS.items():
            is_default = getattr(self, name) == type(self).model_fields[name].default
            require(is_default or self.loss == loss, f"{name} needs loss={loss}")
        require(self.link == "identity" or self._is_custom, "link needs a custom loss")
        return self

    @classmethod
    def inherit(cls, inherited: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """An inherited `subsample=1`, which older models record as the default, gives way to a new sampling method."""
        gives_way = "sampling_method" in given and inherited.get("subsample") == 1
        return inherited | ({"subsample": None} if gives_way else {}) | given

    @property
    def _is_custom(self) -> bool:
        return self.loss is not None and self.loss not in _LOSSES_BY_SETTING

    def for_exposure(self) -> Self:
        return self.model_copy(update={"loss": self.loss or "poisson"})

    def complete_task(self, task: Task, group: NamedColumn | None, time_spans: dict[str, float]) -> Task:
        task = super().complete_task(task, group, time_spans)
        if self.loss == "lambdarank":
            if group is None:
                raise InvalidInputError("loss=lambdarank needs queries: name their column with --group")
            task.ranking = Ranking(group=group, eval_at=self.eval_at)
        task.quantiles = self.quantile_alpha if isinstance(self.quantile_alpha, list) else []
        return task

    def check_offsets(self, task: Task) -> None:
        if task.exposure and self.loss_for(task).link != "exp":
            raise InvalidInputError(f"an exposure needs loss=poisson, gamma or tweedie, and not {self.loss}")

    def calibrates(self, task: Task, rows: int) -> bool:
        if self.loss != "quantile":
            return super().calibrates(task, rows)
        return bool(task.quantiles and rows >= _LEAST_CALIBRATED_ROWS) if self.calibrate is None else self.calibrate

    def settled(self, task: Task, rows: int, shard_rows: int | None) -> Self:
        if self.min_samples_leaf and rows > _MOST_COUNTED_ROWS:
            raise InvalidInputError(f"min_samples_leaf takes at most {_MOST_COUNTED_ROWS:,} rows: use min_child_weight")
        defaults: dict[str, float] = {}
        if (task.ranking or task.quantiles) and rows <= _MOST_COUNTED_ROWS:
            defaults["min_samples_leaf"] = min(_LEAF_ROWS, 1 + rows // 50)
        if task.ranking:
            defaults |= _RANKING_DEFAULTS | (_RANKING_SHAPE if self.model_fields_set.isdisjoint(_RANKING_SHAPE) else {})
        return self.model_copy(update={name: defaults[name] for name in defaults.keys() - self.model_fields_set})

    def asked_task(self) -> AskedTask | None:
        if self.link == "log":
            return AskedTask("regression", "link='log'")
        if self.loss is None or self._is_custom:
            return super().asked_task()
        return AskedTask(_LOSSES_BY_SETTING[self.loss][0].task, f"loss={self.loss!r}")

    def loss_for(self, task: Task) -> BoostingLoss:
        """Return the loss that these settings name, or else the default loss for the task."""
        named = _LOSSES_BY_SETTING.get("poisson" if self.link == "log" else self.loss or "", LOSSES.values())
        fitting = [loss for loss in named if loss.fits_classes(len(task.classes))]
        if not fitting:
            raise InvalidInputError(f"loss={self.loss!r} does not fit a task with {len(task.classes)} classes")
        loss = fitting[0]
        if self.loss and self._is_custom:
            return make_custom_loss(self.loss, loss, self.max_delta_step or 0.0)
        parameter = getattr(self, loss.parameter_setting.setting) if loss.parameter_setting else 0.0
        max_delta_step = loss.default_max_delta_step if self.max_delta_step is None else self.max_delta_step
        return loss(0.0 if task.quantiles else float(parameter), max_delta_step, tuple(task.quantiles))

    @property
    def uniform_share(self) -> float:
        """The share of the rows that uniform sampling keeps, which is 1 without it."""
        return 1.0 if self.sampling_method == "gradient_based" or self.subsample is None else self.subsample

    def gradient_based_share(self, rows: int) -> float:
        """Return the share of this many training rows that gradient-based sampling keeps, which is 1 without it."""
        if self.sampling_method == "gradient_based":
            return self.subsample or min(max(_ASKED_SHARE, _ASKED_LEAST_ROWS / rows), 1.0)
        if self.sampling_method == "uniform" or self.subsample is not None:
            return 1.0
        leaves = max(most_leaves(self.max_depth, self.max_leaves), _AUTO_LEAST_LEAVES)
        share = _AUTO_ROWS_A_LEAF * leaves / rows
        return share if share <= _AUTO_LARGEST_SHARE else 1.0

    def ranks_every_iteration(self, validation_rows: float, task: Task) -> bool:
        """Return whether every iteration has the costly metrics, which otherwise only the finished model has.

        Those are an exact AUC of two classes, and the AUC, F1 and confusion matrix of more.
        """
        if len(task.classes) > 2:
            return bool(self.early_stopping_rounds) and self.eval_metric in ("auc", "f1")
        stops_by_rank = bool(self.early_stopping_rounds) and self.eval_metric in ("auc", "average_precision")
        return stops_by_rank or validation_rows <= _CHEAPLY_RANKED_ROWS

    def named_features(self) -> list[str]:
        return [*self.monotone_constraints, *(name for names in self.interaction_constraints for name in names)]

    def factors_on(self, classes: int) -> list[float]:
        return [1.0, self.scale_pos_weight] if classes == 2 else [1.0] * classes

    def check_task(self, task: Task, validates: bool) -> None:
        super().check_task(task, validates)
        self.loss_for(task)  # refuses a loss that does not fit the number of classes
        if self.early_stopping_rounds and not validates:
            raise InvalidInputError("early_stopping_rounds needs validation data, validation_fraction or cv")
        check_eval_metric(self.eval_metric, task)
        if self.scale_pos_weight != 1 and len(task.classes) != 2:
            advice = ": for more, use class_weight" if task.classes else ", and the task is regression"
            raise InvalidInputError(f"scale_pos_weight needs two classes{advice}")
        ordered = [feature.name for feature in table_features(task) if not feature.is_categorical]
        for name in self.monotone_constraints:
            if len(task.classes) > 2:
                raise InvalidInputError("monotone_constraints cannot hold the probabilities of more than two classes")
            if name not in ordered and not (task.indices and index_of_name(name) is not None):
                advice = "name it like f7" if task.indices else suggestion(name, ordered)
                raise InvalidInputError(f"monotone_constraints: {quoted(name)} is not a feature of numbers: {advice}")
        columns = [feature.name for feature in task.features]
        for name in (name for names in self.interaction_constraints for name in names):
            if not (index_of_name(name) is not None if task.indices else name in columns):
                advice = "name it like f7" if task.indices else suggestion(name, columns)
                raise InvalidInputError(f"interaction_constraints: {quoted(name)} is not a feature: {advice}")

    def continuing(self, start: Parameters, params: dict[str, Any], task: Task) -> dict[str, Any]:
        assert isinstance(start, Ensemble)
        if start.origin and start.origin.obstacle:
            raise InvalidInputError(f"the imported model cannot be trained further, since {start.origin.obstacle}")
        for name in (feature.name for feature in start.features):
            if self.monotone_constraints.get(name, 0) not in (0, params.get("monotone_constraints", {}).get(name)):
                raise InvalidInputError(
                    f"monotone_constraints: the model to go on from splits on {quoted(name)} without this constraint"
                )
        if self.interaction_constraints not in ([], params.get("interaction_constraints")):
            raise InvalidInputError("interaction_constraints: the model to go on from was grown without these")
        if start.loss is None or start.link(task) != self.loss_for(task).link:
            raise InvalidInputError(f"loss={self.loss!r} works on another scale than the model to go on from")
        total = start.iterations + self.n_estimators
        if total > MAX_TREES:
            raise InvalidInputError(f"the model would have {total:,} iterations, over the limit of {MAX_TREES:,}")
        return {"n_estimators": total}

    def after_folds(self, best_iterations: list[int]) -> dict[str, Any]:
        return {"n_estimators": math.ceil(fmean(best_iterations)), "early_stopping_rounds": None}


class ForestSettings(TreeSettings):
    advice_by_name = foreign_settings.FOR_FORESTS

    max_depth: int = Field(16, ge=0, le=64)
    """0 sets no limit."""
    criterion: Literal["gini", "entropy", "variance"] | None = None
    """What splits reduce. By default gini for classes, and otherwise variance."""
    max_features: Literal["auto", "all", "sqrt", "log2"] | int | float = "auto"
    """Drawn for each node: a rule, a number, or a share such as 0.5. auto is sqrt for classes, otherwise all."""
    min_samples_leaf: int = Field(1, ge=1, le=2**40)
    """A row counts as often as it was drawn, and by its weight over the mean weight."""
    bootstrap: bool = True
    """Whether each tree draws its rows with replacement, or else has them all."""
    max_samples: Share = 1.0
    """How often a tree draws each row, on average."""

    @field_validator("criterion", mode="before")
    @classmethod
    def _read_synonym(cls, name: object) -> object:
        return {"squared_error": "variance", "log_loss": "entropy"}.get(name, name) if isinstance(name, str) else name

    @field_validator("max_features", mode="before")
    @classmethod
    def _check_max_features(cls, given: object) -> object:
        if given in (None, "None"):
            return "all"  # as in scikit-learn
        is_number = (type(given) is int and 0 < given < 2**32) or (type(given) is float and 0 < given <= 1)
        require(
            is_number or given in ("auto", "all", "sqrt", "log2"), "use all, sqrt, log2, a share up to 1.0, or a count"
        )
        return given

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        require(self.bootstrap or self.max_samples == 1, "max_samples needs bootstrap")
        return self

    def asked_task(self) -> AskedTask | None:
        if self.criterion is None:
            return super().asked_task()
        return AskedTask(
            "regression" if self.criterion == "variance" else "classification", f"criterion={self.criterion!r}"
        )

    def features_per_node(self, features: int, task: Task) -> int:
        """Return how many of the features `max_features` draws for each node."""
        rule = ("sqrt" if task.classes else "all") if self.max_features == "auto" else self.max_features
        if isinstance(rule, str):
            rule = int({"all": features, "sqrt": math.sqrt(features), "log2": math.log2(features)}[rule])
        return min(max(1, rule if isinstance(rule, int) else int(rule * features)), features)
