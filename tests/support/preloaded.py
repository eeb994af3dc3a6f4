"""What the fork server loads once, so that the processes forked from it need not."""

import gc

import pandas  # noqa: F401 (pyarrow imports it at its first conversion)
from numba.core.registry import cpu_target

import shardfit_cli.app  # noqa: F401
import tests.support.processes  # noqa: F401

cpu_target.target_context.refresh()  # most of the cost of loading a first kernel
gc.freeze()  # or each fork would copy these objects' pages as it collects garbage
