"""The full-batch solver, which takes one round for each trial point.

gradients    the loss and its gradient over a shard's rows
solver       L-BFGS and OWL-QN
trainer      the update half, which scales the problem and decides when to stop
"""
