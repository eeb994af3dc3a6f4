"""What a model makes of each feature on a sample of rows: SHAP values, and partial dependence."""

from contextlib import suppress

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError
from shardfit.learners.scorer import Scorer
from shardfit.messages.analysis import Dependence, Effect
from shardfit.messages.models import NamedColumn
from shardfit.messages.rows import Column, NumberColumn, Rows, TextColumn, as_numbers, as_text

_MOST_ROWS = 200
_MOST_CONTRIBUTIONS = 4_000_000
_EFFECTS = 15
_DEPENDENCES = 8
_GRID = np.linspace(0.025, 0.975, 20)  # the quantiles of a column at which predictions are averaged
_LEVELS = 12


def count_sampled_rows(scorer: Scorer) -> int:
    return max(min(_MOST_ROWS, _MOST_CONTRIBUTIONS // scorer.explanation_size), 1)


def find_effects(scorer: Scorer, sample: Rows) -> list[Effect]:
    """Return the SHAP values of the features that matter most, or none if the model gives no such values."""
    with suppress(InvalidInputError):
        contributions = scorer.explain(sample)[:, :, :-1]
        sizes = np.abs(contributions).mean(axis=0)
        return [
            Effect(
                name=scorer.explained[at],
                mean_size=sizes[:, at].mean(),
                contributions=contributions[:, sizes[:, at].argmax(), at].tolist(),
                ranks=_rank(sample.column(scorer.explained[at])),
            )
            for at in np.argsort(-sizes.mean(axis=0), kind="stable")[:_EFFECTS].tolist()
            if sizes[:, at].any()
        ]
    return []


def find_dependences(scorer: Scorer, sample: Rows, effects: list[Effect]) -> list[Dependence]:
    """Return the partial dependence on the numbers and categories that matter most, or else on the first of them."""
    order = {effect.name: position for position, effect in enumerate(effects)}
    columns = [one for one in scorer.inputs if one.kind in ("numeric", "boolean", "categorical")]
    columns = [one for one in columns if sample.column(one.name).count_missing() < sample.count]
    columns.sort(key=lambda column: order.get(column.name, len(order)))
    return [_vary(scorer, sample, column) for column in columns[:_DEPENDENCES]]


def _vary(scorer: Scorer, sample: Rows, column: NamedColumn) -> Dependence:
    values: list[float] | list[str]
    constants: list[Column]
    if column.kind == "categorical":
        text = as_text(sample.column(column.name))
        counts = text.level_counts()
        levels = [text.levels[code] for code in np.argsort(-counts, kind="stable")[:_LEVELS] if counts[code]]
        constants = [TextColumn(codes=np.zeros(sample.count, np.int32), levels=[level]) for level in levels]
        values = levels
    else:
        numbers = as_numbers(sample.column(column.name)).astype(np.float64)
        numbers = numbers[np.isfinite(numbers)]
        values = np.unique(np.quantile(numbers, _GRID, method="nearest")).tolist() if len(numbers) else []
        constants = [NumberColumn(values=np.full(sample.count, value)) for value in values]
    varied = (Rows(count=sample.count, columns=sample.columns | {column.name: one}) for one in constants)
    return Dependence(name=column.name, values=values, predictions=[_average(scorer, rows).tolist() for rows in varied])


def _average(scorer: Scorer, rows: Rows) -> Array:
    scores = scorer.score(rows)
    if not scorer.task.classes:
        return np.array([scores.predictions.mean()])
    by_class = scores.margins.T if scores.probabilities is None else scores.probabilities
    means: Array = by_class.mean(axis=0)[-scorer.task.margins :]
    return means


def _rank(column: Column) -> list[float | None]:
    if not isinstance(column, NumberColumn):
        return [None] * len(column)
    ordered = np.sort(column.values[~np.isnan(column.values)])
    middles = (ordered.searchsorted(column.values) + ordered.searchsorted(column.values, "right")) / 2
    pairs = zip(middles.tolist(), np.isnan(column.values).tolist(), strict=True)
    return [None if is_missing else middle / len(ordered) for middle, is_missing in pairs]
