"""SHAP values in the form that the `shap` package's plots take."""

from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.learners.features import feature_columns
from shardfit.learners.scorer import Scorer
from shardfit.messages.rows import Column, SampleBatch, TextColumn, as_numbers, join_columns


def as_explanation(scorer: Scorer, batches: list[SampleBatch]) -> Any:
    """Return a `shap.Explanation`. Its values are [rows, features], with a last axis if there are several margins."""
    try:
        import shap
    except ImportError:
        raise InvalidInputError("this needs the package shap: pip install shap, or call explain") from None
    values = np.concatenate([*map(scorer.explain, batches)]).transpose(0, 2, 1)
    values = values[:, :, 0] if values.shape[2] == 1 else values
    by_batch = [feature_columns(batch, scorer.explained) for batch in batches]
    columns = [join_columns(pieces) for pieces in zip(*by_batch, strict=True)]
    return shap.Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=np.column_stack([*map(_as_numbers, columns)]),
        display_data=np.column_stack([*map(_as_shown, columns)]),
        feature_names=scorer.explained,
        output_names=scorer.task.classes if values.ndim == 3 and scorer.task.classes else None,
    )


def _as_numbers(column: Column) -> Array:
    """Return what plots colour and place by: the numbers, or the codes of text."""
    return np.where(column.codes < 0, np.nan, column.codes) if isinstance(column, TextColumn) else as_numbers(column)


def _as_shown(column: Column) -> Array:
    if isinstance(column, TextColumn):
        return np.array([*column.levels, np.nan], object).take(column.codes)
    return as_numbers(column).astype(object)
