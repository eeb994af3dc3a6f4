import os
import subprocess
import sys

from tests.data import customers, fit, predict
from tests.processes import ROOT, run

SCRIPT = """
from tests.data import customers, fit, predict
model, _ = fit(customers(60), "churn", validation=customers(20), n_estimators=2)
print(predict(model, customers(5)).tolist())
"""


def python(script, **env):
    return subprocess.check_output([sys.executable, "-c", script], env=os.environ | env, cwd=ROOT, text=True)


def test_the_kernels_give_the_same_numbers_as_plain_python():
    """Plain Python also checks every index."""
    model, _ = fit(customers(60), "churn", n_estimators=2)
    assert python(SCRIPT, NUMBA_DISABLE_JIT="1").strip() == str(predict(model, customers(5)).tolist())


def test_after_the_compile_command_a_fresh_process_compiles_nothing(tmp_path):
    assert run("compile", env={"NUMBA_CACHE_DIR": str(tmp_path)}).returncode == 0
    log = python(SCRIPT, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")
    assert "data loaded from" in log
    assert "data saved to" not in log


def test_importing_the_library_loads_neither_fastapi_nor_numba():
    script = "import sys; from shardfit import *; print({'fastapi', 'numba'} & set(sys.modules), Store.__name__)"
    assert python(script).strip() == "set() Store"
