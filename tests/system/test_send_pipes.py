"""`shardfit send` as a process, with pipes and signals."""

import gzip
import re
import signal
import subprocess

import pytest

from tests.support.commands import SHARDFIT


@pytest.fixture
def name(request):
    return re.sub(r"\W", "", request.node.name)[-100:].lstrip("_")


def test_a_slow_pipe_is_answered_line_by_line(shared_cluster, name):
    command = [*SHARDFIT, "send", "-", "--url", shared_cluster.url, "--name", name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        for line, answer in [
            ("1 'a | a", "0 a"),
            ('{"label": 0, "a": 1, "b": 2}', "0.506931"),
            ("1 2 | a", "0.339590"),
        ]:
            print(line, file=process.stdin)
            assert process.stdout.readline() == f"{answer}\n"
    assert process.returncode == 0


@pytest.mark.parametrize("ending", ["interrupt", "closed output"])
def test_a_sender_that_is_cut_short_says_just_what_was_learned(shared_cluster, name, tmp_path, ending):
    (data := tmp_path / "rows.vw").write_text("1 | a\n" * 2_000_000)
    command = [*SHARDFIT, "send", data, "--url", shared_cluster.url, "--name", name, "--window=400"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT) if ending == "interrupt" else process.stdout.close()
        said = process.communicate()[1]
    learned = shared_cluster.http.get(f"/v1/streams/{name}").json()["examples"]
    assert f"he first {learned:,} example(s) were learned" in said
    assert process.returncode == (130 if ending == "interrupt" else 1)


def test_a_compressed_pipe_is_refused_with_its_cause(shared_cluster, name):
    command = [*SHARDFIT, "send", "--name", name, "--url", shared_cluster.url]
    ended = subprocess.run(command, input=gzip.compress(b"1 | a\n"), capture_output=True, timeout=60)
    assert (ended.returncode, b"standard input is compressed with gzip" in ended.stderr) == (1, True)
