"""What the shards answer to the steps, beside metric sums and the sample."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import SerializationInfo, model_serializer, model_validator

from shardfit.compute.arrays import Array, Int32s, Int64Matrix, Int64s, UInt8s, are_offsets, frozen, require, within
from shardfit.learners.trees.steps import NARROW_PADDING
from shardfit.messages.codec import Message
from shardfit.stats.results import add_arrays
from shardfit.stats.statistic import Maximum, Statistic

if TYPE_CHECKING:
    from shardfit.learners.trees.kernels.histograms import Histograms


class LabelRange(Maximum):
    """float64[2]: the negated minimum and the maximum of the training labels."""


class GradientSizes(Statistic):
    """How many gradients and hessians have each size, by tree. `fixed_point` gives the meaning of a code."""

    codes: Int64s
    counts: Int64s

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        ascend = (self.codes[1:] > self.codes[:-1]).all() and within(self.codes, 0, np.inf)
        require(len(self.codes) == len(self.counts) and ascend, "codes do not ascend, or lack a count")
        return self

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        codes = np.concatenate([part.codes for part in parts])
        order = codes.argsort(kind="stable")
        codes = codes[order]
        firsts = np.flatnonzero(np.diff(codes, prepend=-1))
        counts = np.concatenate([part.counts for part in parts])[order]
        return cls.of_arrays(codes[firsts], np.add.reduceat(counts, firsts))


class LeafSums(Statistic):
    """int64[leaves, 2]: the fixed-point gradient and hessian of all rows in each leaf."""

    sums: Int64Matrix

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        return cls.of_arrays(add_arrays([part.sums for part in parts]))


class NarrowHistograms(Message):
    """Histograms in few bytes. `kernels/narrowing.py` describes their columns."""

    sizes: Int32s
    """The number of entries in each histogram."""
    shifts: UInt8s
    """The low bits that each column drops."""
    widths: UInt8s
    """The bytes that each column keeps of a number."""
    content: UInt8s

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        has_columns = len(self.shifts) == len(self.widths) > 2 and within(self.shifts, 0, 64)
        require(has_columns and within(self.widths, 1, 9) and within(self.sizes, 0, np.inf), "a size is out of range")
        n_bytes = int(self.sizes.sum(dtype=np.int64)) * sum(self.widths.tolist()) + NARROW_PADDING
        require(len(self.content) == n_bytes, "the content does not fit the sizes")
        return self


class NodeStats(Statistic):
    """Histograms by tree, node and feature, without their empty bins.

    Node `nodes[k]` of tree `trees[k]` has `rows[k]` rows, and entries `spans[k, 0]` up to `spans[k, 1]`. Each
    feature has a range of bins. An entry's fixed-point `sums` are a gradient and a hessian, or in a forest the
    weights of all classes but the first, and then of all rows.
    """

    trees: Int32s
    nodes: Int32s
    rows: Int64s
    spans: Int64Matrix
    bins: Int32s
    sums: Int64Matrix
    totals: Int64Matrix
    """The sums over all rows of those nodes that are roots."""
    narrow: NarrowHistograms | None = None
    """In the binary encodings it stands for `spans`, `bins` and `sums`, which are then empty."""

    # With a return type, OpenAPI would show that in place of the fields.
    @model_serializer(mode="wrap")
    def _serialize(self, serialize: Callable[[Self], dict[str, Any]], info: SerializationInfo[Any]):  # type: ignore[no-untyped-def]
        from shardfit.learners.trees.kernels.histograms import Histograms, pack_histograms  # loads numba
        from shardfit.learners.trees.kernels.narrowing import narrow

        histograms = self.histograms()
        if not isinstance(info.context, list):  # JSON, which is for reading by eye
            return serialize(self.model_copy(update={"narrow": None, **pack_histograms(histograms)._asdict()}))
        narrowed = NarrowHistograms.of_arrays(*narrow(histograms))
        return serialize(self.model_copy(update={"narrow": narrowed, **Histograms.none(2)._asdict()}))

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        n_histograms = len(self.narrow.sizes if self.narrow else self.spans)
        require(len(self.trees) == len(self.nodes) == len(self.rows) == n_histograms, "an array has the wrong shape")
        if self.narrow:
            return self
        require(self.spans.shape[1] == 2 and len(self.sums) == len(self.bins), "an array has the wrong shape")
        offsets = np.append(self.spans[:, 0], len(self.bins))
        require(
            are_offsets(offsets, len(self.bins)) and (offsets[1:] == self.spans[:, 1]).all(),
            "spans do not cover the bins",
        )
        if not len(self.bins):  # JSON has no way to say how many columns an empty matrix has
            self.sums = frozen(np.empty((0, 2), np.int64))
        ascends = np.ones(len(self.bins) + 1, np.bool_)
        np.greater(self.bins[1:], self.bins[:-1], out=ascends[1:-1])
        ascends[offsets] = True
        require(ascends.all() and self.sums.shape[1] > 1, "a node's bins do not ascend, or lack a sum")
        return self

    @classmethod
    def of_histograms(cls, trees: Array, nodes: Array, rows: Array, histograms: "Histograms", totals: Array) -> Self:
        """Return the message of a kernel's arrays, without validating them."""
        arrays = {"trees": trees, "nodes": nodes, "rows": rows, "totals": totals, **histograms._asdict()}
        return cls.unchecked(**{name: frozen(array) for name, array in arrays.items()})

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        from shardfit.learners.trees.kernels.histograms import add_histograms  # loads numba

        first = parts[0]
        for other in parts[1:]:
            same = first.trees.tobytes() == other.trees.tobytes() and first.nodes.tobytes() == other.nodes.tobytes()
            require(same, "results are for different nodes")
        every = [part.histograms() for part in parts]
        filled = [one for one in every if len(one.bins)] or every[:1]
        require(len({one.sums.shape[1] for one in filled}) == 1, "results differ in shape")
        rows = add_arrays([part.rows for part in parts])
        totals = add_arrays([part.totals for part in parts])
        return cls.of_histograms(first.trees, first.nodes, rows, reduce(add_histograms, filled), totals)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the histograms of the parts' nodes, one part after another."""
        from shardfit.learners.trees.kernels.histograms import pack_histograms  # loads numba

        if len(parts) == 1:
            return parts[0]
        trees, nodes, rows, totals = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("trees", "nodes", "rows", "totals")
        )
        return cls.of_histograms(trees, nodes, rows, pack_histograms(*(part.histograms() for part in parts)), totals)

    def histograms(self) -> "Histograms":
        """Return the histograms, after widening and checking any that came narrowed.

        That is not done on arrival, since an event loop must not wait for a kernel to be compiled.
        """
        from shardfit.learners.trees.kernels.histograms import Histograms  # loads numba
        from shardfit.learners.trees.kernels.narrowing import Narrowed, widen

        if self.narrow:
            return widen(Narrowed(**vars(self.narrow)))
        return Histograms(self.spans, self.bins, self.sums)
