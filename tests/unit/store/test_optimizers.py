import numpy as np
import pytest
import vowpalwabbit
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

import shardfit
from shardfit import InvalidInputError, RowSparse

RANDOM = np.random.default_rng(0)
START, GRADIENTS = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(100, 5, 3))
SHARED = {"weight_decay": 0.03, "rescale_grad": 0.5, "clip_gradient": 0.4}
SETTINGS = {"sgd": {"momentum": 0.9}, "adam": {}, "adagrad": {}, "ftrl": {}}


def optimized(name, gradients, start=START, store=None, **settings):
    store = store or shardfit.Store("local")
    store.init({"w": start})
    store.set_optimizer(name, **settings)
    for gradient in gradients:
        store.push({"w": gradient})
    return store.pull("w")


def prepared(gradient, weights):
    return np.clip(0.5 * gradient, -0.4, 0.4) + 0.03 * weights


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("sgd", lambda weights: SGDOptimizer(weights, 0.1, momentum=0.9, nesterov=False)), ("adam", AdamOptimizer)],
)
def test_sgd_and_adam_are_scikit_learns(name, oracle):
    weights = [START.copy()]
    reference = oracle(weights)
    for gradient in GRADIENTS:
        reference.update_params(weights, [prepared(gradient, weights[0])])
    assert optimized(name, GRADIENTS, **SETTINGS[name], **SHARED) == pytest.approx(weights[0], rel=1e-10)


def test_adagrad_divides_by_the_root_of_all_squares_so_far():
    weights, seen = START, []
    for gradient in GRADIENTS:
        seen.append(prepared(gradient, weights))
        weights = weights - 0.01 * seen[-1] / (np.linalg.norm(seen, axis=0) + 1e-6)
    assert optimized("adagrad", GRADIENTS, **SHARED) == pytest.approx(weights, rel=1e-10)


def test_ftrl_is_vowpal_wabbits():
    x = GRADIENTS[:, :, 0].round(1)
    labels = (x @ START[:, 0]).round(1)
    flags = "--quiet --noconstant --ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l1 0.5 --l2 0.3"
    reference = vowpalwabbit.Workspace(f"{flags} --min_prediction -99 --max_prediction 99")
    store = shardfit.Store("local")
    weights = optimized("ftrl", [], np.zeros(5), store, l1=0.5, weight_decay=0.3)
    for row, label in zip(x, labels, strict=True):
        reference.learn(f"{label} | " + " ".join(f"{index}:{value}" for index, value in enumerate(row)))
        weights = store.pushpull({"w": 2 * (row @ weights - label) * row})["w"]
    assert weights == pytest.approx([reference.get_weight(index) for index in range(5)], abs=1e-5)  # its float32
    reference.finish()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_sparse_push_updates_its_rows_as_a_dense_one_would_and_no_others(name, dtype):
    start, gradients, settings = START.astype(dtype), GRADIENTS.astype(dtype), SETTINGS[name] | SHARED
    sparse = optimized(name, [RowSparse([3, 1], one[[3, 1]]) for one in gradients], start, **settings)
    assert sparse.dtype == dtype
    assert (sparse[[1, 3]] == optimized(name, gradients, start, **settings)[[1, 3]]).all()
    assert (sparse[[0, 2, 4]] == start[[0, 2, 4]]).all()


def test_a_new_learning_rate_takes_effect_and_keeps_the_state(store):
    assert optimized("sgd", [1], 0, store, learning_rate=1, momentum=0.5) == -1
    store.change_optimizer(learning_rate=0.25)
    assert (store.optimizer["learning_rate"], store.optimizer["momentum"]) == (0.25, 0.5)
    assert store.pushpull({"w": 1})["w"] == -1 - 0.5 - 0.25
    store.set_optimizer(None)
    assert (store.optimizer, store.pushpull({"w": 1})["w"]) == (None, 1)


def test_clipping_can_be_turned_off_and_only_on_purpose(store):
    assert optimized("sgd", [5], 0, store, learning_rate=1, clip_gradient=1) == -1
    store.change_optimizer(learning_rate=2, momentum=None)
    assert store.pushpull({"w": 5})["w"] == -1 - 2
    store.change_optimizer(clip_gradient=None)
    assert "clip_gradient" not in store.optimizer
    assert store.pushpull({"w": 5})["w"] == -1 - 2 - 10


def test_a_setting_of_another_optimizer_is_refused(store):
    with pytest.raises(InvalidInputError, match="adam has no momentum"):
        store.set_optimizer("adam", momentum=0.9)
    with pytest.raises(InvalidInputError, match="did you mean 'learning_rate'"):
        store.set_optimizer("adam", learningrate=0.9)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_snapshot_continues_as_an_unbroken_run(store, name, tmp_path):
    optimized(name, GRADIENTS[:5], **SETTINGS[name], store=(first := shardfit.Store("local")))
    first.save(tmp_path / "half")
    store.load(tmp_path / "half")
    for gradient in GRADIENTS[5:10]:
        store.push({"w": gradient})
    assert (store.pull("w") == optimized(name, GRADIENTS[:10], **SETTINGS[name])).all()
    (tmp_path / "cut").write_bytes((tmp_path / "half").read_bytes()[:-9])
    with pytest.raises(InvalidInputError, match="damaged or cut short"):
        store.load(tmp_path / "cut")
