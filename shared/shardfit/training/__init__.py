"""Runs any learner in rounds. Nothing here opens a socket or a file, so services and tests drive the same code.

In a round, each worker turns the latest step into statistics of its shards, and the learner's update half turns the
statistics of all shards into the next step.

- `planning`: turns a request and a data set into a plan.
- `protocol`: the messages between the two ends of a job.
- `shard_runner`: the worker's end, which holds shards and computes their statistics.
- `round_caller`: what a worker of a spread job sends next, and to whom.
- `coordinator`: the aggregator's end, which counts statistics and runs the update half.
- `leases`: which worker holds which shard.
- `combining_tree`: which workers combine statistics for which.
- `balancer`, `speed_meter`: give each worker shards in proportion to its speed.
- `single`: both ends inside one worker.
- `local`: both ends in this process. It is the shortest way to follow a job.
- `cross_validation`: an update half that runs another once for each fold.
- `missing_metrics`: notes on metrics that the held-out rows leave undefined.
"""
