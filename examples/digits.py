"""A small network learns scikit-learn's digits, in two processes that share their weights through a store.

shardfit up                    # in another terminal
python examples/digits.py      # with --compression 2bit or float16, the pushes are smaller
"""

import argparse
import multiprocessing
import secrets

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import shardfit

Array = NDArray[np.float64]
Weights = dict[str, Array]

STEPS, BATCH, HELD_OUT = 300, 64, 360


def load() -> tuple[Array, Array]:
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return x[order] / 16, np.eye(10)[y[order]]


def forward(weights: Weights, x: Array) -> tuple[Array, Array]:
    hidden = np.tanh(x @ weights["w1"] + weights["b1"])
    odds = np.exp(hidden @ weights["w2"] + weights["b2"])
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def gradients(weights: Weights, x: Array, y: Array) -> Weights:
    """Of the cross-entropy, summed over the rows."""
    hidden, chances = forward(weights, x)
    outer = chances - y
    inner = outer @ weights["w2"].T * (1 - hidden**2)
    return {"w1": x.T @ inner, "b1": inner.sum(axis=0), "w2": hidden.T @ outer, "b2": outer.sum(axis=0)}


def train(store: shardfit.Store) -> Weights:
    (x, y), random = load(), np.random.default_rng(1)
    shapes = {"w1": (64, 32), "b1": (32,), "w2": (32, 10), "b2": (10,)}
    weights: Weights = store.broadcast({key: random.normal(0, 0.1, shape) for key, shape in shapes.items()})
    if store.compression == "2bit":  # its residual delays gradients, and momentum on top of that makes them overshoot
        store.set_optimizer("sgd", learning_rate=1, rescale_grad=1 / BATCH)
    else:
        store.set_optimizer("sgd", learning_rate=0.1, momentum=0.9, rescale_grad=1 / BATCH)
    for _ in range(STEPS):
        rows = random.integers(HELD_OUT, len(y), BATCH)[store.rank :: store.parts]
        store.pushpull(gradients(weights, x[rows], y[rows]), out=weights)
    return weights


def run_rank(name: str, rank: int) -> Weights:
    with shardfit.Store("dist_sync", name=name, rank=rank, parts=2) as store:
        return train(store)


def accuracy(weights: Weights) -> float:
    x, y = load()
    return float(np.mean(forward(weights, x[:HELD_OUT])[1].argmax(axis=1) == y[:HELD_OUT].argmax(axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network in two processes.")
    parser.add_argument("--compression", choices=["2bit", "float16"], help="how to compress the pushed gradients")
    compression = parser.parse_args().compression
    name = f"digits-{secrets.token_hex(4)}"
    store = shardfit.Store("dist_sync", name=name, parts=2, compression=compression)  # the ranks get its settings
    with store, multiprocessing.get_context("spawn").Pool(2) as pool:
        weights, _ = pool.starmap(run_rank, [(name, 0), (name, 1)], chunksize=1)
        store.delete()
    alone = train(shardfit.Store("local"))
    print(f"held-out accuracy: {accuracy(weights):.3f}")
    print(f"largest difference from one process: {max(np.abs(weights[key] - alone[key]).max() for key in alone):.1e}")


if __name__ == "__main__":
    main()
