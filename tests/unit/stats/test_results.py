import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardfit.compute.arrays import offsets_of
from shardfit.errors import InvalidInputError
from shardfit.learners.linear.steps import ColumnBounds, LossGradient, SlotNames
from shardfit.learners.trees.kernels.histograms import spans_of
from shardfit.learners.trees.statistics import NodeStats
from shardfit.messages.codec import ARROW, JSON, decode, encode, validate
from shardfit.messages.rows import SampleBatch, TextColumn
from shardfit.stats.exact_sums import exact_sum
from shardfit.stats.results import MetricSums, WorkerResult, combine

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
        statistics=st.just({})
        | arrays(np.int64, (2, 3, 2), elements=st.integers(0, 2**60))
        .map(node_stats)
        .map(lambda stats: {"NodeStats": stats}),
        sample=st.none() | sample,
    )


@given(results(7), results(3), results(5))
def test_combine_is_associative_and_commutative(a, b, c):
    groupings = [[a, b, c], [combine([a, b]), c], [a, combine([b, c])], [c, a, b], [b, combine([c, a])]]
    assert len({bytes(encode(combine(results))) for results in groupings}) == 1


def test_combine_adds():
    ones = np.ones((2, 3, 2), np.int64)
    one = WorkerResult(train=MetricSums(rows=2, weight=exact_sum(np.array([0.5]))))
    one.add(node_stats(ones))
    both = combine([one, one, WorkerResult()])
    assert (both.train.rows, float(both.train.weight), both.validation) == (4, 1.0, None)
    assert (both.get(NodeStats).sums == 2).all()


def test_histograms_of_different_nodes_do_not_combine():
    ones = np.ones((2, 3, 2), np.int64)
    with pytest.raises(ValueError, match="different nodes"):
        combine([WorkerResult.of(node_stats(ones)), WorkerResult.of(node_stats(ones, (1, 3)))])


@pytest.mark.parametrize("media_type", [JSON, ARROW])
def test_a_learners_statistics_arrive_as_their_classes_and_combine(media_type):
    sent = [
        WorkerResult.of(LossGradient.of_shard(shard, [value]), ColumnBounds(values=np.array([value])))
        for shard, value in enumerate([0.1, 0.2, 0.3])
    ]
    a, b, c = (decode(WorkerResult, encode(result, media_type), media_type) for result in sent)
    for result in combine([a, b, c]), combine([combine([c, a]), WorkerResult(), b]):
        assert result.get(LossGradient).total().values.tolist() == [[0.1 + 0.2 + 0.3]]
        assert result.get(ColumnBounds).values.tolist() == [0.3]
        assert result.find(SlotNames) is None


@pytest.mark.parametrize(
    ("statistics", "complaint"),
    [([], "by name"), ({"Nothing": {}}, "unknown statistic 'Nothing'"), ({"LossGradient": {}}, "field required")],
)
def test_a_statistic_is_validated_when_it_arrives(statistics, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        validate(WorkerResult, {"statistics": statistics})


def test_two_statistics_cannot_share_a_name():
    with pytest.raises(TypeError, match="two statistics are called LossGradient"):
        type("LossGradient", (LossGradient,), {"__module__": __name__})
