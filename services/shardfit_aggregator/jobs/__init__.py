"""What jobs of every kind have in common.

- `routes`: `/v1/jobs`.
- `service`: submits, runs, cancels and deletes jobs.
- `kind`: the interface through which it does so, which training and scoring implement.
- `context`: what the kinds are given to work with.
- `admission`: the queue in which a job waits for its turn.
- `journal`: a job's description and events, on disk.
- `crashes`: gives up on a job that keeps killing the aggregator.
- `pins`: keeps the data of unfinished jobs in datasplit's cache.
"""
