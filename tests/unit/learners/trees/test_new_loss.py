"""A new loss is one class in trees/losses.py, and needs no other edit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import shardfit

TOY_LOSS = """

@register
class ExpectileLoss(BoostingLoss):
    name = "expectile"
    synonyms = ("asymmetric_squared",)
    metric = "expectile"
    parameter_setting = LossParameter("expectile_alpha", Field(0.5, gt=0, lt=1))

    @staticmethod
    def define_kernel():
        def expectile(margins, targets, weights, alpha, grad_hess, losses):
            for row in range(margins.size):
                error = margins[row] - targets[row]
                weight = weights[row] * (1 - alpha if error > 0 else alpha)
                grad_hess[2 * row] = weight * error
                grad_hess[2 * row + 1] = weight
                losses[row] = weight * error * error

        return expectile
"""

TRAINING = """
import numpy as np
import pytest
from shardfit import Model
from shardfit.learners.registry import load_model
from tests.support.data import fit, predict

# Each group has the labels x and x + 10 equally often, so its expectile at 0.9 is x + 9.
x = np.arange(40) % 2
rows = {"x": x, "y": x + 10.0 * (np.arange(40) // 2 % 2)}
model, report = fit(rows, loss="asymmetric_squared", expectile_alpha=0.9, n_estimators=8, learning_rate=1)
assert predict(load_model(model.to_bytes()), rows) == pytest.approx(x + 9, abs=1e-3)
assert model.parameters.loss.model_dump() == {"name": "expectile", "shape": 0.9}
assert report.metrics.train["expectile"] == pytest.approx((0.1 * 9**2 + 0.9 * 1**2) / 2)
assert Model(model.to_bytes()).evaluate(rows)["expectile"] == pytest.approx(report.metrics.train["expectile"])
"""


def test_a_class_added_to_the_file_of_losses_trains_reports_saves_and_predicts(tmp_path):
    copy = tmp_path / "shardfit"
    shutil.copytree(Path(shardfit.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "learners/trees/losses.py").open("a") as file:
        file.write(TOY_LOSS)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"PYTHONPATH": paths, "NUMBA_DISABLE_JIT": "1"}  # the copy has no compiled kernels
    subprocess.run([sys.executable, "-c", TRAINING], cwd=tmp_path, env=environment, check=True)


def test_the_settings_and_the_model_file_do_not_load_numba():
    script = "import sys, shardfit.learners.trees.learner; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
