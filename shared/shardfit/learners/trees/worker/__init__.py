"""The shard half, which applies each step to the rows and answers with statistics.

shard_half         answers one step for all of a worker's shards
shard              one shard's labels, bins and margins
boosting, forest   each learner's shard half
boosting_shard     a shard's gradients, sample and leaves in boosting
queries            moves a shard's ends to the boundaries of queries
build_histograms   sums histograms over the shards
"""
