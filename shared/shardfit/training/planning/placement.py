"""Decides whether a job is spread over the workers, or kept inside one."""

import math
from collections.abc import Sequence

from shardfit.formats.table import max_shard_rows
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.jobs import Placed, Placement
from shardfit.training.planning.plan import cut_shards

_ASSUMED_BUDGET = 1 << 30  # while no worker is there
_LEAST_SHARD_ROWS = 1 << 13


def choose_placement(asked: Placement, plan: Plan, workers: Sequence[WorkerInfo]) -> Placed:
    """Return the placement. `auto` spreads a job that is too large for one worker, or that more cores speed up."""
    if asked != "auto":
        return asked
    learner = find_learner(plan.learner)
    if 2 * learner.count_bytes(plan) > max((one.memory_bytes for one in workers), default=_ASSUMED_BUDGET):
        return "spread"
    # A spread job gets one core of each worker.
    adds_no_core = learner.uses_threads and workers and min(one.threads for one in workers) >= len(workers)
    return "single" if adds_no_core or not learner.is_worth_spreading(plan) else "spread"


def cut_for_threads(plan: Plan, threads: int) -> Plan:
    """Return the plan with as few shards as keep all threads busy, unless its shards affect the learner's model."""
    if find_learner(plan.learner).depends_on_shards:
        return plan
    most = max_shard_rows(math.ceil(plan.row_cells) + 1)
    rows_by_role = {shard.role: shard.stop for shard in plan.shards}
    shards = []
    for role, rows in rows_by_role.items():
        count = threads * math.ceil(rows / (threads * most))
        shard_rows = max(math.ceil(rows / count), min(_LEAST_SHARD_ROWS, most))
        shards += cut_shards(role, rows, range(0, rows, shard_rows))
    return plan.model_copy(update={"shards": shards})
