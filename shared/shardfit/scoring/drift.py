"""Compares rows with the summaries that a model keeps of its training data."""

from datetime import UTC, datetime, timedelta

import numpy as np

from shardfit.errors import quoted
from shardfit.formats.schema.summaries import count_bins
from shardfit.messages.analysis import ColumnShift, Drift
from shardfit.messages.datasets import ColumnSummary, Kind
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows

_LEAST_SHARE = 1e-4  # so that an empty bin has a logarithm
_DAYS = 700_000  # from 1970 that a date can be


def count_summary_bins(task: Task, rows: Rows) -> dict[str, list[int]]:
    """Return, for each summarised column that the converted rows have, how many are in each of its bins."""
    present = (one for one in task.features if one.name in task.summaries and one.name in rows.columns)
    return {one.name: count_bins(rows.columns[one.name], one.kind, task.summaries[one.name]) for one in present}


def measure_drift(task: Task, rows: int, bin_counts: dict[str, list[int]]) -> Drift:
    """Return each counted column's shift. A row in a file that lacks a column counts as missing there."""
    shifts = []
    for feature in task.features:
        if feature.name in bin_counts and rows:
            counts = bin_counts[feature.name]
            counts = [*counts[:-1], rows - sum(counts[:-1])]
            shifts.append(_measure_shift(feature.name, feature.kind, task.summaries[feature.name], counts))
    return Drift(rows=rows, columns=sorted(shifts, key=lambda column: -column.shift))


def _measure_shift(name: str, kind: Kind, summary: ColumnSummary, counts: list[int]) -> ColumnShift:
    before, now = (np.array(own) / sum(own) for own in (summary.counts, counts))
    terms = (now - before) * np.log(np.maximum(now, _LEAST_SHARE) / np.maximum(before, _LEAST_SHARE))
    changed = int(np.abs(now - before).argmax())
    change = f"{_name_bin(kind, summary, changed)}: from {before[changed]:.1%} to {now[changed]:.1%}"
    return ColumnShift(
        name=name,
        shift=abs(float(terms.sum())),
        missing_in_training=before[-1],
        missing=now[-1],
        largest_change=change if before[changed] != now[changed] else "none",
    )


def _name_bin(kind: Kind, summary: ColumnSummary, position: int) -> str:
    if position == len(summary.counts) - 1:
        return "missing"
    if not summary.edges:
        return quoted(summary.levels[position]) if position < len(summary.levels) else "other values"
    ends = [_show_edge(kind, edge) for edge in summary.edges]
    if position == 0:
        words = f"below {ends[min(1, len(ends) - 1)]}"
    elif position == len(ends):
        words = f"above {ends[-1]}"
    else:
        words = ends[1] if position == 1 else f"above {ends[position - 1]} up to {ends[position]}"
    return f"a length {words}" if kind == "text" else words


def _show_edge(kind: Kind, edge: float) -> str:
    if kind == "timestamp" and abs(edge) < _DAYS * 86400:
        return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=edge):%Y-%m-%d %H:%M}"
    return f"{edge:.6g}"
