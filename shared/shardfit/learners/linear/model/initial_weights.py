"""A model before it has learned anything."""

import numpy as np

from shardfit.errors import InvalidInputError
from shardfit.learners.linear.features.coding import LinearCoding, UsedColumn
from shardfit.learners.linear.model.weights import LinearParameters, OnlineState, link_for
from shardfit.learners.linear.settings import LinearSettings
from shardfit.learners.parameters import Parameters
from shardfit.messages.models import Task

_LOGISTIC_RANGE = (-50.0, 50.0)  # to which Vowpal Wabbit clips log-odds


def initial_weights(
    settings: LinearSettings, task: Task, columns: list[UsedColumn], ignored: list[int], start: LinearParameters | None
) -> LinearParameters:
    """Return the parameters with which training starts: zeros, or those of the model `start`.

    The columns of `start` keep their own fills, and new columns are added after them.
    """
    assert settings.solver
    assert settings.loss
    link = link_for(task, settings.loss, "logistic" in (settings.loss, settings.link))
    if start:
        known = {column.name for column in start.coding.columns}
        columns = [*start.coding.columns, *(column for column in columns if column.name not in known)]
        coding = start.coding.model_copy(update={"columns": columns})
        return start.model_copy(update={"coding": coding, "link": link, "quantile_alpha": settings.quantile_alpha})
    margins = task.margins
    is_online = settings.solver != "lbfgs"
    coding = LinearCoding(
        bits=settings.slot_bits(task),
        interactions=settings.interactions,
        constant=settings.fit_intercept and is_online,
        columns=columns,
        ignored_indices=ignored,
    )
    label_range = _LOGISTIC_RANGE if settings.loss == "logistic" else (0.0, 0.0)
    return LinearParameters(
        solver=settings.solver,
        loss=settings.loss,
        quantile_alpha=settings.quantile_alpha,
        tweedie_variance_power=settings.tweedie_variance_power,
        link=link,
        coding=coding,
        slots=np.empty(0, np.int64),
        values=np.empty(0),
        intercepts=np.zeros(margins),
        online=OnlineState(lanes=np.empty(0), totals=np.zeros(2 * margins), label_range=label_range)
        if is_online
        else None,
    )


def begin_stream(
    settings: LinearSettings, task: Task, start: Parameters | None, has_named_classes: bool
) -> LinearParameters:
    """Return the parameters with which a stream starts."""
    assert start is None or isinstance(start, LinearParameters)
    columns = [UsedColumn.model_validate(one.model_dump()) for one in task.features if task.is_table and not start]
    weights = initial_weights(settings, task, columns, [], start)
    if weights.online is None:
        raise InvalidInputError("solver=lbfgs needs all rows at once: a stream takes solver=sgd or ftrl")
    if not start:
        weights.online.awaits_negative = bool(task.classes) and not has_named_classes
    return weights
