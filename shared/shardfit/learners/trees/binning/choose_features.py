"""The first round's decisions: which features can be split, and where."""

from typing import Any

import numpy as np

from shardfit.compute.arrays import Array, offsets_of, ranges
from shardfit.errors import InvalidInputError, listing
from shardfit.learners.label_stats import LabelStats, sample_rate
from shardfit.learners.plan import Plan
from shardfit.learners.trees.binning import edges as binning
from shardfit.learners.trees.model.features import read_features, table_features
from shardfit.learners.trees.model.terms import choose_terms
from shardfit.learners.trees.statistics import LabelRange
from shardfit.learners.trees.steps import ABSENT_BIN, DENSE, MISSING_BIN, NARROW_BINS
from shardfit.messages.rows import SampleBatch, as_numbers, as_text
from shardfit.messages.sparse import FEATURES, SparseColumn
from shardfit.stats.results import WorkerResult

_DENSE_SHARE = 0.25  # of rows; above it, a byte a row is about as small as a list of entries, and faster


class BinFinder(LabelStats):
    """Reads the first round's result: the labels' statistics, and the sample from which bins are chosen."""

    def __init__(self, plan: Plan, result: WorkerResult, notes: list[str]) -> None:
        super().__init__(plan, result, notes)
        self._plan = plan
        self._notes = notes
        self._where = " in the sampled rows" if sample_rate(plan) < 1 else ""
        if result.sample is None:
            raise InvalidInputError("too few rows have a label and a weight to draw a sample from: drop the others")
        self.sample = result.sample
        negated_lowest, highest = result.get(LabelRange).values
        self.has_constant_label = bool(-negated_lowest == highest)

    def choose_bins(self, max_bin: int) -> dict[str, Any]:
        """Return the fields of a `Binning` that describe features. Features with one value are left out."""
        sparse = self.sample.columns.get(FEATURES) if self._plan.task.indices else None
        if isinstance(sparse, SparseColumn):
            fields = self._bin_sparse(sparse, max_bin)
        else:
            fields = self._bin_table(self.sample, max_bin)
        if not len(fields["feature_indices"]):
            raise InvalidInputError(f"nothing to learn from: no feature has two different values{self._where}")
        return fields

    def _bin_table(self, sample: SampleBatch, max_bin: int) -> dict[str, Any]:
        features = table_features(self._plan.task)
        levels = {}  # by the feature's index
        distinct = []
        n_values = []  # missing values count as one
        with_rare_levels = []
        for index, (feature, column) in enumerate(zip(features, read_features(sample, features), strict=True)):
            has_missing = column.count_missing() > 0
            if feature.is_categorical:
                levels[index] = binning.choose_levels(as_text(column))
                if len(as_text(column).present_levels()) > len(levels[index]):
                    with_rare_levels += [] if feature.part else [feature.name]
                    has_missing = True
                distinct.append(binning.distinct_in_column(np.empty(0)))
                n_values.append(len(levels[index]) + has_missing)
            else:
                distinct.append(binning.distinct_in_column(as_numbers(column)))
                n_values.append(len(distinct[-1].values) + has_missing)
        terms = self._choose_terms(sample)
        n_terms = sum(map(len, terms.values()))
        distinct += [binning.distinct_in_column(np.arange(2.0))] * n_terms
        usable = np.array(n_values + [2] * n_terms) > 1
        constant = [
            one.name
            for one, is_usable in zip(features, usable, strict=False)
            if not (is_usable or one.part or one.name in with_rare_levels)
        ]
        self._note_unused(constant, with_rare_levels)

        edges = binning.choose_edges(binning.join_distinct(distinct), max_bin - 1)
        sizes = edges.counts + 2  # one bin above the last edge, and one for missing values
        sizes[list(levels)] = [len(names) + 1 for names in levels.values()]
        feature_indices = np.flatnonzero(usable)
        default_bin = np.where(sizes > NARROW_BINS, MISSING_BIN, DENSE).astype(np.int32)
        default_bin[len(features) :] = ABSENT_BIN
        return _lay_out(sizes[usable], edges, usable) | {
            "feature_indices": feature_indices,
            "levels": {str(at): levels[index] for at, index in enumerate(feature_indices.tolist()) if index in levels},
            "terms": terms,
            "default_bin": default_bin[usable],
        }

    def _choose_terms(self, sample: SampleBatch) -> dict[str, list[str]]:
        task = self._plan.task
        texts = [one.name for one in task.features if one.kind == "text" and one.name in task.parts]
        if texts:
            self._notes.append(f"Learned as free text, from its words and its length: {listing(texts)}.")
        return {name: choose_terms(as_text(sample.column(name))) for name in texts}

    def _note_unused(self, constant: list[str], with_rare_levels: list[str]) -> None:
        """Tell the user which columns and categories the trees will not split on."""
        if constant:
            self._notes.append(f"Not used, being constant or empty{self._where}: {listing(constant)}.")
        if with_rare_levels:
            self._notes.append(f"The rarest categories count as missing in {listing(with_rare_levels)}.")

    def _bin_sparse(self, sample: SparseColumn, max_bin: int) -> dict[str, Any]:
        indices, entries, distinct = binning.distinct_in_sparse(sample, self._plan.ignored_indices)
        has_missing = np.diff(offsets_of(distinct.counts)[distinct.offsets]) < len(sample)
        usable = np.diff(distinct.offsets) + has_missing > 1
        assert self._plan.task.indices is not None
        unused = self._plan.task.indices.width - len(self._plan.ignored_indices) - usable.sum()
        if unused > 0:
            self._notes.append(f"Not used, being constant or empty{self._where}: {unused:,} features.")
        edges = binning.choose_edges(distinct, max_bin - 1)
        bin_of_zero = 1 + np.diff(offsets_of(edges.values < 0)[offsets_of(edges.counts)])
        default_bin = np.where(entries > _DENSE_SHARE * len(sample), DENSE, bin_of_zero)[usable].astype(np.int32)
        fields = {"feature_indices": indices[usable], "levels": {}, "default_bin": default_bin}
        return _lay_out(edges.counts[usable] + 2, edges, usable) | fields


def _lay_out(sizes: Array, edges: binning.Edges, usable: Array) -> dict[str, Any]:
    """Return a `Binning`'s `offsets`, `edges` and `too_fine`, given each usable feature's number of bins.

    `usable` is bool[all features]. A feature that is not usable has no edge.
    """
    offsets = offsets_of(sizes)
    places = ranges(offsets[:-1] + 1, offsets[:-1] + 1 + edges.counts[usable])
    values = np.full(offsets[-1], np.inf)
    too_fine = np.zeros(offsets[-1], np.uint8)
    values[places] = edges.values
    too_fine[places] = edges.too_fine
    return {"offsets": offsets, "edges": values, "too_fine": too_fine}
