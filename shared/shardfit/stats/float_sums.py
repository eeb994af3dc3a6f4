"""Sums of floats over shards, which add along one fixed binary tree, whichever workers hold the shards.

A worker pushes the largest whole subtrees that it can. With shards 0, 1, 2 and 5 those are (0 + 1), 2 and 5.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Float64Matrix, Int64s, require
from shardfit.messages.codec import Message


class Subtree(Message):
    """The sum over shards `first` up to `first + count`."""

    first: int = Field(ge=0)
    count: int = Field(1, ge=1)
    values: Float64Matrix
    keys: Int64s | None = None
    """Where shards have different rows of values: each row's key, ascending."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.keys is not None:
            require(len(self.keys) == len(self.values), "keys and values differ in length")
            require((self.keys[1:] > self.keys[:-1]).all(), "keys must ascend")
        return self


def grow_subtrees(ascending: Iterable[Subtree]) -> list[Subtree]:
    """Joins siblings as they come, so that few are held at once."""
    grown: list[Subtree] = []
    for right in ascending:
        while grown and _are_siblings(grown[-1], right):
            right = _add(grown.pop(), right)
        grown.append(right)
    return grown


def total(subtrees: list[Subtree]) -> Subtree:
    """Of all shards' grown subtrees, which are the same however they were pushed."""
    return reduce(_add, subtrees)


def _are_siblings(left: Subtree, right: Subtree) -> bool:
    return left.count == right.count == right.first - left.first and left.first % (2 * left.count) == 0


def _add(left: Subtree, right: Subtree) -> Subtree:
    first, count = left.first, left.count + right.count
    if left.keys is None or right.keys is None:
        require(left.values.shape == right.values.shape, "results differ in shape")
        return Subtree(first=first, count=count, values=left.values + right.values)
    if not (len(left.keys) and len(right.keys)):  # in JSON, no rows have no width
        return (left if len(left.keys) else right).model_copy(update={"first": first, "count": count})
    keys = np.sort(np.concatenate([left.keys, right.keys]), kind="stable")
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    values = np.zeros((len(keys), left.values.shape[1]))
    values[np.searchsorted(keys, left.keys)] = left.values
    values[np.searchsorted(keys, right.keys)] += right.values
    return Subtree(first=first, count=count, keys=keys, values=values)
