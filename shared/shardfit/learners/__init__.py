"""Learners: each is a shard half, an update half and a model."""
