"""The rule that gives each row its fold. It needs only the row itself, so that shards can be cut anywhere.

`training/planning/splits.py` chooses it. A holdout is a split with one fold.
"""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from shardfit.compute.arrays import Array, Float64Matrix, Float64s, Int32s, require
from shardfit.messages.codec import Message, encode, omitted
from shardfit.messages.rows import SampleBatch

NO_FOLD = -1  # of a row that is never held out


class SplitKeys(Message):
    """The columns by which rows are split, and the seed of their hashes."""

    seed: int = Field(ge=0)
    group: str | None = None
    time: str | None = None

    def hashes(self, batch: SampleBatch) -> Array:
        """Return float64[rows] from 0 to 1: a hash of each row's group, or else of its position."""
        from shardfit.compute.numerics import derive_seed, hash_to_unit  # loads numba
        from shardfit.learners.validation.keys import read_group_keys

        keys = read_group_keys(batch, self.group) if self.group else batch.row_ids
        return hash_to_unit(derive_seed(self.seed, "holdout"), keys)


class Split(SplitKeys):
    """A row is in fold k if its key is at least `cuts[k]` and below the next cut. Below the first it is in none.

    The key is the row's time, or else its hash. A group may be listed with a fold of its own instead.
    """

    cuts: Float64Matrix
    """float64[strata, folds]. There is one stratum, or one for each class."""
    listed_hashes: Float64s
    """Of groups, ascending."""
    listed_folds: Int32s
    """Their folds. With a time, the fold of each one's earliest row: its rows in later folds are not validated on."""
    unlearned: list[tuple[int, int]] = omitted([])
    """Each fold and class such that the fold holds out rows of the class, and its run has none to learn from."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        require(self.cuts.size and len(self.listed_hashes) == len(self.listed_folds), "an array has the wrong shape")
        return self

    def __eq__(self, other: object) -> bool:
        """Compare by content, which arrays by themselves refuse. A worker compares plans after a restart."""
        return isinstance(other, Split) and encode(self) == encode(other)

    def select(self, batch: SampleBatch, targets: Array, fold: int, is_held_out: bool) -> Array:
        """Return bool[rows]: those that a fold's run validates on, or else those that it learns from.

        `targets` are the labels, or the positions of their classes. Rows without one count as training rows.
        """
        from shardfit.learners.validation.keys import read_times  # loads numba

        labelled = np.flatnonzero(~np.isnan(targets))
        batch = batch.take(labelled)
        hashes = self.hashes(batch)
        if self.time:
            folds = self.find_folds(read_times(batch, self.time))
            chosen = (folds == fold) & (self._look_up(hashes, folds) == fold) if is_held_out else folds < fold
        else:
            strata = targets[labelled].astype(np.intp) if len(self.cuts) > 1 else 0
            chosen = (self._look_up(hashes, self.find_folds(hashes, strata)) == fold) == is_held_out
        selected = np.full(len(targets), not is_held_out)
        selected[labelled] = chosen
        return selected

    def are_learnable(self, folds: Array, targets: Array) -> Array:
        """Return bool[rows]: false for a held-out row whose class its fold's model has never seen."""
        learnable = np.ones(len(folds), np.bool_)
        for fold, absent_class in self.unlearned:
            learnable &= (folds != fold) | (targets != absent_class)
        return learnable

    def find_folds(self, keys: Array, strata: Array | int = 0) -> Array:
        """Return int32[rows]: each key's fold by the cuts of its stratum."""
        folds = np.full(len(keys), NO_FOLD, np.int32)
        for cut in self.cuts.T:
            folds += keys >= cut[strata]
        return folds

    def _look_up(self, hashes: Array, default_folds: Array) -> Array:
        """Return the listed fold of each hash that has one, and otherwise its default."""
        if not len(self.listed_hashes):
            return default_folds
        places = np.searchsorted(self.listed_hashes[:-1], hashes)
        return np.where(self.listed_hashes[places] == hashes, self.listed_folds[places], default_folds)
