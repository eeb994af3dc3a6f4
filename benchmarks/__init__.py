"""Timings of shardfit beside its peers, on the same cores in the same run."""
