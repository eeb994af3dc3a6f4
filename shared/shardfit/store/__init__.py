"""The rules of push and pull, with no I/O."""
