"""The numba loops of training.

partition          which rows are in which node (worker)
routing            the leaves of rows that were in no partition (worker)
shard_pointers     how a kernel reads all of a worker's shards at once (worker)
histograms         sparse integer histograms, and their sums and differences (both)
narrowing          histograms in few bytes, for sending (both)
node_histograms    picks one of the next two kernels for a round (worker)
histogram_dense    histograms of boosting's large nodes (worker)
histogram_sparse   histograms of small nodes, and of a forest's (worker)
splitting          the best split of a histogram (aggregator)
feature_bins       one feature's bins, in the order that the search tries them (aggregator)
split_scores       a node's score and value (aggregator)
quantiles          leaves that are quantiles of residuals (both)
"""
