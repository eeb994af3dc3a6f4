"""sgd and ftrl, against Vowpal Wabbit itself."""

from functools import partial

import numpy as np
import pytest

from shardfit.errors import InvalidInputError
from shardfit.learners.linear.shard_half import LinearShard
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from tests.support.data import all_rows, customers_for, fit, predict, read_table
from tests.unit.learners.linear.oracle import ask_vowpal_wabbit, batch_of, open_host, random_lines

SIGNS = [-1, 1]
LOGISTIC = "--loss_function logistic"
# Our settings, its flags, and the labels.
CASES = {
    "defaults": ({}, "", None),
    "logistic": ({"loss": "logistic"}, LOGISTIC, SIGNS),
    "probabilities": ({"loss": "logistic", "link": "logistic"}, f"{LOGISTIC} --link logistic", SIGNS),
    "hinge": ({"loss": "hinge"}, "--loss_function hinge", SIGNS),
    "quantile": ({"loss": "quantile", "quantile_alpha": 0.8}, "--loss_function quantile --quantile_tau 0.8", None),
    "no constant": ({"fit_intercept": False, "learning_rate": 0.1}, "--noconstant -l 0.1", None),
    "penalties": ({"l1": 1e-3, "l2": 1e-3}, "--l1 1e-3 --l2 1e-3", None),
    "a link alone": ({"link": "logistic"}, "--link logistic", [0, 0.3, 1]),
    "ftrl, hinge": ({"solver": "ftrl", "loss": "hinge"}, "--ftrl --loss_function hinge", SIGNS),
    "ftrl, quantile": ({"solver": "ftrl", "loss": "quantile"}, "--ftrl --loss_function quantile", None),
    "ftrl": ({"solver": "ftrl"}, "--ftrl", None),
    "ftrl, penalised": (
        {"solver": "ftrl", "loss": "logistic", "l1": 0.5, "l2": 2, "learning_rate": 0.1, "beta": 0.3},
        f"--ftrl {LOGISTIC} --l1 0.5 --l2 2 --ftrl_alpha 0.1 --ftrl_beta 0.3",
        SIGNS,
    ),
    # Few bits make features collide, so that only the same indices give the same predictions.
    "pairs": ({"interactions": "ba,aa", "bits": 11}, "-q ba -q aa -b 11", None),
    "a pair twice": ({"interactions": "ba,ab", "bits": 11}, "-q ba -q ab -b 11", None),
    "triples": ({"interactions": "cba,bab,ccc", "bits": 12}, "--cubic cba --cubic bab --cubic ccc -b 12", None),
    "all pairs": ({"interactions": "::", "bits": 12, "loss": "logistic"}, f"-q :: -b 12 {LOGISTIC}", SIGNS),
    "wildcards": ({"interactions": "b:,c::", "bits": 14}, "-q b: --cubic c:: -b 14", None),
    "one against all": ({"classes": 5, "bits": 10}, "--oaa 5 -b 10", [1, 2, 3, 4, 5]),
    "one against all, logistic": ({"classes": 3, "loss": "logistic"}, f"--oaa 3 {LOGISTIC}", [1, 2, 3]),
    "one against all, hinge": ({"classes": 3, "loss": "hinge"}, "--oaa 3 --loss_function hinge", [1, 2, 3]),
    "one against all, ftrl": ({"classes": 3, "solver": "ftrl"}, "--oaa 3 --ftrl", [1, 2, 3]),
    "all triples": ({"interactions": ":::", "bits": 14}, "--cubic ::: -b 14", None),
}


def write_lines(folder, lines, name="rows.vw"):
    (folder / name).write_text("\n".join(lines) + "\n")
    return read_table(folder / name)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CASES)
def test_each_prediction_is_vowpal_wabbits(case, seed):
    settings, flags, labels = CASES[case]
    lines = random_lines(1000, seed, labels)
    if "classes" in settings:  # it takes no base with classes
        lines = [line.replace(" 0.25 0.5 ", " ") for line in lines]
    assert open_host(**settings).answer(batch_of(lines)).predictions == pytest.approx(
        ask_vowpal_wabbit(lines, flags), abs=1e-4
    )


@pytest.mark.parametrize(
    ("solver", "expected"), [("sgd", [0, 0.506931, 0.339590, 0.642637]), ("ftrl", [0, 0.666667, 0.274936, 0.519720])]
)
def test_a_worked_example(solver, expected):
    answers = open_host(solver=solver).answer(batch_of(["1 | a", "0 | a b:2", "1 2 | a", "| a b"]))
    assert answers.predictions == pytest.approx(expected, abs=1e-6)
    assert (answers.losses[-1], answers.weights) == (None, [1, 1, 2, 1])


@pytest.mark.parametrize("case", ["defaults", "logistic", "ftrl", "triples"])
def test_a_job_makes_vowpal_wabbits_model(tmp_path, case):
    settings, flags, labels = CASES[case]
    lines, later = random_lines(600, 0, labels), random_lines(50, 1, labels)
    model, _ = fit(write_lines(tmp_path, lines), None, learner="linear", shard_rows=97, **settings)
    margins = Scorer(load_model(model.to_bytes())).score(all_rows(write_lines(tmp_path, later))).margins[0]
    assert margins == pytest.approx(ask_vowpal_wabbit(lines, flags, later), abs=1e-4)


def test_passes_go_on_where_the_last_ended_and_report_their_progressive_loss(tmp_path):
    lines = random_lines(300, 0)
    table = write_lines(tmp_path, lines)
    thrice, report = fit(table, None, learner="linear", passes=3)
    host = open_host()
    totals = [host.answer(batch_of(lines)).totals() for _ in range(3)]
    assert [one.metrics.train["progressive"] for one in report.iterations] == pytest.approx([a / b for a, b in totals])
    continued, _ = fit(table, None, learner="linear", passes=2, start=fit(table, None, learner="linear")[0])
    for other in (continued, host.model()):
        assert np.array_equal(other.parameters.values, thrice.parameters.values)


def test_replicas_are_averaged_by_their_squared_gradients(tmp_path):
    lines = [line for line in random_lines(400, 0) if line[0] in "-0123456789"][:300]
    averaged = fit(write_lines(tmp_path, lines), None, learner="linear", replicas=3, bits=8)[0].parameters
    lanes = np.zeros((3, 256, 3))
    for replica in range(3):
        (host := open_host(bits=8)).answer(batch_of(lines[100 * replica : 100 * replica + 100]))
        learned = host.model().parameters
        lanes[replica, learned.slots] = learned.online.lanes.reshape(-1, 3)
    lanes = lanes[:, averaged.slots]
    shares = lanes[:, :, 1:2] / lanes[:, :, 1:2].sum(axis=0)
    assert averaged.online.lanes == pytest.approx((shares * lanes).sum(axis=0).ravel())


@pytest.mark.parametrize("solver", ["sgd", "ftrl"])
def test_a_table_is_learned_as_the_lines_that_spell_it(solver):
    rows = customers_for("spend", 300)
    del rows["income"]
    lines = [
        f"{y} | age:{age}" + (f" city:{city.replace(' ', '_')}" if city else "") + f" noise:{float(noise)}"
        for age, city, noise, y in zip(*rows.values(), strict=True)
    ]
    rows["city"] = [city and city.replace(" ", "_") for city in rows["city"]]
    model, _ = fit(rows, learner="linear", solver=solver)
    assert predict(model, rows) == pytest.approx(
        ask_vowpal_wabbit(lines, "--ftrl" * (solver == "ftrl"), lines), abs=1e-4
    )


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_labels_of_0_and_1_are_two_classes(tmp_path, loss):
    signs, bits = random_lines(300, 0, SIGNS), random_lines(300, 0, [0, 1])
    host = open_host(loss=loss)
    assert host.answer(batch_of(bits)) == open_host(loss=loss).answer(batch_of(signs))
    trained, signed = (fit(write_lines(tmp_path, one), None, learner="linear", loss=loss)[0] for one in (bits, signs))
    assert host.model().task.classes == trained.task.classes == ["0", "1"]
    assert np.array_equal(trained.parameters.values, signed.parameters.values)
    with pytest.raises(InvalidInputError, match=r"line 2: label 'label' holds '-1'.* its classes are '0', '1'"):
        host.answer(batch_of(["1 | a", "-1 | a"]))


def test_the_largest_weights_have_their_names(tmp_path):
    lines = [f"{(n % 2 == n % 3 % 2) * 1} |user id{n % 2} |item k{n % 3 % 2} | color:red é:2" for n in range(200)]
    (host := open_host(interactions="ui")).answer(batch_of(lines))
    trained, _ = fit(write_lines(tmp_path, lines), None, learner="linear", interactions="user*item", shard_rows=2)
    weights = trained.parameters.top_weights()
    assert weights == host.model().parameters.top_weights()
    assert {name for name, (weight,) in list(weights.items())[:4] if weight > 0} == {
        "user^id0*item^k0",
        "user^id1*item^k1",
    }
    assert {"Constant", "color:red", "é", "user^id1"} < set(weights)


def test_a_row_with_too_many_terms_is_refused_before_they_are_made():
    with pytest.raises(InvalidInputError, match="line 2: the interactions give it over 16,777,216 terms"):
        open_host(interactions="aaa").answer(batch_of(["1 |a x", "1 |a " + " ".join(map(str, range(100_000)))]))


@pytest.mark.parametrize("interactions", [[], ["ab"]])
def test_one_pass_keeps_few_rows_and_finds_the_names_that_all_rows_give(interactions, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    words = random.integers(0, 1 + np.arange(3000) // 50, (2, 3000))  # new ones come until the end
    lines = [f"{(a + b) % 2} {n % 7} |a x{a} |b y{b % 3}\n" for n, (a, b) in enumerate(words.T)]  # some weigh 0
    (tmp_path / "rows.vw").write_text("".join(lines))
    train = partial(fit, read_table(tmp_path / "rows.vw"), "label", learner="linear", interactions=interactions)
    kept = []
    keep = LinearShard._kept
    monkeypatch.setattr(LinearShard, "_kept", lambda shard, batch: kept.append(len(batch.bases)) or keep(shard, batch))
    model, _ = train(shard_rows=256)
    assert len(kept) == 12
    assert sum(kept) < 200
    assert {"a^x55", "b^y2"} <= set(model.parameters.names)
    monkeypatch.setattr(LinearShard, "batches_once", LinearShard.batches)
    assert train(shard_rows=256)[0].to_bytes() == model.to_bytes()
