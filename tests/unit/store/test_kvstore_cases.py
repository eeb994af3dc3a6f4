"""The cases that MXNet's tests assert of its KVStore."""

import numpy as np
import pytest

import shardfit
from shardfit import InvalidInputError, RowSparse

ONES = np.ones((4, 4), np.float32)
RANKS = 3


def doubling(store):
    """MXNet's test updater: w += 2 * sum."""
    store.set_optimizer("sgd", learning_rate=1, rescale_grad=-2)


@pytest.mark.parametrize("keys", [[3, 5, 7], ["a", "b", "c"]])
def test_a_sum_replaces_the_value(store, keys):
    store.init({keys[0]: 4 * ONES} | dict.fromkeys(keys[1:], 0 * ONES))
    assert (store.pull(keys[0]) == 4).all()
    assert (store.pull(keys[1]) == 0).all()
    for pushed, expected in ((ONES, 1), (4 * ONES, 4), ([ONES] * 4, 4), ([2 * ONES] * 4, 8)):
        store.push(dict.fromkeys(keys, pushed))
        out = {key: [np.empty_like(ONES), np.empty_like(ONES)] for key in keys}
        store.pull(out=out)
        assert (np.array(list(out.values())) == expected).all()
    with pytest.raises(InvalidInputError, match="all strings or all integers"):
        store.pull("3" if keys[0] == 3 else 3)


def test_sparse_values_are_summed(store):
    random = np.random.default_rng(0)
    pushed = [RowSparse(random.integers(0, 4, 2), random.integers(0, 9, (2, 4)).astype(float)) for _ in range(4)]
    expected = np.zeros((4, 4))
    store.init({"e": expected})
    store.push({"e": pushed})
    for one in pushed:
        for row, values in zip(one.rows, one.values, strict=True):
            expected[row] += values
    assert (store.pull("e") == expected).all()


def test_a_python_updater():
    store, seen = shardfit.Store("local"), set()

    def add(key, pushed, stored):
        seen.add(key)
        stored += pushed

    store.init({3: 0 * ONES})
    store.set_updater(add)
    assert [store.pushpull({3: [ONES] * 4})[3][0, 0] for _ in range(4)] == [4, 8, 12, 16]
    assert seen == {3}
    store.set_updater(lambda key, pushed, stored: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.push({3: ONES})
    store.set_updater(lambda key, pushed, stored: stored - pushed)
    assert (store.pushpull({3: ONES})[3] == 15).all()


def test_row_sparse_pull(store):
    store.init({"e": ONES})
    pulled = store.row_sparse_pull({"e": [3, 1, 3]})["e"]
    assert pulled.rows.tolist() == [1, 3]
    assert pulled.to_dense(4)[:, 0].tolist() == [0, 1, 0, 1]
    assert pulled.take([[3, 1, 3]]).shape == (1, 3, 4)
    assert not store.row_sparse_pull({"e": []})["e"].to_dense(4).any()
    with pytest.raises(InvalidInputError, match="NumPy array"):
        store.pull(out={"e": pulled})


def test_type_and_update_on_kvstore(store, request):
    assert (store.type, store.update_on_kvstore) == (request.node.callspec.params["store"], True)


def test_a_store_that_only_sums_refuses_sparse_pushes_and_optimizers(join):
    store = join(update_on_kvstore=False)
    store.init({"e": ONES})
    assert not join().update_on_kvstore
    with pytest.raises(InvalidInputError, match="update_on_kvstore"):
        store.push({"e": RowSparse([0], ONES[:1])})
    with pytest.raises(shardfit.ConflictError, match="only sums"):
        store.set_optimizer("sgd")


def test_every_rank_sees_the_first_values(on_ranks):
    def work(store):
        store.init({0: 7 * ONES})
        return store.pull(0)[0, 0], store.broadcast({1: ONES * (store.rank + 5)})[1][0, 0]

    assert on_ranks(RANKS, work) == [(7, 5)] * RANKS


@pytest.mark.parametrize("shape", [(2, 3), (1200, 1200)])
def test_dense_rounds(on_ranks, shape):
    def work(store):
        store.init({"w": np.ones(shape, np.float32)})
        doubling(store)
        for _ in range(3):
            store.push({"w": np.full(shape, store.rank + 1, np.float32)})
        return np.unique(store.pull("w")).tolist()

    assert on_ranks(RANKS, work) == [[1 + 3 * RANKS * (RANKS + 1)]] * RANKS


def test_sparse_rounds(on_ranks):
    def work(store):
        store.init({"e": np.ones((3, 2))})
        doubling(store)
        for _ in range(2):
            pulled = store.pushpull({"e": RowSparse([store.rank % 2], [[store.rank + 1] * 2])})["e"]
        store.push({"e": RowSparse([], [])})
        return pulled.values[0, 0], store.pull("e")[:, 0].tolist()

    rows = [1 + 2 * 2 * (1 + 3), 1 + 2 * 2 * 2, 1]
    assert on_ranks(RANKS, work) == [(rows[rank % 2], rows) for rank in range(RANKS)]


def test_sgd_on_the_sum(on_ranks):
    def work(store):
        store.init({"w": 1})
        store.set_optimizer("sgd", learning_rate=1)
        return store.pushpull({"w": store.rank + 1})["w"]

    assert on_ranks(RANKS, work) == [1 - RANKS * (RANKS + 1) / 2] * RANKS
