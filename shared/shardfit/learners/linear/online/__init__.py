"""The online solvers, sgd and ftrl, which learn one row at a time.

updates    the kernels that update the weights
learner    a table of weights in memory, and the averaging of several
trainer    the update half of a job, which averages the replicas after each pass
stream     the learner behind a stream
"""
