"""Choosing pivots: randomly pivoted Cholesky, a block at a time (Epperly, Tropp and Webber, 2024).

A row's residual is the part of its kernel with itself that the factor lacks. Shards draw candidates in proportion to
their residuals. Here each is accepted with the chance that it would still have after the ones before it, so a block has
no near repeats, and is drawn as single pivots would be.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import derive_seed, hash_to_unit
from shardfit.learners.svm.kernels import Vectors, blocks_of, kernel_matrix
from shardfit.learners.svm.model.parameters import Kernel
from shardfit.learners.svm.solver.linalg import solve_lower
from shardfit.learners.svm.steps import KEY, Pivots
from shardfit.messages.rows import SampleBatch, as_numbers
from shardfit.messages.sparse import FEATURES, SparseColumn, join_sparse

ROUNDING = 1e-10  # a residual below this share of a row's kernel with itself counts as 0


def first_drawn(candidates: SampleBatch, count: int) -> SampleBatch:
    """Return the `count` candidates with the smallest keys, in that order."""
    return candidates.take(np.lexsort((candidates.row_ids, as_numbers(candidates.columns[KEY])))[:count])


def vectors_in(batch: SampleBatch) -> SparseColumn:
    vectors = batch.columns[FEATURES]
    assert isinstance(vectors, SparseColumn)
    return vectors


def all_pivots(blocks: list[Pivots]) -> tuple[SparseColumn, Array]:
    """Return every block's vectors, and their rows of the factor as a lower triangular float64[rank, rank]."""
    rank = blocks[-1].factor.shape[1]
    rows = [np.pad(block.factor, ((0, 0), (0, rank - block.factor.shape[1]))) for block in blocks]
    return join_sparse([block.vectors for block in blocks]), np.vstack(rows)


def factor_rows(vectors: Vectors, blocks: list[Pivots], kernel_spec: Kernel) -> Array:
    """Return float64[vectors, rank]: the rows that these vectors have in the factor."""
    if not blocks:
        return np.empty((len(vectors.norms), 0))
    pivots, lower = all_pivots(blocks)
    return solve_lower(lower, kernel_matrix(vectors, [*blocks_of(pivots, kernel_spec)], kernel_spec).T).T


def choose_block(
    candidates: SampleBatch, blocks: list[Pivots], kernel_spec: Kernel, max_pivots: int, seed: int
) -> Pivots | None:
    """Return the next block of at most `max_pivots` pivots, or None if no candidate is accepted."""
    rows = vectors_in(candidates)
    vectors = Vectors.of(rows, kernel_spec)
    known = factor_rows(vectors, blocks, kernel_spec)
    kernels = kernel_matrix(vectors, [*blocks_of(rows, kernel_spec)], kernel_spec)
    residuals = kernels - known @ known.T
    draws = hash_to_unit(derive_seed(seed, "accept", len(blocks)), candidates.row_ids)
    needed = np.maximum(draws * residuals.diagonal(), ROUNDING / 2 * kernels.diagonal())
    columns = np.zeros((max_pivots, candidates.count))
    chosen = list[int]()
    for candidate in range(candidates.count):
        earlier = columns[: len(chosen)]
        residual = residuals[candidate, candidate] - earlier[:, candidate] @ earlier[:, candidate]
        if residual > needed[candidate] and len(chosen) < max_pivots:
            columns[len(chosen)] = (residuals[candidate] - earlier[:, candidate] @ earlier) / np.sqrt(residual)
            chosen.append(candidate)
    if not chosen:
        return None
    factor = np.hstack([known[chosen], np.tril(columns[: len(chosen), chosen].T)])
    return Pivots(vectors=rows.take(np.array(chosen)), factor=factor)
