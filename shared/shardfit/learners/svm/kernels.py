"""Kernel functions between many rows and a few vectors.

Each value depends on its own two vectors alone, whichever others are computed with it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.jit import inlined, kernel, signed, unsigned
from shardfit.compute.lookup import ABSENT, lookup_of, position_of
from shardfit.compute.numerics import exp_neg
from shardfit.learners.svm.features import widened
from shardfit.learners.svm.model.parameters import Kernel, KernelName
from shardfit.messages.sparse import SparseColumn

_CODES = {name: code for code, name in enumerate(get_args(KernelName))}
_RBF, _LAPLACIAN, _POLY, _LINEAR = _CODES.values()
_BLOCK_VECTORS = 128
_BLOCK_ROWS = 1024
_ENTRIES_AT_ONCE = 4


class _KernelParams(NamedTuple):
    code: int
    gamma: float
    degree: int
    coef0: float
    normalize: bool


class Vectors(NamedTuple):
    """Sparse rows with their norms, in the form that compiled code takes."""

    offsets: Array
    indices: Array
    values: Array
    norms: Array  # squared, or for the Laplacian kernel the sum of magnitudes

    @classmethod
    def of(cls, rows: SparseColumn, kernel_spec: Kernel) -> "Vectors":
        rows = widened(rows)
        sizes = np.abs(rows.values) if kernel_spec.name == "laplacian" else np.square(rows.values)
        norms = np.bincount(rows.entry_rows(), sizes, len(rows)).astype(np.float64)
        return cls(rows.offsets, rows.indices, rows.values, frozen(norms))

    def rows(self) -> SparseColumn:
        return SparseColumn(offsets=self.offsets, indices=self.indices, values=self.values)

    def between(self, start: int, stop: int) -> "Vectors":
        """Return a view of rows `start` up to `stop`."""
        return self._replace(offsets=self.offsets[start : stop + 1], norms=self.norms[start:stop])


class DenseBlock(NamedTuple):
    """A few vectors, dense over the indices that any of them has."""

    lookup: Array  # from a feature's index to its row of `cells`
    cells: Array  # float64[indices, vectors]
    norms: Array


def blocks_of(vectors: SparseColumn, kernel_spec: Kernel) -> Iterator[DenseBlock]:
    """Yield the vectors in dense blocks, in order."""
    for start in range(0, len(vectors), _BLOCK_VECTORS):
        some = vectors.take(slice(start, start + _BLOCK_VECTORS))
        indices, positions = np.unique(some.indices, return_inverse=True)
        cells = np.zeros((len(indices), len(some)))
        cells[positions, some.entry_rows()] = some.values
        yield DenseBlock(lookup_of(indices.astype(np.int64)), cells, Vectors.of(some, kernel_spec).norms)


def kernel_matrix(rows: Vectors, blocks: Sequence[DenseBlock], kernel_spec: Kernel) -> Array:
    """Return float64[rows, vectors]: each row's kernel with each of the blocks' vectors."""
    pieces = [_kernel_block(rows, block, _params_of(kernel_spec)) for block in blocks]
    return pieces[0] if len(pieces) == 1 else np.hstack([np.empty((len(rows.norms), 0)), *pieces])


def weighted_kernel_sums(
    rows: Vectors, blocks: Iterator[DenseBlock] | Sequence[DenseBlock], coefficients: Array, kernel_spec: Kernel
) -> Array:
    """Return float64[margins, rows]: each row's kernels with the vectors, weighted by `coefficients` and summed.

    `coefficients` is float64[vectors, margins].
    """
    sums = np.zeros((coefficients.shape[1], len(rows.norms)))
    first = 0
    for block in blocks:
        own = coefficients[first : first + len(block.norms)].T.copy()
        first = first + len(block.norms)
        for start in range(0, len(rows.norms), _BLOCK_ROWS):
            values = _kernel_block(rows.between(start, start + _BLOCK_ROWS), block, _params_of(kernel_spec))
            for margin, weights in zip(sums, own, strict=True):
                margin[start : start + _BLOCK_ROWS] += (values * weights).sum(axis=1)
    return sums


def diagonal(rows: Vectors, kernel_spec: Kernel) -> Array:
    """Return float64[rows]: each row's kernel with itself."""
    return _diagonal(rows.norms, _params_of(kernel_spec))


def _params_of(kernel_spec: Kernel) -> _KernelParams:
    return _KernelParams(
        _CODES[kernel_spec.name], kernel_spec.gamma, kernel_spec.degree, kernel_spec.coef0, kernel_spec.normalize
    )


@inlined
def _base(product: float, params: _KernelParams) -> float:
    """Return the linear kernel, or the polynomial one before its power, given a dot product."""
    return product if params.code == _LINEAR else params.gamma * product + params.coef0


@inlined
def _raised(base: float, params: _KernelParams) -> float:
    power = base
    if params.code == _POLY:
        for _ in range(params.degree - 1):
            power *= base
    return power


@kernel
def _diagonal(norms: Array, params: _KernelParams) -> Array:
    values = np.ones(norms.size)
    if params.code < _POLY:  # RBF and Laplacian
        return values
    for row in range(norms.size):
        base = _base(norms[row], params)
        values[row] = (1.0 if base > 0 else 0.0) if params.normalize else _raised(base, params)
    return values


@inlined
def _add_four_products(out: Array, cells: Array, positions: Array, factors: Array) -> None:
    """Add four rows of `cells`, each times its factor, in order. That loads and stores `out` only once."""
    i, j, k, m = unsigned(positions[0]), unsigned(positions[1]), unsigned(positions[2]), unsigned(positions[3])
    a, b, c, d = factors[0], factors[1], factors[2], factors[3]
    for at in range(out.size):
        out[at] = out[at] + a * cells[i, at] + b * cells[j, at] + c * cells[k, at] + d * cells[m, at]


@kernel
def _kernel_block(rows: Vectors, block: DenseBlock, params: _KernelParams) -> Array:
    """Return float64[rows, vectors] for one block: first dot products, and then the kernel function of them."""
    lookup, cells, norms = block
    values = np.zeros((rows.norms.size, norms.size))
    positions = np.empty(_ENTRIES_AT_ONCE, np.int64)
    factors = np.empty(_ENTRIES_AT_ONCE)
    for row in range(rows.norms.size):
        out, own = values[row], rows.norms[row]
        held = 0
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            position = position_of(lookup, signed(rows.indices[unsigned(entry)]))
            value = rows.values[unsigned(entry)]
            if position == ABSENT:
                continue
            if params.code == _LAPLACIAN:  # what the two have in common, which their norms count twice
                for at in range(out.size):
                    other = cells[unsigned(position), at]
                    out[at] += 0.5 * (abs(value) + abs(other) - abs(value - other))
                continue
            positions[held], factors[held] = position, value
            held += 1
            if held == _ENTRIES_AT_ONCE:
                _add_four_products(out, cells, positions, factors)
                held = 0
        for entry in range(held):
            position, value = positions[entry], factors[entry]
            for at in range(out.size):
                out[at] += value * cells[unsigned(position), at]
        if params.code < _POLY:  # RBF and Laplacian, which decay with distance
            for at in range(out.size):
                out[at] = exp_neg(params.gamma * max(own + norms[at] - 2.0 * out[at], 0.0))
        else:
            for at in range(out.size):
                base = _base(out[at], params)
                if params.normalize:  # a vector of zeros is like no other
                    size = math.sqrt(_base(own, params)) * math.sqrt(_base(norms[at], params))
                    base = base / size if size > 0 else 0.0
                out[at] = _raised(base, params)
    return values
