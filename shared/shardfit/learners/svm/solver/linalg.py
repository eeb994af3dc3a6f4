"""Linear algebra whose result is the same in every process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import kernel, lean_kernel, unsigned

_BLOCK_ROWS = 1024  # few enough for their scaled copy to stay in the cache


class _BlasThreadLimit:
    """Holds BLAS to one thread, since its result changes with their number.

    In most libraries the limit is the whole process's, so threads share it, and it is lifted when the last one leaves.
    In MKL, and in OpenBLAS with OpenMP, each thread has its own. So every thread that calls BLAS must enter.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        own_limit = ExitStack()
        with self._lock:
            blas = _find_blas()
            if not self._holders:
                self._limit.enter_context(blas.limit(limits=1))
            elif any(library.num_threads != 1 for library in blas.lib_controllers):
                own_limit.enter_context(blas.limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                own_limit.close()
                self._holders -= 1
                if not self._holders:
                    self._limit.close()


one_blas_thread = _BlasThreadLimit()


@cache
def _find_blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def weighted_gram(factor: Array, weights: Array, sides: list[Array], is_coarse: Array | None = None) -> Array:
    """Return factorᵀ·diag(weights)·factor, and below it a row of sideᵀ·factor for each side, in one pass.

    The rows that `is_coarse` marks enter the first part in float32, which takes half the time.
    """
    count, width = factor.shape
    factor = frozen(factor)
    roots = np.sqrt(weights)
    stacked = np.array(sides).reshape(len(sides), count)
    is_coarse = np.zeros(count, np.bool_) if is_coarse is None else is_coarse
    fine = np.empty((min(count, _BLOCK_ROWS), width))
    coarse = np.empty(fine.shape, np.float32)
    sums = np.zeros((width + len(sides), width))
    for start in range(0, count, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        fine_rows, coarse_rows = _scale_rows(factor[rows], roots[rows], is_coarse[rows], fine, coarse)
        sums[width:] += np.dot(stacked[:, rows], factor[rows])
        for block in (fine[:fine_rows], coarse[:coarse_rows]):
            if len(block):
                sums[:width] += block.T @ block
    return sums


@lean_kernel
def _scale_rows(factor: Array, roots: Array, is_coarse: Array, fine: Array, coarse: Array) -> tuple[int, int]:
    """Write each row times its root to one of the outputs `fine` and `coarse`. Return how many rows each has."""
    fine_rows = coarse_rows = 0
    for row in range(len(factor)):
        root = roots[row]
        if is_coarse[row]:
            for column in range(factor.shape[1]):
                coarse[unsigned(coarse_rows), column] = root * factor[row, column]
            coarse_rows += 1
        else:
            for column in range(factor.shape[1]):
                fine[unsigned(fine_rows), column] = root * factor[row, column]
            fine_rows += 1
    return fine_rows, coarse_rows


def solve_lower(lower: Array, sides: Array) -> Array:
    """Return lower⁻¹·sides, where `sides` is float64[size, count]."""
    solved = np.array(sides, order="C")
    for start in range(0, len(lower), 64):
        block = slice(start, start + 64)
        solved[block] -= lower[block, :start] @ solved[:start]
        _substitute(lower[block, block].copy(), solved[block])
    return solved


def solve_upper(lower: Array, sides: Array) -> Array:
    """Return lower⁻ᵀ·sides, where `sides` is float64[size, count]."""
    return np.ascontiguousarray(solve_lower(np.ascontiguousarray(lower.T[::-1, ::-1]), sides[::-1])[::-1])


@kernel
def _substitute(lower: Array, sides: Array) -> None:
    """Solve a lower triangular system by forward substitution, overwriting `sides`."""
    for row in range(len(lower)):
        for earlier in range(row):
            for column in range(sides.shape[1]):
                sides[row, column] -= lower[row, earlier] * sides[earlier, column]
        for column in range(sides.shape[1]):
            sides[row, column] /= lower[row, row]
