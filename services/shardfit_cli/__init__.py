"""The `shardfit` command, and the launcher of a local cluster."""
