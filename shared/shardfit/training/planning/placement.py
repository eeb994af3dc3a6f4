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
_SHARDS_A_WORKER = 3  # at least, so that it can shed some


def choose_placement(asked: Placement, plan: Plan, workers: Sequence[WorkerInfo], spread_threads: int) -> Placed:
    """Return the placement. `auto` spreads a job that is too large for one worker, or that more cores speed up.

    `spread_threads` is the number of threads that all the workers together have for a spread job.
    """
    if asked != "auto":
        return asked
    learner = find_learner(plan.learner)
    if 2 * learner.demand(plan).shard_bytes > max((one.memory_bytes for one in workers), default=_ASSUMED_BUDGET):
        return "spread"
    single_threads = max((one.threads for one in workers), default=1)
    adds_cores = not workers or (len(workers) > 1 and spread_threads > single_threads)
    return "spread" if adds_cores and learner.is_worth_spreading(plan, single_threads) else "single"


def cut_for_workers(plan: Plan, threads: Sequence[int]) -> Plan:
    """Return the plan of a spread job, with enough shards to use these workers' threads and to even out loads."""
    wanted = sum(threads) * math.ceil(_SHARDS_A_WORKER * len(threads) / max(sum(threads), 1))
    recut = cut_for_threads(plan, max(wanted, 1))
    return recut if len(recut.shards) > len(plan.shards) else plan


def cut_for_threads(plan: Plan, threads: int) -> Plan:
    """Return the plan with as few shards as keep all threads busy, unless its shards affect the learner's model."""
    if find_learner(plan.learner).depends_on_shards:
        return plan
    most = max_shard_rows(math.ceil(plan.row_cells + plan.document_cells) + 1)
    rows_by_role = {shard.role: shard.stop for shard in plan.shards}
    shards = []
    for role, rows in rows_by_role.items():
        count = threads * math.ceil(rows / (threads * most))
        shard_rows = max(math.ceil(rows / count), min(_LEAST_SHARD_ROWS, most))
        shards += cut_shards(role, rows, range(0, rows, shard_rows))
    return plan.model_copy(update={"shards": shards})
