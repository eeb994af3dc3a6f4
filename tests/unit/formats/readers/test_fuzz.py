import os
import subprocess
import sys

import pytest

from tests.support.commands import ROOT


@pytest.mark.system
def test_no_damaged_text_makes_a_parser_crash_or_leave_its_arrays(tmp_path):
    # A cache of its own, since numba's does not know which kernels were compiled with checks.
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.unit.formats.readers.fuzz"]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=500)
    assert result.returncode == 0, result.stdout + result.stderr
