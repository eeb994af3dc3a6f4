"""The workers, as the aggregator sees them.

- `routes`: heartbeats, whose answers tell a worker which training jobs to run.
- `workers`: which workers are alive.
- `dispatch`: chooses the least loaded worker, and calls one for as long as it lives.
- `crash_counter`: gives up on work that keeps killing its workers.
"""
