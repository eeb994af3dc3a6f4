"""The rows that the speed benchmarks learn from, as Parquet files whose label is called `label`."""

import gzip
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import Options
from shardfit.compute.arrays import Array
from shardfit_cli.commands.demo import write_flights

ROWS, HELD_OUT_ROWS, FEATURES, TREES = 2_000_000, 200_000, 28, 100
NAMES = [f"x{feature}" for feature in range(FEATURES)]
SETTINGS = {"max_depth": 6, "learning_rate": 0.1, "reg_lambda": 1.0, "min_child_weight": 1.0}

Examples = tuple[Array, Array]
Source = tuple[Path, pa.Table]  # the training file, and held-out rows

_DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def generate(rows: int, seed: int) -> Examples:
    """Normal features. The log-odds are linear in all of them, plus an interaction and two curves."""
    slopes = np.random.default_rng(0).normal(0, 0.3, FEATURES)
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), np.float32)
    log_odds = x @ slopes + x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + (x[:, 3] ** 2 - 1) / 2
    return x, (random.random(rows) < 1 / (1 + np.exp(-log_odds))).astype(np.int8)


def write(examples: Examples, path: Path) -> None:
    pq.write_table(_as_table(examples), path)


def dense(options: Options, factor: int = 1) -> Source:
    path = options.scratch / f"dense-{factor}.parquet"
    with pq.ParquetWriter(path, _as_table(generate(1, seed=0)).schema) as writer:
        for piece in range(factor):
            writer.write_table(_as_table(generate(int(ROWS * options.scale), seed=1 + 10 * piece)))
    return path, _as_table(generate(HELD_OUT_ROWS, seed=2))


def dense_validation(options: Options) -> Path:
    """Write as many rows as `dense` has, drawn apart from them, and return the file."""
    write(generate(int(ROWS * options.scale), seed=3), path := options.scratch / "validation.parquet")
    return path


def flights(options: Options) -> Source:
    train, test = (pyarrow.csv.read_csv(path) for path in write_flights(options.scratch))
    return _keep(train.rename_columns({"late": "label"}), options), test.rename_columns({"late": "label"})


def fashion(options: Options) -> Source | None:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf), from the data folder or from Debian's dataset-fashion-mnist."""
    places = [place.rglob("t10k-images-idx3-ubyte.gz") for place in (options.data, _DEBIAN_FOLDER) if place]
    if not (found := next(chain(*places), None)):
        return None

    def read(name: str, header_bytes: int) -> Array:
        return np.frombuffer(gzip.decompress((found.parent / name).read_bytes()), np.uint8, offset=header_bytes)

    train, test = (
        _as_table((read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784), read(f"{part}-labels-idx1-ubyte.gz", 8)))
        for part in ("train", "t10k")
    )
    return _keep(train, options), test


def _keep(table: pa.Table, options: Options) -> Path:
    pq.write_table(table[: int(len(table) * options.scale)], path := options.scratch / "train.parquet")
    return path


def _as_table(examples: Examples) -> pa.Table:
    x, y = examples
    return pa.table({f"x{feature}": values for feature, values in enumerate(x.T)} | {"label": y})
