"""Turns grown trees, which split on bins, into an ensemble that splits on values."""

from functools import reduce

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.compute.jit import lean_kernel
from shardfit.errors import TooLargeError
from shardfit.learners.trees.aggregator.checkpoint import SavedAssembly
from shardfit.learners.trees.aggregator.grower import Grower
from shardfit.learners.trees.aggregator.nodes import copy_split
from shardfit.learners.trees.model.ensemble import LEAF, Ensemble, Loss
from shardfit.learners.trees.model.features import TreeFeature, indexed_feature
from shardfit.learners.trees.steps import Binning
from shardfit.messages.models import Task
from shardfit.messages.rows import positions_of

MAX_NUMBERS = 40_000_000  # in a model: 3 for each node, and its values and categories

_NODE = np.dtype(
    [
        ("gain", np.float64),
        ("cover", np.float64),
        *((name, np.int32) for name in ("feature", "left", "cut", "n_categories")),
        ("missing_left", np.uint8),
    ]
)


class EnsembleBuilder:
    """Collects finished trees. Each tree's nodes are put in order of depth, however they were reached."""

    def __init__(self) -> None:
        self.trees = self._n_numbers = 0
        self.has_split = False
        # For each batch of trees: their sizes, nodes, values and categories.
        self._pieces: list[tuple[Array, ...]] = [
            (np.empty(0, np.int64), np.empty(0, _NODE), np.empty(0), np.empty(0, np.int32))
        ]

    def add(self, grower: Grower, values: Array, hessian_unit: float, trees: int | None = None) -> None:
        """Append the grower's finished trees, or its first few. `values` is float64[the grower's nodes, leaf width]."""
        order = grower.model_order(trees)
        sizes, nodes = np.zeros(trees or grower.tree_batch.trees, np.int64), np.zeros(len(order), _NODE)
        _copy_nodes(grower.nodes, grower.sums, order, hessian_unit, sizes, nodes)
        categorical = order[nodes["n_categories"] > 0]
        categories = grower.splits_of(categorical).split_categories if len(categorical) else np.empty(0, np.int32)
        self._append(sizes, nodes, values.take(order, axis=0).ravel(), categories)

    def count_bytes(self) -> int:
        return 10 * self._n_numbers

    def save(self) -> SavedAssembly:
        sizes, nodes, values, split_categories = self._joined()
        return SavedAssembly(
            tree_sizes=sizes, nodes=nodes.view(np.uint8), values=values, split_categories=split_categories
        )

    def restore(self, saved: SavedAssembly) -> None:
        self._append(saved.tree_sizes, saved.nodes.view(_NODE), saved.values, saved.split_categories)

    def ensemble(self, trees: int, task: Task, binning: Binning, loss: Loss | None) -> Ensemble:
        """Return the first `trees` trees as a model, with thresholds and categories in place of bins."""
        sizes, nodes, values, split_categories = self._joined()
        n_nodes = sizes[:trees].sum()
        values = values.reshape(len(nodes), -1)[:n_nodes]
        nodes = nodes[:n_nodes]
        cuts, grown_features = nodes["cut"].copy(), nodes["feature"].copy()  # contiguous, as each is read several times
        used = np.flatnonzero(np.bincount(grown_features + 1)[1:])
        table = binning.table_features(task)
        features = [
            (table[index] if table else indexed_feature(index)).model_copy(
                update={"levels": binning.levels.get(str(at), [])}
            )
            for at, index in zip(used.tolist(), binning.feature_indices[used].tolist(), strict=True)
        ]
        edges = (binning.offsets[:-1] - 1).astype(np.int32)[grown_features] + cuts
        category_offsets = offsets_of(nodes["n_categories"])
        owners = _owners_of(category_offsets)
        split_categories = split_categories[: len(owners)]
        positions = np.full(len(binning.feature_indices) + 1, LEAF, np.int32)
        positions[used] = np.arange(len(used))
        unsorted = Ensemble.unchecked(
            loss=loss,
            base_margins=binning.base_margins if loss else [0.0] * len(binning.base_margins),
            features=features,
            tree_offsets=offsets_of(sizes[:trees]),
            feature=positions[grown_features],
            threshold=np.where(cuts > 0, binning.edges[edges], 0.0),
            too_fine=binning.too_fine[edges] * (cuts > 0),
            category_offsets=category_offsets,
            # Sorted by node and then by bin. Bin b is level b - 1.
            categories=(np.sort(owners << 16 | split_categories) % (1 << 16) - 1).astype(np.int32),
            value=values.ravel(),
            **{name: nodes[name] for name in ("left", "missing_left", "gain", "cover")},
        )
        return join_ensembles([unsorted])

    def _append(self, sizes: Array, nodes: Array, values: Array, split_categories: Array) -> None:
        self._pieces.append((sizes, nodes, values, split_categories))
        self.has_split |= len(nodes) > len(sizes)
        self.trees += len(sizes)
        self._n_numbers += 3 * len(nodes) + len(values) + len(split_categories) // 4
        if self._n_numbers > MAX_NUMBERS:
            raise TooLargeError(
                f"the model outgrew the limit on its size at {self.trees:,} trees: lower max_depth or n_estimators"
            )

    def _joined(self) -> tuple[Array, ...]:
        sizes, nodes, values, categories = zip(*self._pieces, strict=True)
        joined = np.concatenate([piece.view(np.uint8) for piece in nodes]).view(_NODE)  # quicker than field by field
        self._pieces = [(np.concatenate(sizes), joined, np.concatenate(values), np.concatenate(categories))]
        return self._pieces[0]


@lean_kernel
def _copy_nodes(grown: Array, sums: Array, order: Array, hessian_unit: float, sizes: Array, out: Array) -> None:
    """Copy the grower's nodes in this order to `out`, and count each tree's in `sizes`. Both start as zeros."""
    left = 0
    for at in range(order.size):
        node, copy = grown[order[at]], out[at]
        left = left if sizes[node["tree"]] else 1  # each split's children follow the previous split's
        sizes[node["tree"]] += 1
        copy["cover"] = sums[order[at], -1] * hessian_unit
        copy["feature"] = LEAF
        if node["left"] != LEAF:
            copy_split(node, copy)
            copy["left"] = left
            left += 2


def join_ensembles(parts: list[Ensemble]) -> Ensemble:
    """Return one ensemble of all the parts' trees in turn, with the first's base margins and the last's loss.

    Features are put in order of name, and the levels that different parts know are merged.
    """
    merged: dict[str, TreeFeature] = {}
    for feature in (feature for part in parts for feature in part.features):
        levels = sorted({*merged.get(feature.name, feature).levels, *feature.levels})
        merged[feature.name] = feature.model_copy(update={"levels": levels})
    positions = positions_of(sorted(merged))
    features = []
    categories = []
    for part in parts:
        features.append(
            np.array([*(positions[feature.name] for feature in part.features), LEAF], np.int32)[part.feature]
        )
        codes = [
            np.array([*map(positions_of(merged[one.name].levels).get, one.levels)], np.int32) for one in part.features
        ]
        owners = _owners_of(part.category_offsets)
        firsts = offsets_of([*map(len, codes)])[part.feature[owners]]
        recoded = np.concatenate([np.empty(0, np.int32), *codes])[firsts + part.categories]
        # Each node's codes must ascend, and an imported model's levels are in its maker's order.
        categories.append(recoded[np.lexsort((recoded, owners))] if part.origin else recoded)
    by_node = ("left", "threshold", "too_fine", "missing_left", "value", "gain", "cover")
    return Ensemble(
        loss=parts[-1].loss,
        base_margins=parts[0].base_margins,
        origin=parts[0].origin,
        features=[merged[name] for name in positions],
        tree_offsets=reduce(_append_offsets, [part.tree_offsets for part in parts]),
        feature=reduce(np.append, features),
        category_offsets=reduce(_append_offsets, [part.category_offsets for part in parts]),
        categories=reduce(np.append, categories),
        **{name: reduce(np.append, [getattr(part, name) for part in parts]) for name in by_node},
    )


def _append_offsets(offsets: Array, more: Array) -> Array:
    return np.append(offsets, offsets[-1] + more[1:])


def _owners_of(category_offsets: Array) -> Array:
    """Return the node that each category belongs to."""
    nodes = np.flatnonzero(category_offsets[1:] > category_offsets[:-1])
    return np.repeat(nodes, category_offsets[nodes + 1] - category_offsets[nodes])
