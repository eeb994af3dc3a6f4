"""The service that holds shards, computes their statistics and scores rows."""
