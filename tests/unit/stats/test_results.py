import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardfit.compute.arrays import offsets_of
from shardfit.compute.numerics import exact_sum
from shardfit.messages.codec import encode
from shardfit.messages.rows import SampleBatch, TextColumn
from shardfit.stats.histograms import spans_of
from shardfit.stats.results import MetricSums, NodeStats, WorkerResult, combine

integers = st.integers(-(2**60), 2**60)
sums = st.floats(-1e300, 1e300).map(lambda term: exact_sum(np.array([term])))
tallies = st.builds(
    MetricSums,
    rows=st.integers(0, 10**9),
    weight=sums,
    unlabelled=st.integers(0, 10),
    errors=st.dictionaries(st.sampled_from(["squared", "absolute"]), sums),
    scores=st.none() | arrays(np.int64, (2, 3), elements=integers),
)


def node_stats(full, nodes=(1, 4)):
    """From int64[nodes, bins, lanes]."""
    owners, bins = np.nonzero(full[:, :, -1])
    offsets, sums = offsets_of(np.bincount(owners, minlength=2)), full[owners, bins]
    about = {"trees": np.zeros(2, np.int32), "nodes": np.int32(nodes), "rows": np.ones(2, np.int64)}
    return NodeStats(**about, spans=spans_of(offsets), bins=np.int32(bins), sums=sums, totals=full[0, :1])


def results(row_id):
    sample = st.text(max_size=1).map(
        lambda level: SampleBatch(
            count=1, columns={"x": TextColumn(codes=np.int32([0]), levels=[level])}, row_ids=np.array([row_id])
        )
    )
    return st.builds(
        WorkerResult,
        train=st.none() | tallies,
        validation=st.none() | tallies,
        node_stats=st.none() | arrays(np.int64, (2, 3, 2), elements=st.integers(0, 2**60)).map(node_stats),
        sample=st.none() | sample,
    )


@given(results(7), results(3), results(5))
def test_combine_is_associative_and_commutative(a, b, c):
    groupings = [[a, b, c], [combine([a, b]), c], [a, combine([b, c])], [c, a, b], [b, combine([c, a])]]
    assert len({bytes(encode(combine(results))) for results in groupings}) == 1


def test_combine_adds():
    ones = np.ones((2, 3, 2), np.int64)
    one = WorkerResult(train=MetricSums(rows=2, weight=exact_sum(np.array([0.5]))), node_stats=node_stats(ones))
    both = combine([one, one, WorkerResult()])
    assert (both.train.rows, float(both.train.weight), both.validation) == (4, 1.0, None)
    assert (both.node_stats.sums == 2).all()


def test_histograms_of_different_nodes_do_not_combine():
    ones = np.ones((2, 3, 2), np.int64)
    with pytest.raises(ValueError, match="different nodes"):
        combine([WorkerResult(node_stats=node_stats(ones)), WorkerResult(node_stats=node_stats(ones, (1, 3)))])
