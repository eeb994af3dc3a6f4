"""Training jobs in the aggregator: the I/O around `shardfit.training`.

- `service`: the kind of job. It plans a job, queues it, and starts its run.
- `planner`: fetches what a plan is made from.
- `run`: supervises a running job's leases, checkpoints and journal.
- `routes`: the calls that workers make, above all the one of each round.
- `placements`: answers those calls, for a spread job or a single one.
- `checkpoints`: what a job resumes from.
"""
