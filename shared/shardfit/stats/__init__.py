"""What workers push in each round, and how it adds up to the same bits however the shards are spread.

results       `WorkerResult` and `combine`; start here to give a learner a statistic
statistic     the base class of a learner's own statistics, and maxima
float_sums    sums of float arrays, added along a fixed tree of shards
exact_sums    sums of floats with no rounding, for metrics
"""
