"""Values that may hold only some rows of a key, and their sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import NotFoundError


@dataclass(frozen=True)
class RowSparse:
    """Some rows of a table: `values[i]` is row `rows[i]`. In a push, a row that repeats is summed."""

    rows: Any
    values: Any

    def take(self, rows: Any) -> Array:
        """Return the values of `rows`, in the shape and order given. This must come from a pull that had them."""
        if not np.isin(rows, self.rows).all():
            raise NotFoundError("some of these rows were not pulled")
        taken: Array = self.values[np.searchsorted(self.rows, rows)]
        return taken

    def to_dense(self, count: int) -> Array:
        """Return a table of `count` rows, in which the rows that are not held here are zero."""
        values = np.asarray(self.values)
        dense = np.zeros((count, *values.shape[1:]), values.dtype)
        np.add.at(dense, np.asarray(self.rows, np.int64), values)
        return dense


def add_in_order(terms: Sequence[Array | RowSparse]) -> Array | RowSparse:
    """Return the sum of the terms, added from left to right so that it rounds the same each time.

    The sum is row-sparse only if every term is. It then holds each row once, in ascending order.
    """
    if dense := [term for term in terms if not isinstance(term, RowSparse)]:
        first, *others = (term.to_dense(len(dense[0])) if isinstance(term, RowSparse) else term for term in terms)
        total = np.asarray(first + others[0]) if others else first
        for term in others[1:]:
            total += term
        return total
    sparse = [term for term in terms if isinstance(term, RowSparse)]
    rows, slots = np.unique(np.concatenate([term.rows for term in sparse]), return_inverse=True)
    return RowSparse(rows, RowSparse(slots, np.concatenate([term.values for term in sparse])).to_dense(len(rows)))
