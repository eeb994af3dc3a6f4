"""The shard half, which applies each step to the rows and answers with statistics.

shard_half         answers one step for all of a worker's shards
shard              one shard's bins, margins and partition of rows
boosting, forest   each learner's gradients and metrics
build_histograms   picks a kernel, and sums the histograms over the shards
"""
