"""Linear algebra whose result is the same in every process."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel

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


def weighted_gram(factor: Array, weights: Array, sides: list[Array]) -> Array:
    """Return factorᵀ·diag(weights)·factor, and below it a row of sideᵀ·factor for each side, in one pass."""
    width = factor.shape[1]
    roots = np.sqrt(weights)
    scaled = np.empty((min(len(factor), _BLOCK_ROWS), width + len(sides)))
    sums = np.zeros((scaled.shape[1],) * 2)
    beside = np.array(sides).reshape(len(sides), len(factor)).T / roots[:, None]
    for start in range(0, len(factor), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = scaled[: len(roots[rows])]
        np.multiply(factor[rows], roots[rows, None], out=block[:, :width])
        block[:, width:] = beside[rows]
        sums += block.T @ block
    return np.ascontiguousarray(sums[:, :width])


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
