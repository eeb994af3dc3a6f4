"""Kernel SVMs by PSVM's method: a low-rank factor of the kernel matrix, and then an interior-point solver.

The factor G has a row for each training row, and GGᵀ approximates the kernel matrix. Each of its columns comes from
one training row, a pivot. Each shard holds its own rows of G.

learner       the entry for the registry
settings      the settings, and the default rank
steps         the rounds of a job, their statistics, and the saved state
shard_half    what a worker does in each round
trainer       the update half
features      from rows to vectors
kernels       the kernel functions
solver/       the factorisation and the interior-point method
model/        the parameters, how they are built, and the predictor
"""
