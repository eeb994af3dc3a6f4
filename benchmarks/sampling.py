"""What gradient-based sampling costs in held-out loss at equal trees, by the sampled rows for each leaf."""

from statistics import fmean

import numpy as np

from benchmarks import sources
from benchmarks.harness import Options, print_markdown, read_table
from shardfit.compute.threads import thread_pool
from shardfit.formats.table import Table
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally

_ROWS = 10_000_000
_ROWS_A_LEAF = (2_000, 8_000, 32_000)
_LEAVES = 64  # at the default depth


def _waves(rows: int, seed: int) -> sources.Examples:
    """Normal features, and an amount that is a sum of twenty weak interactions and noise."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, sources.FEATURES), np.float32)
    amount = random.logistic(size=rows)
    for at in range(20):
        own, other = x[:, at], x[:, (5 * at + 3) % sources.FEATURES]
        amount += 0.6 * np.sin((1 + at % 3) * own) * other + 0.25 * (-1) ** at * np.abs(own) + 0.15 * own
    return x, amount


def _wave_signs(rows: int, seed: int) -> sources.Examples:
    x, amount = _waves(rows, seed)
    return x, (amount > 0).astype(np.int8)


_CASES = {"Dense": sources.generate, "Weak interactions": _wave_signs, "Weak interactions, regression": _waves}


def run(options: Options) -> None:
    """Print each sample's loss over that of every row, as the mean over `repeats` seeds."""
    rows = int(_ROWS * options.scale)
    lines = []
    for name, generate in _CASES.items():
        tables = []
        for seed, count in enumerate((rows, sources.HELD_OUT_ROWS), 1):
            sources.write(generate(count, seed), path := options.scratch / f"{seed}.parquet")
            tables.append(read_table(path))
        shares = [1.0, *(min(_LEAVES * each / rows, 1.0) for each in _ROWS_A_LEAF)]
        every_row, *sampled = (_mean_loss(tables, share, options) for share in shares)
        lines.append([name, f"{every_row:.4f}", *(f"{loss / every_row - 1:+.2%}" for loss in sampled)])
    print_markdown(["", "Loss with every row", *(f"{each:,} rows a leaf" for each in _ROWS_A_LEAF)], lines)


def _mean_loss(tables: list[Table], share: float, options: Options) -> float:
    """Return the held-out log loss, or squared error, of 100 trees."""
    losses = []
    for seed in range(options.repeats):
        spec = TrainingSpec(
            label="label", params={"subsample": share, "sampling_method": "gradient_based", "seed": seed}
        )
        with thread_pool(options.cores):
            metrics = train_locally(spec, tables[0], tables[1])[1].metrics
        assert metrics is not None
        losses.append(metrics.validation.get("logloss") or metrics.validation["rmse"] ** 2)
    return fmean(losses)
