"""The service that holds shards, computes their statistics and scores rows. It keeps nothing that cannot be rebuilt.

- `app`: builds the service.
- `heartbeat`: stays known to the aggregator, and starts or stops a thread for each job that it is assigned.
- `training`: that thread, which makes a job's calls for `shardfit.training.shard_runner`.
- `context`: what its jobs share.
- `rows`: fetches a job's rows from datasplit.
- `combining`: takes other workers' statistics, and sends this one's to its parent.
- `shard_storage`: keeps shards' bins in memory, or on disk beyond the budget.
- `scoring`: scores one part of a scoring job.
- `streams`: hosts live learners.
"""
