"""Kernels between many rows and a few. Each value depends on its own two vectors alone, whatever the others are."""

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
_BLOCK_VECTORS, _BLOCK_ROWS = 128, 2048


class _Shape(NamedTuple):
    code: int
    gamma: float
    degree: int
    coef0: float
    normalize: bool


class Vectors(NamedTuple):
    offsets: Array
    indices: Array
    values: Array
    norms: Array  # squared, or for the Laplacian kernel the sum of magnitudes

    @classmethod
    def of(cls, rows: SparseColumn, function: Kernel) -> "Vectors":
        rows = widened(rows)
        sizes = np.abs(rows.values) if function.name == "laplacian" else np.square(rows.values)
        norms = np.bincount(rows.entry_rows(), sizes, len(rows)).astype(np.float64)
        return cls(rows.offsets, rows.indices, rows.values, frozen(norms))

    def rows(self) -> SparseColumn:
        return SparseColumn(offsets=self.offsets, indices=self.indices, values=self.values)

    def between(self, start: int, stop: int) -> "Vectors":
        return self._replace(offsets=self.offsets[start : stop + 1], norms=self.norms[start:stop])


class Block(NamedTuple):
    """A few vectors, dense over the indices that any of them has."""

    lookup: Array
    cells: Array  # float64[indices, vectors]
    norms: Array


def blocks_of(vectors: SparseColumn, function: Kernel) -> Iterator[Block]:
    for start in range(0, len(vectors), _BLOCK_VECTORS):
        some = vectors.take(slice(start, start + _BLOCK_VECTORS))
        indices, positions = np.unique(some.indices, return_inverse=True)
        cells = np.zeros((len(indices), len(some)))
        cells[positions, some.entry_rows()] = some.values
        yield Block(lookup_of(indices.astype(np.int64)), cells, Vectors.of(some, function).norms)


def compare(rows: Vectors, blocks: Sequence[Block], function: Kernel) -> Array:
    """float64[rows, vectors]"""
    pieces = [_compare(rows, block, _shape_of(function)) for block in blocks]
    return pieces[0] if len(pieces) == 1 else np.hstack([np.empty((len(rows.norms), 0)), *pieces])


def weigh(rows: Vectors, blocks: Iterator[Block] | Sequence[Block], coefficients: Array, function: Kernel) -> Array:
    """float64[margins, rows]: sums of kernels, by the coefficients float64[vectors, margins]."""
    sums, first = np.zeros((coefficients.shape[1], len(rows.norms))), 0
    for block in blocks:
        own, first = coefficients[first : first + len(block.norms)].T.copy(), first + len(block.norms)
        for start in range(0, len(rows.norms), _BLOCK_ROWS):
            values = _compare(rows.between(start, start + _BLOCK_ROWS), block, _shape_of(function))
            for margin, weights in zip(sums, own, strict=True):
                margin[start : start + _BLOCK_ROWS] += (values * weights).sum(axis=1)
    return sums


def diagonal(rows: Vectors, function: Kernel) -> Array:
    """Each row's kernel with itself."""
    return _diagonal(rows.norms, _shape_of(function))


def _shape_of(function: Kernel) -> _Shape:
    return _Shape(_CODES[function.name], function.gamma, function.degree, function.coef0, function.normalize)


@inlined
def _base(product: float, shape: _Shape) -> float:
    return product if shape.code == _LINEAR else shape.gamma * product + shape.coef0


@inlined
def _raised(base: float, shape: _Shape) -> float:
    power = base
    for _ in range(shape.degree - 1 if shape.code == _POLY else 0):
        power *= base
    return power


@kernel
def _diagonal(norms: Array, shape: _Shape) -> Array:
    values = np.ones(norms.size)
    for row in range(norms.size if shape.code >= _POLY else 0):
        base = _base(norms[row], shape)
        values[row] = (1.0 if base > 0 else 0.0) if shape.normalize else _raised(base, shape)
    return values


@kernel
def _compare(rows: Vectors, block: Block, shape: _Shape) -> Array:
    lookup, cells, norms = block
    values = np.zeros((rows.norms.size, norms.size))
    for row in range(rows.norms.size):
        out, own = values[row], rows.norms[row]
        for entry in range(rows.offsets[row], rows.offsets[row + 1]):
            position, value = position_of(lookup, signed(rows.indices[unsigned(entry)])), rows.values[unsigned(entry)]
            if position == ABSENT:
                continue
            if shape.code == _LAPLACIAN:  # what the two have in common, which their norms count twice
                for at in range(out.size):
                    other = cells[unsigned(position), at]
                    out[at] += 0.5 * (abs(value) + abs(other) - abs(value - other))
            else:
                for at in range(out.size):
                    out[at] += value * cells[unsigned(position), at]
        if shape.code < _POLY:
            for at in range(out.size):
                out[at] = exp_neg(shape.gamma * max(own + norms[at] - 2.0 * out[at], 0.0))
        else:
            for at in range(out.size):
                base = _base(out[at], shape)
                if shape.normalize:  # a vector of zeros is like no other
                    size = math.sqrt(_base(own, shape)) * math.sqrt(_base(norms[at], shape))
                    base = base / size if size > 0 else 0.0
                out[at] = _raised(base, shape)
    return values
