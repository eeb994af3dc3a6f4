"""Sums of floats over shards, which add along one fixed binary tree, whichever workers hold the shards.

A worker pushes the largest whole subtrees that it can. With shards 0, 1, 2 and 5 those are (0 + 1), 2 and 5.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Float64Matrix, Int64s, require
from shardfit.messages.codec import Message
from shardfit.stats.statistic import Statistic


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


class FloatSum(Statistic):
    """Base class of sums of float64 matrices, to which each shard adds one term."""

    subtrees: list[Subtree] = Field(min_length=1)
    """In the order of their shards, with siblings already joined."""

    @classmethod
    def of_shard(cls, shard: int, values: Array | list[float], keys: Array | None = None) -> Self:
        """Make the term of the shard with this number. A vector becomes a matrix of one row."""
        matrix = np.atleast_2d(np.asarray(values, np.float64))
        return cls.unchecked(subtrees=[Subtree(first=shard, values=matrix, keys=keys)])

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        subtrees = [subtree for part in parts for subtree in part.subtrees]
        return cls.unchecked(subtrees=_join_siblings(sorted(subtrees, key=attrgetter("first"))))

    def total(self) -> Subtree:
        """Add up the subtrees. Once every shard is counted, they are the same however they were pushed."""
        return reduce(_add, self.subtrees)


def _join_siblings(ascending: Iterable[Subtree]) -> list[Subtree]:
    """Add each pair of siblings as soon as both have come, so that few matrices are held at once."""
    joined: list[Subtree] = []
    for right in ascending:
        while joined and _are_siblings(joined[-1], right):
            right = _add(joined.pop(), right)
        joined.append(right)
    return joined


def _are_siblings(left: Subtree, right: Subtree) -> bool:
    """Return whether the two are the children of one node of the fixed tree."""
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
