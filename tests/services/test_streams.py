"""Streams, as curl, Python and the command line feed them."""

import json
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardfit
from tests.support.cluster import wait_for
from tests.support.commands import run
from tests.support.data import customers_for, write_csv, write_libsvm
from tests.unit.learners.linear.oracle import ask_vowpal_wabbit, batch_of, open_host, random_lines

LINES = random_lines(500, 0)


@pytest.fixture
def name(request):
    return re.sub(r"\W", "", request.node.name)[-100:].lstrip("_")


@pytest.fixture
def sender(shared_cluster, name):
    return lambda **options: shardfit.Sender(name, url=shared_cluster.url, **options)


@pytest.fixture
def send(shared_cluster, name):
    return lambda *arguments: run("send", *arguments, "--url", shared_cluster.url, "--name", name)


@pytest.mark.parametrize(("window", "batch"), [(1, None), (7, 2), (127, 127), (8192, None)])
def test_window_and_batch_change_no_prediction_and_a_full_window_blocks_the_reader(sender, window, batch):
    expected, answers, unanswered = open_host().answer(batch_of(LINES[:200])), [], []

    def examples():
        for number, line in enumerate(LINES[:200], 1):
            unanswered.append(number - len(answers))
            yield line

    with sender(window=window, batch=batch) as stream:
        for answer in stream.answers(examples()):
            answers.append(answer)
        assert answers == list(zip(expected.predictions, expected.tags, expected.losses, strict=True))
        loss, weight = expected.totals()
        assert (stream.created, stream.examples, stream.average_loss) == (True, 200, pytest.approx(loss / weight))
    assert max(unanswered) <= window


def test_the_command_prints_what_vowpal_wabbit_does_and_saves_an_ordinary_model(send, tmp_path):
    (data := tmp_path / "rows.vw").write_text("\ufeff" + "\r\n\r\n".join(LINES), newline="")
    sent = send(data, "--param", "interactions=ab", "--window=50", "--save", tmp_path / "model.json")
    printed = [line.split() for line in sent.stdout.splitlines()]
    assert [float(line[0]) for line in printed] == pytest.approx(ask_vowpal_wabbit(LINES, "-q ab"), abs=1e-4)
    assert [line[1:] for line in printed] == [re.findall(r"'(t\d+)", line) for line in LINES]
    assert re.findall(r"^ +(\d+) ", sent.stderr, re.MULTILINE)[-3:] == ["128", "256", "500"]
    assert sent.stderr.startswith("Created the stream")

    again = send(data, "--predict-only", "--json", "--out", tmp_path / "out.txt")
    assert (json.loads(again.stdout)["examples"], "Created" in again.stderr) == (500, False)
    scored = np.loadtxt(run("predict", tmp_path / "model.json", data).stdout.splitlines(), skiprows=1)
    assert np.loadtxt(tmp_path / "out.txt", usecols=0) == pytest.approx(scored, abs=1e-6)
    assert "has loss='squared': match that" in send(data, "--param", "loss=logistic").stderr


def test_the_command_stops_at_a_faulty_line_having_learned_just_those_before_it(send, shared_cluster, name, tmp_path):
    (data := tmp_path / "rows.vw").write_text("\n".join(["", *LINES[:100], "1 | a:1x", *LINES[100:]]))
    sent = send(data, "--batch=7")
    assert re.search(r"rows.vw', line 102: the value '1x' is not a number; the first 100 ", sent.stderr)
    learned = shared_cluster.http.get(f"/v1/streams/{name}").json()["examples"]
    assert (sent.returncode, len(sent.stdout.splitlines()), learned) == (1, 100, 100)


@pytest.mark.system
def test_a_table_is_sent_as_a_job_would_learn_it(send, tmp_path):
    rows = customers_for("churn", 300)
    del rows["income"]
    data, settings = write_csv(tmp_path / "rows.csv", rows), ["--label=y", "--ignore=noise", "--param=loss=logistic"]
    assert send(data, *settings, "--save", tmp_path / "sent.json").returncode == 0
    trained = run(
        "train", data, *settings, "--learner=linear", "--param=solver=sgd", "--out", tmp_path / "trained.json"
    )
    assert "city:city " in trained.stdout
    first, second = (
        run("predict", tmp_path / model, data, "--decision").stdout for model in ("sent.json", "trained.json")
    )
    assert first == second
    assert first.startswith("prediction,p_no,p_yes,decision\n")


def test_libsvm_is_sent_as_the_lines_that_spell_it(send, tmp_path):
    x = np.random.default_rng(0).integers(0, 3, (50, 4))
    data = write_libsvm(tmp_path / "rows.libsvm", x.sum(axis=1), x)
    lines = [(line + " ").replace(" ", " | ", 1) for line in data.read_text().splitlines()]
    assert np.loadtxt(send(data).stdout.splitlines()) == pytest.approx(ask_vowpal_wabbit(lines, ""), abs=1e-4)


def test_curl_posts_lines_or_rows_and_a_retry_is_learned_once(shared_cluster, name):
    http, path = shared_cluster.http, f"/v1/streams/{name}"
    assert [http.put(path, json=body).status_code for body in ({}, {"params": {"bits": 18}}, {"classes": 3})] == [
        201,
        200,
        409,
    ]
    as_curl = {"content-type": "application/x-www-form-urlencoded"}

    def post(content, query="", **headers):
        return http.post(f"{path}/examples?{query}", content=content, headers=as_curl | headers)

    for _ in range(2):
        assert post("1 | a\n0 'two | a b:2\n", "sender=me&sequence=0", accept="text/plain").text == "0\n0.506931 two\n"
    refused = post("1 2 | a\n\n1 | a:\n", "sender=me&sequence=1")
    assert (refused.status_code, refused.json()["detail"]) == (
        422,
        "line 3: 'a:' has nothing after its colon; nothing of this batch was learned",
    )
    with ThreadPoolExecutor() as pool:
        overtaking = pool.submit(post, '{"rows": [{"a": 1, "b": 1}]}', "sender=me&sequence=2")
        assert post("1 2 | a", "sender=me&sequence=1").json()["predictions"] == pytest.approx([0.339590], abs=1e-6)
        assert overtaking.result().json()["predictions"] == pytest.approx([0.642637], abs=1e-6)
    info = http.get(path).json()
    assert (info["examples"], info["average_loss"]) == (4, pytest.approx(0.532316, abs=1e-6))

    model = http.post(f"{path}/snapshot").json()
    scored = http.post(f"/v1/models/{model['id']}/predict", json={"rows": [{"a": 1, "b": 1}]}).json()
    assert (scored["predictions"][0]["prediction"], set(model["weights"])) == (
        pytest.approx(0.642637),
        {"a", "b", "Constant"},
    )
    assert (http.delete(path).status_code, post("1 | a").status_code) == (204, 404)


@pytest.mark.parametrize(
    ("file", "text", "absent"),
    [
        ("rows.vw", "1 |user a\n" * 9 + "1 |user a |item b |\tc\n", ["ux"]),
        ("rows.jsonl", '{"label": 1, "user^a": 1, "item^b": 1, "x": 1}\n', ["ux"]),
        ("rows.libsvm", "1 1:2 2:3\n", ["ui", "ui', 'ux', ' u", "ux"]),
    ],
)
def test_the_command_notes_a_new_streams_interactions_that_lack_a_namespace(send, tmp_path, file, text, absent):
    (data := tmp_path / file).write_text(text)
    settings = '--param=interactions=["ui", "ux", " u", "::"]', "--batch=2"
    sent = send(data, *settings)
    assert re.findall(r"note: Nothing is learned for the interaction\(s\) '(.*)': no example", sent.stderr) == absent
    assert "note:" not in send(data, *settings).stderr  # it cannot know what the stream was sent before


def test_a_sender_warns_once_of_a_namespace_that_it_never_sent_to_be_learned(sender):
    with warnings.catch_warnings(record=True, action="always", category=shardfit.ShardfitWarning) as caught:
        sender(params={"interactions": "ui,ux"}).close()
        with sender() as stream:
            stream.send(["1 |user a"])
            stream.send([{"label": 1, "item^b": 1}])
            stream.send(["|x c"], learn=False)
        stream.close()
    assert [str(one.message) for one in caught if one.category is shardfit.ShardfitWarning] == [
        "Nothing is learned for the interaction(s) 'ux': no example sent has a feature in a namespace that begins "
        "with 'x'."
    ]


def test_a_jobs_note_on_an_absent_namespace_reaches_its_user(shared_cluster, tmp_path):
    (data := tmp_path / "rows.vw").write_text("\n".join([*LINES, "1 |a x |last y"]))
    params = {"interactions": "al,az", "replicas": 2}
    job = shared_cluster.finish(shared_cluster.submit(shared_cluster.upload(data), learner="linear", params=params))
    (note,) = [note for note in job["notes"] if "interaction" in note]
    assert "'az': no training row" in note
    trained = run("train", data, "--learner=linear", "--param=interactions=al,az", "--out", tmp_path / "model.json")
    assert f"note: {note}" in trained.stderr


def test_several_senders_feed_one_learner(sender, shared_cluster, name):
    def feed(word):
        with sender(window=20) as stream:
            stream.send([f"1 | {word}"] * 200)
            return stream.created

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(feed, "abc")) == 1
    assert shared_cluster.http.get(f"/v1/streams/{name}").json()["examples"] == 600


def test_a_slow_iterable_is_learned_meanwhile_and_its_error_loses_nothing(sender, shared_cluster, name):
    def examples():
        yield {"label": np.float32(1), "a": np.int64(2)}
        wait_for(lambda: shared_cluster.http.get(f"/v1/streams/{name}").json()["examples"] == 1, "the first example")
        yield from LINES[:50]
        raise KeyError("the source broke")

    with sender() as stream:
        with pytest.raises(KeyError, match="source broke"):
            stream.send(examples())
        assert stream.examples == 51
        with pytest.raises(shardfit.InvalidInputError, match="example 2: 'a' is inf"):
            stream.send(["1 | a", {"a": np.inf}])
    wait_for(lambda: all(thread.name != "sender" for thread in threading.enumerate()), "its threads to end")


def test_a_snapshot_begins_another_stream(sender, shared_cluster, name, tmp_path):
    with sender(params={"solver": "ftrl"}) as first:
        first.send(LINES[:250])
        first.snapshot(tmp_path / "half.json")
        with shardfit.Sender(f"{name}2", url=shared_cluster.url, init_model=tmp_path / "half.json") as second:
            assert list(second.answers(LINES[250:])) == list(first.answers(LINES[250:]))
    with pytest.raises(shardfit.ConflictError, match="did not begin with this model"):
        sender(init_model=tmp_path / "half.json")


@pytest.mark.system
def test_a_sender_notices_that_its_stream_was_made_again(sender, shared_cluster, name):
    def examples():
        yield "1 | a"
        shared_cluster.http.delete(f"/v1/streams/{name}")
        shared_cluster.http.put(f"/v1/streams/{name}", json={})
        yield "1 | a"

    with sender(window=1) as stream, pytest.raises(shardfit.ConflictError, match="made again"):
        stream.send(examples())


@pytest.mark.system
def test_json_lines_are_rows_and_a_tables_numbered_classes_are_found(send, shared_cluster, name, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"label": true, "a": 1, "tag": "t"}\n{"label": 0, "a": 1, "b": 2}\n')
    assert send(tmp_path / "rows.jsonl").stdout == "0 t\n0.506931\n"
    shared_cluster.http.delete(f"/v1/streams/{name}")
    (tmp_path / "rows.csv").write_text("x,y\n" + "a,0\nb,1\nc,2\n" * 9)
    assert send(tmp_path / "rows.csv", "--label=y", "--param=loss=logistic").stdout.endswith("0\n1\n2\n")
