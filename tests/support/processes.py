"""The services as real processes, started by the commands that users run."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
SHARDFIT = [sys.executable, "-m", "shardfit_cli"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, what, seconds=120):
    """The limit only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise AssertionError(f"gave up waiting for {what}")


def run(*arguments, env=None, cwd=None):
    command = [*SHARDFIT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=300)


def succeed(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def fail(*arguments, **options):
    result = run(*arguments, **options)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def code_under(page, heading=None, language="bash"):
    """The blocks of a page of the manual, or of one section."""
    text = (ROOT / page).read_text(encoding="utf-8")
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else text
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL))


def run_in_bash(script, folder, env=None):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    return subprocess.check_output(["bash", "-euo", "pipefail", "-c", script], cwd=folder, env=env, text=True)


def kill(process):
    process.kill()
    process.wait()


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"  # which datasplit may read
        self.data.mkdir(parents=True)
        self.allowed = [self.data]
        self.results = folder / "results"  # and write
        self.writable = [self.results]
        self.url, self.datasplit_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.workers = []
        self.worker_command = SHARDFIT
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        for child in self._children:
            child.kill()
            child.communicate()

    def spawn(self, command, env=None):
        env = os.environ | {"SHARDFIT_EXIT_WITH_STDIN": "1"} | (env or {})
        self._children.append(subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, env=env))
        return self._children[-1]

    def start(self, workers, env=None):
        self.start_datasplit(env)
        self.start_aggregator(env)
        self.add_workers(workers, env)
        wait_for(lambda: self.http.get("/v1/datasets").is_success, "datasplit")

    def start_datasplit(self, env=None):
        flags = ["--port", httpx.URL(self.datasplit_url).port, "--state", self.folder / "datasplit"]
        flags += [f"--allow={place}" for place in self.allowed] + [f"--allow-write={place}" for place in self.writable]
        self.datasplit = self.spawn([*SHARDFIT, "datasplit", *flags], env)

    def start_aggregator(self, env=None):
        flags = ["--port", httpx.URL(self.url).port, "--state", self.folder / "aggregator"]
        self.aggregator = self.spawn([*SHARDFIT, "aggregator", *flags, "--datasplit", self.datasplit_url], env)

    def add_workers(self, count, env=None):
        self.workers += [
            self.spawn([*self.worker_command, "worker", "--aggregator", self.url], env) for _ in range(count)
        ]
        self.await_workers()

    def await_workers(self):
        alive = sum(worker.poll() is None for worker in self.workers)
        wait_for(lambda: len(self.http.get("/v1/cluster").json()["workers"]) == alive, "the workers")

    def upload(self, path, **query):
        return self.http.post("/v1/datasets", params=query, content=path.read_bytes()).raise_for_status().json()["id"]

    def register(self, *sources, **request):
        """The data set, once it is read or has failed."""
        made = self.http.post("/v1/datasets", json={"sources": list(map(str, sources)), **request}).raise_for_status()
        return self.await_dataset(made.json()["id"])

    def await_dataset(self, dataset):
        url = f"/v1/datasets/{dataset}?wait=5"
        return wait_for(lambda: (seen := self.http.get(url).json()).get("state") in ("ready", "failed") and seen, url)

    def submit(self, dataset, placement="spread", **request):
        request |= {"dataset": dataset, "placement": placement}
        return self.http.post("/v1/jobs", json=request).raise_for_status().json()["id"]

    def add_model(self, model):
        return self.http.post("/v1/models", content=model.to_bytes()).raise_for_status().json()["id"]

    def score(self, **request):
        return self.http.post("/v1/jobs/scoring", json=request).raise_for_status().json()["id"]

    def job(self, job):
        return self.http.get(f"/v1/jobs/{job}").raise_for_status().json()

    def events(self, job, kind):
        events, offset = [], 0
        while offset is not None:
            page = self.http.get(f"/v1/jobs/{job}/events", params={"limit": 1000, "offset": offset}).json()
            events, offset = events + page["items"], page["next_offset"]
        return [event for event in events if event["kind"] == kind]

    def finish(self, job):
        return wait_for(lambda: (seen := self.job(job))["state"] not in ("queued", "running") and seen, job, 300)

    def model_of(self, job):
        ended = self.finish(job)
        assert ended["state"] == "succeeded", ended["detail"]
        return self.http.get(f"/v1/models/{ended['model']}/file").raise_for_status().content
