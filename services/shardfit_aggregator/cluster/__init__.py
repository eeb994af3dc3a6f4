"""The workers and the datasplits, as the aggregator sees them.

- `routes`: heartbeats, whose answers tell a worker which training jobs to run.
- `workers`: which workers are alive.
- `memory`: what jobs and streams hold on each of them, and what else fits.
- `dispatch`: chooses the least loaded worker, and calls one for as long as it lives.
- `datasplits`: calls the only datasplit, or the lead of several.
- `datasplit_pool`: which of several datasplits are alive, and keeping their catalogs equal.
- `crash_counter`: gives up on work that keeps killing its workers.
"""
