"""Histograms keep every bit on their way to another process."""

import numpy as np
import pytest

from shardfit.compute.arrays import frozen
from shardfit.errors import InvalidInputError
from shardfit.learners.trees.kernels.histograms import Histograms, pack_histograms
from shardfit.learners.trees.kernels.narrowing import Narrowed, narrow, widen
from shardfit.learners.trees.statistics import NarrowHistograms, NodeStats
from shardfit.messages.codec import ARROW, JSON, PACKED, decode, encode, validate


def random_histograms(random, n_stats):
    """Return histograms with gaps between them, as threads leave them, and sums of random widths."""
    sizes = random.integers(0, 30, 5)
    starts = 40 * np.arange(5)
    bins = np.full(200, -7, np.int32)
    for start, size in zip(starts, sizes, strict=True):
        bins[start : start + size] = np.sort(random.choice(1 << random.integers(5, 31), size, replace=False))
    sums = random.integers(-(2**63), 2**63, (200, n_stats)) >> random.integers(0, 64, n_stats)
    sums <<= random.integers(0, 40, n_stats)
    return Histograms(*map(frozen, (np.column_stack([starts, starts + sizes]), bins, sums)))


def stats_of(histograms):
    nodes = np.arange(len(histograms.spans), dtype=np.int32)
    return NodeStats.of_histograms(nodes, nodes, nodes.astype(np.int64), histograms, histograms.sums[:1])


def fewest_bytes(numbers):
    """The slow twin: halve while all are even, then try each width."""
    while any(numbers) and not any(number % 2 for number in numbers):
        numbers = [number // 2 for number in numbers]
    return next(width for width in range(1, 9) if all(-(256**width) <= 2 * one < 256**width for one in numbers))


@pytest.mark.parametrize("media_type", [PACKED, ARROW, JSON])
def test_histograms_arrive_unchanged(media_type):
    random = np.random.default_rng(0)
    for _ in range(100):
        sent = random_histograms(random, random.integers(2, 5))
        received = decode(NodeStats, encode(stats_of(sent), media_type), media_type)
        for ours, theirs in zip(received.histograms(), pack_histograms(sent), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_each_column_takes_the_fewest_bytes():
    random = np.random.default_rng(1)
    for _ in range(200):
        histograms = pack_histograms(random_histograms(random, 3))
        steps = [int(step) for span in histograms.spans for step in np.diff(histograms.bins[slice(*span)], prepend=0)]
        assert narrow(histograms).widths.tolist() == [*map(fewest_bytes, [steps, *histograms.sums.T.tolist()])]


def test_histograms_without_entries_arrive():
    empty = Histograms.none(2)._replace(spans=frozen(np.zeros((3, 2), np.int64)))
    assert decode(NodeStats, encode(stats_of(empty), PACKED), PACKED).histograms().sizes.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "change", [{"sizes": [3]}, {"sizes": [3, -1]}, {"widths": [1, 0, 2]}, {"shifts": [0, 0, 64]}, {"shifts": [0, 0]}]
)
def test_sizes_that_would_lead_a_kernel_astray_are_refused(change):
    fields = {"sizes": [2], "shifts": [0, 0, 0], "widths": [1, 1, 1], "content": [0] * 14}
    validate(NarrowHistograms, fields)
    with pytest.raises(InvalidInputError):
        validate(NarrowHistograms, fields | change)


@pytest.mark.parametrize(("steps", "shift"), [([3, 0], 0), ([3, 255], 0), ([255, 5], 0), ([1, 1], 30)])
def test_bins_that_do_not_ascend_within_int32_are_refused(steps, shift):
    fields = {"sizes": [2], "shifts": [shift, 0, 0], "widths": [1, 1, 1], "content": steps + [0] * 12}
    with pytest.raises(ValueError, match="do not ascend"):
        widen(Narrowed(**vars(validate(NarrowHistograms, fields))))
