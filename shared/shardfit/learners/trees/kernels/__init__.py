"""The numba loops of training.

partition          which rows are in which node (worker)
shard_pointers     how a kernel reads all of a worker's shards at once (worker)
histograms         sparse integer histograms, and their sums and differences (both)
histogram_dense    histograms of boosting's large nodes (worker)
histogram_sparse   histograms of small nodes, and of a forest's (worker)
splitting          the best split of a histogram (aggregator)
quantiles          leaves that are quantiles of residuals (both)
"""
