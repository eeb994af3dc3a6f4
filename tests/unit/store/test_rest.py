import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardfit.messages.stores import OptimizerChanges
from tests.support.cluster import wait_for
from tests.support.commands import ROOT


@pytest.mark.parametrize(("variable", "values"), [("URL", b"[-2.0,-3.0]"), ("SMALL", b"[0.5,0.0,-0.5,0.5]")])
def test_the_manuals_curl_commands(shared_cluster, variable, values):
    script = re.search(rf"```bash\n({variable}=.*?)```", (ROOT / "docs/store.md").read_text(), re.DOTALL)[1]
    printed = subprocess.check_output(["bash", "-ec", script.replace("http://127.0.0.1:8700", shared_cluster.url)])
    assert printed.endswith(b'{"values":{"w":%b},"versions":{"w":1}}' % values)


def test_a_synchronous_round_in_json(call):
    call("", {"type": "dist_sync", "parts": 2, "timeout": 0.3}, "PUT").raise_for_status()
    assert call("", {"type": "dist_sync", "parts": 3}, "PUT").status_code == 409
    call("/init", {"values": {"3": [[0, 0], [0, 0]]}, "dtype": "float32"}).raise_for_status()
    push = {"values": {"3": [[[1, 2]], [[1, 2]]]}, "rows": {"3": [1]}, "summed": True, "parts": [0], "version": 0}
    assert [call("/push", push).json()["counted"] for _ in range(2)] == [["3"], []]
    assert call("/pull", {"keys": [3], "min_version": 1, "wait": 0, "timeout": 9}).status_code == 202
    assert call("/pull", {"keys": [3], "min_version": 1}).json()["wanted"] == [1]
    assert call("/push", push | {"version": 1}).status_code == 409
    assert call("/push", push | {"parts": [0, 1]}).json()["wanted"] == [1]
    last = call("/pushpull", {"values": {"3": [[1, 1], [1, 1]]}, "parts": [1], "version": {"3": 0}})
    assert last.json() == {"values": {"3": [[1, 1], [3, 5]]}, "versions": {"3": 1}}


@pytest.mark.parametrize("values", [[1, None], [1, "2"], [[1], [1, 2]], [True, False], {"a": 1}, 1, [], [1e39, 0]])
def test_json_that_does_not_fit_is_refused(call, values):
    call("", {"type": "dist_async"}, "PUT")
    call("/init", {"values": {"w": [0, 0]}, "dtype": "float32"})
    assert call("/push", {"values": {"w": values}}).status_code == 422


def test_deleting_a_store_ends_its_waits(call):
    call("", {"type": "dist_sync", "parts": 2}, "PUT")
    call("/init", {"values": {"w": 0}})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(call, "/pushpull", {"values": {"w": 1}, "parts": [0], "version": 0})
        wait_for(lambda: call("", None, "GET").json()["keys"]["w"]["wanted"], "the push")
        assert call("", None, "DELETE").status_code == 204
        assert waiting.result().status_code == 404


def test_clip_gradient_is_cleared_by_name_and_not_by_the_nulls_that_clients_send(call):
    call("", {"type": "dist_async"}, "PUT")
    before = call("/optimizer", {"name": "sgd", "clip_gradient": 2}, "PUT").json()
    assert call("/optimizer", dict.fromkeys(OptimizerChanges.model_fields), "PATCH").json() == before
    assert "not both" in call("/optimizer", {"clip_gradient": 1, "clear": ["clip_gradient"]}, "PATCH").json()["detail"]
    assert call("/optimizer", {"clear": ["learning_rate"]}, "PATCH").status_code == 422
    assert before.pop("clip_gradient") == 2
    assert call("/optimizer", {"clear": ["clip_gradient"]}, "PATCH").json() == before
