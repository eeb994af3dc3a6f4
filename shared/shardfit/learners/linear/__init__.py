"""Linear models on hashed features: learned online, as Vowpal Wabbit does, or exactly by L-BFGS.

Features are hashed to slots, and a slot has one weight for each margin. A row's terms are its features, their
interactions and the constant, each as a slot and a value.

learner       the entry for the registry
settings      the settings, and each solver's defaults
steps         the rounds of a job, their statistics, and the saved state
shard_half    what a worker does in each round
trainer       the first and last rounds of the update half, which both kinds of solver share
losses        the losses and their derivatives
features/     from rows to terms
lbfgs/        the full-batch solver
online/       the solvers sgd and ftrl, and streams
model/        the weights and the predictor
"""
