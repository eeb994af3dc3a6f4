import os
import subprocess
import sys

import pytest

from tests.support.commands import ROOT, run

SCRIPT = """
from shardfit.learners.scorer import Scorer
from tests.support.data import all_rows, customers_for, fit, predict, table_of

def rows(label, count):
    return customers_for(label, count) | {"shop": [f"shop {row % 290}" for row in range(count)]}

for label, settings in [
    ("churn", {}),
    ("tier", {"subsample": 0.8, "colsample_bynode": 0.7, "max_leaves": 4}),
    ("spend", {"loss": "huber", "monotone_constraints": {"age": 1}}),
    ("visits", {"loss": "poisson"}),
    ("tier", {"sampling_method": "gradient_based", "subsample": 0.5, "colsample_bytree": 0.7}),
    ("churn", {"gamma": 1e9}),
    ("tier", {"learner": "forest", "criterion": "entropy"}),
    ("spend", {"learner": "forest"}),
]:
    model, _ = fit(rows(label, 500), validation=rows(label, 9), n_estimators=2, max_depth=3, shard_rows=300, **settings)
    print(predict(model, rows(label, 5)).tolist(), Scorer(model).explain(all_rows(table_of(rows(label, 2)))).tolist())

for settings in [
    {"max_iter": 3},
    {"solver": "sgd", "interactions": "age*city*shop", "l1": 0.01},
    {"solver": "ftrl", "replicas": 2},
]:
    finite = customers_for("tier", 60, finite=True) | {"shop": ["a", "b"] * 30}
    model, _ = fit(finite, learner="linear", bits=8, **settings)
    print(predict(model, finite).tolist(), model.parameters.top_weights())

for kernel in ("rbf", "laplacian", "poly"):
    model, _ = fit(finite, learner="svm", kernel=kernel, rank=9, probability=True)
    print(predict(model, finite).tolist())
"""


def python(script, **env):
    return subprocess.check_output([sys.executable, "-c", script], env=os.environ | env, cwd=ROOT, text=True)


@pytest.mark.system
def test_the_kernels_give_the_same_numbers_as_plain_python():
    """Plain Python also checks every index."""
    assert python(SCRIPT, NUMBA_DISABLE_JIT="1") == python(SCRIPT)


@pytest.mark.system
def test_after_the_compile_command_a_fresh_process_compiles_nothing(tmp_path):
    assert run("compile", env={"NUMBA_CACHE_DIR": str(tmp_path)}).returncode == 0
    log = python(SCRIPT, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")
    assert "data loaded from" in log
    assert [line for line in log.splitlines() if "data saved to" in line] == []


def test_importing_the_library_loads_neither_fastapi_nor_numba():
    script = "import sys; from shardfit import *; print({'fastapi', 'numba'} & set(sys.modules), Store.__name__)"
    assert python(script).strip() == "set() Store"
