import base64
import os
import subprocess
import sys

import numpy as np
import pytest

import shardfit
from shardfit import ConflictError, InvalidInputError, RoundTimeoutError, RowSparse
from shardfit.messages.stores import StoreSettings
from shardfit.store.compression import compress, expand
from shardfit.store.snapshot import Snapshot
from tests.support.commands import ROOT


@pytest.fixture(params=["local", "dist_sync", "dist_async"])
def open_store(request):
    if request.param == "local":
        return lambda **settings: shardfit.Store("local", **settings)
    return lambda **settings: request.getfixturevalue("join")(request.param, **settings)


def adding(store, **values):
    """Give a store first values, and an optimizer that adds each round's sum to them."""
    store.init(values)
    store.set_optimizer("sgd", learning_rate=1, rescale_grad=-1)
    return store


def two_bits_slowly(gradient, residual, threshold):
    """Return the bytes and the numbers that are sent, and move the flat `residual` in place."""
    bits, sent = "", []
    for index, number in enumerate(gradient.flat):
        residual[index] += number
        if residual[index] >= threshold:
            code, value = "11", threshold
        elif residual[index] <= -threshold:
            code, value = "10", -threshold
        else:
            code, value = "00", 0
        residual[index] -= value
        bits += code
        sent.append(value)
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)], sent


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_two_bits_are_those_of_the_slow_twin(dtype, threshold):
    settings = StoreSettings(type="dist_sync", compression="2bit", compression_threshold=threshold)
    shapes, random = {"a": (), "b": (3, 2), "c": (4,), "d": (67,)}, np.random.default_rng(0)
    residuals, slow_residuals = {}, {key: np.zeros(shape, dtype).ravel() for key, shape in shapes.items()}
    for _ in range(20):
        gradients = {key: np.array(random.integers(-8, 9, shape) / 10, dtype) for key, shape in shapes.items()}
        compressed, residuals = compress(settings, gradients, residuals)
        slow = {key: two_bits_slowly(gradients[key], slow_residuals[key], dtype(threshold)) for key in shapes}
        assert compressed.data.tolist() == [byte for data, _ in slow.values() for byte in data]
        expanded = expand(settings, compressed.data, {key: (shape, dtype) for key, shape in shapes.items()})
        for key, shape in shapes.items():
            assert (expanded[key].shape, expanded[key].ravel().tolist()) == (shape, slow[key][1])
            assert residuals[key].tolist() == slow_residuals[key].tolist()


def test_mxnets_case(on_ranks):
    def work(store):
        store.init({"one": np.ones((2, 3), np.float32), "w": np.zeros((2, 3), np.float32)})
        store.set_optimizer("sgd", learning_rate=1, rescale_grad=-2)
        pushes = [np.full((2, 3), number, np.float32) for number in (0, 0.4, 0.1, 0.2, 0.3, 0.5)]
        pulls = [store.pull("one"), *(store.pushpull({"w": push})["w"] for push in pushes)]
        return [np.unique(pulled).item() for pulled in pulls]

    n = 3
    assert on_ranks(n, work, compression="2bit") == [[1, 0, 0, n, n, 2 * n, 3 * n]] * n


@pytest.mark.parametrize(
    ("compression", "dense", "sparse"), [("2bit", 0.5, 0.7), ("float16", 0.7001953125, 0.7001953125)]
)
def test_what_is_compressed_and_what_stays_exact(open_store, compression, dense, sparse):
    store = open_store(compression=compression)
    store.init({"dense": [0.1], "sparse": [0.1, 0.1], "none": [[0.1]], "whole": np.array([0])})
    store.push({"dense": [0.7], "sparse": RowSparse([1], [0.7]), "none": RowSparse([], []), "whole": [2**60 + 1]})
    pulled = {key: value.tolist() for key, value in store.pull(["dense", "sparse", "none", "whole"]).items()}
    assert pulled == {"dense": [dense], "sparse": [0.1, sparse], "none": [[0.1]], "whole": [2**60 + 1]}


def test_float16_refuses_what_it_cannot_hold(open_store):
    store = adding(open_store(compression="float16"), a=0, b=0)
    with pytest.raises(InvalidInputError, match="'b' has a number of size 65520, and float16 holds at most 65,504"):
        store.push({"a": 1, "b": -65520})
    assert store.pushpull({"a": 1e-9, "b": -65504}) == {"a": 0, "b": -65504}


def test_a_residual_that_overflows_is_refused():
    store = adding(shardfit.Store("local", compression="2bit"), w=np.float32(0))
    store.push({"w": 3e38})
    with pytest.raises(InvalidInputError, match="the residual overflows"):
        store.push({"w": 3e38})


def test_a_refused_push_leaves_the_residual(open_store):
    store = adding(open_store(compression="2bit"), a=0, b=[0, 0])
    store.push({"a": 0.25})
    for bad, complaint in (([1], "shape"), (np.ones(2, np.float32), "not float32"), (np.array([0, np.nan]), "NaN")):
        with pytest.raises(InvalidInputError, match=complaint):
            store.push({"a": 0.125, "b": bad})
    assert [store.pushpull({"a": 0.125})["a"] for _ in range(2)] == [0, 0.5]


def test_a_push_that_is_too_stale_leaves_the_residual(join):
    slow, fast = adding(join("dist_async", max_staleness=0, compression="2bit"), w=0), join("dist_async")
    slow.pushpull({"w": 0.25})
    fast.push({"w": 0})
    with pytest.raises(ConflictError, match="stale"):
        slow.push({"w": 0.125})
    slow.pull("w")
    assert [slow.pushpull({"w": 0.125})["w"] for _ in range(2)] == [0, 0.5]


def test_a_push_that_is_counted_and_times_out_moves_the_residual(join):
    first, second = adding(join(parts=2, compression="2bit", timeout=0.05), w=0), join(rank=1)
    with pytest.raises(RoundTimeoutError):
        first.pushpull({"w": 0.25})
    assert second.pushpull({"w": 0}) == {"w": 0}
    first.push({"w": 0.25})
    assert second.pushpull({"w": 0}) == {"w": 0.5}


@pytest.mark.parametrize("type", ["dist_sync", "dist_async"])
def test_a_push_that_is_sent_again_moves_the_residual_once(join, relay, type):
    store = adding(join(type, url=relay.url, compression="2bit"), w=[0, 0])
    relay.losses = ["request", "reply"]
    pulled = [store.pushpull({"w": [0.125, 0.5]})["w"].tolist() for _ in range(4)]
    assert (relay.losses, pulled) == ([], [[0, 0.5], [0, 1], [0, 1.5], [0.5, 2]])


def test_a_rank_gets_the_stores_compression_and_cannot_ask_for_another(join, call):
    join(compression="2bit", compression_threshold=2).init({"w": 0})
    assert join().pushpull({"w": 3}) == join(compression="2bit").pushpull({"w": 3}) == {"w": 2}
    assert call("", {"type": "dist_sync", "compression": None}, "PUT").json()["compression"] == "2bit"
    with pytest.raises(ConflictError, match="exists with compression='2bit'"):
        join(compression="float16")
    with pytest.raises(ConflictError, match="exists with compression_threshold=2"):
        join(compression="2bit", compression_threshold=0.5)
    with pytest.raises(InvalidInputError, match="compression_threshold is for"):
        join(compression_threshold=2)


def test_loading_a_snapshot_keeps_the_stores_compression_and_drops_the_residual(tmp_path):
    plain, store = shardfit.Store("local"), shardfit.Store("local", compression="2bit")
    adding(plain, w=0).save(tmp_path / "plain")
    adding(store, w=0).push({"w": 0.25})
    store.save(tmp_path / "compressed")
    assert [Snapshot.from_bytes((tmp_path / name).read_bytes()).version for name in ("plain", "compressed")] == [1, 2]
    store.load(tmp_path / "plain")
    plain.load(tmp_path / "compressed")
    assert (store.pushpull({"w": 0.25}), plain.pushpull({"w": 0.25})) == ({"w": 0}, {"w": 0.25})


def test_a_rank_follows_a_store_that_was_made_again(join):
    old = adding(join(compression="2bit"), w=[0, 0])
    old.pushpull({"w": [0.25, 0.25]})
    join().delete()
    adding(join(compression="2bit", compression_threshold=2), w=[0, 0, 0])
    with pytest.raises(ConflictError, match="is at version 0"):
        old.push({"w": [1, 1, 1]})
    assert old.pushpull({"w": [1.75, 2, 3]})["w"].tolist() == [0, 2, 2]


def test_two_bits_in_json(call):
    call("", {"type": "dist_async", "compression": "2bit"}, "PUT")
    call("/init", {"values": {"w": [0, 0, 0, 0, 0], "b": 0, "plain": 0}})
    call("/init", {"values": {"whole": 0}, "dtype": "int64"})
    for data in ([0b11001011, 0b10000000, 0b11000000], "y4DA"):
        reply = call("/pushpull", {"values": {"plain": 0.1}, "compressed": {"keys": ["w", "b"], "data": data}})
        assert reply.json()["values"] == {"plain": 0.1, "w": [0.5, 0, -0.5, 0.5, -0.5], "b": 0.5}
    for keys, data, more, complaint in [
        (["w"], [0], {}, "has 1 bytes, and these keys take 2"),
        (["b"], [0b01000000], {}, "the bits 01"),
        (["b"], "?", {}, "not base64"),
        (["b"], [256], {}, "uint8"),
        (["b", "b"], [0, 0], {}, "a key twice"),
        (["b"], [0], {"values": {"b": 1}}, "one that values has"),
        (["whole"], [0], {}, "an int64 key cannot"),
        (["w"], [0], {"rows": {"w": [0]}}, "a row-sparse push cannot"),
    ]:
        assert complaint in call("/push", {"compressed": {"keys": keys, "data": data}} | more).json()["detail"]
    assert "at least one key" in call("/push", {}).json()["detail"]


def test_float16_in_json(call):
    def push(numbers):
        data = base64.b64encode(np.array(numbers, "<f2").tobytes()).decode()
        return call("/pushpull", {"compressed": {"keys": ["w"], "data": data}, "rows": {"w": [2, 0]}}).json()

    call("", {"type": "dist_async", "compression": "float16"}, "PUT")
    call("/init", {"values": {"w": [0, 0, 0]}})
    assert push([1.5, -2])["values"] == {"w": [1.5, -2]}
    assert "an infinity" in push([1, np.inf])["detail"]
    call("", None, "DELETE")
    call("", {"type": "dist_async"}, "PUT")
    assert "has no compression" in push([1, 1])["detail"]


@pytest.mark.system
def test_the_example_is_as_accurate_on_a_tenth_of_the_pushed_bytes(relay):
    def run(*flags):
        relay.seen.clear()
        command = [sys.executable, ROOT / "examples/digits.py", *flags]
        printed = subprocess.check_output(command, env=os.environ | {"SHARDFIT_URL": relay.url}, text=True, timeout=200)
        assert sum("/push" in target for target, _ in relay.seen) == 2 * 300
        return float(printed.splitlines()[0].split()[-1]), relay.count_pushed_bytes()

    accuracy, size = run()
    two_bit_accuracy, two_bit_size = run("--compression", "2bit")
    half_accuracy, half_size = run("--compression", "float16")
    print(accuracy, size, two_bit_accuracy, two_bit_size, half_accuracy, half_size)  # the manual's figures
    assert min(two_bit_accuracy, half_accuracy) >= accuracy - 0.01
    assert two_bit_size <= size / 10
    assert half_size <= size / 3
