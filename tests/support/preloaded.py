"""What the fork server loads once, so that the processes forked from it need not."""

import gc

import pandas  # noqa: F401 (pyarrow imports it at its first conversion)

import shardfit_cli.app  # noqa: F401
import tests.support.processes  # noqa: F401
from tests.support.data import customers, fit, predict

_rows = customers(600)
_model, _ = fit(_rows, "churn", n_estimators=2, shard_rows=300)  # loads the kernels that most tests use
predict(_model, _rows)
gc.freeze()  # or each fork would copy these objects' pages as it collects garbage
