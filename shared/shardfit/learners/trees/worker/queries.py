"""Moves a shard's ends to the boundaries of queries, so that no query is in two shards."""

from functools import partial

from shardfit.compute.arrays import Array
from shardfit.learners.examples import MAX_QUERY_ROWS
from shardfit.learners.interfaces import ShardReader
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.validation.keys import read_group_keys, run_starts
from shardfit.messages.rows import SampleBatch


def fit_to_queries(plan: Plan, shard: ShardRange, read: ShardReader, group: str) -> tuple[ShardRange, ShardReader]:
    """Return the rows of the queries that begin in the shard, which may be none, and a reader of those rows."""
    n_rows = max(other.stop for other in plan.shards if other.role == shard.role)

    def next_boundary(row: int) -> int:
        if row in (0, n_rows):
            return row
        nearby = read([group], range(row - 1, min(row + MAX_QUERY_ROWS, n_rows)))
        return row - 1 + int(run_starts(read_group_keys(nearby, group))[1])

    span = range(next_boundary(shard.start), next_boundary(shard.stop))
    return ShardRange(role=shard.role, start=span.start, stop=span.stop), partial(_read_span, read, span)


def _read_span(
    read: ShardReader, span: range, columns: list[str], rows: Array | range | None = None, names: bool = False
) -> SampleBatch:
    return read(columns, span if rows is None else rows, names)
